"""Read rows from an `.npz` file without loading the whole array."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from robustcli.errors import InputError, describe

_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)
_SKIP_BYTES = 1 << 20


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(
        f"Cannot read {path} as an .npz file ({describe(error)}). "
        "Write it again with numpy.savez(FILE, x=inputs, y=labels)."
    )


class StoredArray:
    """An array inside an archive, indexed by rising row numbers."""

    def __init__(self, path: Path, reopen: Callable[[], IO[bytes]]) -> None:
        self._path, self._reopen, self._stream = path, reopen, reopen()
        old = npy.read_magic(self._stream) == (1, 0)
        header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(self._stream)
        self.shape, self.by_column, self.dtype = header
        self._start = self._place = self._stream.tell()

    def _read(self, place: int, size: int) -> bytes:
        # Never by seek, which loses its place in an uncompressed member in some Python 3.12s.
        if place < self._place:
            self._stream, self._place = self._reopen(), 0
        for done in range(self._place, place, _SKIP_BYTES):
            self._stream.read(min(_SKIP_BYTES, place - done))
        self._place = place + size
        return self._stream.read(size)

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        width = math.prod(self.shape[1:]) * self.dtype.itemsize
        found = bytearray()
        try:
            for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
                found += self._read(self._start + int(run[0]) * width, len(run) * width)
            return np.frombuffer(found, self.dtype).reshape(len(rows), *self.shape[1:])
        except _DAMAGE as error:
            raise _unreadable(self._path, error) from error


@contextmanager
def open_npz(path: Path) -> Iterator[tuple[StoredArray | NDArray[Any], NDArray[Any]]]:
    """The inputs `x` and labels `y` of an archive. Either name may be in capitals."""
    if not path.is_file():
        raise InputError(f"The data file {path} does not exist. Give an .npz file with x and y.")
    try:
        archive = zipfile.ZipFile(path)
    except _DAMAGE as error:
        raise _unreadable(path, error) from error
    with archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        names = [members.get(key) or members.get(key.upper()) for key in "xy"]
        if not names[0] or not names[1]:
            raise InputError(
                f"{path} holds {', '.join(members) or 'nothing'}, but needs x and y. "
                "Write it with numpy.savez(FILE, x=inputs, y=labels)."
            )
        try:
            stored = StoredArray(path, partial(archive.open, names[0]))
            # Fortran order scatters each row across the file, so it is read whole.
            x = npy.read_array(archive.open(names[0])) if stored.by_column else stored
            y = npy.read_array(archive.open(names[1]))
        except _DAMAGE as error:
            raise _unreadable(path, error) from error
        yield x, y
