"""Turn a data spec into a source of rows."""

from contextlib import ExitStack
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from robustcli.config import Config
from robustcli.data.array_files import open_arrays
from robustcli.data.arrays import Arrays
from robustcli.data.classes import read_classes
from robustcli.data.source import Source, as_array
from robustcli.errors import InputError, blamed
from robustcli.findings import Findings
from robustcli.importing import call_factory, import_object

if TYPE_CHECKING:
    from robustcli.data.pictures import Resize

_ARRAY_FILES = (".npz", ".npy", ".safetensors")


def open_source(
    found: object, config: Config, resize: "Resize | None", findings: Findings, stack: ExitStack
) -> Source:
    """The rows that `found` names or holds. Pictures go through `resize`, unless a size is set."""
    if config.size:
        from robustcli.data.pictures import fit

        resize = fit(*config.size)
    named = fspath(found) if isinstance(found, str | PathLike) else ""
    if config.labels and not named.lower().endswith(_ARRAY_FILES):
        raise InputError("--labels goes with a file of arrays. This data has its own, so drop it.")
    if (
        config.data_args
        and not callable(found)
        and (not named or Path(named).expanduser().exists())
    ):
        raise InputError("--data-args are for a function or a torchvision set. Drop them.")
    source = _open(found, config, resize, findings, stack)
    if not source.labelled and not config.drift:
        raise InputError(
            f"{named or 'The data'} has no labels. Give --label COLUMN for a table, --labels FILE "
            "for arrays, or a folder for each class of images. Or audit --drift, which needs none."
        )
    if (config.label or config.features) and source.columns is None:
        raise InputError("--label and --features name columns of a CSV file. Leave them out.")
    if config.size and not source.decoded:
        raise InputError("--size resizes image files, but the data holds arrays. Leave it out.")
    return source


def _open(
    found: object, config: Config, resize: "Resize | None", findings: Findings, stack: ExitStack
) -> Source:
    label = "The data"
    if isinstance(found, str | PathLike):
        label = fspath(found)
        path = Path(label).expanduser()
        if path.is_dir():
            from robustcli.data.folder import Folder

            return Folder(path, resize, findings)
        if path.suffix.lower() in _ARRAY_FILES:
            labels = Path(config.labels).expanduser() if config.labels else None
            return Arrays(*open_arrays(path, labels, stack))
        if path.suffix.lower() in (".csv", ".tsv"):
            from robustcli.data.table import Table

            classes = read_classes(config.classes or [])
            return Table(path, config.label, config.features, classes, findings)
        if path.is_file() or ":" not in label:
            raise InputError(
                f"The data {label} {'is of no known kind' if path.exists() else 'does not exist'}. "
                "Give an .npz, .npy, .safetensors or .csv file, a folder of images, "
                "torchvision:NAME or FILE.py:NAME."
            )
        if label.lower().startswith("torchvision:"):
            from robustcli.data.datasets import torchvision_set

            found = torchvision_set(label.partition(":")[2], config.data_args)
        else:
            found = import_object(label, "data")
    if isinstance(found, type) or (callable(found) and not hasattr(found, "__len__")):
        found = call_factory(found, config.data_args, label, "--data-args")
    if isinstance(found, tuple | list) and len(found) == 2 and _is_array(found[0]):
        with blamed("Reading the inputs and labels", "Give two arrays or tensors."):
            return Arrays(*map(as_array, found))
    if isinstance(found, Tensor | np.ndarray):
        return Arrays(as_array(found), None)
    from robustcli.data.datasets import open_dataset

    return open_dataset(found, resize, findings, stack)


def _is_array(value: object) -> bool:
    return isinstance(value, Tensor | np.ndarray | list) or hasattr(value, "to_numpy")
