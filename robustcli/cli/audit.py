"""`robustcli audit`."""

from pathlib import Path
from typing import Annotated

import typer

from robustcli.cli import options
from robustcli.cli.options import DATA, GATES, RESULTS, RUN, option
from robustcli.cli.running import exit_codes, exit_on, run_and_show

_BUDGETS, _ATTACKS, _ADAPTIVE = "Budgets", "Attacks", "Adaptive evaluation"


def audit(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Argument(metavar="CONFIG.yaml", help="Options by the same names. Flags win."),
    ] = None,
    model: options.Model = None,
    weights: options.Weights = None,
    model_args: options.ModelArgs = None,
    trust: options.Trust = None,
    mean: options.Mean = None,
    std: options.Std = None,
    output: options.Output = None,
    scores: options.Scores = None,
    data: options.Data = None,
    labels: options.Labels = None,
    data_args: options.DataArgs = None,
    classes: options.Classes = None,
    size: options.Size = None,
    bounds: options.Bounds = None,
    n: Annotated[
        int | None, option(DATA, "N", "Audit a seeded draw of N samples.", "-n", "--n")
    ] = None,
    first: Annotated[int | None, option(DATA, "N", "Audit the leading N samples.")] = None,
    linf: Annotated[
        list[str] | None,
        option(_BUDGETS, "EPS", "Largest change to a value: 0.1,0.2 or 8/255 or 0..8/255:17."),
    ] = None,
    l2: Annotated[list[str] | None, option(_BUDGETS, "EPS", "Euclidean distance.")] = None,
    l1: Annotated[list[str] | None, option(_BUDGETS, "EPS", "Sum of absolute changes.")] = None,
    attack: Annotated[
        list[str] | None,
        option(_ATTACKS, "NAME", "Run only these: NAME or NAME,KEY=VALUE. Repeatable."),
    ] = None,
    effort: Annotated[
        str | None, option(_ATTACKS, "LEVEL", "quick, standard (default) or thorough.")
    ] = None,
    min_distance: Annotated[
        bool | None,
        option(_ATTACKS, None, "Also find the median distance to an error.", "--min-distance"),
    ] = None,
    certify: Annotated[
        bool | None, option(_ATTACKS, None, "Also prove lower bounds.", "--certify")
    ] = None,
    targeted: Annotated[
        bool | None,
        option(_ATTACKS, None, "Also try to reach the class after each label.", "--targeted"),
    ] = None,
    target: Annotated[
        int | None, option(_ATTACKS, "CLASS", "Like --targeted, toward this class.")
    ] = None,
    surrogate: Annotated[
        str | None, option(_ADAPTIVE, "SPEC", "Take gradients from this model instead.")
    ] = None,
    draws: Annotated[
        int | None, option(_ADAPTIVE, "N", "Draws in a random model's gradient. Default: 16.")
    ] = None,
    loss: Annotated[
        list[str] | None,
        option(_ADAPTIVE, "SPEC", "Also raise this FILE.py:NAME of (logits, labels)."),
    ] = None,
    examples: Annotated[
        list[str] | None, option(_ADAPTIVE, "FILE", "Also judge examples that were made elsewhere.")
    ] = None,
    gate: Annotated[
        list[str] | None,
        option(GATES, "RULE", "Exit 1 unless it holds: 'linf@8/255>=0.4'. Repeatable."),
    ] = None,
    fail_fast: Annotated[
        bool | None, option(GATES, None, "Stop once a gate is certain to fail.", "--fail-fast")
    ] = None,
    baseline: Annotated[
        Path | None, option(GATES, "DIR", "Exit 1 if less robust than this earlier result.")
    ] = None,
    max_drop: options.MaxDrop = None,
    out: Annotated[
        Path | None, option(RESULTS, "DIR", "Write the result here, and resume from here.")
    ] = None,
    save_examples: Annotated[
        bool | None,
        option(RESULTS, None, "Also write each closest example.", "--save-examples"),
    ] = None,
    html: Annotated[bool | None, option(RESULTS, None, "Also write report.html.", "--html")] = None,
    json: options.Json = False,
    seed: Annotated[int | None, option(RUN, "N", "Seeds every draw. Default: 0.")] = None,
    waive: options.Waive = None,
    device: options.Device = None,
    batch_size: options.BatchSize = None,
    shard: options.Shard = None,
    ray: options.Ray = None,
) -> None:
    """Audit one model on one data set.

    With no budgets, some are chosen to span the model's accuracy curve.
    """
    with exit_codes():
        settings = options.config_from(config, options.given(context, "config", "json"))
        report = run_and_show(settings, json)
    exit_on(report.passed or bool(settings.shard))
