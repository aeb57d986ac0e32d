"""A folder of images, with one subfolder for each class."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustcli.data.pictures import SURVEYED, Resize, to_rgb, usual_size
from robustcli.data.source import Source, Whole
from robustcli.errors import InputError, describe
from robustcli.findings import Findings

_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_SUFFIXES = (
    *(f".{name.lower()}" for name in _FORMATS),
    *(".jfif", ".jpg", ".pbm", ".pgm", ".tif"),
)


def _shown(name: str) -> bool:
    return not name.startswith((".", "__"))


def _files(folder: Path) -> Iterator[str]:
    """Every visible file below `folder`, in the order of torchvision's ImageFolder."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    found = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = filter(_shown, folders)
        found.append((parent, sorted(name for name in files if name[0] != ".")))
    return (f"{parent}{os.sep}{name}" for parent, names in sorted(found) for name in names)


class Folder(Source):
    """Images in the order of their paths. Only their names are held in memory."""

    decoded = True

    def __init__(self, root: Path, resize: Resize | None, findings: Findings) -> None:
        entries = sorted((e for e in root.iterdir() if _shown(e.name)), key=lambda e: e.name)
        self.names = [entry.name for entry in entries if entry.is_dir()]
        stray = [str(entry) for entry in entries if not entry.is_dir()]
        self._paths: list[str] = []
        counts = []
        for name in self.names:
            before = len(self._paths)
            for path in _files(root / name):
                (self._paths if path.lower().endswith(_SUFFIXES) else stray).append(path)
            counts.append(len(self._paths) - before)
        loose = [path for path in stray if path.lower().endswith(_SUFFIXES)]
        if loose and not self._paths:
            self._paths, self.names, self.labelled, counts = loose, None, False, [len(loose)]
            stray = [path for path in stray if not path.lower().endswith(_SUFFIXES)]
        if not self._paths:
            raise InputError(
                f"{root} has no images in subfolders, so there is nothing to audit. "
                "Put each class's images in a folder of its own."
            )
        if stray:
            findings.info(
                "stray-files",
                f"Files that are not images in a class folder were left out: {len(stray):,}, "
                f"such as {Path(stray[0]).relative_to(root)}.",
            )
        self._labels, self.count = np.repeat(np.arange(len(counts)), counts), len(self._paths)
        surveyed = range(0, self.count, -(-self.count // SURVEYED))
        self._resize = resize or usual_size(map(self._open, surveyed), findings)
        first = self._resize(self._open(0))
        self.shape, self.dtype = first.shape, first.dtype

    def _open(self, row: int) -> Image.Image:
        try:
            # Some other formats are read by running an outside program.
            with Image.open(self._paths[row], formats=_FORMATS) as image:
                return to_rgb(image)
        except Exception as error:
            raise InputError(
                f"Cannot read the image {self._paths[row]} ({describe(error)}). "
                "Replace or remove it."
            ) from error

    def read(self, rows: Whole) -> tuple[NDArray[Any], Whole]:
        x = np.empty((len(rows), *self.shape), self.dtype)
        for place, row in enumerate(rows):
            x[place] = self._resize(self._open(row))
        return x, self._labels[rows]

    def where(self, row: int) -> str:
        return self._paths[row]
