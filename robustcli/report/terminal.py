"""The report as tables and lines for a terminal. Users' text is never read as markup."""

import os
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from robustcli.budgets import NORM_LABELS, format_budget
from robustcli.errors import printable
from robustcli.report.record import Report, Result, Targeted, TargetedResult

_COLOURS = {"info": "cyan", "warning": "yellow", "error": "bold red"}


class Screen(Console):
    """A console whose reader may leave early, as `head` does, without changing the exit code."""

    def on_broken_pipe(self) -> None:
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def plain(text: str, style: str = "") -> Text:
    """Text that a terminal shows as it is, with control characters spelled out."""
    return Text(printable(text), style)


def show(report: Report, console: Console) -> None:
    """Print the whole report."""
    for part in _parts(report):
        # A table is widened rather than cut: a number with digits missing is a wrong number.
        if isinstance(part, Table) and part.box:
            needed = console.measure(part, options=console.options.update_width(10_000)).maximum
            part.width = needed if needed > console.width else None
        console.print(part, crop=False)


def _percent(share: float) -> str:
    return f"{share:.2%}"


def _range(interval: tuple[float, float]) -> str:
    return f"{100 * interval[0]:.1f} - {100 * interval[1]:.1f}"


def _table(*headers: str, left: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for place, header in enumerate(headers):
        table.add_column(plain(header), justify="left" if place < left else "right", no_wrap=True)
    return table


def _by_budget(
    results: Sequence[Result | TargetedResult], headers: list[str], ends: list[list[Text]]
) -> Table:
    """A row per budget and a column per attack, with `ends` under the last `headers`."""
    names = list(dict.fromkeys(name for result in results for name in result.by_attack))
    common = [name for name in names if all(name in result.by_attack for result in results)]
    names = [name for name in names if name not in common] + common
    table = _table("norm", "eps", *names, *headers, left=2)
    last = results[0].norm
    for result, end in zip(results, ends, strict=True):
        if result.norm != last:
            table.add_section()
        last = result.norm
        shares = (result.by_attack.get(name) for name in names)
        cells = ["" if share is None else _percent(share) for share in shares]
        table.add_row(NORM_LABELS[result.norm], format_budget(result.eps), *cells, *end)
    return table


def _worst(accuracy: float, interval: tuple[float, float]) -> list[Text]:
    return [Text(_percent(accuracy), "bold"), Text(_range(interval), "dim")]


def _targeted(targeted: Targeted) -> Iterator[RenderableType]:
    aim = "the class after the label" if targeted.target == "next" else f"class {targeted.target}"
    yield Text.assemble(
        ("Target reached", "bold"),
        f" ({aim}), of {targeted.eligible:,} samples that are right when clean",
        f"; {targeted.already_target:,} of that class left out" * bool(targeted.already_target),
    )
    if targeted.results:
        ends = [[Text(_percent(result.success_rate), "bold")] for result in targeted.results]
        yield _by_budget(targeted.results, ["any attack"], ends)


def _parts(report: Report) -> Iterator[RenderableType]:
    inputs = "inputs in [{:g}, {:g}]".format(*report.bounds) if report.bounds else "no input bounds"
    yield Text.assemble(
        (f"Clean accuracy {_percent(report.clean_accuracy)}", "bold"),
        f" ({_range(report.clean_interval)}) on {report.samples:,} samples, {inputs}",
    )
    headers = ["worst case", "95% interval"]
    ends = [_worst(result.robust_accuracy, result.interval) for result in report.results]
    yield _by_budget(report.results, headers, ends)
    if report.unions:
        table = _table("union: robust in all at once", *headers, left=1)
        for union in report.unions:
            parts = (f"{NORM_LABELS[n]} {format_budget(eps)}" for n, eps in union.budgets.items())
            table.add_row(" + ".join(parts), *_worst(union.robust_accuracy, union.interval))
        yield table
    if report.targeted:
        yield from _targeted(report.targeted)
    yield from _notes(report)
    yield _verdicts(report)
    cost = report.cost
    yield Text(
        f"{cost.forward:,} forward and {cost.backward:,} backward passes "
        f"in {cost.seconds:.1f} s on {report.environment['device']}",
        "dim",
    )


def _notes(report: Report) -> Iterator[Text]:
    for norm, median in report.median_distance.items():
        value = "none found for most samples" if median is None else f"{median:.4g}"
        yield Text(f"Median {NORM_LABELS[norm]} distance to an error: {value}")
    for attack in report.attacks:
        if attack.name == "sparse-l1" and attack.median_changed is not None:
            yield Text(f"sparse-l1 changed a median of {attack.median_changed:g} values an example")


def _verdicts(report: Report) -> Table:
    lines = Table.grid(padding=(0, 1))
    lines.add_column(no_wrap=True)
    lines.add_column(overflow="fold")
    for finding in report.findings:
        label = Text(finding.severity, _COLOURS[finding.severity])
        lines.add_row(
            label, plain(f"{finding.id}{' (waived)' * finding.waived}: {finding.message}")
        )
    doubted = any(finding.severity == "error" and not finding.waived for finding in report.findings)
    for gate in report.gates:
        label = Text("PASS", "bold green") if gate.passed else Text("FAIL", "bold red")
        count = f"{round(gate.value * report.samples):,} of {report.samples:,}"
        doubt = ", but an error finding makes that unreliable" * doubted
        lines.add_row(label, plain(f"{gate.gate}: {_percent(gate.value)} ({count}){doubt}"))
    return lines
