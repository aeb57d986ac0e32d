"""Match labels that are text, such as folder names, to the model's outputs."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from robustcli.data.source import Whole
from robustcli.errors import InputError, describe, suggest
from robustcli.findings import Findings

_WNID = re.compile(r"n\d{8}")
_FIX = "Give --classes with the name of each of the model's outputs, in order."


def read_classes(given: str | Sequence[str] | Mapping[str, int], count: int = 0) -> dict[str, int]:
    """Each name's output, from a list, a mapping, `a,b,c`, or a text or JSON file of those.

    A list must name all `count` outputs. A mapping, such as `a=3,b=7`, may name some.
    """
    if isinstance(given, str) and re.fullmatch(r"([^=,]+=\s*\d{1,9}\s*(,|$))+", given):
        pairs = (item.split("=") for item in given.split(",") if item)
        return {name.strip(): int(number) for name, number in pairs}
    if isinstance(given, str) and "," in given and not Path(given[:200]).exists():
        given = given.split(",")
    if isinstance(given, str):
        try:
            text = Path(given).expanduser().read_text("utf-8-sig")
            if not given.lower().endswith(".json"):
                return read_classes([line for line in text.splitlines() if line.strip()], count)
            found = json.loads(text)
            if isinstance(found, list):
                return read_classes([str(name) for name in found], count)
            if all(isinstance(name, str) for name in found.values()):  # As in id2label.
                return {name: int(number) for number, name in found.items()}
            return {name: int(number) for name, number in found.items()}
        except InputError:
            raise
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"Cannot read the classes in {given} ({describe(error)}). Give a UTF-8 file with "
                "one name on each line, JSON, or the names with commas between them."
            ) from error
    if isinstance(given, Mapping):
        return dict(given)
    if count and len(given) != count:
        raise InputError(
            f"--classes has {len(given)} names, but the model scores {count} classes. "
            "Name every one in order, or give numbers, as in cat=3,dog=5."
        )
    # A name that is given twice is told apart, so that it cannot match a label by accident.
    names = [name.strip() for name in given]
    return {name if names.count(name) == 1 else f"{name} ({n})": n for n, name in enumerate(names)}


def _plain(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", name.casefold().strip()))


def _by_name(labels: Sequence[str], known: Mapping[str, int]) -> list[int | None]:
    """The class that each label alone names, exactly or as one of `tench, Tinca tinca`."""
    whole, parts = defaultdict(set), defaultdict(set)
    for name, number in known.items():
        whole[_plain(name)].add(number)
        for part in (*name.split(","), *_WNID.findall(name)):
            parts[_plain(part)].add(number)
    found = [
        {known[label]} if label in known else whole.get(_plain(label)) or parts[_plain(label)]
        for label in labels
    ]
    return [min(numbers) if len(numbers) == 1 else None for numbers in found]


def _imagenet() -> dict[str, int]:
    wnids = Path(__file__).with_name("imagenet.txt").read_text("ascii").split()
    return {wnid: number for number, wnid in enumerate(wnids)}


def number_labels(
    labels: Sequence[str], classes: int, known: Mapping[str, int], given: bool, findings: Findings
) -> Whole:
    """The class of each of `labels`. `known` holds the names that were `given`, or the model's."""
    numbers = _by_name(labels, known)
    if None in numbers and not given:
        if all(re.fullmatch(r"\d{1,9}", label) for label in labels):
            numbers = [int(label) for label in labels]
        elif classes == 1000 and all(_WNID.fullmatch(label) for label in labels):
            numbers = _by_name(labels, known := _imagenet())
        elif not known and len(labels) == classes:
            shown = ", ".join(f"{name} is {number}" for number, name in enumerate(labels[:3]))
            findings.info(
                "classes-sorted",
                f"Classes were numbered in the sorted order of their names: {shown}"
                f"{', and so on' * (classes > 3)}. --classes gives another order.",
            )
            numbers = list(range(classes))
        elif not known:
            raise InputError(
                f"The data names {len(labels)} classes, such as '{labels[0]}', but the model "
                f"scores {classes} and does not name them. {_FIX}"
            )
    if None in numbers:
        label = labels[numbers.index(None)]
        near = suggest(label, known)
        raise InputError(
            f"The label '{label}' does not name exactly one of the model's classes. "
            f"{near if len(near) < 200 else ''} Rename it, or {_FIX[0].lower()}{_FIX[1:]}"
        )
    return np.array(numbers, np.int64)
