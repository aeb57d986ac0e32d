"""The command line. Commands import what they need when they run, so help starts at once."""

import sys

import typer

from robustcli.cli import attacks, audit, demo

app = typer.Typer(
    help="Measure how much of a classifier's accuracy survives an adversary.",
    epilog="robustcli --version shows the version.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(audit.audit)
app.command()(demo.demo)
app.command()(attacks.attacks)


def main() -> None:
    """The `robustcli` program."""
    # As an option of the root, this would have typer load pydantic before every command's help.
    if sys.argv[1:] == ["--version"]:
        from importlib.metadata import version

        typer.echo(f"robustcli {version('robustcli')}")
    else:
        app(prog_name="robustcli")
