"""Projected gradient descent (Madry et al., 2018), for reproducing published numbers."""

from pydantic import PositiveFloat, PositiveInt

from robustcli import Attack, Task

from .restarts import Run, each_run


class PGD(Attack):
    """Plain projected descent on cross-entropy, with a fixed step.

    The step is `stride` budgets long, or 2.5 / `steps` by default. Any iterate that breaks counts.
    """

    norms = ("any",)

    steps: PositiveInt = 40
    stride: PositiveFloat | None = None
    restarts: PositiveInt = 1
    random_start: bool = True

    def run(self, task: Task) -> None:
        for run in each_run(task, self.restarts):
            self._descend(task, run)

    def _descend(self, task: Task, run: Run) -> None:
        delta = run.random_start() if self.random_start else run.x * 0
        for _ in range(self.steps):
            _, gradient = run.look(delta, lambda goal, logits, _: -goal.log_odds(logits))
            stride = self.stride or 2.5 / self.steps
            delta = task.threat.step(delta, gradient, run.room, run.eps, stride)
            if run.finished:
                return
        task.propose(run.rows, run.x + delta)
