"""A run as rows of a sweep's table: one for each workload."""

from collections.abc import Mapping
from typing import Any

from cyclebed.reports.analysis import estimates
from cyclebed.reports.metrics.resources import busiest, by_kind

OK, OVERLOADED, LOSSY, EMPTY, ERROR = "ok", "overloaded", "lossy", "empty", "error"

_TOLERATED_SHARE = 0.001


def workloads(summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each one's `row`, and the column of its `leading` time. Scripts may have measured none."""
    found = [
        {"row": _row(name, workload, summary), "leading": estimates.leading(workload)}
        for name, workload in summary["workloads"].items()
    ]
    bare = {"workload": None, "status": EMPTY} | _of_machines("", summary)
    return found or [{"row": bare, "leading": None}]


def ends(column: str) -> tuple[str, str]:
    """The columns that hold the 95% interval of a time."""
    stem = column.removesuffix("_ms")
    return f"{stem}_low_ms", f"{stem}_high_ms"


def rate(row: Mapping[str, Any]) -> str:
    """The column that says how much was served. Few streams end within a run, so they count."""
    columns = ("achieved_fps", "admitted", "throughput_per_s")
    return next(column for column in columns if row.get(column) is not None)


def _row(name: str, workload: Mapping[str, Any], summary: Mapping[str, Any]) -> dict[str, Any]:
    row = {"workload": name, "status": _status(workload), "slo_met": workload["slo_met"]}
    row |= {key: each.value for key, each in estimates.amounts(workload).items()}
    for key, each in estimates.times(workload).items():
        row |= zip((key, *ends(key)), (each.value, each.low, each.high), strict=True)
    return row | _of_machines(name, summary)


def _status(workload: Mapping[str, Any]) -> str:
    """Times flatter a point that turns requests away, and mean little at one that falls behind."""
    if workload["overloaded"] or workload.get("end_to_end", {}).get("overloaded"):
        return OVERLOADED
    shares = [bound["met"] for bound in workload["slo"].values() if "bound_share" in bound]
    lost = workload["rejected"] + workload["failed"]
    if not all(shares or [lost <= _TOLERATED_SHARE * workload["offered"]]):
        return LOSSY
    return EMPTY if estimates.times(workload)[estimates.leading(workload)].value is None else OK


def _of_machines(workload: str, summary: Mapping[str, Any]) -> dict[str, Any]:
    """The busiest part of the workload's group, or of any if it names none, and the whole cost."""
    own = summary["scenario"]["workloads"].get(workload, {}).get("on")
    tops = [
        busiest(kinds) or max(kinds, key=lambda use: use.most)  # a timed model uses only a core
        for group, kinds in by_kind(summary["resources"]).items()
        if own in (group, None)
    ]
    top = max(tops, key=lambda use: use.most, default=None)
    return {
        "busiest": top.label if top else None,
        "busiest_utilization": top.most if top else None,
        "cost_per_hour": summary["cost"]["per_hour"],
        "cost_per_million_requests": summary["cost"]["per_million_requests"],
    }
