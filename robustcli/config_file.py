"""Read options from a YAML file."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from robustcli.config import plain_key
from robustcli.errors import InputError

_FILE = re.compile(r".+?\.(?:py(?=:)|npz$)", re.IGNORECASE)


class _Loader(yaml.BaseLoader):
    """Keeps scalars as text, which the config types: YAML itself would read 010 as 8."""

    def construct_scalar(self, node: Any) -> Any:
        blank = node.style is None and node.value.lower() in ("", "~", "null")
        return None if blank else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := plain_key(key.value)) in seen:
                problem = f"'{key.value}' is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def _anchored(value: Any, folder: Path) -> Any:
    """Point the files that `value` names at `folder`, if they are there."""
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    if isinstance(value, dict):
        return {_anchored(key, folder): _anchored(item, folder) for key, item in value.items()}
    if isinstance(value, str) and (file := _FILE.match(value)) and (folder / file[0]).is_file():
        return str(folder / file[0]) + value[file.end() :]
    return value


def read_options(path: Path) -> dict[str, Any]:
    """The file's options. Input files are looked for beside it first."""
    try:
        options = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}. Correct the YAML there.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not YAML text. Save it as UTF-8.") from error
    if not isinstance(options, dict):
        raise InputError(f"{path} holds no options. Write one `key: value` on each line.")
    return {key: _anchored(value, path.parent) for key, value in options.items()}
