"""Read numbers as spreadsheets write them, with either decimal mark and with grouped thousands."""

import re
from collections.abc import Iterable

_SPACES = re.compile(r"[\s'\u2019]")
_NUMBER = re.compile(r"[+-]?(?=[.,]?\d)[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}


def tidy(cell: str) -> str | None:
    """The cell without spacing, if it has the form of a number."""
    cell = _SPACES.sub("", cell).replace("\N{MINUS SIGN}", "-")
    return cell if _NUMBER.fullmatch(cell) else None


def _shown_mark(cell: str) -> str | None:
    """The decimal mark that the cell must have. 1,234 shows none, and 1,234,567 shows a point."""
    last = max(".,", key=cell.rfind)
    if last not in cell:
        return None
    if not _GROUPED[last].fullmatch(cell):
        return last
    return _OTHER[last] if cell.count(last) > 1 else None


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that tidy `cells` prove to be decimal."""
    return {mark for cell in cells if (mark := _shown_mark(cell))}


def to_number(cell: str, mark: str) -> float:
    """A tidy cell's value, where `mark` is the decimal mark. Raises ValueError if it has none."""
    whole, _, fraction = cell.partition(mark)
    if _OTHER[mark] in whole and not _GROUPED[_OTHER[mark]].fullmatch(whole):
        raise ValueError(cell)
    return float(whole.replace(_OTHER[mark], "") + (f".{fraction}" if mark in cell else ""))
