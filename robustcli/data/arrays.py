"""Data held as an array of inputs and an array of labels, in memory or on disk."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcli.data.array_files import Rows
from robustcli.data.source import Source, Whole, class_numbers
from robustcli.errors import InputError


class Arrays(Source):
    """Inputs `x`, one to a row, and labels `y`, which may be text."""

    def __init__(self, x: Rows | NDArray[Any], y: NDArray[Any] | None) -> None:
        self.labelled = y is not None
        y = np.zeros(x.shape[:1], np.int64) if y is None else y
        if x.dtype.kind not in "biuf" or len(x.shape) < 2:
            raise InputError(
                f"x is {x.dtype} of shape {x.shape}. Store numbers, one sample per row."
            )
        if not math.prod(x.shape):
            raise InputError(f"x has shape {x.shape}, so there is nothing to audit. Add samples.")
        if y.dtype == object:  # As pandas holds text.
            y = np.array(y.tolist()) if len(set(map(type, y.flat))) == 1 else y
        if y.dtype.kind in "SU" and y.ndim and y.size == len(y):
            names, y = np.unique(y.astype(str).reshape(-1), return_inverse=True)
            self.names = names.tolist()
        self._x, self._y = x, class_numbers(y, np.arange(y.size))
        self.count, self.shape, self.dtype = x.shape[0], tuple(x.shape[1:]), x.dtype
        if len(y) != self.count:
            raise InputError(f"x has {self.count} samples but y has {len(y)}. Give each one label.")

    def read(self, rows: Whole) -> tuple[NDArray[Any], Whole]:
        return self._x[rows], self._y[rows]
