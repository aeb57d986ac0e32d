"""Write the result folder. Files appear whole or not at all, and `report.json` comes last."""

import csv
import json
import math
import shutil
import tempfile
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Self

import numpy as np
from numpy.lib import format as npy

from robustcli.data.source import Whole
from robustcli.engine.blocks import Examples
from robustcli.engine.outcome import Floats, Outcome
from robustcli.errors import InputError
from robustcli.report.record import Report
from robustcli.threats import THREATS

_REPORT = "report.json"
_FILES = [*(f"examples/{norm}.npz" for norm in THREATS), "samples.csv", _REPORT]


def _is_ours(report: Path) -> bool:
    try:
        return "robustcli" in json.loads(report.read_bytes())["environment"]
    except (OSError, ValueError, LookupError, TypeError):
        return False


class ResultFolder:
    """Collects a run's files in a hidden folder, and moves them into place when it finishes."""

    def __init__(self, path: Path, save_examples: bool, shape: tuple[int, ...]) -> None:
        self._path, self._save_examples = path.expanduser(), save_examples
        self._index: dict[str, list[Whole]] = defaultdict(list)
        self._shape = shape
        taken = [name for name in _FILES if (self._path / name).exists()]
        if taken and not _is_ours(self._path / _REPORT):
            raise InputError(
                f"{path / taken[-1]} is not part of a robustcli result, and would be "
                "overwritten. Choose another --out folder."
            )
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._draft = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=self._path))
        except OSError as error:
            raise InputError(
                f"Cannot write to {path}: {error.strerror}. Choose another --out folder."
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)

    def add(self, examples: Examples) -> None:
        """Set one block's examples aside on disk."""
        for norm, (index, points) in examples.items() if self._save_examples else ():
            self._index[norm].append(index)
            with (self._draft / norm).open("ab") as raw:
                raw.write(points.numpy().astype("<f4").tobytes())

    def finish(self, report: Report, outcome: Outcome) -> None:
        """Write every file, replacing an earlier result."""
        for norm in self._index:
            self._write_examples(norm)
        _write_samples(self._draft / "samples.csv", outcome)
        (self._draft / _REPORT).write_text(report.model_dump_json(indent=2) + "\n", "utf-8")
        for name in _FILES:
            if (self._draft / name).exists():
                (self._path / name).parent.mkdir(exist_ok=True)
                (self._draft / name).replace(self._path / name)
            elif (self._path / name).exists():  # An earlier run's examples do not back this report.
                (self._path / name).unlink()

    def _write_examples(self, norm: str) -> None:
        index = np.concatenate(self._index[norm])
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(index), *self._shape)}
        (self._draft / "examples").mkdir(exist_ok=True)
        with zipfile.ZipFile(self._draft / f"examples/{norm}.npz", "w") as archive:
            with archive.open("index.npy", "w") as member:
                npy.write_array(member, index)
            with (
                archive.open("x.npy", "w", force_zip64=True) as member,
                (self._draft / norm).open("rb") as raw,
            ):
                npy.write_array_header_1_0(member, header)
                shutil.copyfileobj(raw, member)


def _write_samples(path: Path, outcome: Outcome) -> None:
    def cells(distances: Floats) -> list[float | None]:
        return [value if math.isfinite(value) else None for value in distances.tolist()]

    found = outcome.untargeted
    columns = {
        "index": outcome.index.tolist(),
        "label": outcome.labels.tolist(),
        "prediction": outcome.predictions.tolist(),
    }
    for norm, closest in found.closest.items():
        columns[f"{norm}_broken_at"] = cells(np.where(found.tried, closest, 0.0))
        columns[f"{norm}_certified_at"] = [None] * len(closest)
    for (norm, name), distance in found.own.items():
        columns[f"{norm}_{name}_at"] = cells(distance)
    if outcome.targets is not None and outcome.targeted is not None:
        columns["target"] = outcome.targets.tolist()
        for norm, closest in outcome.targeted.closest.items():
            columns[f"{norm}_target_at"] = cells(closest)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
