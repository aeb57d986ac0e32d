"""Read logits from whatever a model returns."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robustcli.errors import InputError

Forward = Callable[[Tensor], Tensor]

_SOFTMAXES = {functional.softmax, torch.softmax, Tensor.softmax}


def class_scores(output: object, count: int) -> Tensor:
    """The model's output for `count` inputs, as (count, classes)."""
    if not isinstance(output, Tensor) or not output.is_floating_point():
        kind = output.dtype if isinstance(output, Tensor) else type(output).__name__
        raise InputError(
            f"The model returns {kind}, not class scores. "
            "Wrap it in a module that returns a float tensor of logits."
        )
    axes = [length for length in output.shape if length != 1]
    if not axes or axes[:-1] != [count] * (count > 1):
        raise InputError(
            f"The model returns shape {tuple(output.shape)} for {count} inputs; expected "
            f"({count}, classes) with two or more classes. For a single logit z, return [0, z]."
        )
    return output.reshape(count, -1)


def are_probabilities(scores: Tensor) -> bool:
    """Whether every row is a distribution."""
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-4).all())


class _SoftmaxWatch(TorchFunctionMode):
    """Remember what went into the latest softmax and what came out."""

    _latest: tuple[Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _SOFTMAXES and args:
            self._latest = args[0].clone(), result
        return result

    def logits(self, probabilities: Tensor) -> Tensor:
        """That input, if `probabilities` are that very output, unedited. Else their logarithm."""
        if self._latest:
            before, after = self._latest
            same = (after.data_ptr(), after.numel()) == (
                probabilities.data_ptr(),
                probabilities.numel(),
            )
            if same and not after._version:
                return before.reshape(probabilities.shape)
        return probabilities.clamp_min(1e-38).log()


def before_softmax(forward: Forward) -> Forward:
    """Logits for a model that returns probabilities, whose gradient dies where they saturate."""

    def logits(x: Tensor) -> Tensor:
        watch = _SoftmaxWatch()
        with watch:
            probabilities = forward(x)
        return watch.logits(probabilities)

    return logits
