"""The tables and sentences that every view shows, as plain text."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robustcli.budgets import cell_label, format_budget, norm_label
from robustcli.config import Config
from robustcli.report.record import (
    Comparison,
    Finding,
    GateResult,
    Report,
    Result,
    TargetedResult,
)


@dataclass(frozen=True)
class Grid:
    """A table whose first `left` columns are text, and the rest numbers."""

    headers: list[str]
    rows: list[list[str]]
    left: int = 1
    # The column that holds the answer, and the sentence above the table.
    strong: int | None = None
    title: str = ""


def percent(share: float | None) -> str:
    """A share, or nothing for none."""
    return "" if share is None else f"{share:.2%}"


def span(interval: tuple[float, float]) -> str:
    """An interval, in percent."""
    return f"{100 * interval[0]:.1f} - {100 * interval[1]:.1f}"


def headline(report: Report) -> tuple[str, str]:
    """The clean accuracy, and what it was measured on."""
    inputs = "inputs in [{:g}, {:g}]".format(*report.bounds) if report.bounds else "no input bounds"
    inputs = "inputs within their limits" if report.config.get("limits") else inputs
    if report.config.get("drift"):
        return "Predictions that do not flip", f", of {report.samples:,} samples, {inputs}"
    return (
        f"Clean accuracy {percent(report.clean_accuracy)}",
        f" ({span(report.clean_interval)}) on {report.samples:,} samples, {inputs}",
    )


def verdict(report: Report) -> tuple[str, str]:
    """`pass`, `fail`, `doubt` or `none`, and a sentence that says why."""
    failed = sum(not gate.passed for gate in report.gates)
    reasons = [f"{failed} of {len(report.gates)} gates failed"] * bool(failed)
    if report.comparison and not report.comparison.passed:
        reasons.append("the comparison with the baseline failed")
    if reasons:
        return "fail", f"{' and '.join(reasons).capitalize()}."
    if not report.complete:
        return "doubt", "This is only part of an audit."
    if any(finding.blocks for finding in report.findings):
        return "doubt", "An error finding makes these numbers unreliable."
    held = ["every gate holds"] * bool(report.gates)
    held += ["nothing regressed against the baseline"] * bool(report.comparison)
    return (
        ("pass", f"{' and '.join(held).capitalize()}.") if held else ("none", "No gates were set.")
    )


def attack_names(results: Sequence[Result | TargetedResult]) -> list[str]:
    """In running order, but with those that work in every norm last."""
    names = list(dict.fromkeys(name for result in results for name in result.by_attack))
    return sorted(names, key=lambda name: all(name in result.by_attack for result in results))


def _by_budget(
    results: Sequence[Result | TargetedResult], ends: Mapping[str, list[str]], title: str = ""
) -> Grid:
    names = attack_names(results)
    rows = [
        [norm_label(one.norm), format_budget(one.eps)]
        + [percent(one.by_attack.get(name)) for name in names]
        + [column[place] for column in ends.values()]
        for place, one in enumerate(results)
    ]
    return Grid(["norm", "eps", *names, *ends], rows, 2, 2 + len(names), title)


def results_grid(report: Report) -> Grid:
    """A row for each budget, and a column for each attack."""
    ends = {
        "worst case": [percent(one.robust_accuracy) for one in report.results],
        "95% interval": [span(one.interval) for one in report.results],
    }
    if report.proof_seconds is not None:
        ends["certified"] = [percent(one.certified_accuracy) for one in report.results]
    return _by_budget(report.results, ends)


def other_grids(report: Report) -> Iterator[Grid]:
    """The unions, the targeted run and the comparison, where there are any."""
    if report.unions:
        rows = [
            [
                " + ".join(cell_label(*cell) for cell in one.budgets.items()),
                percent(one.robust_accuracy),
                span(one.interval),
            ]
            for one in report.unions
        ]
        yield Grid(["union: robust in all at once", "worst case", "95% interval"], rows, 1, 1)
    if targeted := report.targeted:
        aim = (
            "the class after the label" if targeted.target == "next" else f"class {targeted.target}"
        )
        title = (
            f"Target reached ({aim}), of {targeted.eligible:,} samples that are right when clean"
            + f"; {targeted.already_target:,} of that class left out"
            * bool(targeted.already_target)
        )
        rates = [percent(one.success_rate) for one in targeted.results]
        yield _by_budget(targeted.results, {"any attack": rates}, title)
    if report.drift:
        rows = [
            [norm_label(one.norm), format_budget(one.eps), one.measure]
            + [f"{value:.4g}" for value in (one.mean, one.median, one.most)]
            for one in report.drift
        ]
        headers = ["norm", "eps", "measure", "mean", "median", "most"]
        yield Grid(headers, rows, 3, 3, "How far the predicted distribution was pushed")
    if report.moves:
        rows = [
            [
                cell_label(norm, eps),
                one.feature,
                f"{one.share:.0%}",
                f"{one.median:.4g}",
                f"{one.most:.4g}",
            ]
            for norm, eps in report.focus.items()
            for one in sorted((m for m in report.moves if m.norm == norm), key=lambda m: -m.share)[
                :10
            ]
        ]
        headers = ["budget", "feature", "moved in", "median change", "most"]
        yield Grid(headers, rows, 2, None, "Features that the examples moved, in their own units")
    if report.comparison:
        yield comparison_grid(report.comparison)


def comparison_grid(comparison: Comparison) -> Grid:
    """A row for the clean accuracy and for each budget."""
    rows = [
        [
            one.name,
            percent(one.old),
            percent(one.new),
            f"{100 * (one.new - one.old):+.2f}",
            f"{one.lost:,}",
            f"{one.gained:,}",
            f"{one.p_value:.2g}",
            "WORSE" * one.regressed,
        ]
        for one in comparison.changes
    ]
    title = f"Against the earlier result, tolerating a drop of {comparison.max_drop:g} in points"
    return Grid(["", "old", "new", "change", "lost", "gained", "p", ""], rows, 1, 3, title)


def remarks(report: Report) -> Iterator[str]:
    """Figures that have no place in a table."""
    undecided = {
        cell_label(one.norm, one.eps): count
        for one in report.results
        if one.certified_accuracy is not None
        and (count := round((one.robust_accuracy - one.certified_accuracy) * report.samples))
    }
    if report.proof_seconds is not None:
        listed = [f"{count:,} at {cell}" for cell, count in undecided.items()]
        shown = ", ".join(listed[:9] + ["and so on"] * (len(listed) > 9))
        yield f"Samples that are neither broken nor certified: {shown or 'none'}"
    for norm, median in report.median_distance.items():
        value = "none found for most samples" if median is None else f"{median:.4g}"
        yield f"Median {norm_label(norm)} distance to an error: {value}"
    for attack in report.attacks:
        if attack.name == "sparse-l1" and attack.median_changed is not None:
            yield f"sparse-l1 changed a median of {attack.median_changed:g} values an example"


def _rows(rows: Sequence[int], count: int) -> str:
    more = f" and {count - len(rows):,} more" * (count > len(rows))
    return f"row{'s' * (count > 1)} {', '.join(map(str, rows))}{more}"


def gate_text(gate: GateResult, report: Report) -> str:
    """The value, the threshold and what decides it."""
    if gate.count is None:
        furthest = f" Furthest: {_rows(gate.deciding, len(gate.deciding))}." * bool(gate.deciding)
        return " ".join([f"a mean of {gate.value:.4g} over {gate.total:,}.{furthest}", *gate.notes])
    among = "" if gate.label is None else f" in class {report.class_name(gate.label)}"
    text = f"{percent(gate.value)} ({gate.count:,} of {gate.total:,}{among})"
    if gate.short_by:
        text += f" against {percent(gate.threshold)}, short by {gate.short_by:,}"
    if gate.deciding:
        text += f". Nearest to holding: {_rows(gate.deciding, gate.short_by)}"
    return " ".join([f"{text}.", *gate.notes])


def comparison_text(comparison: Comparison) -> str:
    """The largest regression, if there is one, and the notes."""
    text = "No regression." if comparison.passed else ""
    if worse := [one for one in comparison.changes if one.regressed]:
        one = max(worse, key=lambda one: one.lost - one.gained)
        text = (
            f"{len(worse)} of {len(comparison.changes)} figures regressed. {one.name} fell from "
            f"{percent(one.old)} to {percent(one.new)}, losing {_rows(one.lost_rows, one.lost)}."
        )
    apart = ", ".join(f"{name} {value:.3g}" for name, value in comparison.divergences.items())
    text += f" Clean predictions differ on {percent(comparison.disagreement)} of samples"
    text += f"; mean distances: {apart}." if apart else "."
    return " ".join([text, *comparison.notes]).strip()


def checks(report: Report) -> list[tuple[bool, str, str]]:
    """For each gate and for the comparison: whether it passed, its name, and the details."""
    found = [(gate.passed, gate.gate, gate_text(gate, report)) for gate in report.gates]
    if comparison := report.comparison:
        found.append((comparison.passed, "baseline", comparison_text(comparison)))
    return found


def finding_name(finding: Finding) -> str:
    """Its id, marked if it was waived."""
    return finding.id + " (waived)" * finding.waived


def cost_text(report: Report) -> str:
    """What the attacks cost."""
    cost = report.cost
    return (
        f"{cost.forward:,} forward and {cost.backward:,} backward passes "
        f"in {cost.seconds:.1f} s on {report.environment.get('device')}"
    ) + (f", and {report.proof_seconds:.1f} s of proofs" if report.proof_seconds else "")


def _flag_values(key: str, value: Any) -> list[str]:
    if key == "attack":
        return [",".join(v if k == "name" else f"{k}={v}" for k, v in one.items()) for one in value]
    if key == "classes" and isinstance(value, dict):
        value = [f"{name}={number}" for name, number in value.items()]
    if key == "distance":
        return [f"{name}@{','.join(map(_exact, row))}".rstrip("@") for name, row in value.items()]
    if key == "limits":
        ends = {
            name: ("" if end is None else str(end) for end in pair) for name, pair in value.items()
        }
        value = [f"{name}={'..'.join(pair)}" for name, pair in ends.items()]
    if key == "scale" and isinstance(value, dict):
        value = [f"{name}={scale}" for name, scale in value.items()]
    if isinstance(value, dict):
        return [f"{name}={item}" for name, item in value.items()]
    if key in ("gate", "waive", "loss", "examples"):
        return list(value)
    if isinstance(value, list):
        return [("/" if key == "shard" else ",").join(map(_exact, value))]
    return [str(value)]


def _exact(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    top, _, bottom = (short := format_budget(value)).partition("/")
    return short if float(top) / float(bottom or 1) == value else repr(value)


def command(report: Report) -> str:
    """The command that repeats the audit."""
    defaults = Config().model_dump(mode="json")
    words = ["robustcli audit"]
    for key, value in report.config.items():
        flag = "-n" if key == "n" else f"--{key.replace('_', '-')}"
        if key in ("model", "data") and value is None:
            words.append(f"{flag} {key.upper()}")  # It was an object in a Python program.
        elif key in defaults and value != defaults[key]:
            values = [None] if value is True else _flag_values(key, value)
            words += [flag if text is None else f"{flag} {shlex.quote(text)}" for text in values]
    return " ".join(words)
