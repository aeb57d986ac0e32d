"""Check that a model's gradient describes its scores. Where it does not, attacks fail quietly."""

import torch
from torch import Tensor

from robustcli.models.classifier import Classifier
from robustcli.report.record import Finding

# Steps for finite differences, in spans of the data. Any one that agrees is enough: the short ones
# suit sharply curved models, and the long one those that round their input.
_STEPS = (1e-3, 1e-4, 2e-2, 1e-5)
_MISMATCH = 0.25
_ADVICE = (
    "so the true accuracy may be far lower. Look for detach, no_grad, a custom backward or a "
    "conversion to integers in its forward pass."
)


def check_gradient(model: Classifier, points: Tensor) -> list[Finding]:
    """An error finding if the gradient at `points` is missing, in whole or in part."""
    # Away from the edges of the data, so that no step leaves the range that the model expects.
    low, high = points.aminmax()
    points = points.lerp((low + high) / 2, 0.1).repeat(-(-16 // len(points)), 1)
    noise = torch.randn(2, *points.shape, generator=torch.Generator().manual_seed(0)).to(points)
    points += noise[0].clamp(-2, 2) * (high - low) / 100  # Flat areas tie in max pooling.
    classes = model.logits(points).topk(2).indices

    def margin(logits: Tensor, part: slice = slice(None)) -> Tensor:
        return -logits.gather(1, classes[part]).diff(dim=1)[:, 0]

    def slope(softness: float) -> Tensor:
        return model.gradient(
            points, margin, model.fine, points.new_full((len(points),), softness)
        )[2]

    gradient = slope(0.0)
    if (~gradient.any(1)).sum() > len(points) / 2 and not slope(1.0).any():
        message = f"The model's gradient is zero on every probed sample, {_ADVICE}"
        return [Finding(id="no-gradient", severity="error", message=message)]
    errors = []
    for step in _STEPS:
        move = noise[1].sign() * (step * (high - low))
        seen = margin(model.logits(points + move)) - margin(model.logits(points - move))
        if (size := float(seen.abs().mean())) > model.rounding:
            errors.append(float((seen - 2 * (gradient * move).sum(1)).abs().mean()) / size)
            if errors[-1] < _MISMATCH:
                return []
        elif not errors:  # The scores are flat here, which says nothing against the gradient.
            return []
    message = (
        f"The model's gradient misses {min(errors):.0%} of the change that small steps make to "
        f"its scores, {_ADVICE}"
    )
    return [Finding(id="wrong-gradient", severity="error", message=message)]
