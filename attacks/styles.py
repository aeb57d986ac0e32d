"""The ways in which the search tries again on a near miss, in the order that it takes them.

No one way suits every model: soft slopes do best where inputs are thresholded, noise where the
landscape has many basins, and plain short steps on the last thousandth of a margin. The settings
were chosen for the number of hard samples that they break together, over many kinds of model.
"""

from .descent import Style

POLISH = Style(stride=0.3, softness=0.03, momentum=0.5)

_DENSE = (
    Style(1.5, noise=0.15, softness=0.5, swell=0.3, momentum=0.4),
    Style(2.2, softness=1.2, swell=1.0, scatter=1.0),
    Style(1.2, noise=0.27, softness=0.15, momentum=0.4, scatter=0.6),
    Style(1.5, noise=0.07, softness=0.3, swell=1.0, scatter=1.0),
    Style(1.0, momentum=0.6),
    Style(2.0, noise=0.2, softness=0.8, momentum=0.4, scatter=1.0),
)
_BY_NORM = {
    "linf": (
        Style(1.2, softness=0.3, momentum=0.4),
        Style(2.0, noise=0.03, softness=0.15, scatter=1.0),
        Style(1.0, softness=0.45, momentum=0.4, scatter=0.6),
        Style(1.3, noise=0.1, softness=0.2, momentum=0.4, scatter=1.0),
        Style(1.5, momentum=0.4, scatter=1.0),
        Style(1.2, softness=0.7, scatter=1.0),
    ),
    "l1": (
        Style(0.8, noise=0.22, softness=0.4, swell=1.0, momentum=0.4),
        Style(1.0, noise=0.25, momentum=0.4, scatter=1.0),
        Style(1.0, noise=0.1, softness=1.2, swell=2.0, momentum=0.4, scatter=1.0),
        Style(0.6, noise=0.07, momentum=0.7, scatter=0.6),
        Style(1.0, noise=0.25, softness=0.5, swell=2.0, momentum=0.4, scatter=0.6),
        Style(1.5, noise=0.3, softness=0.8, momentum=0.5, scatter=1.0),
    ),
}


def retry_styles(norm: str) -> tuple[Style, ...]:
    """The styles for a norm. One without its own gets those of L2."""
    return _BY_NORM.get(norm, _DENSE)
