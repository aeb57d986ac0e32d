"""The Python interface."""

from os import PathLike, fspath
from pathlib import Path
from typing import Any

from robustcli.config import Config, make_config
from robustcli.config_file import read_options
from robustcli.engine.run import run_audit
from robustcli.report.record import Report


def audit(
    model: object = None,
    data: object = None,
    *,
    config: Config | str | PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Audit a model, and return the report. Nothing is printed, and the model is left as found.

    `model` is a module, a function that makes one, or what `--model` takes. `data` is a pair
    (inputs, labels), a Dataset, a DataLoader, or what `--data` takes. `options` are those of the
    command line, such as `linf="8/255"`, and override `config`, a `Config` or a YAML file.

    Raises `InputError` for bad input, and `RunError` if the run could not finish.
    """
    if isinstance(config, Config):
        base = config.model_dump()
    else:
        base = read_options(Path(config)) if config else {}
    specs = {"model": model, "data": data}
    named = {key: fspath(spec) for key, spec in specs.items() if isinstance(spec, str | PathLike)}
    return run_audit(make_config(base, options, named), model, data)
