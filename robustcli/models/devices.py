"""Choose the device, and borrow the user's model and torch's settings for the length of a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from robustcli.errors import InputError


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


def _set(stack: ExitStack, owner: object, name: str, value: object) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


@contextmanager
def borrowed(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Hold the model frozen, in eval mode, on `device` and in at least single precision.

    Modes, tensors, gradients and backend flags are put back afterwards. A copy would be simpler,
    but not every module can be copied, and its closures would still call the original.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(device.type, enabled=False))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            # TF32 keeps ten bits, which is enough to flip a verdict near the boundary.
            _set(stack, torch.backends.cuda.matmul, "allow_tf32", False)
            _set(stack, torch.backends.cudnn, "allow_tf32", False)
            _set(stack, torch.backends.cudnn, "benchmark", False)
            _set(stack, torch.backends.cudnn, "deterministic", True)
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
            for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
                _set(stack, module, name, _placed(buffer, device))
        for parameter in model.parameters():
            _set(stack, parameter, "grad", None)
            _set(stack, parameter, "requires_grad", False)
            _set(stack, parameter, "data", _placed(parameter.data, device))
        model.eval()
        yield


def _placed(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    half = tensor.dtype in (torch.float16, torch.bfloat16)
    return tensor.to(device, torch.float32 if half else tensor.dtype)
