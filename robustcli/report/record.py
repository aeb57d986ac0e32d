"""The versioned record of an audit. `report.json` is this, and every view is drawn from it."""

import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from robustcli.budgets import parse_budgets

FORMAT = 1


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Finding(_Record):
    """Something that bears on how far the numbers can be trusted.

    `info`: something was adapted. `warning`: trouble was met and answered, or more effort may
    lower the number. `error`: the number cannot be trusted, and gates fail.
    """

    id: str
    severity: Literal["info", "warning", "error"]
    message: str
    # Whether the user named it in `waive`. It then stops nothing and fails no gate.
    waived: bool = False


class Result(_Record):
    """Accuracy at one budget, as fractions of all samples."""

    norm: str
    eps: float
    robust_accuracy: float
    interval: tuple[float, float]
    by_attack: dict[str, float]
    certified_accuracy: float | None = None


class Union(_Record):
    """The share of samples that are robust at one budget of every norm at once."""

    budgets: dict[str, float]
    robust_accuracy: float
    interval: tuple[float, float]


class TargetedResult(_Record):
    """How often the target class was reached at one budget, among the eligible samples."""

    norm: str
    eps: float
    success_rate: float
    by_attack: dict[str, float]


class Targeted(_Record):
    """The targeted run. Samples are eligible if right when clean and not of the target class."""

    target: int | Literal["next"]
    eligible: int
    already_target: int
    results: list[TargetedResult]


class Cost(_Record):
    """Inputs passed through the model, and the attacks' wall time."""

    forward: int = 0
    backward: int = 0
    seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            forward=self.forward + other.forward,
            backward=self.backward + other.backward,
            seconds=self.seconds + other.seconds,
        )


class AttackSummary(_Record):
    """One attack in one norm. The medians are over the samples that it broke itself."""

    name: str
    norm: str
    parameters: dict[str, Any]
    examples: int
    median_distance: float | None
    median_changed: float | None
    cost: Cost


class GateResult(_Record):
    """One gate, and the accuracy that it was held against."""

    gate: str
    value: float
    threshold: float
    passed: bool


class Report(_Record):
    """Everything that an audit found, and what is needed to repeat it."""

    format: int = FORMAT
    samples: int
    clean_accuracy: float
    clean_interval: tuple[float, float]
    results: list[Result]
    unions: list[Union]
    targeted: Targeted | None
    # With `min_distance`: by norm, the median over samples that are right when clean.
    median_distance: dict[str, float | None]
    attacks: list[AttackSummary]
    gates: list[GateResult]
    findings: list[Finding]
    cost: Cost
    bounds: tuple[float, float] | None
    config: dict[str, Any]
    environment: dict[str, Any]

    @property
    def passed(self) -> bool:
        """Whether every gate holds."""
        return all(gate.passed for gate in self.gates)

    def robust_accuracy(self, norm: str, eps: float | str) -> float:
        """The worst case at one audited budget, such as `("linf", "8/255")`."""
        (budget,) = parse_budgets(eps)
        for result in self.results:
            if result.norm == norm and math.isclose(result.eps, budget):
                return result.robust_accuracy
        raise KeyError(f"{norm} was not audited at {eps}")
