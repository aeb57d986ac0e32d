"""A CSV file of numeric features, with a column of labels."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcli.data.csv_numbers import decimal_marks, tidy, to_number
from robustcli.data.source import Source, Whole
from robustcli.errors import InputError, describe, suggest
from robustcli.findings import Findings

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "."}
_SEARCHED_LINES = 50
# A line's number in the file, and its cells.
Line = tuple[int, list[str]]


def name_key(name: str) -> str:
    """Names that differ only in case, spaces or underscores are one name."""
    return "_".join(name.casefold().replace("_", " ").split())


def _lines(path: Path, named: Sequence[str]) -> tuple[list[Line], str]:
    """The lines that hold anything, from the header on, and the separator."""
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path} ({describe(error)}). Save it as UTF-8 CSV."
        ) from error
    starts = []
    for separator in ",;\t|":
        head = csv.reader(
            text.split("\n", _SEARCHED_LINES)[:_SEARCHED_LINES],
            delimiter=separator,
            skipinitialspace=True,
        )
        for place, cells in enumerate(head):
            words = {name_key(cell) for cell in cells if cell.strip() and not tidy(cell)}
            # The header has the most of the named columns, and then the most words.
            starts.append((len(words & set(map(name_key, named))), len(words), -place, separator))
    _, _, start, separator = max(starts, default=(0, 0, 0, ","), key=lambda one: one[:3])
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    found = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [line for line in found[-start:] if any(line[1])], separator


class Table(Source):
    """Rows are numbered from 0 below the header, and keep their numbers if some are left out."""

    def __init__(
        self,
        path: Path,
        label: str | None,
        features: Sequence[str],
        classes: Collection[str],
        findings: Findings,
    ) -> None:
        self._path = path
        try:
            lines, separator = _lines(path, [*features, *filter(None, [label])])
        except csv.Error as error:
            raise InputError(f"Cannot read {path} ({error}). Check its quotes.") from error
        if len(lines) < 2:
            raise InputError(f"{path} has no rows, so there is nothing to audit. Add samples.")
        (_, self._header), *body = lines
        if all(tidy(cell) or not cell for cell in self._header):
            raise InputError(f"{path} has no header. Add a first line that names the columns.")
        body = [line for line in body if line[1] != self._header]
        target = self._column(label) if label else None
        chosen = [self._column(name) for name in features] or [
            place for place, name in enumerate(self._header) if name and place != target
        ]
        if target in chosen or len(set(chosen)) < len(chosen):
            raise InputError("A column is named twice among --label and --features. Name it once.")
        self.columns, self.labelled = [self._header[place] for place in chosen], label is not None
        self._lines, self.count = [number for number, _ in body], len(body)
        cells = [self._cells(line, [*chosen, *[target] * (target is not None)]) for line in body]  # type: ignore[list-item]
        whole = np.array([self._is_whole(row, classes) for row in cells])
        self._rows = np.flatnonzero(whole)
        if not whole.any():
            raise InputError(f"Every row of {path} lacks a value. Choose columns with --features.")
        if not whole.all():
            first = ", ".join(str(self._lines[row]) for row in np.flatnonzero(~whole)[:5])
            findings.warning(
                "missing-values",
                f"{(~whole).sum():,} of {self.count:,} rows lack a value, and were left out. "
                f"The first are on lines {first}.",
            )
        self.shape, self.dtype = (len(chosen),), np.dtype(np.float64)
        self._x, self._y = np.zeros((self.count, len(chosen))), np.zeros(self.count, np.int64)
        self._x[whole] = self._numbers([cells[row][: len(chosen)] for row in self._rows], separator)
        *above, last = self._rows.tolist()
        if (
            len(above) > 2
            and self._x[last].any()
            and np.allclose(self._x[above].sum(0), self._x[last])
        ):
            self._rows = self._rows[:-1]
            findings.info(
                "total-row", f"{self.where(last)} sums the rows above it, and was left out."
            )
        if self.labelled:
            self._y[self._rows] = self._labels([cells[row][-1] for row in self._rows], classes)

    def _is_whole(self, cells: list[str], classes: Collection[str]) -> bool:
        named = self.labelled and cells[-1] in classes
        return not any(cell.casefold() in _MISSING for cell in (cells[:-1] if named else cells))

    def _column(self, name: str) -> int:
        places = [
            place for place, own in enumerate(self._header) if name_key(own) == name_key(name)
        ]
        if len(places) != 1:
            fix = "Rename one." if places else suggest(name, filter(None, self._header))
            raise InputError(f"{self._path} has {len(places) or 'no'} columns '{name}'. {fix}")
        return places[0]

    def _cells(self, line: Line, places: list[int]) -> list[str]:
        number, cells = line
        if any(cells[len(self._header) :]):
            raise InputError(
                f"Line {number} of {self._path} has more cells than the header. "
                "Quote values that hold the separator."
            )
        return [cells[place] if place < len(cells) else "" for place in places]

    def _numbers(self, cells: list[list[str]], separator: str) -> list[list[float]]:
        tidied = [[tidy(cell) or "" for cell in row] for row in cells]
        marks = decimal_marks(cell for row in tidied for cell in row)

        def number(row: int, column: int) -> float:
            cell, problem = tidied[row][column], "is not a number. Mend it, or choose --features"
            if not marks and ("," in cell or ("." in cell and separator == ";")):
                problem = "may have decimals or thousands. Save numbers with no thousands mark"
            elif len(marks) > 1 and "," in cell:
                problem = "has a comma, but other numbers have a decimal point. Use one of them"
            else:
                try:
                    return to_number(cell, max(marks, default="."))
                except ValueError:
                    pass
            assert self.columns
            raise InputError(
                f"{self.where(self._rows[row])}: '{cells[row][column]}' in the column "
                f"{self.columns[column]} {problem}."
            )

        return [
            [number(row, column) for column in range(self.shape[0])] for row in range(len(cells))
        ]

    def _labels(self, cells: list[str], classes: Collection[str]) -> Whole:
        """Class numbers, unless the cells are text, or are names in `classes` such as -1 and 1."""
        if not set(cells) <= set(classes) and all(map(tidy, cells)):
            numbers = [re.fullmatch(r"\+?(\d{1,9})([.,]0*)?", cell) for cell in cells]
            if None not in numbers:
                return np.array([int(number[1]) for number in numbers if number])
            raise InputError(
                f"{self.where(self._rows[place := numbers.index(None)])} has the label "
                f"{cells[place]}, which is no class number. List the labels in order as --classes."
            )
        # Spellings that differ only in case are one label, which goes by the usual one.
        usual = {name_key(cell): cell for cell, _ in reversed(Counter(cells).most_common())}
        names, codes = np.unique([usual[name_key(cell)] for cell in cells], return_inverse=True)
        self.names = names.tolist()
        return codes.astype(np.int64)

    @property
    def rows(self) -> Whole:
        return self._rows

    def read(self, rows: Whole) -> tuple[NDArray[Any], Whole]:
        return self._x[rows], self._y[rows]

    def where(self, row: int) -> str:
        return f"Line {self._lines[row]} of {self._path.name}"
