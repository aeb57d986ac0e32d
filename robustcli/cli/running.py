"""What the commands share: process set-up, progress, and errors as exit codes."""

import atexit
import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

import typer

from robustcli.errors import InputError, RunError, describe, printable
from robustcli.memory import keep_freed_memory

if TYPE_CHECKING:
    from robustcli.config import Config
    from robustcli.report.record import Report

GATE_FAILED, BAD_INPUT, UNFINISHED = 1, 2, 3
_QUIET_SECONDS = 15


@contextmanager
def exit_codes() -> Iterator[None]:
    """End any failure with one message, and never with a failed gate's code."""
    try:
        yield
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if os.environ.get("ROBUSTCLI_DEBUG"):
            raise
        if isinstance(error, InputError):
            message = str(error)
        elif isinstance(error, KeyboardInterrupt):
            message = "Interrupted before the run finished."
        else:
            cause = error if isinstance(error, RunError) else f"Stopped by {describe(error)}."
            message = f"{cause} Set ROBUSTCLI_DEBUG=1 to see the traceback."
        typer.echo(f"Error: {printable(message)}", err=True)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else UNFINISHED) from None


@contextmanager
def _progress() -> Iterator[Callable[[float], None]]:
    """A bar on a terminal. Elsewhere, a plain line now and then."""
    from rich.console import Console

    console = Console(stderr=True)
    if console.is_interactive:
        from rich import progress

        columns = (
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
        )
        with progress.Progress(
            "Attacking", *columns, "left", console=console, transient=True
        ) as bar:
            task = bar.add_task("", total=1)
            yield lambda done: bar.update(task, completed=done)
        return
    start = last = time.monotonic()

    def say(done: float) -> None:
        nonlocal last
        if 0 < done < 1 and (now := time.monotonic()) - last > _QUIET_SECONDS:
            last = now
            left = (now - start) * (1 - done) / done
            typer.echo(f"{done:.0%} done, about {left:.0f} s left", err=True)

    yield say


@cache
def start_torch() -> None:
    """Import the engine, in a process that is ours to tune."""
    keep_freed_memory()
    # Importing torch makes a million lasting objects. Collecting among them, during the import
    # and again at exit, would take a third of a second.
    gc.disable()
    import robustcli.engine.run  # noqa: F401

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)


def run_and_show(config: "Config") -> "Report":
    """Run one audit, and print its report."""
    start_torch()
    from robustcli.engine.run import run_audit
    from robustcli.report.terminal import Screen, show

    with _progress() as progress:
        report = run_audit(config, progress=progress)
    show(report, Screen())
    return report
