"""Attacks propose, and the ledger judges. Every number in a report is read from it."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from robustcli.divergences import divergence
from robustcli.engine.draws import mostly_reaches
from robustcli.engine.goals import Goal
from robustcli.models.classifier import Classifier
from robustcli.threats import Threat

# An example this close outside a budget was meant to lie on it.
_NEARLY = 1.002


@dataclass(frozen=True)
class Column:
    """A threat and its budgets, in rising order."""

    threat: Threat
    budgets: tuple[float, ...]


class Ledger:
    """The verified examples for one block of samples and one goal.

    Distances are float64, and infinite where nothing was found.
    """

    def __init__(
        self,
        model: Classifier,
        x: Tensor,
        goal: Goal,
        columns: Mapping[str, Column],
        measures: tuple[str, ...] = (),
    ) -> None:
        self.model, self.goal, self.columns = model, goal, columns
        # A copy that no attack can alter, on a device that has float64.
        self.x = x.to("cpu" if x.is_mps else x.device, copy=True)
        self.closest = {norm: self._unknown() for norm in columns}
        self.examples = {norm: self.x.clone() for norm in columns}
        # The class that each of those examples is taken for.
        self.answers = {norm: self._unknown() * math.nan for norm in columns}
        # By (norm, attack): that attack's own closest distance, and the values that it changed.
        self.distance: dict[tuple[str, str], Tensor] = defaultdict(self._unknown)
        self.changed: dict[tuple[str, str], Tensor] = defaultdict(self._unknown)
        self.bounds, self.measures = next(iter(columns.values())).threat.bounds, measures
        self._clean = model.logits(x) if measures else None
        # By (norm, measure): the furthest that each prediction was pushed within each budget.
        self.drift = {
            (norm, measure): torch.zeros(len(x), len(column.budgets), dtype=torch.float64)
            for norm, column in columns.items()
            for measure in measures
        }

    def _unknown(self) -> Tensor:
        return self.x.new_full((len(self.x),), math.inf, dtype=torch.float64)

    def judge(self, attack: str, norm: str, rows: Tensor, points: Tensor) -> Tensor:
        """Record those of `points` that reach the goal for samples `rows`, and say which do.

        Points come in scaled, as attacks see them, and are judged and kept in raw units.
        """
        column = self.columns[norm]
        rows, points = rows.to(self.x.device), points.detach().to(self.x)
        points = self.bounds.unscaled(points, self.x[rows] if self.bounds.features else points)
        holds, answers = self._holds(rows, points)
        if holds.any():
            rows, points = rows[holds], points[holds]
            size = self._record(attack, norm, rows, points, answers[holds])
            rows, points = self._pull_in(column, self.distance[norm, attack], rows, points, size)
            still, answers = self._holds(rows, points)
            if still.any():
                self._record(attack, norm, rows[still], points[still], answers[still])
        return holds

    def _holds(self, rows: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Which points reach the goal, and the class that each is taken for."""
        if not len(rows):
            return torch.zeros_like(rows, dtype=torch.bool), rows
        goal, logits = self.goal[rows], self.model.logits(points)
        self._note_drift(rows, points, logits)
        if self.model.noise:
            reached, answers = (
                mostly_reaches(self.model, goal, points),
                goal.rivals(logits, 1)[:, 0],
            )
        else:
            reached, answers = goal.margin(logits).to(points.device) < 0, logits.argmax(1)
        return reached & points.sum(1).isfinite(), answers.to(points.device)

    def _note_drift(self, rows: Tensor, points: Tensor, logits: Tensor) -> None:
        for (norm, measure), most in self.drift.items():
            assert self._clean is not None
            column, delta = self.columns[norm], self.bounds.scaled(points.double() - self.x[rows])
            within = column.threat.measure(delta).cpu()[:, None] <= most.new_tensor(column.budgets)
            reached = (
                divergence(measure, self._clean[rows], logits).nan_to_num(0.0)[:, None] * within
            )
            most.scatter_reduce_(0, rows.cpu()[:, None].expand_as(reached), reached, "amax")

    def _pull_in(
        self, column: Column, best: Tensor, rows: Tensor, points: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Move the points that rounding left just outside a budget to just inside it."""
        budgets = size.new_tensor([0.0, *column.budgets])
        eps = budgets[(torch.searchsorted(budgets, size) - 1).clamp_min(0)]
        grain = column.threat.blur(self.bounds.scaled(points))[:, 0] * 2**-23
        near = (
            (eps > 0) & (size <= eps * _NEARLY + grain) & (best[rows] > eps) & column.threat.scales
        )
        x = self.x[rows[near]].double()
        delta = (points[near] - x) * (eps / size * (1 - 1e-12))[near, None]
        pulled = (x + delta).float()
        rounded_out = (pulled - x).abs() > delta.abs()
        pulled = torch.where(rounded_out, pulled.nextafter(x.float()), pulled)
        # Where values offset each other, rounding each one inward may not shorten the whole.
        long = column.threat.measure(self.bounds.scaled(pulled - x)) > eps[near]
        short = (x + delta * (1 - 2 * grain / size).clamp_min(0)[near, None]).float()
        return rows[near], torch.where(long[:, None], short, pulled)

    def _record(
        self, attack: str, norm: str, rows: Tensor, points: Tensor, answers: Tensor
    ) -> Tensor:
        """Keep those of these verified examples that are the closest, and return their sizes."""
        delta = self.bounds.scaled(points.double().sub_(self.x.index_select(0, rows)))
        # An example is an example in every norm, whichever one its attack had in mind.
        sizes = {name: column.threat.measure(delta) for name, column in self.columns.items()}
        for name, size in sizes.items():
            won = _improve(self.closest[name], rows, size)
            self.examples[name].index_copy_(0, rows[won], points.index_select(0, won))
            self.answers[name][rows[won]] = answers[won].double()
        won = _improve(self.distance[norm, attack], rows, sizes[norm])
        self.changed[norm, attack][rows[won]] = delta.sign_().abs_().sum(1)[won]
        return sizes[norm]


def _improve(best: Tensor, rows: Tensor, size: Tensor) -> Tensor:
    """Lower `best[rows]` to `size` where that is less. Return one winning position for each row."""
    least = best.scatter_reduce(0, rows, size, "amin")
    wins = (size == least[rows]) & (size < best[rows])
    best.copy_(least)
    return winners(rows, wins, len(best))


def winners(slots: Tensor, wins: Tensor, count: int) -> Tensor:
    """One position where `wins` for each of `count` slots, so that ties end the same way."""
    (places,) = wins.nonzero(as_tuple=True)
    last = slots.new_full((count,), -1).scatter_reduce_(0, slots[places], places, "amax")
    return last[last >= 0]
