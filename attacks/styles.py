"""The ways in which the search tries again on a near miss.

No one way suits every model: soft slopes do best where inputs are thresholded, noise where the
landscape has many basins, and plain short steps on the last thousandth of a margin. The settings
were chosen for the number of hard samples that they break together, over many kinds of model.
"""

import torch
from torch import Tensor

from .descent import FADE, Style

_GOLDEN, _SQRT2 = 0.618034, 1.414214

POLISH = (Style(0.35, softness=0.05, momentum=0.5), Style(0.07, momentum=0.6))

# By norm, for models whose gradients can be trusted. Bold plain runs matter most here.
_CLEAR = {
    "linf": (
        Style(1.2, softness=0.2, momentum=0.2),
        Style(2.0, noise=0.03, softness=0.1, scatter=1.0),
        Style(1.0, softness=0.35, momentum=0.2, scatter=0.6),
        Style(1.3, noise=0.1, softness=0.12, momentum=0.2, scatter=1.0),
        Style(2.0, softness=0.1, swell=0.7, scatter=1.0),
        Style(0.5, softness=0.06, momentum=0.2, scatter=0.3),
    ),
    "l2": (
        Style(1.5, noise=0.12, softness=0.3, swell=0.3, momentum=0.4),
        Style(2.0, momentum=0.3, scatter=1.0),
        Style(2.2, softness=0.7, swell=1.0, scatter=1.0),
        Style(0.5, noise=0.02, softness=0.15, momentum=0.4, scatter=0.6),
        Style(1.5, softness=0.05, swell=1.5, scatter=1.0),
        Style(1.5, noise=0.22, momentum=0.3, scatter=0.6),
    ),
    "l1": (
        Style(0.7, noise=0.18, softness=0.22, swell=1.5, momentum=0.3, scatter=0.3),
        Style(1.2, swell=2.0, scatter=1.0),
        Style(0.5, noise=0.04, momentum=0.7, scatter=0.6),
        Style(1.8, noise=0.25, softness=0.08, swell=0.5, momentum=0.2, scatter=1.0),
        Style(0.3, noise=0.02, softness=0.15, swell=2.0, momentum=0.4, scatter=0.6),
        Style(1.0, noise=0.15, swell=2.0, momentum=0.2, scatter=0.6),
        Style(0.8, softness=0.15, momentum=0.2),
    ),
}
# For models that mask their gradients, where every run needs smoothing.
_MASKED = {
    "linf": (
        Style(1.2, softness=0.3, momentum=0.2),
        Style(2.0, noise=0.03, softness=0.15, scatter=1.0),
        Style(1.0, softness=0.45, momentum=0.2, scatter=0.6),
        Style(1.3, noise=0.1, softness=0.2, momentum=0.2, scatter=1.0),
        Style(1.2, softness=0.7, scatter=1.0),
        Style(0.5, softness=0.1, momentum=0.2, scatter=0.3),
    ),
    "l2": (
        Style(1.5, noise=0.15, softness=0.5, swell=0.3, momentum=0.4),
        Style(2.2, softness=1.2, swell=1.0, scatter=1.0),
        Style(1.2, noise=0.27, softness=0.15, momentum=0.4, scatter=0.6),
        Style(1.5, noise=0.07, softness=0.4, swell=1.0, scatter=1.0),
        Style(2.0, noise=0.2, softness=0.8, momentum=0.4, scatter=1.0),
    ),
    "l1": (
        Style(0.8, noise=0.22, softness=0.4, swell=1.0, momentum=0.4),
        Style(1.0, noise=0.27, momentum=0.5, scatter=1.0),
        Style(1.0, noise=0.1, softness=1.2, swell=1.0, momentum=0.4, scatter=1.0),
        Style(0.6, noise=0.2, softness=0.6, momentum=0.6, scatter=0.6),
        Style(1.5, noise=0.3, softness=0.8, momentum=0.5, scatter=1.0),
    ),
}


class Portfolio:
    """The styles for one norm, handed out in proportion to what each has gained so far."""

    def __init__(self, norm: str, device: torch.device, *, masked: bool) -> None:
        table = _MASKED if masked else _CLEAR
        self.styles: tuple[Style, ...] = table.get(norm, table["l2"])
        # The first few steps toward a rival, and the share of a run that is smoothed.
        self.opening = Style(1.3, softness=0.5 if masked else 0.15)
        self.fade = FADE if masked else 0.48
        self._gained = torch.zeros(len(self.styles), device=device)
        self._used = torch.ones_like(self._gained)

    def deal(self, pairs: Tensor, tries: Tensor) -> Tensor:
        """A style for each try of each pair. One pair's tries lie far apart in the list."""
        merit = (self._gained / self._used + 1e-9) ** 1.5
        # Every style stays in play: the one that finds a rare, distant break seldom leads.
        shares = 0.45 * merit / merit.sum() + 0.55 / len(merit)
        places = (pairs * _SQRT2 + tries * _GOLDEN).frac()
        return torch.bucketize(places, shares.cumsum(0)[:-1])

    def credit(self, style: Tensor, gains: Tensor) -> None:
        """Note what some runs gained."""
        mine = style[:, None] == torch.arange(len(self.styles), device=style.device)
        self._gained += (mine * gains[:, None]).sum(0)
        self._used += mine.sum(0)
