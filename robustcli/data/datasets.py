"""Data from torch: a Dataset, a DataLoader, or one of torchvision's sets by name."""

import inspect
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch.utils import data as torch_data

from robustcli.data.array_files import RawRows
from robustcli.data.arrays import Arrays
from robustcli.data.pictures import SURVEYED, Resize, to_rgb, usual_size
from robustcli.data.source import Source, Whole, as_array, class_numbers
from robustcli.errors import InputError, blamed, suggest
from robustcli.findings import Findings

_INPUT_KEYS = ("x", "pixel_values", "image", "img", "input", "inputs", "images", "features")
_LABEL_KEYS = ("y", "label", "labels", "target", "targets", "class")
_FIX = "Have it give (input, label) pairs."


def _pair(item: object) -> tuple[Any, Any]:
    """The input and label of an item or a batch."""
    if isinstance(item, Mapping):
        item = [
            next(item[key] for key in keys if key in item)
            for keys in (_INPUT_KEYS, _LABEL_KEYS)
            if item.keys() & set(keys)
        ]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(f"The data set gives items with no input or no label. {_FIX}")
    return item[0], item[1]


def _unlike(row: int, x: NDArray[Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> InputError:
    return InputError(
        f"Row {row} of the data set is {x.dtype} of shape {x.shape}, but the first is {dtype} of "
        f"shape {shape}. Resize its inputs to one shape."
    )


class _Indexed(Source):
    """A data set whose items are fetched when they are needed."""

    def __init__(
        self, fetch: Callable[[int], object], count: int, resize: Resize | None, findings: Findings
    ) -> None:
        if not count:
            raise InputError("The data set is empty, so there is nothing to audit. Add samples.")
        self._fetch, self.count = fetch, count
        self.decoded = isinstance(self._raw(0)[0], Image.Image)
        surveyed = range(0, count, -(-count // SURVEYED))
        if self.decoded and not resize:
            resize = usual_size((self._raw(row)[0] for row in surveyed), findings)
        self._resize = resize
        first = self._item(0)[0]
        self.shape, self.dtype = first.shape, first.dtype
        if first.dtype.kind not in "biuf" or not first.ndim or not first.size:
            raise InputError(f"The data set's inputs are not arrays of numbers or images. {_FIX}")
        if any(self._item(row)[0].tobytes() != self._item(row)[0].tobytes() for row in surveyed):
            raise InputError(
                "The data set gives other values each time that it is read. "
                "Remove its random transforms."
            )

    def _raw(self, row: int) -> tuple[Any, Any]:
        with blamed(f"Reading row {row} of the data set", "Mend or remove that sample."):
            x, y = _pair(self._fetch(row))
            return to_rgb(x) if isinstance(x, Image.Image) else as_array(x), as_array(y)

    def _item(self, row: int) -> tuple[NDArray[Any], NDArray[Any]]:
        x, y = self._raw(row)
        return self._resize(x) if self._resize and isinstance(x, Image.Image) else as_array(x), y

    def read(self, rows: Whole) -> tuple[NDArray[Any], Whole]:
        inputs, labels = np.empty((len(rows), *self.shape), self.dtype), np.empty_like(rows)
        for place, row in enumerate(rows.tolist()):
            x, y = self._item(row)
            if (x.shape, x.dtype) != (self.shape, self.dtype):
                raise _unlike(row, x, self.shape, self.dtype)
            if y.dtype.kind in "OSU":
                raise InputError(f"Row {row} of the data set has text for a label. Give numbers.")
            inputs[place], labels[place] = x, class_numbers(y[None], rows[place:])[0]
        return inputs, labels


def _is_batch(x: NDArray[Any], y: NDArray[Any]) -> bool:
    """Whether the labels line up with the rows of `x`, and are not one sample's one-hot row."""
    one_hot = y.ndim == 1 and y.dtype.kind == "f" and y.sum() == 1
    return x.ndim > 1 and y.ndim > 0 and len(y) == len(x) > 1 and not one_hot


def _spooled(items: Iterable[object], resize: Resize | None, stack: ExitStack) -> Source:
    """Data that can only be read in order, set aside in a temporary file. Items may be batches."""
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    labels: list[NDArray[Any]] = []
    first = np.empty((0, 0))
    # A loader gives batches, and so does any stream whose labels line up with its inputs' rows.
    batched: bool | None = getattr(items, "batch_size", None) is not None or None
    with blamed("Reading the data set", _FIX):
        for item in items:
            x, y = _pair(item)
            if isinstance(x, Image.Image):
                x = (resize or usual_size([x], Findings()))(to_rgb(x))
            x, y = as_array(x), as_array(y)
            if batched is None:
                batched = _is_batch(x, y)
            x, y = (x, y) if batched else (x[None], y[None])
            first = first if labels else x
            if (x.shape[1:], x.dtype) != (first.shape[1:], first.dtype):
                raise _unlike(sum(map(len, labels)), x[0], first.shape[1:], first.dtype)
            file.write(x.tobytes())
            labels.append(y)
        y = np.concatenate(labels or [np.empty(0)])
    file.seek(0)
    return Arrays(RawRows(Path("the data set"), file, (len(y), *first.shape[1:]), first.dtype), y)


def _loader_rows(loader: Any) -> Sequence[int] | None:
    """The rows that a loader covers, in order, or None if only running it can tell."""
    if isinstance(loader.dataset, torch_data.IterableDataset) or loader.batch_size is None:
        return None
    if type(loader.sampler) in (torch_data.SequentialSampler, torch_data.RandomSampler):
        return range(len(loader.dataset))
    first, *again = (sorted({int(row) for row in loader.sampler}) for _ in range(3))
    return first if again == [first] * 2 else range(len(loader.dataset))  # It draws at random.


def open_dataset(found: Any, resize: Resize | None, findings: Findings, stack: ExitStack) -> Source:
    """The rows of a Dataset or a DataLoader. Shuffling is undone, so rows keep their numbers."""
    if isinstance(found, torch_data.DataLoader) and (rows := _loader_rows(found)) is not None:

        def fetch(row: int) -> object:
            item = found.dataset[rows[row]]
            if found.collate_fn is torch_data.default_collate:
                return item
            return tuple(part[0] for part in _pair(found.collate_fn([item])))

        return _Indexed(fetch, len(rows), resize, findings)
    ordered = isinstance(found, torch_data.IterableDataset | torch_data.DataLoader)
    if isinstance(found, list) and found:
        with blamed("Reading the data set", _FIX):
            ordered = _is_batch(*map(as_array, _pair(found[0])))
    if isinstance(found, Sized) and hasattr(found, "__getitem__") and not ordered:
        return _Indexed(found.__getitem__, len(found), resize, findings)
    if isinstance(found, Iterable):
        return _spooled(found, resize, stack)
    raise InputError(
        f"The data is a {type(found).__name__}. Give a Dataset, a DataLoader or (inputs, labels)."
    )


def torchvision_set(name: str, arguments: Mapping[str, Any]) -> object:
    """The test split of a torchvision set, from `data/` unless `arguments` say otherwise."""
    from torchvision import datasets

    known = {key.lower(): key for key in datasets.__all__ if key[0].isupper()}
    if name.lower() not in known:
        raise InputError(f"torchvision has no data set '{name}'. {suggest(name, known)}")
    kind = getattr(datasets, known[name.lower()])
    takes = inspect.signature(kind).parameters
    options: dict[str, Any] = {"root": "data"}
    if "train" in takes or issubclass(kind, datasets.MNIST):
        options["train"] = False
    elif "split" in takes:
        held_out = kind in (datasets.ImageNet, datasets.Imagenette, datasets.Places365)
        options["split"] = "val" if held_out else "test"
    options |= arguments
    with blamed(f"Opening torchvision:{name}", "Point --data-args root=DIR at a copy of it."):
        try:
            return kind(**options)
        except (RuntimeError, OSError):
            if "download" not in takes:
                raise
            return kind(**{"download": True} | options)
