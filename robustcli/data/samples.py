"""The samples that an audit covers, checked once and then read a block at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustcli.data.npz import StoredArray, open_npz
from robustcli.errors import InputError

_BLOCK_ROWS = 500
_BLOCK_VALUES = 1 << 23


@dataclass(frozen=True)
class Samples:
    """Rows `index` of a data set, in rising order."""

    source: StoredArray | NDArray[Any]
    all_labels: Tensor
    index: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.index)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return tuple(self.source.shape[1:])

    @property
    def labels(self) -> Tensor:
        """The label of each sample."""
        return self.all_labels[self.index]

    def inputs(self) -> Tensor:
        """Every input, as float32. Bytes become [0, 1], as in torchvision."""
        x = torch.from_numpy(self.source[self.index].astype(np.float32, order="C"))
        return x.div_(255) if self.source.dtype == np.uint8 else x

    def take(self, positions: slice | NDArray[np.int64]) -> "Samples":
        """Some of these samples."""
        return Samples(self.source, self.all_labels, self.index[positions])

    def draw(self, count: int, seed: int) -> "Samples":
        """A seeded draw of at most `count`."""
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def blocks(self) -> list["Samples"]:
        """Equal runs of samples, whose size follows from the data alone."""
        most = max(min(_BLOCK_ROWS, _BLOCK_VALUES // math.prod(self.shape)), 1)
        size = math.ceil(len(self) / math.ceil(len(self) / most))
        return [self.take(slice(start, start + size)) for start in range(0, len(self), size)]


def _class_numbers(y: NDArray[Any]) -> Tensor:
    """Labels as one whole number a sample, from that, a column, or one-hot rows."""
    if y.dtype.kind not in "biuf" or y.ndim not in (1, 2):
        raise InputError(f"y is {y.dtype} of shape {y.shape}. Store one class number per sample.")
    if y.ndim == 2 and y.shape[1] > 1:
        bad, y = ((y == 1).sum(1) != 1) | ((y != 0).sum(1) != 1), y.argmax(1)
    else:
        y = y.reshape(-1).astype(np.float64)
        bad = ~((y >= 0) & (y < 2**31) & (y == y.round()))
    if bad.any():
        raise InputError(
            f"Row {bad.argmax()} of y is not one class. Use whole numbers from 0, or one-hot rows."
        )
    return torch.from_numpy(y.astype(np.int64))


def _checked(x: StoredArray | NDArray[Any], y: NDArray[Any]) -> Samples:
    if x.dtype.kind not in "biuf" or len(x.shape) < 2:
        raise InputError(f"x is {x.dtype} of shape {x.shape}. Store numbers, one sample per row.")
    if not math.prod(x.shape):
        raise InputError(f"x has shape {x.shape}, so there is nothing to audit. Add samples.")
    labels = _class_numbers(y)
    if len(labels) != x.shape[0]:
        raise InputError(f"x has {x.shape[0]} samples but y has {len(y)}. Give each one label.")
    return Samples(x, labels, np.arange(len(labels)))


def _array(values: object) -> NDArray[Any]:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)


@contextmanager
def open_samples(source: object) -> Iterator[Samples]:
    """Every sample of an `.npz` file, or of a pair of arrays or tensors."""
    if isinstance(source, str | Path):
        with open_npz(Path(source).expanduser()) as (x, y):
            yield _checked(x, y)
    elif isinstance(source, tuple | list) and len(source) == 2:
        yield _checked(*map(_array, source))
    else:
        raise InputError(
            f"The data is a {type(source).__name__}. Give an .npz path or a pair (inputs, labels)."
        )
