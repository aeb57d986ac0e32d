"""`robustcli verify`."""

from pathlib import Path
from typing import Annotated

import typer

from robustcli.cli import options
from robustcli.cli.running import exit_codes, exit_on, start_torch


def verify(
    context: typer.Context,
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A result that was run with --save-examples.")
    ],
    model: options.Model = None,
    weights: options.Weights = None,
    model_args: options.ModelArgs = None,
    trust: options.Trust = None,
    data: options.Data = None,
    labels: options.Labels = None,
    data_args: options.DataArgs = None,
    reference: options.Reference = None,
    covariance: options.Covariance = None,
    distance: options.Distance = None,
    device: options.Device = None,
    batch_size: options.BatchSize = None,
) -> None:
    """Recheck a result from its saved examples, with no attack.

    Name the model and data yourself: nothing that the result names is loaded.
    """
    with exit_codes():
        start_torch()
        from robustcli.api import verify as verified
        from robustcli.views.terminal import Screen

        found = verified(folder, **options.given(context, "folder"))
        held = (
            f"The weights and data are those that were audited, all {found.examples:,} examples "
            f"hold, and the report's counts over {found.samples:,} samples follow from them."
        )
        Screen().labelled([("FAIL", text) for text in found.problems] or [("PASS", held)])
    exit_on(found.passed)
