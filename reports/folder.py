"""Writing a result's files so that nothing else is lost, and no earlier result is half replaced."""

import hashlib
import os
import re
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from cyclebed.reports.paths import inputs_of
from cyclebed.sim.errors import InputError

GENERATOR = "cyclebed"
SUMMARY, CHARTS, PAGE, TRACE = "result.json", "report.json", "report.html", "trace.json"
SCENARIO = "scenario.toml"
"""It is there to be edited and run, so it is never removed, and replaced only if untouched."""

_STAMP_NS = 123_456_000
"""The fraction of a second in the time of each file that we write. Saving it again changes that.

So an edit shows, though the result holds no digests, and its bytes depend on the run alone.
"""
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


@contextmanager
def claimed(out: Path | None, parent: Path, name: str) -> Iterator[Path]:
    """`out`, or else a new folder under `parent` that is named after the run and the time."""
    if out:
        yield out
        return
    slug = re.sub(r"[^\w.]+", "-", name.lower()).strip("-.")[:60] or "run"
    stem = f"{slug}-{datetime.now():%Y%m%d-%H%M%S}"
    check(parent, ())
    for number in count(1):
        path = parent / (f"{stem}-{number}" if number > 1 else stem)
        with writing_to(parent), suppress(FileExistsError):
            path.mkdir(parents=True)  # only one of two that start together can
            break
    try:
        yield path
    finally:
        with suppress(OSError):  # unless it has stayed empty
            path.rmdir()


def check(path: Path, names: Collection[str] = (SUMMARY,), reads: object = None) -> None:
    """Refuse a folder in which a result would replace a file that is not ours, or its own input.

    `reads` is a resolved scenario, or several.
    """
    with writing_to(path):
        if blocker := next((each for each in (path, *path.parents) if each.is_file()), None):
            raise InputError(f"{blocker} is a file, and results go in a folder.")
        for name in names:
            if os.path.lexists(path / name) and not _is_ours(path / name):
                raise InputError(
                    f"{path / name} was not written by cyclebed, so it will not be replaced. "
                    "Move it, or choose another folder."
                )
        stamps = _stamps(path)
        for name in stamps if SUMMARY in names else stamps.keys() & set(names):
            if any(stamps.values()) and not stamps[name]:
                raise InputError(
                    f"{path / name} has been edited, so it will not be replaced. "
                    "Move it, or choose another folder."
                )
        for file in inputs_of(reads):
            if file.name in _OURS and file.resolve().parent == path.resolve() and _is_ours(file):
                raise InputError(
                    f"{path / file.name} is an input of this run, and its results would replace "
                    "it. Choose another folder."
                )


def write(path: Path, files: Mapping[str, str], reads: object = None) -> None:
    """Put these files in the place of any earlier result, whose other files are no longer true."""
    check(path, files, reads)
    stale = [name for name in _OURS if name not in files and _is_ours(path / name)]
    _swap(path, files, stale)
    _stamp(path / name for name in files)


def add_page(file: Path, page: str) -> None:
    check(file.parent, (file.name,))
    is_stamped = any(_stamps(file.parent).values())
    _swap(file.parent, {file.name: page}, [])
    _stamp([file] if is_stamped else [])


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


def _stamp(files: Iterable[Path]) -> None:
    time_ns = (time.time_ns() // 10**9 - 1) * 10**9 + _STAMP_NS
    with suppress(OSError):  # not every file system lets us
        for file in files:
            os.utime(file, ns=(time_ns, time_ns))


def _stamps(path: Path) -> dict[str, bool]:
    """Whether each file that looks like ours still has its stamp."""
    ours = (path / name for name in _OURS if _is_ours(path / name))
    return {file.name: file.stat().st_mtime_ns % 10**9 == _STAMP_NS for file in ours}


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
