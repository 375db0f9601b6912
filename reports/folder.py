"""Writing a result's files so that nothing else is lost, and no earlier result is half replaced."""

import re
import tempfile
from collections.abc import Mapping
from datetime import datetime
from itertools import count
from pathlib import Path

from cyclebed.sim.errors import InputError

GENERATOR = "cyclebed"
SUMMARY, TRACE = "result.json", "trace.json"

# Each file that we write, and how it starts.
_OURS = {
    SUMMARY: f'"generator": "{GENERATOR}',
    TRACE: f'"generator": "{GENERATOR}',
    "report.html": f'<meta name="generator" content="{GENERATOR}',
    "requests.csv": "workload,id,machine,arrival_s,",
    "utilization.csv": "resource,kind,utilization",
    "operators.csv": "name,kind,bound,time_ms,",
    "table.csv": "row",
    "instructions.csv": "id,stream,instruction,",
}


def fresh(parent: Path, name: str) -> Path:
    """A path under `parent` that is not taken, named after the run and the time."""
    slug = re.sub(r"[^\w.]+", "-", name.lower()).strip("-.")[:60] or "run"
    stem = f"{slug}-{datetime.now():%Y%m%d-%H%M%S}"
    paths = (parent / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(path for path in paths if not path.exists())


def check(path: Path, names: tuple[str, ...] = (SUMMARY,)) -> None:
    """Refuse a folder in which writing these files would replace one that is not ours."""
    if blocker := next((each for each in (path, *path.parents) if each.is_file()), None):
        raise InputError(f"{blocker} is a file, and results go in a folder.")
    for name in names:
        if (path / name).exists() and not _is_ours(path / name):
            raise InputError(
                f"{path / name} was not written by cyclebed, so it will not be replaced. "
                "Move it, or choose another folder."
            )


def write(path: Path, files: Mapping[str, str]) -> None:
    check(path, tuple(files))
    try:
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=path) as staging:
            for name, text in files.items():
                Path(staging, name).write_text(text, encoding="utf-8", errors="replace", newline="")
            for name in files:
                Path(staging, name).replace(path / name)
        for name in _OURS.keys() - files.keys():  # left by an earlier run, and no longer true
            if _is_ours(path / name):
                (path / name).unlink()
    except OSError as error:
        raise InputError(f"Cannot write results to {path}: {error.strerror}.") from None


def _is_ours(file: Path) -> bool:
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            return _OURS[file.name] in stream.read(400)
    except OSError:
        return False
