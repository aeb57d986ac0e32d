"""Find how far a model's answers move between calls: by rounding, or by chance."""

from dataclasses import replace

import torch
from torch import Tensor

from robustcli.errors import InputError, blamed
from robustcli.findings import Findings
from robustcli.models.classifier import LEAST_LEAD, Classifier
from robustcli.models.devices import seed_everything
from robustcli.models.outputs import Forward

DRAWS = 16
_ROUNDING = 1e-3


def pinned(forward: Forward) -> Forward:
    """A random model that makes the same draws on every call, so that calls can be compared."""

    def same_draws(x: Tensor) -> Tensor:
        seed_everything(0)
        return forward(x)

    return same_draws


def _leads(model: Classifier, points: Tensor, classes: Tensor) -> Tensor:
    return model.logits(points).gather(1, classes[: len(points)]).nan_to_num(0, 0, 0)


def repeats(model: Classifier, points: Tensor) -> bool:
    """Whether two calls give the same answers."""
    first, second = (model.logits(points).nan_to_num(0, 0, 0) for _ in range(2))
    return bool((first - second).abs().max() <= 1e-5 * first.abs().max())


def measure_steadiness(
    model: Classifier, points: Tensor, draws: int | None, findings: Findings
) -> None:
    """Set the least lead that counts, and for a random model the draws to average."""
    lead, classes = model.logits(points).topk(2)
    lead = lead.nan_to_num(0, 0, 0)
    model.rounding = float(lead.abs().amax(1).median()) * LEAST_LEAD
    # Single rows as well, which gives a model that is only sometimes random more calls to show it.
    with blamed("Running the model on a single sample", "Make it work on batches of any size."):
        single = _leads(replace(model, batch_size=1), points[:8], classes)
    moved = float((single - lead[:8]).abs().max())
    if moved <= _ROUNDING * float(lead.abs().max()) and (draws or 1) == 1:
        model.rounding = max(model.rounding, 8 * moved)
        return
    margins = torch.stack([_leads(model, points, classes).diff(dim=1) for _ in range(DRAWS)])
    model.noise = float(margins.std(0).mean())
    if model.noise <= model.rounding and (draws or 1) == 1:
        raise InputError(
            "The model's scores for one sample depend on the others in its batch, so no example "
            "can be judged alone. Use stored statistics in its normalisation layers."
        )
    model.noise, model.draws = max(model.noise, model.rounding), draws or DRAWS
    findings.warning(
        "random-model",
        f"The model is random in eval mode. Gradients average {model.draws} draws, and an example "
        "counts only if fresh draws show that it is misclassified more often than not.",
    )
