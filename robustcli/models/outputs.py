"""Read logits from whatever a model returns."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robustcli.errors import InputError

Forward = Callable[[Tensor], Tensor]

_SQUASHES = {
    getattr(owner, name)
    for owner in (functional, torch, Tensor, torch.special)
    for name in ("softmax", "log_softmax", "sigmoid", "expit")
    if hasattr(owner, name)
}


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


class Squash(TorchFunctionMode):
    """Catch the input of the last softmax or sigmoid that has one of `widths` for each sample.

    With `instead`, each such call gets what that makes of its input.
    """

    def __init__(self, count: int, widths: Collection[int], instead: Forward | None = None) -> None:
        super().__init__()
        self._count, self._widths, self._instead = count, widths, instead
        self.input: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _SQUASHES and args and args[0].numel() / self._count in self._widths:
            self.input = args[0].reshape(self._count, -1).clone()
            if self._instead:
                self.input = self._instead(self.input)
                args = self.input.reshape(args[0].shape).clone(), *args[1:]
        return func(*args, **(kwargs or {}))


def before_squash(forward: Forward, width: int) -> Forward:
    """The logits that a model's last softmax or sigmoid gets. Its own scores may saturate."""

    def logits(x: Tensor) -> Tensor:
        with (watch := Squash(len(x), [width])):
            forward(x)
        if watch.input is None:
            raise InputError("The model ends in a softmax only at times. Have it return logits.")
        return watch.input

    return logits


def from_probabilities(forward: Forward) -> Forward:
    """Logits for probabilities that come from no single softmax or sigmoid."""

    def logits(x: Tensor) -> Tensor:
        probabilities = forward(x)
        if probabilities.shape[1] == 1:  # Past 0 and 1 as well, for a score that was regressed.
            return probabilities - 0.5
        return probabilities.clamp_min(1e-38).log()

    return logits


def from_one_logit(forward: Forward) -> Forward:
    """Two logits for a model that gives one, which is above zero for class 1."""

    def logits(x: Tensor) -> Tensor:
        half = forward(x) / 2
        return torch.cat([-half, half], 1)

    return logits
