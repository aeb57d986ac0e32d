"""Read rows from an `.npz` file without loading the whole array."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from robustcli.errors import InputError, describe

_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(
        f"Cannot read {path} as an .npz file ({describe(error)}). "
        "Write it again with numpy.savez(FILE, x=inputs, y=labels)."
    )


class StoredArray:
    """An array inside an archive, indexed by rising row numbers."""

    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        self._path, self._stream = path, stream
        old = npy.read_magic(stream) == (1, 0)
        header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
        self.shape, self.by_column, self.dtype = header
        self._start = stream.tell()

    def __getitem__(self, rows: NDArray[np.int64]) -> NDArray[Any]:
        width = math.prod(self.shape[1:]) * self.dtype.itemsize
        found = bytearray()
        try:
            for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
                self._stream.seek(self._start + int(run[0]) * width)
                found += self._stream.read(len(run) * width)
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
            stored = StoredArray(path, archive.open(names[0]))
            # Fortran order scatters each row across the file, so it is read whole.
            x = npy.read_array(archive.open(names[0])) if stored.by_column else stored
            y = npy.read_array(archive.open(names[1]))
        except _DAMAGE as error:
            raise _unreadable(path, error) from error
        yield x, y
