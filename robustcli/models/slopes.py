"""Soft slopes: true values on the way forward, smoothed derivatives on the way back.

A unit that is off passes no gradient, even when a small move would turn it on. Models that
threshold their inputs hide behind that. Every pass is still a real evaluation of the model.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _named(names: str) -> set[object]:
    owners = (torch, Tensor, functional)
    return {getattr(o, name) for o in owners for name in names.split() if hasattr(o, name)}


_RELUS = _named("relu relu_")
_CURVES = _named(
    "celu elu gelu hardsigmoid hardswish hardtanh leaky_relu mish relu6 selu"
) | _named("sigmoid sign silu softplus tanh")
_ROUNDINGS = _named("ceil floor round trunc")
# A secant over this many widths to each side smooths about as much as the ReLU's logistic.
_SECANT_WIDTHS = 2.5
KS = dict(sec=1.5, pool=0.0)


class _Sloped(torch.autograd.Function):
    """`value`, as a function of `z` with the derivative `slope`."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, value: Callable[[Tensor], Tensor], slope: Tensor) -> Tensor:
        ctx.slope = slope
        return value(z)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.slope * gradient, None, None


class SoftSlopes(TorchFunctionMode):
    """Smooth one forward pass, over `softness` (N,) deviations of each activation's input.

    `deviations` lists those in calling order, and is filled in by the first pass that uses it.
    Rounding passes its gradient straight through.
    """

    def __init__(self, softness: Tensor, deviations: list[float]) -> None:
        super().__init__()
        self._softness = softness
        self._deviations = deviations
        self._calls = 0

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _ROUNDINGS and args:
            return _Sloped.apply(args[0], lambda z: func(z, **kwargs), args[0].new_ones(()))
        if func is functional.max_pool2d and KS["pool"]:
            z = args[0]
            hard = func(*args, **kwargs)
            mean = functional.avg_pool2d(z, args[1], kwargs.get("stride"), kwargs.get("padding", 0))
            share = (self._softness * KS["pool"]).clamp_max(1).to(z.dtype).view(-1, 1, 1, 1)
            gap = mean - hard
            return hard + share * (gap - gap.detach())
        if (func not in _RELUS and func not in _CURVES) or not args or not args[0].requires_grad:
            return func(*args, **kwargs)
        z, in_place = args[0], kwargs.pop("inplace", func.__name__.endswith("_"))
        plain, width = z.detach(), self._width(z)
        if func in _RELUS:
            value: Callable[[Tensor], Tensor] = torch.relu
            slope = (plain * width.clamp_min_(1e-30).reciprocal_().to(z.dtype)).sigmoid_()
        else:

            def value(z: Tensor) -> Tensor:
                curved: Tensor = func(z.clone() if True in args[1:] else z, *args[1:], **kwargs)
                return curved

            width = (
                (width * KS["sec"]).clamp_min_(self._deviations[self._calls - 1] / 20).to(z.dtype)
            )
            slope = (value(plain + width) - value(plain - width)).div_(2 * width)
        result = _Sloped.apply(z, value, slope)
        return z.copy_(result) if in_place else result

    def _width(self, z: Tensor) -> Tensor:
        """How far to smooth the activation that is being called, shaped to broadcast with `z`."""
        if self._calls == len(self._deviations):
            self._deviations.append(max(float(z.detach().float().std(correction=0)), 1e-20))
        width = self._softness * self._deviations[self._calls]
        self._calls += 1
        if z.shape[:1] != width.shape:  # The first axis is not the batch.
            width = width.mean(0, keepdim=True)
        return width.view(-1, *[1] * (z.dim() - 1))
