"""The fast gradient sign method (Goodfellow, Shlens and Szegedy, 2015)."""

from robustcli import Attack, Task


class FGSM(Attack):
    """One step along the sign of the gradient, for every budget.

    The loss is the log-odds of the goal. Its gradient has cross-entropy's signs, but does not
    vanish when the softmax saturates.
    """

    norms = ("linf",)

    def run(self, task: Task) -> None:
        _, gradient = task.gradient(task.rows, task.x, lambda goal, logits: goal.log_odds(logits))
        signs = gradient.sign_()
        for eps in task.budgets:
            rows = task.standing(eps)
            task.propose(
                rows, task.x.index_select(0, rows).sub_(signs.index_select(0, rows), alpha=eps)
            )
