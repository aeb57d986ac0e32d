"""The model, samples and budgets that every runner in a race is given."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

import robustcli
from robustcli import Report

ORDERS = {"linf": math.inf, "l2": 2.0, "l1": 1.0}
Row = list[str]
_T = TypeVar("_T")


def timed(work: Callable[[], _T]) -> tuple[_T, float]:
    """The result of `work`, and its wall time."""
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


@dataclass(frozen=True)
class Case:
    """Images in [0, 1] and a frozen model, both on the device."""

    model: nn.Module
    x: Tensor
    y: Tensor
    budgets: dict[str, list[float]]

    def ours(self, *norms: str, **options: Any) -> tuple[Report, float]:
        """An audit and the time of the whole call, preflight and verification included."""
        options |= {norm: self.budgets[norm] for norm in norms}
        data, device = (self.x, self.y), str(self.x.device)
        return timed(lambda: robustcli.audit(self.model, data, device=device, **options))

    def correct(self, points: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Whether the model gives each point the label of its row."""
        with torch.no_grad():
            said = torch.cat([self.model(part).argmax(1) for part in points.split(256)])
        return said == self.y[rows]

    def only_correct(self, most: int | None = None) -> "Case":
        """The same case, on the samples that are right when clean."""
        rows = self.correct(self.x).nonzero()[:most, 0]
        return Case(self.model, self.x[rows], self.y[rows], self.budgets)

    def median_distance(self, points: Tensor, norm: str) -> float:
        """The median size of a peer's perturbations, counting failures as infinite."""
        sizes = (points - self.x).flatten(1).norm(p=ORDERS[norm], dim=1)
        ordered = sizes.masked_fill(self.correct(points), math.inf).sort().values
        return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2
