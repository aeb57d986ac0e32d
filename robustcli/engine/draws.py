"""The verdict on a random model: an example must fool it more often than not, on fresh draws."""

from dataclasses import replace

import torch
from scipy.special import bdtr
from torch import Tensor

from robustcli.engine.goals import Goal
from robustcli.models.classifier import Classifier

# The draws so far at each look, and the chance at each of passing a point that is no example.
# That is small because a search may put hundreds of candidates forward for one sample.
_LOOKS = (24, 64, 256, 1024)
_RISK = 1e-5


def mostly_reaches(model: Classifier, goal: Goal, points: Tensor, reached: bool = True) -> Tensor:
    """Which points reach the goal on over half of all draws, by an exact binomial test.

    Without `reached`, which of them miss it so.
    """
    goal = replace(goal, slack=torch.zeros_like(goal.slack))
    holds = torch.zeros(len(points), dtype=torch.bool)
    hits, live, drawn = torch.zeros(len(points)), torch.arange(len(points)), 0
    for total in _LOOKS:
        if not len(live):
            break
        mine, rows = goal[live], points[live]
        # One call a draw: a model may use the same draw for a whole batch.
        for _ in range(total - drawn):
            hits[live] += (mine.margin(model.draw(rows)) < 0).cpu() == reached
        drawn = total
        luck = torch.from_numpy(bdtr((total - hits[live]).long().numpy(), total, 0.5))
        holds[live] = luck < _RISK
        live = live[(luck >= _RISK) & (luck < 0.3 * (_LOOKS[0] / total) ** 0.8)]
    return holds.to(points.device)
