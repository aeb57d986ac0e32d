"""Run a model that was exported for one batch size on batches of any size."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

_RESHAPES = {torch.reshape, Tensor.reshape}


class _Rebatched(TorchFunctionMode):
    """Put the real batch size into constant shapes that start with the exported one."""

    def __init__(self, exported: int, real: int) -> None:
        super().__init__()
        self._exported, self._real = exported, real

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _RESHAPES and len(args) == 2 and args[0].shape[:1] == (self._real,):
            shape = [int(n) for n in args[1]] if isinstance(args[1], tuple | list) else []
            if shape[:1] == [self._exported] and math.prod(shape) != args[0].numel():
                args = args[0], (self._real, *shape[1:])
        return func(*args, **(kwargs or {}))


def close(one: object, other: object, tolerance: float) -> bool:
    """Whether two outputs hold the same floats, to within that share of their size."""
    pairs = zip(tree_leaves(one), tree_leaves(other), strict=True)
    return all(
        a.shape == b.shape
        and torch.allclose(
            a, b.to(a), 0, tolerance * float(a.nan_to_num(0, 0, 0).abs().max()), True
        )
        for a, b in pairs
        if isinstance(a, Tensor) and a.is_floating_point()
    )


class AnyBatch(nn.Module):
    """`module` takes `size` inputs at a time, or any number if that is None."""

    def __init__(self, module: nn.Module, size: int | None) -> None:
        super().__init__()
        self.module, self._size, self._whole = module, size, size is None

    def settle(self, x: Tensor) -> bool:
        """Pass whole batches from now on if that gives the same answers on `x`, and say if so."""
        x = torch.cat([x, x[:1]])
        if not self._whole:
            expected = self.in_pieces(self.module, x)
            with suppress(Exception):  # However a whole batch fails, pieces still work.
                self._whole = close(expected, self._at_once(x), 1e-4)
        return self._whole

    def forward(self, x: Tensor) -> Any:
        return self._at_once(x) if self._whole else self.in_pieces(self.module, x)

    def _at_once(self, x: Tensor) -> Any:
        if self._size is None:
            return self.module(x)
        with _Rebatched(self._size, len(x)):
            return self.module(x)

    def in_pieces(self, run: Callable[[Tensor], Any], x: Tensor) -> Any:
        """The joined outputs of `run` on batches of the exported size."""
        size = self._size or len(x)
        padded = torch.cat([x, x[-1:].expand(-len(x) % size, *x.shape[1:])])

        def join(*parts: Tensor) -> Tensor:
            rows = [part if part.shape[:1] == (size,) else part[None] for part in parts]
            return torch.cat(rows)[: len(x)]

        return tree_map(join, *map(run, padded.split(size)))
