"""Choose the device, and borrow the user's model and torch's settings for the length of a run."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from robustcli.errors import InputError
from robustcli.models.precision import HALVES


def choose_device(name: str | None) -> torch.device:
    """The named device, or else the best one present."""
    if name is None:
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    present = ["cpu", *["mps"] * torch.backends.mps.is_available()]
    if name != "cpu" and torch.cuda.is_available():
        present += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in present:
        raise InputError(f"Device '{name}' is not available. Choose from: {', '.join(present)}.")
    return torch.device(name)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16, rather than emulating it."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def seed_everything(seed: int) -> None:
    """Seed the global generators, which a random model draws from. `borrowed` puts them back."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def _set(stack: ExitStack, owner: object, name: str, value: object) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _set_backends(stack: ExitStack, model: nn.Module, device: torch.device) -> None:
    """Ask for repeatable kernels at full precision: TF32 can flip a verdict near the boundary."""
    backends: Any = torch.backends
    if device.type != "cuda":
        _set(stack, backends.mkldnn.matmul, "fp32_precision", "ieee")
        return
    stack.enter_context(torch.cuda.device(device))
    for owner, modern in ((backends.cuda.matmul,) * 2, (backends.cudnn, backends.cudnn.conv)):
        try:
            _set(stack, owner, "allow_tf32", False)
        except RuntimeError:  # Torch refuses the older flag once a program has set the newer.
            _set(stack, modern, "fp32_precision", "ieee")
    _set(stack, backends.cudnn, "benchmark", False)
    _set(stack, backends.cudnn, "deterministic", True)
    if any("weight_hh_l0" in name for name, _ in model.named_parameters()):
        _set(stack, backends.cudnn, "enabled", False)  # Its RNNs have no gradient in eval mode.


@contextmanager
def borrowed(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Hold the model frozen, in eval mode, on `device` and in at least single precision.

    Modes, tensors, gradients, generators and flags are put back afterwards. A copy would be
    simpler, but not every module can be copied, and its closures would still call the original.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if "torch._dynamo" in sys.modules:  # Every new batch size would be compiled again.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.random.fork_rng([device] * (device.type == "cuda")))
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(random.setstate, random.getstate())
        seed_everything(0)
        _set_backends(stack, model, device)
        for module in model.modules():
            if hasattr(module, "training"):
                stack.callback(setattr, module, "training", module.training)
            buffers = dict(module.named_buffers(recurse=False, remove_duplicate=False))
            for name, value in (vars(module) | buffers).items():
                if isinstance(value, torch.Tensor):
                    _set(stack, module, name, _placed(value, device, copy=name in buffers))
        for parameter in model.parameters():
            _set(stack, parameter, "grad", None)
            _set(stack, parameter, "data", _placed(parameter.data, device))
            if not parameter.is_inference():
                _set(stack, parameter, "requires_grad", False)
        with suppress(NotImplementedError):  # An exported module's mode is fixed.
            model.eval()
        yield


def _placed(tensor: torch.Tensor, device: torch.device, copy: bool = False) -> torch.Tensor:
    return tensor.to(device, torch.float32 if tensor.dtype in HALVES else tensor.dtype, copy=copy)
