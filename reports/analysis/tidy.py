"""A run as rows of a sweep's table: one for each workload."""

from typing import Any

from cyclebed.reports.analysis import estimates
from cyclebed.reports.metrics.requests import falls_behind
from cyclebed.reports.metrics.resources import busiest, by_kind
from cyclebed.reports.summary import RunSummary, Table, WorkloadSummary, share_bounds, table_of
from cyclebed.reports.views import View, view_of

OK, OVERLOADED, LOSSY, EMPTY, ERROR = "ok", "overloaded", "lossy", "empty", "error"
UNDEPLOYABLE = "undeployable"

_TOLERATED_SHARE = 0.001


def workloads(summary: RunSummary) -> list[dict[str, Any]]:
    """Each one's `row`, `leading` time and `bounds_ms`, by column. Scripts may have none."""
    found = [
        {
            "row": _row(name, workload, summary),
            "leading": estimates.leading(workload),
            "bounds_ms": {key: x["bound_ms"] for key, x in estimates.bounds(workload).items()},
        }
        for name, workload in summary["workloads"].items()
    ]
    bare = {"workload": None, "kind": None, "status": EMPTY} | _of_machines("", summary)
    return found or [{"row": bare, "leading": None}]


def times(view: type[View], frontier: Table) -> list[str]:
    """The columns of the times to show: those that are bounded, and the view's key ones."""
    bounded = [frontier["latency"], *frontier.get("bounds_ms", ())]
    is_keyed = frontier["latency"].startswith(view.KEY_TIMES[:1])
    others = (x for x in view.KEY_TIMES if is_keyed and not any(b.startswith(x) for b in bounded))
    return list(dict.fromkeys([*bounded, *(f"{measure}_p99_ms" for measure in others)]))


def ends(column: str) -> tuple[str, str]:
    """The columns that hold the 95% interval of a time."""
    stem = column.removesuffix("_ms")
    return f"{stem}_low_ms", f"{stem}_high_ms"


def _row(name: str, workload: WorkloadSummary, summary: RunSummary) -> dict[str, Any]:
    row: dict[str, Any] = {"workload": name, "kind": workload["kind"]}
    row |= {"status": _status(workload), "slo_met": workload["slo_met"]}
    row |= {key: each.value for key, each in estimates.amounts(workload).items()}
    for key, each in estimates.times(workload).items():
        row |= zip((key, *ends(key)), (each.value, each.low, each.high), strict=True)
    view, per_hour = view_of(workload), summary["cost"]["per_hour"]
    if view.UNIT_COST and view.UNIT_COST not in row:
        costs = view.unit_costs([workload], per_hour) if per_hour else {}
        row[view.UNIT_COST] = next(iter(costs.values()), None)
    return row | _of_machines(name, summary)


def _status(workload: WorkloadSummary) -> str:
    """Times flatter a point that turns requests away, and mean little at one that falls behind."""
    if workload.get("obstacles"):
        return UNDEPLOYABLE
    if falls_behind(workload):
        return OVERLOADED
    shares = [bound["met"] for bound in share_bounds(workload).values()]
    lost = workload["rejected"] + workload["failed"]
    if not all(shares or [lost <= _TOLERATED_SHARE * workload["offered"]]):
        return LOSSY
    return EMPTY if estimates.times(workload)[estimates.leading(workload)].value is None else OK


def _of_machines(workload: str, summary: RunSummary) -> dict[str, Any]:
    """The busiest part of the workload's group, or of any if it names none, and the whole cost."""
    own = table_of(summary, workload).get("on")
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
