"""Other libraries' attacks, each with the settings that its authors give."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from benchmarks.case import ORDERS, Case

_BATCH = 500


def autoattack(case: Case, norm: str, eps: float, rows: Tensor, *, cheap: bool = False) -> Tensor:
    """Which of `rows` survive AutoAttack standard, or with `cheap` its two APGD stages alone."""
    from pyautoattack import AutoAttack

    attack = AutoAttack(case.model, norm=norm.capitalize(), eps=eps, seed=0, device=case.x.device)
    if cheap:
        attack.attacks_to_run = ["apgd-ce", "apgd-t"]
    found, _ = attack.run_standard_evaluation(case.x[rows], case.y[rows], batch_size=_BATCH)
    return case.correct(found.to(case.x.device), rows)


def standard_counts(case: Case, norm: str) -> list[int]:
    """AutoAttack standard's robust count at each budget, one run for each."""
    rows = torch.arange(len(case.x), device=case.x.device)
    return [int(autoattack(case, norm, eps, rows).sum()) for eps in case.budgets[norm]]


def expert_counts(case: Case, norm: str) -> list[int]:
    """APGD-CE then targeted APGD, largest budget first. What survives one skips the smaller."""
    rows, robust, counts = case.correct(case.x).nonzero()[:, 0], 0, []
    for eps in reversed(case.budgets[norm]):
        if len(rows):
            held = autoattack(case, norm, eps, rows, cheap=True)
            robust, rows = robust + int(held.sum()), rows[~held]
        counts.append(robust)
    return counts[::-1]


def _adv_lib() -> Any:
    # It imports visdom for plots that we never ask for, and visdom no longer installs.
    sys.modules.setdefault("visdom", ModuleType("visdom"))
    import adv_lib.attacks

    return adv_lib.attacks


def minimum_norm_attacks(case: Case, norm: str) -> dict[str, Callable[[], Tensor]]:
    """adversarial-library's minimum-norm attacks for a norm, at 1,000 steps."""
    library, p, arguments = _adv_lib(), ORDERS[norm], (case.model, case.x, case.y)
    # FMN's first step must suit the norm; these are its paper's values.
    step = {"α_init": {"linf": 10, "l2": 1, "l1": 1}[norm]}  # noqa: RUF001
    attacks = {
        "FMN": partial(library.fmn, *arguments, norm=p, steps=1000, **step),
        "PDPGD": partial(library.pdpgd, *arguments, norm=p, num_steps=1000),
    }
    if norm != "linf":
        reach = {"init_lr_distance": {"l2": 0.1, "l1": 0.5}[norm]}
        attacks["ALMA"] = partial(library.alma, *arguments, distance=norm, num_steps=1000, **reach)
    if norm == "l2":
        attacks["DDN"] = partial(library.ddn, *arguments, steps=1000)
    return dict(attacks)


def foolbox(case: Case, name: str, budgets: list[float] | None, **settings: Any) -> Any:
    """Foolbox's examples at each budget, or with no budgets its smallest, and their success."""
    import foolbox

    model = foolbox.PyTorchModel(case.model, bounds=(0, 1), device=case.x.device)
    attack = getattr(foolbox.attacks, name)(**settings)
    return attack(model, case.x, case.y, epsilons=budgets)[1:]


def torchattacks_fgsm(case: Case) -> Tensor:
    """Whether torchattacks' FGSM succeeds, for each budget and sample."""
    from torchattacks import FGSM

    found = (FGSM(case.model, eps)(case.x, case.y) for eps in case.budgets["linf"])
    return torch.stack([~case.correct(points) for points in found])


def sigma_zero(case: Case) -> Tensor:
    """The sparsest example that adversarial-library's sigma-zero finds for each sample."""
    found: Tensor = _adv_lib().sigma_zero(case.model, case.x, case.y)
    return found
