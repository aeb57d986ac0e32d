"""The one typed description of an audit. Flags, YAML and Python all build it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from robustcli.budgets import NORM_LABELS, parse_budgets, parse_number
from robustcli.errors import InputError, suggest
from robustcli.gates import Gate, parse_gate

Typed = TypeVar("Typed", bound=BaseModel)


def plain_key(key: object) -> str:
    """`Batch-Size` and `batch_size` are one key."""
    return str(key).strip().lower().replace("-", "_")


def validate(kind: type[Typed], values: Mapping[str, Any], what: str) -> Typed:
    """Build `kind` from a user's values, or explain the first that is wrong."""
    fields = {plain_key(name): name for name in kind.model_fields}
    for key in values:
        if plain_key(key) not in fields:
            raise InputError(f"Unknown {what} '{key}'. {suggest(plain_key(key), fields)}")
    try:
        return kind.model_validate({fields[plain_key(key)]: values[key] for key in values})
    except ValidationError as error:
        problem = error.errors()[0]
        reason = str(problem.get("ctx", {}).get("error", ""))
        if problem["type"] == "missing":
            reason = "it has no default. Give it a value"
        reason = reason or f"{problem['msg'].replace('Input', 'it')}, not {problem['input']!r}"
        place = f"Bad {what} '{problem['loc'][0]}'" if problem["loc"] else "Bad options"
        raise InputError(f"{place}: {reason}{'' if reason[-1] in '.?' else '.'}") from None


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _bounds(value: object) -> object:
    if _lowered(value) in ("auto", "none"):
        return _lowered(value)
    ends = value if isinstance(value, list | tuple) else str(value).split(",")
    numbers = [float(parse_number(str(end))) for end in ends]
    if len(numbers) != 2 or numbers[0] >= numbers[1]:
        raise ValueError(f"{value!r} is not a range. Write LOW,HIGH with LOW below HIGH, or none")
    return tuple(numbers)


def _attack(value: object) -> dict[str, Any]:
    """`cw`, `cw,steps=9`, `{cw: {steps: 9}}` and `{name: cw, steps: 9}` all become the last."""
    if isinstance(value, str):
        name, *settings = (part.strip() for part in value.split(","))
        if all("=" in setting for setting in settings):
            return {"name": name} | dict(setting.split("=", 1) for setting in settings)
        raise ValueError(f"'{value}' is not one attack. Repeat --attack, or write NAME,KEY=VALUE")
    if isinstance(value, Mapping):
        if isinstance(value.get("name"), str):
            return dict(value)
        if len(value) == 1 and isinstance(inner := next(iter(value.values())) or {}, dict):
            return {"name": str(next(iter(value)))} | inner
    raise ValueError(f"{value!r} is not an attack. Write NAME, or {{name: NAME, KEY: VALUE}}")


Budgets = Annotated[tuple[float, ...], BeforeValidator(parse_budgets)]
AttackSpec = Annotated[dict[str, Any], BeforeValidator(_attack)]
GateText = Annotated[str, AfterValidator(lambda text: parse_gate(text).text)]


class Config(BaseModel):
    """Every option of an audit. docs/options.md says what each one does."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str | None = None
    data: str | None = None
    bounds: Annotated[tuple[float, float] | Literal["auto", "none"], BeforeValidator(_bounds)] = (
        "auto"
    )
    n: PositiveInt | None = None
    first: PositiveInt | None = None
    linf: Budgets = ()
    l2: Budgets = ()
    l1: Budgets = ()
    attack: Annotated[tuple[AttackSpec, ...], BeforeValidator(_listed)] = ()
    effort: Annotated[Literal["quick", "standard", "thorough"], BeforeValidator(_lowered)] = (
        "standard"
    )
    min_distance: bool = False
    targeted: bool = False
    target: NonNegativeInt | None = None
    gate: Annotated[tuple[GateText, ...], BeforeValidator(_listed)] = ()
    out: Path | None = None
    save_examples: bool = False
    seed: NonNegativeInt = 0
    device: Annotated[str | None, BeforeValidator(_lowered)] = None
    batch_size: PositiveInt | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.n and self.first:
            raise ValueError("n and first both choose the samples. Keep one of them")
        if self.save_examples and self.out is None:
            raise ValueError("--save-examples needs somewhere to write. Add --out DIR")
        return self

    @property
    def gates(self) -> list[Gate]:
        """The gates, parsed."""
        return [parse_gate(text) for text in self.gate]

    @property
    def budgets(self) -> dict[str, tuple[float, ...]]:
        """The budgets that were listed, by norm, in the order given."""
        return {norm: getattr(self, norm) for norm in NORM_LABELS if getattr(self, norm)}


def make_config(*layers: Mapping[str, Any]) -> Config:
    """Join layers of options, later over earlier. None means that an option was not given."""
    options: dict[str, Any] = {}
    for layer in layers:
        given = {plain_key(key): value for key, value in layer.items() if value is not None}
        if given.keys() & {"n", "first"}:  # Either replaces an earlier choice of samples.
            options = {key: value for key, value in options.items() if key not in ("n", "first")}
        options |= given
    return validate(Config, options, "option")
