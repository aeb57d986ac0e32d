"""Weight robustness: accuracy when the parameters move within a budget, once for all samples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from robustcli.config import Config
from robustcli.engine.goals import WrongClass
from robustcli.errors import InputError
from robustcli.models.classifier import LEAST_LEAD
from robustcli.preflight.subject import Subject, open_subject
from robustcli.report.record import Finding
from robustcli.threats import THREATS, Bounds, Threat

_MOST_VALUES = 1 << 28
_STEPS = {"quick": 10, "standard": 30, "thorough": 100}
_RANKED, _REFINED, _CLASSES = 1000, 4, 10


class WeightResult(BaseModel):
    """The lowest accuracy that one change of at most `eps` was found to give."""

    norm: str
    eps: float
    accuracy: float


class SmallestChange(BaseModel):
    """The least change found that makes the sample in row `index` wrong."""

    size: float
    index: int


class WeightReport(BaseModel):
    """Margins are the label's logit less the best other one, over samples that are right."""

    samples: int
    parameters: int
    clean_accuracy: float
    margins: dict[str, float]
    smallest_change: dict[str, SmallestChange | None]
    results: list[WeightResult]
    findings: list[Finding]


class _Moved(nn.Module):
    """The model on its samples, with a flat change added to copies of the chosen parameters."""

    def __init__(self, subject: Subject, patterns: Sequence[str]) -> None:
        super().__init__()
        self.module, self._model = subject.loaded.module, subject.model
        self._chosen = {
            name: parameter
            for name, parameter in self.module.named_parameters()
            if parameter.is_floating_point()
            and any(fnmatchcase(name, p) for p in patterns or ["*"])
        }
        if not self._chosen:
            known = ", ".join(list(dict(self.module.named_parameters()))[:8]) or "none"
            raise InputError(f"No parameter matches --only. The model's first are: {known}.")
        self.sizes = [parameter.numel() for parameter in self._chosen.values()]
        x, labels = (part.to(subject.model.device) for part in subject.samples.read())
        self.x, self.zero = x, x.new_zeros(1, sum(self.sizes))
        logits = subject.model.logits(x.flatten(1))
        slack = (logits.amax(1).abs() * LEAST_LEAD).clamp_min(subject.model.rounding)
        self.goal, self.right, self.clean = (
            WrongClass(labels, slack),
            logits.argmax(1) == labels,
            logits,
        )
        self.rows = torch.arange(len(x), device=x.device)
        self._batch = subject.config.batch_size or max((1 << 19) // x[0].numel(), 4)

    def forward(self, x: Tensor) -> Tensor:
        return self._model.forward(x.clone()).float()

    def _logits(self, change: Tensor, rows: Tensor) -> Tensor:
        parts = zip(self._chosen.items(), change[0].split(self.sizes), strict=True)
        moved = {f"module.{name}": own + part.view_as(own) for (name, own), part in parts}
        logits: Tensor = torch.func.functional_call(self, moved, (self.x[rows],))
        return logits

    def margins(self, change: Tensor, rows: Tensor) -> Tensor:
        """Below zero where the sample is wrong."""
        parts = rows.split(self._batch)
        return torch.cat([self.goal[part].margin(self._logits(change, part)) for part in parts])

    def slope(
        self, change: Tensor, rows: Tensor, loss: Callable[[WrongClass, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The margins of `rows`, and the gradient of their summed `loss`."""
        margins, gradient = [], torch.zeros_like(change)
        for part in rows.split(self._batch):
            with torch.enable_grad():
                logits = self._logits(leaf := change.clone().requires_grad_(), part)
                total = loss(self.goal[part], logits).sum()
            if total.requires_grad:
                gradient += torch.autograd.grad(total, leaf, materialize_grads=True)[0]
            margins.append(self.goal[part].margin(logits.detach()))
        return torch.cat(margins), gradient.nan_to_num_(0, 0, 0)


def _steepest(threat: Threat, gradient: Tensor, eps: float) -> Tensor:
    return threat.steepest(
        gradient, threat.bounds.around(gradient * 0), gradient.new_tensor([[eps]])
    )


def _smallest(model: _Moved, threat: Threat) -> tuple[float, int, Tensor] | None:
    """The size of the least change that makes one sample wrong, the sample, and the change."""
    rows = model.right.nonzero()[:, 0]
    rows = (
        rows[model.margins(model.zero, rows).argsort(stable=True)[:_RANKED]] if len(rows) else rows
    )

    def crossing(row: Tensor, change: Tensor) -> float:
        """Overwrite `change` by the least that reaches the margin's tangent there."""
        margin, gradient = model.slope(change, row, lambda goal, z: -goal.margin(z))
        unit = _steepest(threat, gradient, 1.0)
        size = float((margin[0] + (gradient * change).sum()) / (gradient * unit).sum())
        change.copy_(unit * size if 0 < size < torch.inf else unit * 0)
        return size if 0 < size < torch.inf else torch.inf

    found: list[tuple[float, int, Tensor]] = []
    guesses = torch.tensor([crossing(row, model.zero.clone()) for row in rows[:, None]])
    for row in rows[guesses.argsort(stable=True)[:_REFINED], None]:
        change = model.zero.clone()
        for _ in range(8):
            crossing(row, change)
            for stretch in (1.00002, 1.001, 1.02, 1.2, 2):
                if model.margins(change * stretch, row)[0] < 0:
                    size = float(threat.measure((change * stretch).double()))
                    found = [min([*found, (size, int(row), change * stretch)], key=lambda f: f[0])]
                    break
    return found[0] if found else None


def _starts(model: _Moved, threat: Threat, eps: float) -> Iterator[Tensor]:
    """Changes that favour one class over all samples, and one that hurts each sample alike."""
    yield _steepest(
        threat, model.slope(model.zero, model.rows, lambda g, z: -g.log_odds(z))[1], eps
    )
    rivals = model.goal.rivals(model.clean, 1)[:, 0].bincount()
    for rival in rivals.topk(min(_CLASSES, len(rivals))).indices.tolist():

        def lead(goal: WrongClass, logits: Tensor, rival: int = rival) -> Tensor:
            return -goal.margin_to(logits, torch.full_like(goal.classes[:, None], rival))

        yield _steepest(threat, model.slope(model.zero, model.rows, lead)[1], eps)


def _worst(model: _Moved, threat: Threat, eps: float, known: list[Tensor], steps: int) -> Tensor:
    """The change within `eps` that leaves the fewest samples right."""
    threat, inside = replace(threat, bounds=Bounds(spread=eps)), eps * (1 - 1e-6)
    room, budget = threat.bounds.around(model.zero), model.zero.new_tensor([[inside]])
    starts = [*known, *_starts(model, threat, inside)]
    tried = sorted(
        ((_standing(model.margins(s, model.rows)), s) for s in starts), key=lambda t: t[0]
    )
    best = tried[0]
    typical = float(model.margins(model.zero, model.rows).abs().median()) or 1.0
    for _, change in tried[:3]:
        for step in range(steps):
            # A smooth count of the errors, which sharpens as the steps shorten.
            pace = 1 - step / steps
            width = typical * (0.03 + 0.4 * pace**2)
            margins, gradient = model.slope(
                change,
                model.rows,
                lambda goal, z, w=width: (-goal.margin(z) / w).sigmoid(),  # type: ignore[misc]
            )
            best = min(best, (_standing(margins), change), key=lambda t: t[0])
            change = threat.step(change, gradient, room, budget, 0.6 * pace)
    return best[1]


def _standing(margins: Tensor) -> int:
    return int((margins >= 0).sum())


def audit_weights(
    config: Config, only: Sequence[str] = (), model: object = None, data: object = None
) -> WeightReport:
    """Attack the parameters whose names match one of the patterns in `only`, or all of them."""
    if odd := config.budgets.keys() - THREATS.keys():
        raise InputError(f"Weights move in linf, l2 or l1, but not in {min(odd)}. Drop it.")
    with open_subject(config, model, data) as subject:
        if subject.model.noise or len(subject.samples) * subject.probe.shape[1] > _MOST_VALUES:
            raise InputError(
                f"This needs a model that is not random, and at most {_MOST_VALUES:,} input values "
                "in all. Choose fewer samples with -n."
            )
        moved, results, smallest = _Moved(subject, only), [], {}
        count, right = len(moved.x), int(moved.right.sum())
        if not moved.slope(moved.zero, moved.rows[:16], lambda goal, z: goal.margin(z))[1].any():
            raise InputError("The scores have no gradient in those parameters. Choose others.")
        for norm in config.budgets or THREATS:
            threat = THREATS[norm](Bounds())
            first = _smallest(moved, threat)
            smallest[norm] = first and SmallestChange(
                size=first[0], index=subject.samples.index[first[1]]
            )
            known, lowest = [moved.zero], right
            for eps in sorted(set(config.budgets.get(norm, ()))):
                if eps:
                    known += [first[2]] if first and first[0] <= eps else []
                    known = [_worst(moved, threat, eps, known, _STEPS[config.effort])]
                    lowest = min(lowest, _standing(moved.margins(known[0], moved.rows)))
                results.append(WeightResult(norm=norm, eps=eps, accuracy=lowest / count))
        leads = (moved.goal.margin(moved.clean) - moved.goal.slack)[moved.right]
        shares = {"least": 0.0, "5%": 0.05, "25%": 0.25, "median": 0.5}
        return WeightReport(
            samples=count,
            parameters=sum(moved.sizes),
            clean_accuracy=right / count,
            margins={name: float(leads.quantile(q)) for name, q in shares.items() if right},
            smallest_change=smallest,
            results=results,
            findings=list(subject.findings),
        )
