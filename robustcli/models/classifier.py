"""The one place that calls the model: batching, precision and the count of passes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robustcli.errors import RunError
from robustcli.models.kernels import Kernels
from robustcli.models.outputs import Forward
from robustcli.models.slopes import SoftSlopes

# The least lead, as a share of the top logit, that float32 rounding cannot undo.
LEAST_LEAD = 2**-18

# Maps the logits of a slice of the points to one value for each, or to several columns.
Loss = Callable[[Tensor, slice], Tensor]
# Gives a model's logits for shaped inputs, with a graph other than its own.
Route = Callable[["Classifier", Tensor], Tensor]


def _padded(points: Tensor, most: int) -> Tensor:
    """Repeat the last row up to one of a few sizes: kernels are built anew for each size."""
    # A model that fits only small batches is heavy, and has few sizes anyway.
    grain = max(4, 1 << max(len(points).bit_length() - 3, 0)) if most > 16 else 1
    extra = min(-len(points) % grain, most - len(points))
    return torch.cat([points, points[-1:].expand(extra, *points.shape[1:])]) if extra else points


def _is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an error type of its own for this.
    said = any(words in str(error) for words in ("can't allocate memory", "out of memory"))
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


@dataclass
class Classifier:
    """A frozen model that takes flat float32 points, (N, d), and gives float32 logits."""

    forward: Forward
    shape: tuple[int, ...]
    device: torch.device
    batch_size: int
    classes: int = 0
    # Logit differences below this can come from the batch size alone.
    rounding: float = 0.0
    # For a random model: the deviation of a margin between draws, and the draws in an average.
    noise: float = 0.0
    draws: int = 1
    route: Route | None = None
    # The tuned paths, at full precision and at the lowest that is safe. None runs the model as is.
    fine: Kernels | None = None
    coarse: Kernels | None = None
    # What soft slopes are scaled by. None if the model cannot run with them.
    deviations: list[float] | None = None
    forward_passes: int = 0
    backward_passes: int = 0
    # Points at which a search met NaN scores.
    undefined: int = 0

    def logits(self, points: Tensor) -> Tensor:
        """The model's own answer. Verdicts rest on this alone."""
        return self.estimate(points, None)

    def slack(self, logits: Tensor) -> Tensor:
        """For each row of clean `logits`, the least lead that rounding cannot undo."""
        return (logits.amax(1).abs() * LEAST_LEAD).clamp_min(self.rounding)

    def scaled(self, scale: Tensor) -> "Classifier":
        """This model, for points whose values are over `scale`. Its passes are counted here."""

        def forward(x: Tensor) -> Tensor:
            self.forward_passes += len(x)
            return self.forward(x * scale.to(x))

        def route(_: Classifier, x: Tensor) -> Tensor:
            self.forward_passes += len(x)
            self.backward_passes += len(x)
            x = x * scale.to(x)
            return self.route(self, x) if self.route else self.forward(x)

        return replace(self, forward=forward, route=route)

    def draw(self, points: Tensor) -> Tensor:
        """One call's answer, where `logits` averages a random model over several."""
        draws, self.draws = self.draws, 1
        try:
            return self.logits(points)
        finally:
            self.draws = draws

    def estimate(self, points: Tensor, kernels: Kernels | None) -> Tensor:
        """Logits on a tuned path."""

        def call(part: slice) -> list[Tensor]:
            rows = points[part]
            return [self._run(self._input(rows), kernels, None)[: len(rows)]]

        if not len(points):
            return points.new_empty(0, self.classes)
        return self._in_batches(call, len(points))[0]

    def gradient(
        self, points: Tensor, loss: Loss, kernels: Kernels | None, softness: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, the loss (N,) and its gradient (N, d). R loss columns give (N, R, d)."""
        if not len(points):
            return self.logits(points), points.new_empty(0), torch.empty_like(points)
        logits, value, gradient = self._differentiate(points, loss, kernels, softness)
        if not gradient.sum().isfinite():
            self.undefined += int(logits.isnan().any(1).sum())
            # Roots and logarithms have no slope at a bound, but they do just inside it.
            inside = points.lerp(points.mean(1, keepdim=True), 1e-4)
            gradient = self._differentiate(inside, loss, kernels, softness)[2].nan_to_num(0, 0, 0)
        return logits, value, gradient

    def _differentiate(
        self, points: Tensor, loss: Loss, kernels: Kernels | None, softness: Tensor | None
    ) -> Sequence[Tensor]:
        def call(part: slice) -> list[Tensor]:
            rows = points[part]
            soft = None if softness is None else _padded(softness[part], self.batch_size)
            with torch.enable_grad():
                leaf = self._input(rows).requires_grad_()
                logits = self._run(leaf, kernels, soft)[: len(rows)]
                value = loss(logits, part)
                columns = value.view(len(rows), -1).sum(0).unbind()
            slopes = [self._backward(c, leaf, c is not columns[-1])[: len(rows)] for c in columns]
            gradient = slopes[0] if value.dim() == 1 else torch.stack(slopes, 1)
            return [logits.detach(), value.detach(), gradient]

        return self._in_batches(call, len(points))

    def traced(self, x: Tensor) -> Tensor:
        """Logits of shaped inputs with their graph, for libraries that differentiate a model."""
        logits = self._run(x, None, None)
        if logits.requires_grad:
            logits.register_hook(self._count_backward)
        return logits

    def _count_backward(self, gradient: Tensor) -> None:
        self.backward_passes += len(gradient)

    def _input(self, rows: Tensor) -> Tensor:
        return _padded(rows.detach().to(self.device), self.batch_size).reshape(-1, *self.shape)

    def _run(self, x: Tensor, kernels: Kernels | None, softness: Tensor | None) -> Tensor:
        if self.draws == 1:
            return self._run_once(x, kernels, softness)
        draws = [self._run_once(x, kernels, softness) for _ in range(self.draws)]
        return torch.stack(draws).mean(0)

    def _run_once(self, x: Tensor, kernels: Kernels | None, softness: Tensor | None) -> Tensor:
        self.forward_passes += len(x)
        with ExitStack() as modes:
            if kernels is not None:
                if kernels.dtype != torch.float32:
                    modes.enter_context(torch.autocast(self.device.type, kernels.dtype))
                modes.enter_context(kernels)
            if softness is not None and self.deviations is not None:
                modes.enter_context(SoftSlopes(softness, self.deviations))
            x = x.clone()  # A model may edit its input.
            logits = self.route(self, x) if self.route and x.requires_grad else self.forward(x)
        return logits.float()

    def _backward(self, total: Tensor, leaf: Tensor, again: bool) -> Tensor:
        if not total.requires_grad:
            return torch.zeros_like(leaf).flatten(1)
        self.backward_passes += len(leaf) * self.draws
        (slope,) = torch.autograd.grad(total, leaf, retain_graph=again, materialize_grads=True)
        return slope.flatten(1)

    def _in_batches(self, call: Callable[[slice], list[Tensor]], count: int) -> Sequence[Tensor]:
        """Join the results of `call` over all rows, halving the batch when memory runs out."""
        parts: list[list[Tensor]] = []
        done = 0
        while done < count:
            try:
                parts.append(call(slice(done, done + self.batch_size)))
                done += self.batch_size
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if self.batch_size == 1:
                    raise RunError(
                        f"One input does not fit in the memory of {self.device}. "
                        "Free some, or choose another --device."
                    ) from error
                self.batch_size = max(min(self.batch_size, count - done) // 2, 1)
        return parts[0] if len(parts) == 1 else [torch.cat(one) for one in zip(*parts, strict=True)]
