"""The paths in a scenario that is saved: from its folder, so that the two can move together."""

import os
import re
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

_KEYS = ("model", "type", "file", "xclbin", "setup", "folder", "paths")
_USERS_OWN = ("params", "env")
_KERNEL = re.compile(r"(?<=\.py)(?=:\w)")  # as in lab.py:matmul


def inputs_of(scenario: object) -> list[Path]:
    found: list[Path] = []
    _with_paths(scenario, lambda path: found.append(Path(path)))
    return [path for path in found if path.is_absolute()]


def relative(scenario: object, folder: Path) -> Any:
    """Our own files, and those that share only the root with the folder, would not move with it."""
    start, ours = folder.resolve(), Path(str(files("cyclebed")))

    def way(path: str) -> str:
        if not Path(path).is_absolute() or Path(path).is_relative_to(ours):
            return path
        file = Path(path).parent.resolve() / Path(path).name
        if file.parts[:2] != start.parts[:2]:
            return path
        return (
            f"./{file.relative_to(start)}"
            if start in file.parents
            else os.path.relpath(file, start)
        )

    return _with_paths(scenario, way)


def whole(scenario: object, folder: Path) -> Any:
    """A file that is no longer where it was is looked for in the folder itself."""

    def found(path: str) -> str:
        if not path.startswith(("/", "./", "..")):
            return path
        places = os.path.normpath(folder.resolve() / path), str(folder.resolve() / Path(path).name)
        return next((place for place in places if os.access(place, os.F_OK)), places[0])

    return _with_paths(scenario, found)


def _with_paths(value: Any, change: Callable[[str], object], key: str = "") -> Any:
    if isinstance(value, dict) and key not in _USERS_OWN:
        return {
            name: _with_paths(each, change, key if key == "paths" else name)
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [_with_paths(each, change, key) for each in value]
    if isinstance(value, str) and key in _KEYS:
        path, *function = _KERNEL.split(value, 1)
        return f"{change(path)}{''.join(function)}"
    return value
