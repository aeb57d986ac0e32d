"""Shrink each sample's closest example, to find the distance to an error."""

from dataclasses import dataclass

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
        return (self.distance * (1 - self.cut)).masked_fill(self.distance.isinf(), self.reach)


# Each round, and the share that it tries to cut from the distance. A run that ends just short of
# the boundary is carried to it by a line search, which costs far less than many small breaks.
_WIDE = Round(14, share=1.2, tries=1, hope=40, evenness=2), 0.04
_DEEP = Round(24, share=0.6, tries=2), 0.02
_FINE = Round(36, share=0, tries=1, polish=1, exact=True), 0.005
_ROUNDS = {
    "quick": (_FINE,),
    "standard": (_WIDE, _DEEP, _FINE),
    "thorough": (*[_WIDE, _DEEP] * 8, _FINE, _FINE, _FINE),
}


class MinDistance(Attack):
    """Go on from the closest examples, and shrink them until they meet the boundary.

    This is the search's race with a budget of each sample's own, just under its best distance.
    """

    norms = ("any",)
    cumulative = True

    def run(self, task: Task) -> None:
        shrinking = _Shrinking(**{name: getattr(task, name) for name in Task.__dataclass_fields__})
        self._find_examples(shrinking)
        shrinking.cut = 0.05
        if not shrinking.open_budget().any():
            return
        # Which rival is nearest depends on the budget, so come near the truth before choosing.
        Race(shrinking).heats(wide=False)
        race = Race(shrinking)
        race.heats(wide=task.effort != "quick")
        rows = shrinking.open_budget().nonzero()[:, 0]
        for plan, shrinking.cut in _ROUNDS[task.effort]:
            race.retry(plan)
            line_search(task, rows, (task.x + race.best()[1])[rows], rounds=3)
        line_search(task, rows, task.closest(task.threat.name)[rows])

    def _find_examples(self, task: _Shrinking) -> None:
        """Double the budget for samples with no example, until it no longer binds."""
        limit = task.threat.unlimited(task.x.shape[1])
        task.cut, task.reach = 1.0, max((*task.budgets, limit / 1024))
        while task.distance.isinf().any() and task.reach < 2 * limit:
            task.reach *= 2
            Race(task).heats(wide=False)
        task.reach = 0.0
