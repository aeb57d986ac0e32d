"""Derive the report from the per-sample distances."""

import math
import platform
from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import betaincinv

from robustcli.config import Config
from robustcli.engine.blocks import Plan
from robustcli.engine.outcome import Distances, Floats, Outcome
from robustcli.findings import Findings
from robustcli.models.classifier import Classifier
from robustcli.report.record import (
    AttackSummary,
    Cost,
    GateResult,
    Report,
    Result,
    Targeted,
    TargetedResult,
    Union,
)


def interval(hits: NDArray[np.bool_]) -> tuple[float, float]:
    """The 95% Clopper-Pearson interval of a share. It covers sampling error only."""
    k, n = int(hits.sum()), len(hits)
    low = betaincinv(k, n - k + 1, 0.025) if k else 0.0
    high = betaincinv(k + 1, n - k, 0.975) if k < n else 1.0
    return float(low), float(high)


def summarise(
    config: Config,
    plan: Plan,
    listed: Mapping[str, tuple[float, ...]],
    outcome: Outcome,
    model: Classifier,
    findings: Findings,
) -> Report:
    """The report of a finished run. `listed` holds the budgets in the order that pairs them."""
    found = outcome.untargeted
    for norm, name in sorted(plan.steps, key=lambda key: list(plan.columns).index(key[0])):
        for finding in plan.attacks[name].review(norm, outcome.tallies[norm, name]):
            findings.add(finding)
    trusted = all(finding.severity != "error" or finding.waived for finding in findings)
    bounds = next(iter(plan.columns.values())).threat.bounds
    return Report(
        samples=len(outcome.index),
        clean_accuracy=found.tried.mean(),
        clean_interval=interval(found.tried),
        results=_results(plan, outcome),
        unions=_unions(listed, outcome),
        targeted=_targeted(plan, outcome),
        median_distance={
            norm: _median(closest[found.tried])
            for norm, closest in found.closest.items()
            if (norm, "min-distance") in found.own
        },
        attacks=_attacks(plan, outcome),
        gates=_gates(config, outcome, trusted),
        findings=list(findings),
        cost=Cost(
            forward=model.forward_passes,
            backward=model.backward_passes,
            seconds=sum(cost.seconds for cost in outcome.costs.values()),
        ),
        bounds=(bounds.low, bounds.high) if bounds.finite else None,
        config=config.model_dump(mode="json"),
        environment=_environment(model),
    )


def _median(values: Floats) -> float | None:
    middle = float(np.median(values)) if len(values) else math.inf
    return middle if math.isfinite(middle) else None


def _cells(plan: Plan) -> list[tuple[str, float]]:
    return [(norm, eps) for norm, column in plan.columns.items() for eps in column.budgets]


def _columns(found: Distances, norm: str) -> dict[str, Floats]:
    return {name: values for (own, name), values in found.by_attack.items() if own == norm}


def _results(plan: Plan, outcome: Outcome) -> list[Result]:
    found = outcome.untargeted
    return [
        Result(
            norm=norm,
            eps=eps,
            robust_accuracy=(robust := outcome.robust([(norm, eps)])).mean(),
            interval=interval(robust),
            by_attack={
                name: (found.tried & (distance > eps)).mean()
                for name, distance in _columns(found, norm).items()
            },
        )
        for norm, eps in _cells(plan)
    ]


def _unions(listed: Mapping[str, tuple[float, ...]], outcome: Outcome) -> list[Union]:
    rows = zip(*listed.values(), strict=False) if len(listed) > 1 else ()
    unions = []
    for row in dict.fromkeys(rows):
        budgets = dict(zip(listed, row, strict=True))
        robust = outcome.robust(budgets.items())
        unions.append(
            Union(budgets=budgets, robust_accuracy=robust.mean(), interval=interval(robust))
        )
    return unions


def _targeted(plan: Plan, outcome: Outcome) -> Targeted | None:
    if (found := outcome.targeted) is None or plan.target is None:
        return None
    eligible = int(found.tried.sum())
    results = [
        TargetedResult(
            norm=norm,
            eps=eps,
            success_rate=(found.closest[norm] <= eps).sum() / eligible,
            by_attack={
                name: (distance <= eps).sum() / eligible
                for name, distance in _columns(found, norm).items()
            },
        )
        for norm, eps in _cells(plan)
        if eligible
    ]
    same = int(np.count_nonzero(outcome.targets == outcome.labels))
    return Targeted(target=plan.target, eligible=eligible, already_target=same, results=results)


def _attacks(plan: Plan, outcome: Outcome) -> list[AttackSummary]:
    found = outcome.untargeted
    return [
        AttackSummary(
            name=name,
            norm=norm,
            parameters=plan.attacks[name].model_dump(mode="json"),
            examples=int((broke := np.isfinite(distance)).sum()),
            median_distance=_median(distance[broke]),
            median_changed=_median(found.changed[norm, name][broke]),
            cost=outcome.costs[norm, name],
        )
        for (norm, name), distance in found.own.items()
    ]


def _gates(config: Config, outcome: Outcome, trusted: bool) -> list[GateResult]:
    return [
        GateResult(
            gate=gate.text,
            value=(robust := outcome.robust(gate.budgets)).mean(),
            threshold=float(gate.threshold),
            passed=trusted and gate.holds(int(robust.sum()), len(robust)),
        )
        for gate in config.gates
    ]


def _environment(model: Classifier) -> dict[str, object]:
    coarse = model.coarse.dtype if model.coarse else torch.float32
    return {
        "robustcli": version("robustcli"),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "device": str(model.device),
        "threads": torch.get_num_threads(),
        "batch_size": model.batch_size,
        "tuned_kernels": model.fine is not None,
        "search_precision": str(coarse).removeprefix("torch."),
    }
