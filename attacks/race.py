"""A race between the rival classes of every sample, in which effort moves to the near misses."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from robustcli import Task
from robustcli.engine.ledger import winners

from .descent import ANY, Runs, Style, descend, first_steps, margins
from .styles import POLISH, retry_styles

_PLAIN, _SOFT = Style(1.0), Style(1.0, softness=0.45)
_HEAT_STEPS = 4
_PROBED = 24
P = dict(floor=.3, c=2., a=1., any=1.2, wide=1., pol=.03, decay=.7, tiny=.015)


@dataclass(frozen=True)
class Round:
    """One round of retries."""

    steps: int
    # The most runs in all, for each sample of the block, and the most for one rival.
    share: float
    tries: int
    # The widest gap that is tried whatever earlier rounds gained, in typical rates.
    reach: float = 0.3
    exact: bool = False


class Race:
    """The best perturbation toward each rival of each sample. The last column is `ANY` rival.

    Pairs are compared by their gap: the margin that is left, over the open budget. Gaps are not
    divided by each pair's own progress, which on a rugged model says little about what is to come.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        first, rivals = first_steps(task), task.block.tangents.rivals
        self._rivals = torch.cat([rivals, torch.full_like(rivals[:, :1], ANY)], 1)
        self._clean = margins(task.goal, task.block.logits, self._rivals)
        left = self._clean[:, :-1] - first.rate * task.open_budget()[:, None]
        self._lead = left.argmin(1)
        self._delta = torch.cat([first.delta, first.delta[task.rows, self._lead, None]], 1)
        self._rate = torch.cat([first.rate, first.rate[task.rows, self._lead, None]], 1)
        # Until a pair has been run, its rate is only the tangent's guess.
        self._raced = torch.zeros_like(self._rivals, dtype=torch.bool)
        self._tries = torch.zeros_like(self._rivals)
        # The rate that a typical sample's best pair reaches, and the widest gap worth a retry.
        self._unit = self._horizon = 0.0
        self._retried = False

    def gaps(self) -> Tensor:
        """(N, R + 1), infinite for samples with no open budget."""
        eps = self._task.open_budget()[:, None]
        return (self._clean / eps - self._rate).nan_to_num(torch.inf, torch.inf)

    def best(self) -> tuple[Tensor, Tensor]:
        """Each sample's least margin so far, and the perturbation that gave it."""
        gap, column = self.gaps().masked_fill(~self._raced, torch.inf).min(1)
        left = (gap * self._task.open_budget()).nan_to_num(torch.inf, torch.inf)
        return left, self._delta[self._task.rows, column]

    def heats(self, *, wide: bool) -> None:
        """Give a few steps to the likeliest rivals, then with `wide` to all that might win."""
        task, guess = self._task, self._rate.clone()
        self._warm_start()
        gaps = self.gaps()
        chosen = torch.zeros_like(self._raced)
        chosen.scatter_(1, gaps[:, :-1].argsort(dim=1, stable=True)[:, : 2 if wide else 1], True)
        chosen[:, -1] = True
        rows, columns = (chosen & gaps.isfinite()).nonzero(as_tuple=True)
        live = task.open_budget().nonzero()[:, 0]
        probed = live[:: -(-len(live) // _PROBED)].repeat(2)
        self._open(rows, columns, probed)
        self._unit = max(float(self._rate[live, -1].nan_to_num(0, 0, 0).mean()), 1e-30)
        self._horizon = P['floor'] * self._unit
        # A rival that was left out is in doubt if the tangents were ever as wrong as its handicap.
        gaps = self.gaps()
        wrong = (self._rate - guess)[:, :-1][self._raced[:, :-1] & gaps[:, :-1].isfinite()]
        if wide and len(wrong):
            doubt = P['wide'] * max(float(wrong.quantile(0.98)), self._horizon)
            leader = gaps.masked_fill(~self._raced, torch.inf).amin(1, keepdim=True)
            doubtful = ~self._raced & (gaps - doubt < leader.clamp(0, 3 * self._unit))
            rows, columns = doubtful.nonzero(as_tuple=True)
            self._run(rows, columns, torch.zeros_like(rows), [_SOFT], _HEAT_STEPS)
        self._tries.zero_()

    def _warm_start(self) -> None:
        """Start the run on any rival from the closest L2 example, which C&W leaves for all."""
        task = self._task
        if "l2" in task.block.ledger.columns:
            known = task.closest("l2") - task.x
            start = task.threat.steepest(known, task.room, task.open_budget()[:, None])
            self._delta[:, -1].lerp_(start, known.any(1, keepdim=True).float())

    def _open(self, rows: Tensor, columns: Tensor, probed: Tensor) -> None:
        """Run the first heat. `probed` samples also run twice from scratch, plain and smoothed."""
        half = len(probed) // 2
        style = torch.zeros(len(rows) + len(probed), dtype=torch.long, device=rows.device)
        style[len(style) - half :] = 1
        rows, columns = torch.cat([rows, probed]), torch.cat([columns, self._lead[probed]])
        start = self._delta[rows, columns]
        start[-len(probed) :] = 0
        rates = self._run(rows, columns, style, [_SOFT, _PLAIN], _HEAT_STEPS, start)
        soft, plain = rates[-len(probed) :].view(2, half)
        both = soft.isfinite() & plain.isfinite()
        self._task.tally["probed"] += int(both.sum())
        self._task.tally["masked"] += int((both & (soft > 0) & (plain < 0.7 * soft)).sum())

    def retry(self, plan: Round) -> int:
        """Run again where a break is likeliest, in styles not yet used. Return the breaks."""
        task, styles = self._task, (*retry_styles(self._task.threat.name), POLISH)
        before, gaps = task.open_budget(), self.gaps()
        rows, columns, tries = self._choose(gaps, plan)
        # The run on any rival takes the styles in another order than the rival that it follows.
        style = (tries + 2 * (self._rivals[rows, columns] == ANY)) % (len(styles) - 1)
        if self._retried:
            near = (gaps[:, :-1] < P['pol'] * self._unit) & self._raced[:, :-1]
            more, others = near.nonzero()[: max(len(rows), 8)].unbind(1)
            rows, columns = torch.cat([rows, more]), torch.cat([columns, others])
            style = torch.cat([style, torch.full_like(more, len(styles) - 1)])
        if not len(rows):
            return 0
        old, known = self._rate[rows, columns], self._raced[rows, columns]
        rates = self._run(rows, columns, style, styles, plan.steps, exact=plan.exact)
        broke = task.open_budget() < before
        # How much a retry can gain shows in how much retries have gained.
        leader = gaps.masked_fill(~self._raced, torch.inf).amin(1).nan_to_num(0, 0)
        gains = (leader[rows] - gaps[rows, columns] + rates - old).where(known & ~broke[rows], 0)
        gain = float(torch.cat([gains.nan_to_num(0, 0, 0), leader[broke]]).max())
        self._horizon = max(P['c'] * gain, P['decay'] * self._horizon)
        self._retried = True
        task.tally['log'] = task.tally['log'] + 0
        LOG.setdefault(task.threat.name, []).append((f'H{self._horizon/self._unit:.1f}', len(rows), 0, int(broke.sum()), self.gaps().masked_fill(~self._raced, torch.inf).amin(1) / self._unit))
        return int(broke.sum())

    def _choose(self, gaps: Tensor, plan: Round) -> tuple[Tensor, Tensor, Tensor]:
        """The most promising retries: a narrow gap, and few tries at this budget so far."""
        tries = self._tries[:, :, None] + torch.arange(plan.tries, device=gaps.device)
        gaps = gaps.clamp_min(0) + self._unit * (P['tiny'] + ~self._raced)
        gaps[:, -1] *= P['any']
        cost = (gaps[:, :, None] * (1 + tries) ** P['a']).flatten()
        standing = int(self._task.open_budget().count_nonzero())
        most = int(plan.share * (standing + len(gaps)) / 2) + 2 * plan.tries
        order = cost.argsort(stable=True)[:most]
        order = order[cost[order] < max(self._horizon, plan.reach * self._unit)]
        pairs = order // plan.tries
        return pairs // gaps.shape[1], pairs % gaps.shape[1], tries.flatten()[order]

    def _run(
        self,
        rows: Tensor,
        columns: Tensor,
        style: Tensor,
        styles: Sequence[Style],
        steps: int,
        start: Tensor | None = None,
        *,
        exact: bool = False,
    ) -> Tensor:
        """Make the runs, keep what improves on each pair's best, and return each run's rate."""
        task, pairs = self._task, rows * self._rate.shape[1] + columns
        before = task.open_budget()
        start = self._delta[rows, columns] if start is None else start
        runs = Runs(rows, self._rivals[rows, columns], start, style, styles)
        ends = descend(task, runs, steps, exact=exact)
        lowered, ran = task.open_budget() < before, ends.rate.isfinite()
        rate, raced = self._rate.view(-1), self._raced.view(-1)
        # A guess gives way to a measurement, and so does a rate from a budget that has fallen.
        rate[pairs[ran & (~raced[pairs] | lowered[rows])]] = -torch.inf
        raced[pairs[ran]] = True
        rate.scatter_reduce_(0, pairs, ends.rate, "amax")
        won = winners(pairs, ran & (ends.rate == rate[pairs]), len(rate))
        self._delta[rows[won], columns[won]] = ends.delta[won]
        self._tries.view(-1).index_add_(0, pairs, (style < len(retry_styles(task.threat.name))).long())
        self._tries[lowered] = 0
        return ends.rate
LOG = {}
