"""Reading a result.json that was saved earlier."""

from pathlib import Path
from typing import Any

from cyclebed.inputs.files import check_format, read_json, starts_like_json
from cyclebed.reports import folder, paths
from cyclebed.reports.result import FORMAT
from cyclebed.reports.summary import Table
from cyclebed.sim.errors import InputError, suggest

_IN_EVERY_RUN = ("scenario", "workloads", "resources", "cost")
_ONLY_IN = {"admitted": "transcode", "achieved_fps": "camera", "output_tokens": "llm"}


def read_summary(path: str | Path) -> dict[str, Any]:
    """The summary of a run, a profile or a study, from its folder or its result.json."""
    file = _locate(Path(path).expanduser())
    summary = read_json(file) if starts_like_json(file) else {}
    if not str(summary.get("generator")).startswith(folder.GENERATOR):
        raise InputError(
            f"{file} is not a result of cyclebed's. Name a folder that `cyclebed run` wrote, or "
            f"the {folder.SUMMARY} in it."
        )
    check_format(summary.get("format"), FORMAT, str(file))
    missing = [key for key in _IN_EVERY_RUN if not isinstance(summary.get(key), dict)]
    if missing and "study" not in summary:
        raise InputError(f"{file} is damaged: it has no {missing[0]!r}. Run its scenario again.")
    if "scenario" in summary:
        summary["scenario"] = paths.whole(summary["scenario"], file.parent)
    return summary


def with_kinds(summary: Table) -> Any:
    """A copy in which each workload, or each row of a sweep, has the `kind` that older files lack.

    Kinds that have no metric of their own are all shown alike, and so are not told apart.
    """

    def completed(entry: Table) -> Table:
        kinds = (kind for key, kind in _ONLY_IN.items() if entry.get(key) is not None)
        return {"kind": next(kinds, "unknown"), **entry}

    if "study" not in summary:
        return {**summary, "workloads": {k: completed(x) for k, x in summary["workloads"].items()}}
    if summary["study"] == "sweep":
        return {**summary, "rows": list(map(completed, summary["rows"]))}
    return summary


def _locate(path: Path) -> Path:
    if not path.exists():
        near = (str(each) for each in path.parent.glob("*"))
        raise InputError(
            f"There is no saved result {path}.{suggest(str(path), near, list_up_to=0)}"
        )
    if not path.is_dir():
        return path
    if not (path / folder.SUMMARY).is_file():
        within = sorted(each.parent for each in path.glob(f"*/{folder.SUMMARY}"))
        mend = f" Name a folder in it, such as {within[-1]}." if within else ""
        raise InputError(f"{path} holds no {folder.SUMMARY}.{mend}")
    return path / folder.SUMMARY
