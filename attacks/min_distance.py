"""Shrink each sample's closest example, to find the distance to an error."""

from dataclasses import dataclass, replace

from torch import Tensor

from robustcli import Attack, Task

from .boundary import line_search
from .race import Race, Round


@dataclass
class _Shrinking(Task):
    """A task whose open budget is always a little under the closest example's distance."""

    cut: float = 0.0
    # The budget for a sample that has no example yet.
    reach: float = 0.0

    def open_budget(self) -> Tensor:
        return (self.distance * (1 - self.cut)).nan_to_num(posinf=self.reach)


# Each round, and the share that it tries to cut from the distance.
_ROUNDS = (
    (Round(20, 1.5, 1), 0.03),
    (Round(30, 2.0, 2), 0.015),
    (Round(40, 2.0, 2), 0.008),
    (Round(60, 1.0, 1, exact=True), 0.003),
    (Round(60, 0.0, 1, exact=True), 0.001),
)


class MinDistance(Attack):
    """Go on from the closest examples, and shrink them until they meet the boundary.

    This is the search's race with a budget of each sample's own, just under its best distance.
    """

    norms = ("linf", "l2", "l1")
    cumulative = True

    def run(self, task: Task) -> None:
        shrinking = _Shrinking(**{name: getattr(task, name) for name in Task.__dataclass_fields__})
        self._find_examples(shrinking)
        shrinking.cut = 0.05
        race = Race(shrinking)
        race.heats(wide=True)
        rounds = _ROUNDS[::2] if task.effort == "quick" else _ROUNDS
        for plan, shrinking.cut in rounds:
            more = 3 if task.effort == "thorough" else 1
            race.retry(replace(plan, share=plan.share * more, tries=plan.tries * more))
        rows = task.distance.isfinite().nonzero()[:, 0]
        line_search(task, rows, task.closest(task.threat.name)[rows])

    def _find_examples(self, task: _Shrinking) -> None:
        """Double the budget for samples with no example, until it no longer binds."""
        limit = task.threat.diameter(task.x.shape[1]) * (1 if task.threat.bounds.finite else 100)
        task.cut, task.reach = 1.0, max((*task.budgets, limit / 1024))
        while task.distance.isinf().any() and task.reach < 2 * limit:
            task.reach *= 2
            race = Race(task)
            race.heats(wide=False)
        task.reach = 0.0
