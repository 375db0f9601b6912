"""The figures of a summary, flat and by name, each with what is known of its noise."""

from typing import Any, NamedTuple

from cyclebed.reports.metrics.requests import COUNTS, split
from cyclebed.reports.metrics.resources import by_kind
from cyclebed.reports.summary import (
    ProfileSummary,
    RunSummary,
    Table,
    TimeBound,
    WorkloadSummary,
    independent_runs,
    judged,
    time_bounds,
)
from cyclebed.reports.views import view_of

_STATISTICS = ("mean", "p50", "p90", "p99")
_PLAIN = ("offered", *COUNTS, "throughput_per_s")
_OF_A_PROFILE = ("latency_ms", "ttft_ms", "tpot_ms", "memory_bytes", "macs", "params")


class Estimate(NamedTuple):
    value: float | None
    low: float | None = None
    high: float | None = None
    """With `low`, the 95% interval."""
    doubt: str = "no interval"
    """Why the interval does not tell its noise. Empty if it does."""
    replications: int = 1

    @classmethod
    def exact(cls, value: float | None) -> "Estimate":
        return cls(value, value, value, "")


def of_run(summary: RunSummary) -> dict[str, dict[str, Estimate]]:
    """By workload. Those of the whole run are under an empty name."""
    scenario, cost = summary["scenario"], summary["cost"]
    scales = any("autoscale" in group for group in scenario["machines"].values())
    whole = {
        "cost_per_hour": (Estimate if scales else Estimate.exact)(cost["per_hour"]),
        "cost_per_million_requests": Estimate(cost["per_million_requests"]),
    } | {
        f"{group}: {use.label} utilization": Estimate(use.mean)
        for group, uses in by_kind(summary["resources"]).items()
        for use in uses
    }
    runs = {name: independent_runs(summary, name) for name in summary["workloads"]}
    return {
        name: times(workload, runs[name]) | amounts(workload, runs[name])
        for name, workload in summary["workloads"].items()
    } | {"": whole}


def of_profile(summary: ProfileSummary) -> dict[str, dict[str, Estimate]]:
    """Nothing in a profile is random."""
    values: dict[str, Any] = {name: summary.get(name) for name in _OF_A_PROFILE}
    values |= {f"{stage}_ms": ms for stage, ms in summary["breakdown_ms"].items() if ms}
    values |= {f"waiting_on_{kind}_ms": ms for kind, ms in summary["critical_path_ms"].items()}
    return {"": {name: Estimate.exact(value) for name, value in values.items()}}


def amounts(workload: WorkloadSummary, replications: int = 1) -> dict[str, Estimate]:
    """The usual counts, and the numbers that the workload's view adds."""
    view = view_of(workload)
    values = {
        key: view[key] for key in (*_PLAIN, *(view.COLUMNS or view.POOLING)) if key in workload
    }
    found = {key: Estimate(x) for key, x in values.items() if isinstance(x, int | float | None)}
    if "throughput_per_s" in found and (ends := workload.get("throughput_ci_per_s")):
        found["throughput_per_s"] = Estimate(
            workload["throughput_per_s"], ends[0], ends[1], "", replications
        )
    return found


def times(workload: WorkloadSummary, replications: int = 1) -> dict[str, Estimate]:
    """As `latency_p99_ms` or `ttft_mean_ms`, with any other statistic that the SLO bounds."""
    measures: dict[str, tuple[Table, str]] = {
        key.removesuffix("_ms"): (workload, key.removesuffix("_ms"))
        for key, value in workload.items()
        if key.endswith("_ms") and not key.endswith("_ci_ms")
        if isinstance(value, dict) and "p99" in value
    }
    if "end_to_end" in workload:
        measures["end_to_end"] = workload["end_to_end"], "latency"
    found = {}
    for name, (table, key) in measures.items():
        values_ms, intervals_ms = table[f"{key}_ms"], table.get(f"{key}_ci_ms", {})
        for statistic in _STATISTICS:
            if statistic in values_ms:
                found[f"{name}_{statistic}_ms"] = _estimate(
                    values_ms[statistic], intervals_ms.get(statistic), table, replications
                )
    for name, bound in bounds(workload).items():
        found[name] = _estimate(bound["value_ms"], bound["ci_ms"], judged(workload), replications)
    return found


def leading(workload: WorkloadSummary) -> str:
    """The time that matters most: the first that the SLO bounds, or else a 99th percentile."""
    view, known = view_of(workload), times(workload)
    usual = (f"{measure}_p99_ms" for measure in (*view.KEY_TIMES, view.LATENCY))
    return next(name for name in (*bounds(workload), *usual) if name in known)


def bounds(workload: WorkloadSummary) -> dict[str, TimeBound]:
    """By the name of the time that each bounds. `frame_p99` is short for `frame_latency_p99`."""
    named = {}
    for key, bound in time_bounds(workload).items():
        measure, statistic = split(key)
        if measure == "latency" and "end_to_end" in workload:
            measure = "end_to_end"
        elif f"{measure}_latency" == view_of(workload).LATENCY:
            measure += "_latency"
        named[f"{measure}_{statistic}_ms"] = bound
    return named


def _estimate(value: float | None, ends: Any, table: Table, replications: int) -> Estimate:
    low, high = ends or (None, None)
    if table["overloaded"]:  # its times grow with the length of the run
        doubt = "overloaded"
    else:
        doubt = "no interval" if low is None else "too few samples" if high is None else ""
    return Estimate(value, low, high, doubt, replications)
