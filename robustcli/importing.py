"""Find the Python object that `FILE.py:NAME` or `package.module:NAME` names."""

import hashlib
import importlib
import importlib.util
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType

from robustcli.errors import InputError, describe, suggest


def _search_in(folder: Path) -> None:
    # Last, so that a user's file never hides a library. It stays, for imports inside functions.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _run_file(path: Path) -> ModuleType:
    _search_in(path.parent)
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_object(spec: str, role: str) -> object:
    """Run the file or import the module, and return the name from it. `role` is for messages."""
    place, _, name = spec.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise InputError(
            f"Cannot read the {role} '{spec}'. Write it as FILE.py:NAME or package.module:NAME."
        )
    path = Path(place).expanduser()
    if place.endswith(".py") and not path.is_file():
        raise InputError(f"The {role} file {place} does not exist. Check the path.")
    try:
        if place.endswith(".py"):
            module = _run_file(path.resolve())
        else:
            _search_in(Path.cwd())
            module = importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Importing {place} for the {role} failed ({describe(error)}). "
            "Check the name, and that Python can import it without running a script."
        ) from error
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise InputError(f"{place} has no '{name}'. {suggest(name, public)}") from None
