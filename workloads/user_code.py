"""The files that a user's script or kernel reads, as far as its text tells."""

import ast
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from cyclebed.devices.neuron.kernel import source
from cyclebed.inputs.files import read_text


def files_of(entry: Path) -> set[Path]:
    """A Python file, the modules beside it that it imports, and the files that any of them name."""
    home, found, unread = entry.parent, {entry}, [entry]
    while unread:
        module = unread.pop()
        for node in _nodes(module):
            more: list[Path] = []
            if isinstance(node, ast.Import):
                more = [file for alias in node.names for file in _module(alias.name, home)]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                more = _module(node.module, home)
            elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
                more = [] if Path(text).is_absolute() else _named(text, module.parent)
            unread += [file for file in more if file.suffix == ".py" and file not in found]
            found.update(more)
    return found


def _nodes(module: Path) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(read_text(module)))
    except (SyntaxError, ValueError):  # the run tells of it, with the line
        return iter(())


def _module(name: str, home: Path) -> list[Path]:
    top = name.partition(".")[0]
    if top == "cyclebed":
        return []
    return [file for file in (home / f"{top}.py", *(home / top).rglob("*.py")) if file.is_file()]


def _named(text: str, home: Path) -> list[Path]:
    """The files that a text in a script may mean: beside it, or in the working folder."""
    name = str(kernel[0]) if (kernel := source.split(text)) else text
    paths = (folder / name / end for folder in (home, Path.cwd()) for end in ("", "config.json"))
    # Any text may be no path at all, and too long for one, which pathlib raises for.
    return [path for path in paths if name and os.path.isfile(path)]  # noqa: PTH113


def named_in(value: object, home: Path) -> Iterator[Path]:
    """The files that the texts at any depth of a value may mean."""
    if isinstance(value, str):
        yield from _named(value, home)
    elif isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from named_in(each, home)
