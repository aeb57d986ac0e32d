"""Run a half-precision model in single precision, even where its own code asks for half."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

HALVES = (torch.float16, torch.bfloat16)


def is_half(module: nn.Module) -> bool:
    """Whether any of its weights is stored in half precision."""
    return any(parameter.dtype in HALVES for parameter in module.parameters())


def _single(value: Any) -> Any:
    return torch.float32 if isinstance(value, torch.dtype) and value in HALVES else value


class NoHalves(TorchFunctionMode):
    """Turn each cast to half precision into one to single."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        func = Tensor.float if func in (Tensor.half, Tensor.bfloat16) else func
        return func(*map(_single, args), **{k: _single(v) for k, v in (kwargs or {}).items()})
