"""The files that a scenario reads, which must travel with it and decide if it has changed."""

import ast
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from cyclebed.devices import catalog
from cyclebed.devices.fpga.images import TRANSCODE
from cyclebed.devices.neuron.kernel import source
from cyclebed.inputs.files import read_bytes, read_text
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError, suggest
from cyclebed.studies.executors.jobs import Job, digest

_PATH_KEYS = ("model", "file", "xclbin")


class Inputs:
    """Those of all the points of a sweep. Each file is digested once."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}
        self._machines: dict[str, bytes] = {}

    def job(self, settings: Scenario) -> Job:
        scenario = settings.resolved()
        machines = [each.type for each in settings.machines.values() if catalog.is_file(each.type)]
        for path in machines:
            if path not in self._machines:  # written out whole, so what it extends need not travel
                self._machines[path] = catalog.dump(catalog.load(path)).encode()
                self._digests[path] = digest(self._machines[path])
        others = [str(file) for each in scenario["workloads"].values() for file in _files_of(each)]
        for path in others:
            if path not in self._digests:
                self._digests[path] = _digest_of(Path(path))
        files = {path: self._digests[path] for path in sorted({*machines, *others})}
        return Job(scenario, files, str(Path.cwd()))

    def content(self, path: str) -> bytes:
        return self._machines.get(path) or read_bytes(Path(path))


def _files_of(workload: Mapping[str, Any]) -> Iterator[Path]:
    own = {key: value for key, value in workload.items() if key not in ("params", "env")}
    for key, text in _texts(own):
        if key in _PATH_KEYS and (path := Path(text)).is_absolute():
            if key == "model" and (kernel := source.split(text)):
                yield from _code(kernel[0])
            elif key == "file" and workload["kind"] == "script":
                yield from _code(path)
                for _, name in _texts([workload["params"], workload["env"]]):
                    yield from _named(name, path.parent)
            elif path.name != TRANSCODE or path.exists():
                yield path / "config.json" if path.is_dir() else path


def _texts(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text at any depth, with the key that it stands under."""
    if isinstance(value, Mapping):
        for name, each in value.items():
            yield from _texts(each, name)
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, key)
    elif isinstance(value, str):
        yield key, value


def _code(entry: Path) -> set[Path]:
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


def _digest_of(path: Path) -> str:
    if not path.is_file():
        near = (each.name for each in path.parent.glob("*"))
        raise InputError(f"{path}: no such file.{suggest(path.name, near, list_up_to=0)}")
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
