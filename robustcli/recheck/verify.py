"""Recheck a result from its saved examples. No attack runs, and no code that the result names."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustcli.config import make_config
from robustcli.data.example_files import ExampleFile
from robustcli.data.source import Whole
from robustcli.engine.blocks import clean_logits
from robustcli.engine.distances import make_threat
from robustcli.engine.draws import mostly_reaches
from robustcli.engine.fingerprint import data_hash
from robustcli.engine.goals import WrongClass
from robustcli.errors import InputError
from robustcli.preflight.subject import Subject, open_subject
from robustcli.recheck.recount import miscounts, read_complete
from robustcli.report.outcome import Outcome
from robustcli.report.record import Report

# The options that say how the data was read. They are plain values, and name no code.
_INHERITED = (
    *(
        "label",
        "features",
        "scale",
        "limits",
        "frozen",
        "metric",
        "neighbours",
        "drift",
        "l0_pixels",
    ),
    "mean",
    "std",
    "output",
    "scores",
    "size",
    "bounds",
    "n",
    "first",
    "seed",
    "draws",
)
# Another model or data set fails the check. It is not refused as a mistake in the set-up.
_WAIVED = ("at-chance", "wrong-scale", "wrong-numbering", "wrong-threshold", "ambiguous-layout")


@dataclass
class Verification:
    """What was rechecked, and each way in which it did not hold."""

    samples: int
    examples: int = 0
    problems: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        """Whether everything held."""
        return not self.problems


def verify_result(
    folder: Path, options: Mapping[str, Any], model: object = None, data: object = None
) -> Verification:
    """Hold the result in `folder` against the model and data that `options` name."""
    report, outcome = read_complete(folder)
    if not report.config.get("save_examples"):
        raise InputError(f"{folder} holds no examples. Run the audit with --save-examples.")
    inherited = {key: report.config.get(key) for key in _INHERITED}
    for key in ("reference", "covariance"):
        if report.config.get(key) and not options.get(key):
            raise InputError(f"The audit had a --{key}. Give it here too.")
    if report.config.get("classes"):
        inherited["classes"] = {name: label for label, name in report.names.items()}
    config = make_config(inherited, options, {"waive": _WAIVED})
    found = Verification(report.samples, problems=list(miscounts(report, outcome)))
    with open_subject(config, model, data) as subject:
        if subject.loaded.hashes[0] != report.hashes.weights:
            found.problems.append("These are not the weights that were audited.")
        if data_hash(subject) != report.hashes.data:
            found.problems.append("These are not the samples that were audited.")
        elif not np.array_equal(outcome["index"], subject.samples.index):
            found.problems.append("samples.csv does not have a row for each audited sample.")
        elif subject.scan.bounds.ends != report.bounds:
            found.problems.append("The report's bounds are not those of the audit.")
        else:
            _recheck(folder, report, outcome, subject, found)
    return found


def _recheck(
    folder: Path, report: Report, outcome: Outcome, subject: Subject, found: Verification
) -> None:
    model, bounds = subject.model, subject.scan.bounds
    faults: dict[str, list[int]] = {}

    def note(fault: str, rows: Whole) -> None:
        if len(rows):
            faults.setdefault(fault, []).extend(rows.tolist())

    with ExitStack() as stack:
        files, threats = {}, {norm: make_threat(norm, subject) for norm in dict(report.cells)}
        for norm in dict(report.cells):
            try:
                files[norm] = ExampleFile(folder / f"examples/{norm}.npz", stack, model.shape)
            except InputError as error:
                found.problems.append(str(error))
        for block in subject.samples.blocks():
            rows = np.searchsorted(outcome["index"], block.index)
            x, labels = block.read()
            x = x.flatten(1)
            labels = torch.from_numpy(outcome["prediction"][rows]) if report.drift else labels
            logits = clean_logits(model, x.to(model.device), subject.config.seed, block).cpu()
            said = torch.from_numpy(outcome["prediction"][rows]).clamp(0, model.classes - 1)
            # Other hardware may break a near tie the other way.
            slack = 16 * model.rounding + model.noise
            behind = logits.amax(1) - logits.gather(1, said[:, None])[:, 0] > slack
            note("have another label", block.index[labels.numpy() != outcome["label"][rows]])
            note("get another clean prediction", block.index[behind.numpy()])
            for norm, file in files.items():
                claimed = outcome[f"{norm}_broken_at"][rows]
                proven = np.where(outcome.right[rows], np.inf, 0.0)
                try:
                    parts = list(file.of(block.index))
                except InputError as error:
                    parts, faults[str(error)] = [], []
                for index, points in parts:
                    places = np.searchsorted(block.index, index)
                    inside = bounds.hold(points, x[places]).numpy()
                    fools = _fools(subject, points, labels[places])
                    note(f"have an example in {norm} that is out of bounds", index[~inside])
                    note(f"have an example in {norm} that does not fool the model", index[~fools])
                    delta = bounds.scaled(points.double() - x[places].double())
                    size = threats[norm].measure(delta).numpy()
                    np.minimum.at(proven, places, np.nan_to_num(size, nan=np.inf))
                    found.examples += len(index)
                wrong = ~np.isclose(proven, claimed, 1e-6 if norm == "mahalanobis" else 1e-9, 0)
                note(f"have no example in {norm} at the stated distance", block.index[wrong])
    found.problems += [
        f"{len(rows):,} samples {fault}, such as row {rows[0]}." if rows else fault
        for fault, rows in faults.items()
    ]


def _fools(subject: Subject, points: torch.Tensor, labels: torch.Tensor) -> Any:
    model = subject.model
    points, labels = points.to(model.device), labels.to(model.device)
    goal = WrongClass(labels, torch.zeros_like(points[:, 0]))
    if not model.noise:
        return (goal.margin(model.logits(points)) < 0).cpu().numpy()
    # The example passed a test once. It fails now only if the draws speak as firmly against it.
    return ~mostly_reaches(model, goal, points, reached=False).cpu().numpy()
