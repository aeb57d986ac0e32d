"""Gates: conditions on an audit's accuracies, such as `lower:linf@8/255>=0.40`."""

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
_PREFIXES = ("lower", "worst-class", "certified")


@dataclass(frozen=True)
class Gate:
    """The share of samples robust at all `budgets` at once must reach `threshold`.

    With no budgets, that share is the clean accuracy.
    """

    text: str
    budgets: tuple[tuple[str, float], ...]
    threshold: Fraction
    strict: bool
    # Whether it is held against the lower end of the 95% interval.
    lower: bool = False
    # Whether it must hold in every class.
    each_class: bool = False
    # Whether samples count only if they are proved robust.
    certified: bool = False

    def admits(self, value: Fraction | float) -> bool:
        """Whether `value` is enough, compared exactly."""
        return value > self.threshold if self.strict else value >= self.threshold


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
    *prefixes, subject = match["subject"].replace("_class:", "-class:").split(":")
    for prefix in prefixes:
        if prefix not in _PREFIXES:
            raise ValueError(f"'{prefix}:' is not a prefix. {suggest(prefix, _PREFIXES)}")
    terms = [] if subject == "clean" else re.split(r"\+(?!\d)", subject)
    return Gate(
        text,
        tuple(map(_budget, terms)),
        threshold,
        match["relation"] == ">",
        *(prefix in prefixes for prefix in _PREFIXES),
    )
