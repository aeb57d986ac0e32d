"""Work out which of a model's outputs holds its class scores, and what kind they are."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from robustcli.errors import InputError
from robustcli.findings import Findings
from robustcli.models import outputs
from robustcli.models.classifier import Classifier
from robustcli.models.outputs import Squash, are_probabilities, class_scores

# The labels of the probed samples for a model of that many classes.
Labels = Callable[[int], Tensor]
_TIES = 48


def candidates(output: object, count: int) -> dict[str, Tensor]:
    """The parts of the output for `count` inputs that could be class scores, by name."""
    if isinstance(output, Tensor):
        return {"": class_scores(output, count)}
    found = {}
    for name, part in outputs.parts(output):
        with suppress(InputError):
            found[name] = class_scores(part, count)
    if not found:
        raise InputError(
            f"The model returns a {type(output).__name__} with no class scores in it. "
            "Have it return its logits as a tensor."
        )
    return found


def _classifies(scores: Tensor, labels: Labels) -> bool:
    classes = max(scores.shape[1], 2)
    try:
        y = labels(classes)
    except InputError:
        return False
    threshold = 0.5 if scores.min() >= 0 else 0.0
    right = float((_decisions(scores, threshold).cpu() == y).float().mean())
    return int(y.max()) < classes and right > 1 / classes + 0.3 * (1 - 1 / classes)


def _restates(scores: Tensor, logits: Tensor) -> bool:
    """Whether `scores` are only another form of `logits`."""
    forms = (logits, logits.softmax(1), logits.log_softmax(1), logits.sigmoid())
    return scores.shape == logits.shape and any(torch.allclose(scores, f, 1e-4) for f in forms)


def choose_output(
    found: dict[str, Tensor], asked: str | None, labels: Labels, findings: Findings
) -> str:
    """The name of the output to attack: the one `asked` for, or the only one that classifies."""
    listed = ", ".join(f"{name} {tuple(scores.shape[1:])}" for name, scores in found.items())
    if asked is not None:
        if asked not in found:
            has = f"Choose from: {listed}." if any(found) else "It returns one tensor."
            raise InputError(f"The model has no output '{asked}'. {has}")
        return asked
    names = [name for name in found if name.lower() == "logits"] or list(found)
    if len(names) > 1:
        names = [name for name in names if _classifies(found[name], labels)]
        names = [a for a in names if all(_restates(found[b], found[a]) for b in names)]
    if not names:
        raise InputError(
            f"The model has several outputs, and it is not clear which classifies: {listed}. "
            f"Choose one, as in --output {next(iter(found))}."
        )
    if len(found) > 1:
        findings.info("output-chosen", f"Of the outputs {listed}, {names[0]} was audited.")
    return names[0]


def _decisions(scores: Tensor, threshold: float) -> Tensor:
    return scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > threshold).long()


def _squashed_width(model: Classifier, points: Tensor, width: int) -> int | None:
    """The width of a softmax or sigmoid whose input alone decides the answer, if there is one.

    Near ties are put in place of that input, and the model must decide them as it does.
    """
    random, made = torch.Generator().manual_seed(0), list[Tensor]()

    def near_ties(z: Tensor) -> Tensor:
        scale = 10 ** torch.empty(len(z), 1).uniform_(-2, 0.5, generator=random)
        return (torch.randn(z.shape, generator=random) * scale).to(z)

    def agreement(x: Tensor) -> Tensor:
        with (watch := Squash(len(x), (1, 2) if width <= 2 else (width,), near_ties)):
            scores = model.forward(x)
        if watch.input is None:
            return x.new_zeros(len(x), 1)
        made.append(watch.input)
        return (_decisions(scores, 0.5) == _decisions(watch.input, 0))[:, None]

    asked = replace(model, forward=agreement)
    rounds = [points[:1], *[points] * -(-_TIES // len(points))]
    return made[-1].shape[1] if all(asked.logits(rows).all() for rows in rounds) else None


def _is_one_probability(model: Classifier, points: Tensor, scores: Tensor) -> bool:
    """Whether a lone score is a probability, as opposed to a logit."""
    # A logit leaves [0, 1] sooner or later, so push the samples far apart.
    with suppress(Exception):
        scores = torch.cat([scores, model.logits(points.lerp(points.roll(1, 0), -30.0))])
    if (scores < 0).any() or (scores > 1).any():
        return False
    if scores.nan_to_num(0.5).min() < 0.5 < scores.nan_to_num(0.5).max():
        return True
    raise InputError(
        "The model gives one score, which could be a logit or a probability. "
        "Add --scores logits or --scores probabilities."
    )


def read_logits(model: Classifier, points: Tensor, kind: str | None, findings: Findings) -> bool:
    """Have `model` give two or more logits, from scores of that `kind` or the kind they show.

    Return whether it gives one score that was only assumed to turn at zero.
    """
    scores = model.logits(points)
    if not scores.amax(1).isfinite().all():
        raise InputError(
            "The model returns NaN or infinite scores for clean samples. "
            "Check its weights and the range of the data."
        )
    model.classes, lone = max(scores.shape[1], 2), scores.shape[1] == 1
    width = None if kind == "logits" else _squashed_width(model, points, scores.shape[1])
    if width or kind:
        squashed = kind != "logits"
    else:
        squashed = _is_one_probability(model, points, scores) if lone else are_probabilities(scores)
    if squashed and not width and not lone and scores.min() < 0:
        raise InputError("Some of the model's scores are negative. Drop --scores probabilities.")
    if squashed:
        forward = model.forward
        model.forward = (
            outputs.before_squash(forward, width) if width else outputs.from_probabilities(forward)
        )
        findings.info(
            "probabilities", "The model's scores can saturate, so the attacks work on their logits."
        )
    if (width or scores.shape[1]) == 1:
        model.forward = outputs.from_one_logit(model.forward)
    if lone:
        findings.info(
            "one-output",
            f"The model gives one score, read as class 1 above {0.5 if squashed else 0}.",
        )
    return lone and not squashed and not kind
