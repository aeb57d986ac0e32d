"""Turn a config into a plan, refusing one whose numbers would mislead."""

import math
from collections.abc import Mapping

from robustcli.budgets import format_budget
from robustcli.config import Config
from robustcli.engine.attack import Attack
from robustcli.engine.blocks import Plan
from robustcli.engine.ledger import Column
from robustcli.errors import InputError
from robustcli.plugins import build_attacks
from robustcli.threats import THREATS, Bounds

DEFAULT_ATTACKS = ("fgsm", "cw", "sparse-l1", "search")


def choose_attacks(config: Config) -> dict[str, Attack]:
    """The attacks that were named, or else the default ones."""
    specs = list(config.attack) or [{"name": name} for name in DEFAULT_ATTACKS]
    if config.min_distance and all(spec["name"] != "min-distance" for spec in specs):
        specs.append({"name": "min-distance"})
    specs += [{"name": "custom-loss", "loss": loss} for loss in config.loss]
    specs += [{"name": "imported", "file": file} for file in config.examples]
    return build_attacks(specs)


def make_plan(
    config: Config,
    attacks: Mapping[str, Attack],
    listed: Mapping[str, tuple[float, ...]],
    bounds: Bounds,
) -> Plan:
    """The plan for the `listed` budgets and those that gates name."""
    gated = [budget for gate in config.gates for budget in gate.budgets]
    columns = {}
    for norm, threat in THREATS.items():
        budgets = {*listed.get(norm, ()), *(eps for name, eps in gated if name == norm)}
        if not budgets:
            continue
        if not any(norm in attack.norms for attack in attacks.values()):
            raise InputError(
                f"None of the chosen attacks ({', '.join(attacks)}) works in {norm}. "
                f"Add one that does, such as --attack search, or drop the {norm} budgets."
            )
        if norm == "linf" and bounds.finite and (top := max(budgets)) > bounds.span:
            raise InputError(
                f"The linf budget {format_budget(top)} is more than the whole input range, "
                f"{bounds.low:g} to {bounds.high:g}. For grey levels, write {top:g}/255."
            )
        if max(budgets) > 1e9 * bounds.span or 0 < min(budgets - {0}, default=math.inf) < 1e-12:
            raise InputError(f"A budget in {norm} is far from the scale of the data. Check it.")
        columns[norm] = Column(threat(bounds), tuple(sorted(budgets)))
    if config.targeted and config.target is None:
        return Plan(attacks, columns, config.effort, config.seed, "next")
    return Plan(attacks, columns, config.effort, config.seed, config.target)
