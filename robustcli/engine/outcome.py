"""What is kept of each sample once its block is done."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from robustcli.data.source import Whole
from robustcli.report.record import Cost

Floats = NDArray[np.float64]
# A norm, and the name of an attack.
Key = tuple[str, str]
_Name = TypeVar("_Name")


@dataclass(frozen=True)
class Distances:
    """One goal's verified distances for every sample, infinite where nothing was found."""

    # The samples that were attacked.
    tried: NDArray[np.bool_]
    closest: dict[str, Floats]
    by_attack: dict[Key, Floats]
    # The attack's own examples only, which differs from `by_attack` if it is cumulative.
    own: dict[Key, Floats]
    changed: dict[Key, Floats]


@dataclass(frozen=True)
class Outcome:
    """The result for a run of samples."""

    index: Whole
    labels: Whole
    predictions: Whole
    untargeted: Distances
    targets: Whole | None = None
    targeted: Distances | None = None
    costs: dict[Key, Cost] = field(default_factory=dict)
    tallies: dict[Key, Counter[str]] = field(default_factory=dict)

    def robust(self, budgets: Iterable[tuple[str, float]]) -> NDArray[np.bool_]:
        """Which samples are right when clean and unbroken at all of `budgets`."""
        unbroken = [self.untargeted.closest[norm] > eps for norm, eps in budgets]
        return reduce(np.logical_and, unbroken, self.untargeted.tried)


def _stack(parts: Sequence[dict[_Name, Floats]]) -> dict[_Name, Floats]:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _join_distances(parts: Sequence[Distances]) -> Distances:
    return Distances(
        np.concatenate([part.tried for part in parts]),
        _stack([part.closest for part in parts]),
        _stack([part.by_attack for part in parts]),
        _stack([part.own for part in parts]),
        _stack([part.changed for part in parts]),
    )


def join(parts: Sequence[Outcome]) -> Outcome:
    """One outcome for consecutive blocks."""
    costs: dict[Key, Cost] = defaultdict(Cost)
    tallies: dict[Key, Counter[str]] = defaultdict(Counter)
    for part in parts:
        for key, cost in part.costs.items():
            costs[key] += cost
            tallies[key].update(part.tallies[key])
    targets = [part.targets for part in parts if part.targets is not None]
    targeted = [part.targeted for part in parts if part.targeted is not None]
    return Outcome(
        np.concatenate([part.index for part in parts]),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.predictions for part in parts]),
        _join_distances([part.untargeted for part in parts]),
        np.concatenate(targets) if targets else None,
        _join_distances(targeted) if targeted else None,
        costs,
        tallies,
    )
