"""`robustcli audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from robustcli.cli.running import GATE_FAILED, exit_codes, run_and_show

_INPUT, _BUDGETS, _ATTACKS, _RESULTS, _RUN = "Input", "Budgets", "Attacks", "Results", "Running"


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def audit(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Argument(metavar="CONFIG.yaml", help="Options by the same names. Flags win."),
    ] = None,
    model: Annotated[
        str | None,
        _option(_INPUT, "SPEC", "FILE.py:NAME or module:NAME of a torch model.", "--model"),
    ] = None,
    data: Annotated[
        str | None, _option(_INPUT, "FILE", "An .npz file with inputs x and labels y.", "--data")
    ] = None,
    bounds: Annotated[
        str | None, _option(_INPUT, "LOW,HIGH", "Valid input values, or none. Images: 0,1.")
    ] = None,
    n: Annotated[
        int | None, _option(_INPUT, "N", "Audit a seeded draw of N samples.", "-n", "--n")
    ] = None,
    first: Annotated[int | None, _option(_INPUT, "N", "Audit the leading N samples.")] = None,
    linf: Annotated[
        list[str] | None,
        _option(_BUDGETS, "EPS", "Largest change to a value: 0.1,0.2 or 8/255 or 0..8/255:17."),
    ] = None,
    l2: Annotated[list[str] | None, _option(_BUDGETS, "EPS", "Euclidean distance.")] = None,
    l1: Annotated[list[str] | None, _option(_BUDGETS, "EPS", "Sum of absolute changes.")] = None,
    attack: Annotated[
        list[str] | None,
        _option(_ATTACKS, "NAME", "Run only these: NAME or NAME,KEY=VALUE. Repeatable."),
    ] = None,
    effort: Annotated[
        str | None, _option(_ATTACKS, "LEVEL", "quick, standard (default) or thorough.")
    ] = None,
    min_distance: Annotated[
        bool | None,
        _option(_ATTACKS, None, "Also find the median distance to an error.", "--min-distance"),
    ] = None,
    targeted: Annotated[
        bool | None,
        _option(_ATTACKS, None, "Also try to reach the class after each label.", "--targeted"),
    ] = None,
    target: Annotated[
        int | None, _option(_ATTACKS, "CLASS", "Like --targeted, toward this class.")
    ] = None,
    gate: Annotated[
        list[str] | None,
        _option(_RESULTS, "RULE", "Exit 1 unless it holds: 'linf@8/255>=0.4'. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, _option(_RESULTS, "DIR", "Write report.json and samples.csv here.")
    ] = None,
    save_examples: Annotated[
        bool | None,
        _option(_RESULTS, None, "Also write each closest example.", "--save-examples"),
    ] = None,
    seed: Annotated[int | None, _option(_RUN, "N", "Seeds every draw. Default: 0.")] = None,
    device: Annotated[
        str | None, _option(_RUN, "NAME", "cpu, cuda, cuda:N or mps. Default: the best present.")
    ] = None,
    batch_size: Annotated[int | None, _option(_RUN, "N", "Most inputs in one model call.")] = None,
) -> None:
    """Audit one model on one data set.

    With no budgets, some are chosen to span the model's accuracy curve.
    """
    with exit_codes():
        from robustcli.config import make_config

        flags = {key: value for key, value in context.params.items() if value not in ((), [])}
        layers = [flags]
        if flags.pop("config") and config:
            from robustcli.config_file import read_options

            layers.insert(0, read_options(config))
        report = run_and_show(make_config(*layers))
    raise typer.Exit(0 if report.passed else GATE_FAILED)
