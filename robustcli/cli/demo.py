"""`robustcli demo`."""

from pathlib import Path
from typing import Annotated

import typer

from robustcli.cli.running import exit_codes, run_and_show

_MODELS = {
    "ordinary": "A small CNN, trained on clean Fashion-MNIST images",
    "robust": "The same CNN, adversarially trained at Linf 0.1",
}


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a result folder for each model here.")
    ] = None,
) -> None:
    """Audit two built-in models. Needs no file and no network."""
    with exit_codes():
        from robustcli.config import make_config

        for name, title in _MODELS.items():
            typer.secho(f"{title}\n", bold=True, underline=True)
            options = {
                "model": f"robustcli.demo:{name}",
                "data": str(Path(__file__).parents[1] / "demo" / "fashion.npz"),
                "first": 250,
                "linf": "0.03,0.1",
                "l2": "0.5,1.5",
                "l1": "2,8",
                "out": out and out / name,
            }
            run_and_show(make_config(options))
            typer.echo()
        typer.echo("Audit your own: robustcli audit --model FILE.py:NAME --data FILE.npz")
