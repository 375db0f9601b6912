"""Writing a result's files so that nothing else is lost, and no earlier result is half replaced."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path

from cyclebed.sim.errors import InputError

GENERATOR = "cyclebed"
SUMMARY, CHARTS, PAGE, TRACE = "result.json", "report.json", "report.html", "trace.json"
SCENARIO = "scenario.toml"
"""It is there to be edited and run, so it is never removed, and replaced only if untouched."""

_SIGNED = rf'\{{\s*("format": \d+,\s*|"otherData": \{{)?"generator": ?"{GENERATOR}'
# Each file that we write, and how it starts.
_OURS = {
    SUMMARY: _SIGNED,
    CHARTS: _SIGNED,
    TRACE: _SIGNED,
    PAGE: rf'(?s).*<meta name="generator" content="{GENERATOR}',
    "requests.csv": "workload,id,machine,arrival_s,",
    "utilization.csv": "resource,kind,utilization",
    "operators.csv": "name,kind,bound,time_ms,",
    "table.csv": r"row[,\n]",
    "instructions.csv": "id,stream,instruction,",
}


def signed(scenario: str) -> str:
    digest = hashlib.sha256(scenario.encode()).hexdigest()[:8]
    return (
        f"# Written by {GENERATOR} ({digest}). Edit it, and give it to `run` or `plan`.\n{scenario}"
    )


def fresh(parent: Path, name: str) -> Path:
    """A path under `parent` that is not taken, named after the run and the time."""
    slug = re.sub(r"[^\w.]+", "-", name.lower()).strip("-.")[:60] or "run"
    stem = f"{slug}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (parent / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(path for path in paths if not path.exists())


def check(path: Path, names: tuple[str, ...] = (SUMMARY,)) -> None:
    """Refuse a folder in which writing these files would replace one that is not ours."""
    with writing_to(path):
        if blocker := next((each for each in (path, *path.parents) if each.is_file()), None):
            raise InputError(f"{blocker} is a file, and results go in a folder.")
        for name in names:
            if os.path.lexists(path / name) and not _is_ours(path / name):
                raise InputError(
                    f"{path / name} was not written by cyclebed, so it will not be replaced. "
                    "Move it, or choose another folder."
                )


def write(path: Path, files: Mapping[str, str]) -> None:
    """Put these files in the place of any earlier result, whose other files are no longer true."""
    check(path, tuple(files))
    _swap(path, files, [name for name in _OURS if name not in files and _is_ours(path / name)])


def add_page(file: Path, page: str) -> None:
    check(file.parent, (file.name,))
    _swap(file.parent, {file.name: page}, [])


def put(file: Path, content: bytes) -> None:
    """Write one file, whole or not at all."""
    _swap(file.parent, {file.name: content}, [])


def _swap(path: Path, files: Mapping[str, str | bytes], stale: list[str]) -> None:
    """All or nothing: whatever goes wrong on the way, the earlier files are put back."""
    with writing_to(path):
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=path) as staging:
            for name, content in files.items():
                _write_through(Path(staging, name), content)
            earlier = [name for name in (*files, *stale) if (path / name).exists()]
            moves = [(path / name, Path(staging, f"earlier-{name}")) for name in earlier]
            moves += [(Path(staging, name), path / name) for name in files]
            begun = []
            try:
                for source, target in moves:
                    begun.append((source, target))
                    source.replace(target)
            except BaseException:
                for source, target in reversed(begun):
                    if target.exists() and not source.exists():
                        target.replace(source)
                raise


def _write_through(file: Path, content: str | bytes) -> None:
    """Some file systems tell of a full disk only when the bytes are flushed to it."""
    with file.open("wb") as stream:
        stream.write(content.encode(errors="replace") if isinstance(content, str) else content)
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write results to {path}: {error.strerror}.") from None


def _is_ours(file: Path) -> bool:
    """A table's header is weak proof, so one counts only beside a summary of its kind."""
    if file.name == SCENARIO:
        text = _start(file, None)
        return text == signed(text.partition("\n")[2])
    if file.suffix == ".csv":
        summary = _start(file.with_name(SUMMARY))
        is_study = '\n "study": ' in summary
        if not re.match(_SIGNED, summary) or is_study != (file.name == "table.csv"):
            return False
    return bool(re.match(_OURS[PAGE if file.suffix == ".html" else file.name], _start(file)))


def _start(file: Path, characters: int | None = 400) -> str:
    try:
        if not file.is_file():
            return ""
        with file.open(encoding="utf-8", errors="replace") as stream:
            return stream.read(characters)
    except OSError:
        return ""
