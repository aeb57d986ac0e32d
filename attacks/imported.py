"""Examples that were made elsewhere, judged like any attack's."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustcli import Attack, Finding, InputError, Task
from robustcli.data.example_files import ExampleFile


class Imported(Attack):
    """Judge the examples in a file: `x`, and `index` unless they line up with the data's rows."""

    norms = ("linf", "l2", "l1")
    gradients = False

    file: Path

    def model_post_init(self, _: Any, /) -> None:
        with ExitStack() as stack:
            ExampleFile(self.file, stack)

    def run(self, task: Task) -> None:
        with ExitStack() as stack:
            for index, x in ExampleFile(self.file, stack).of(task.index):
                rows = torch.from_numpy(np.searchsorted(task.index, index)).to(task.x.device)
                points = self._as_attacked(task, x).to(task.x.device)
                task.tally["given"] += len(rows)
                task.tally["held"] += int(task.propose(rows, points).sum())

    def _as_attacked(self, task: Task, x: torch.Tensor) -> torch.Tensor:
        """Examples may be in the model's layout, or have their channels at the other end."""
        for arranged in (x, x.movedim(-1, 1), x.movedim(1, -1)):
            lengths = [length for length in arranged.shape[1:] if length != 1]
            if lengths in ([length for length in task.shape if length != 1], [task.x.shape[1]]):
                return arranged.flatten(1)
        raise InputError(
            f"The examples in {self.file} have shape {tuple(x.shape[1:])}, but the samples have "
            f"{task.shape}. Give examples for this data."
        )

    def review(self, norm: str, tally: Counter[str]) -> Iterator[Finding]:
        message = (
            f"Of the examples in {self.file} for samples that are right when clean, "
            f"{tally['held']:,} of {tally['given']:,} fool the model. Each counts at its own "
            "distance."
        )
        if not tally["held"]:
            message += " Check that they are in input units, and that their rows match the data's."
        yield Finding(
            id="imported", severity="info" if tally["held"] else "warning", message=message
        )
