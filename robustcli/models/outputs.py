"""Read logits from whatever a model returns."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robustcli.errors import InputError

Forward = Callable[[Tensor], Tensor]

_SOFTMAXES = {functional.softmax, torch.softmax, Tensor.softmax}
_SIGMOIDS = {functional.sigmoid, torch.sigmoid, Tensor.sigmoid, torch.special.expit}


def parts(output: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor in a tuple, dict or object, under its dotted name. A lone one has none."""
    if isinstance(output, Tensor):
        yield name, output
        return
    if hasattr(output, "_asdict"):
        output = output._asdict()
    elif isinstance(output, tuple | list):
        output = dict(enumerate(output))
    elif not isinstance(output, Mapping):
        output = {} if name else getattr(output, "__dict__", {})
    assert isinstance(output, Mapping)
    for key, value in output.items():
        yield from parts(value, f"{name}.{key}".lstrip("."))


def class_scores(output: Tensor, count: int) -> Tensor:
    """One of the model's outputs for `count` inputs, as (count, scores)."""
    if not output.is_floating_point():
        raise InputError(
            f"The model returns {output.dtype}, not class scores. Have it return its logits."
        )
    axes = [length for length in output.shape if length != 1]
    if axes[: count > 1] != [count] * (count > 1) or len(axes) > 1 + (count > 1):
        raise InputError(
            f"The model returns shape {tuple(output.shape)} for {count} inputs; expected "
            f"({count}, classes). Have it return its logits."
        )
    return output.reshape(count, -1)


def are_probabilities(scores: Tensor) -> bool:
    """Whether every row is a distribution."""
    return bool((scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-4).all())


class Squashes(TorchFunctionMode):
    """Remember what went into each softmax or sigmoid, and what came out."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: list[tuple[Tensor, Tensor, bool]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if (func in _SOFTMAXES or func in _SIGMOIDS) and args:
            self._seen = [*self._seen[-3:], (args[0].clone(), result, func in _SIGMOIDS)]
        return result

    def before(self, probabilities: Tensor) -> Tensor | None:
        """The logits behind `probabilities`, if those are such an output, unedited."""
        for before, after, sigmoid in self._seen:
            same = after.data_ptr() == probabilities.data_ptr() and not after._version
            fits = sigmoid == (probabilities.shape[1] == 1)
            if same and fits and after.numel() == probabilities.numel():
                return before.reshape(probabilities.shape)
        return None


def from_probabilities(forward: Forward) -> Forward:
    """Logits for a model that returns probabilities, whose gradient dies where they saturate."""

    def logits(x: Tensor) -> Tensor:
        with (watch := Squashes()):
            probabilities = forward(x)
        if (before := watch.before(probabilities)) is not None:
            return before
        logs = probabilities.clamp_min(1e-38).log()
        return logs if logs.shape[1] > 1 else logs - (1 - probabilities).clamp_min(1e-38).log()

    return logits


def from_one_logit(forward: Forward) -> Forward:
    """Two logits for a model that gives one, which is above zero for class 1."""

    def logits(x: Tensor) -> Tensor:
        half = forward(x) / 2
        return torch.cat([-half, half], 1)

    return logits
