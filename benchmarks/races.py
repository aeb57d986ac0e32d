"""Each race yields its header and then its rows. `time` is the peer's over ours."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from benchmarks import peers
from benchmarks.case import Case, Row, timed
from robustcli import Report


def _counts(report: Report, norm: str) -> list[int]:
    return [round(r.robust_accuracy * report.samples) for r in report.results if r.norm == norm]


def _listed(counts: list[int]) -> str:
    return ", ".join(map(str, counts))


def _times(seconds: float, ours: float) -> list[str]:
    return [f"{seconds:.3g}", f"{seconds / ours:.1f}x"]


def search(case: Case) -> Iterator[Row]:
    """Robust samples at each budget, where fewer means a stronger attack."""
    yield ["runner", *case.budgets, "seconds", "time"]
    report, ours = case.ours(*case.budgets)
    yield ["robustcli", *(_listed(_counts(report, n)) for n in case.budgets), *_times(ours, ours)]
    for name, peer in (
        ("expert recipe", peers.expert_counts),
        ("AutoAttack", peers.standard_counts),
    ):
        runs = [timed(partial(peer, case, norm)) for norm in case.budgets]
        seconds = sum(seconds for _, seconds in runs)
        yield [name, *(_listed(counts) for counts, _ in runs), *_times(seconds, ours)]


def distance(case: Case) -> Iterator[Row]:
    """The median distance to an error, over the first 100 samples that are right when clean."""
    yield ["norm", "runner", "median", "seconds", "time"]
    case = case.only_correct(100)
    for norm in case.budgets:
        report, ours = case.ours(norm, min_distance=True)
        yield [norm, "robustcli", f"{report.median_distance[norm]:.5g}", *_times(ours, ours)]
        for name, attack in peers.minimum_norm_attacks(case, norm).items():
            points, seconds = timed(attack)
            yield [norm, name, f"{case.median_distance(points, norm):.5g}", *_times(seconds, ours)]


def _breaks(success: Tensor) -> str:
    return _listed(success.sum(1).tolist())


def named(case: Case) -> Iterator[Row]:
    """The three named attacks alone, on the first 100 samples that are right when clean.

    These runs are short, so our time is that of the attack and its verification, without the
    preflight, and each runner but Foolbox's C&W has its best of three.
    """
    yield ["attack", "runner", "breaks, or median distance", "seconds", "time"]
    case = case.only_correct(100)

    def alone(attack: str, norm: str) -> tuple[Report, float]:
        reports = [case.ours(norm, attack=attack)[0] for _ in range(3)]
        return reports[0], min(report.cost.seconds for report in reports)

    rivals = {
        ("fgsm", "linf"): {
            "Foolbox": lambda: peers.foolbox(case, "FGSM", case.budgets["linf"])[1],
            "torchattacks": lambda: peers.torchattacks_fgsm(case),
        },
        ("sparse-l1", "l1"): {
            "Foolbox, 100 steps": lambda: peers.foolbox(
                case, "SparseL1DescentAttack", case.budgets["l1"], steps=100
            )[1]
        },
    }
    for (attack, norm), runners in rivals.items():
        if norm in case.budgets:
            report, ours = alone(attack, norm)
            broken = [report.samples - count for count in _counts(report, norm)]
            yield [attack, "robustcli", _listed(broken), *_times(ours, ours)]
            for name, runner in runners.items():
                success, seconds = min((timed(runner) for _ in range(3)), key=lambda run: run[1])
                yield [attack, name, _breaks(success), *_times(seconds, ours)]
    if "l2" in case.budgets:
        report, ours = alone("cw", "l2")
        found = report.attacks[0]
        median = f"{found.median_distance:.4g} ({found.examples} found)"
        yield ["cw", "robustcli", median, *_times(ours, ours)]
        (points, success), seconds = timed(
            lambda: peers.foolbox(case, "L2CarliniWagnerAttack", None, steps=1000)
        )
        median = f"{case.median_distance(points, 'l2'):.4g} ({int(success.sum())} found)"
        yield ["cw", "Foolbox, 9 x 1,000 steps", median, *_times(seconds, ours)]


def sparse(case: Case) -> Iterator[Row]:
    """Robust samples when 1, 2, 4, 8 or 12 values may change."""
    yield ["runner", "robust", "seconds", "time"]
    budgets = [1, 2, 4, 8, 12]
    report, ours = case.ours(l0=budgets)
    yield ["robustcli", _listed(_counts(report, "l0")), *_times(ours, ours)]
    points, seconds = timed(partial(peers.sigma_zero, case))
    changed = (points != case.x).flatten(1).sum(1)
    counts = [int((case.correct(points) | (changed > most)).sum()) for most in budgets]
    yield ["sigma-zero, 1,000 steps", _listed(counts), *_times(seconds, ours)]


RACES = {"sparse": sparse, "search": search, "distance": distance, "named": named}
