"""Gates: conditions on an audit's accuracies, such as `linf@8/255>=0.40`."""

import re
from dataclasses import dataclass
from fractions import Fraction

from robustcli.budgets import NORM_LABELS, parse_budgets, parse_number
from robustcli.errors import suggest

_FORM = (
    "Write it like 'linf@8/255>=0.40', 'clean>=90%' or 'linf@8/255+l2@0.5>=0.3', "
    "in quotes so that the shell leaves > alone"
)
_GATE = re.compile(r"(?P<subject>[^<>=]+)(?P<relation>>=|>)(?P<threshold>[^<>=%]+)(?P<percent>%?)")


@dataclass(frozen=True)
class Gate:
    """The share of samples robust at all `budgets` at once must reach `threshold`.

    With no budgets, that share is the clean accuracy.
    """

    text: str
    budgets: tuple[tuple[str, float], ...]
    threshold: Fraction
    strict: bool

    def holds(self, count: int, total: int) -> bool:
        """Whether `count` of `total` samples are enough, compared exactly."""
        share = Fraction(count, total)
        return share > self.threshold if self.strict else share >= self.threshold


def _budget(term: str) -> tuple[str, float]:
    norm, at, eps = term.partition("@")
    if norm not in NORM_LABELS:
        raise ValueError(f"'{norm}' is not a norm. {suggest(norm, [*NORM_LABELS, 'clean'])}")
    if not at or len(budgets := parse_budgets(eps)) != 1:
        raise ValueError(f"'{term}' needs one budget. {_FORM}")
    return norm, budgets[0]


def parse_gate(text: str) -> Gate:
    """Read one gate."""
    match = _GATE.fullmatch("".join(text.lower().split()))
    if not match:
        raise ValueError(f"'{text}' is not a gate. {_FORM}")
    threshold = parse_number(match["threshold"]) / (100 if match["percent"] else 1)
    if not 0 <= threshold <= 1:
        raise ValueError(f"the threshold of '{text}' is not an accuracy. Write it like 0.4 or 40%")
    terms = [] if match["subject"] == "clean" else re.split(r"\+(?!\d)", match["subject"])
    return Gate(text, tuple(map(_budget, terms)), threshold, match["relation"] == ">")
