"""The summaries of independent runs of one scenario, as one."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from cyclebed.reports.metrics import confidence
from cyclebed.reports.metrics.requests import COUNTS, measures, slo_met, split
from cyclebed.reports.summary import (
    Interval,
    RunSummary,
    Table,
    WorkloadSummary,
    independent_runs,
    share_bounds,
    time_bounds,
)
from cyclebed.reports.views import view_of
from cyclebed.reports.views.base import Pooling

_OF_REQUESTS: Pooling = {
    **dict.fromkeys(("offered", *COUNTS, "reasons", "retries", "delayed_by_cap", "timeouts"), sum),
    **dict.fromkeys(("max", "peak"), max),
    "breakdown_ms": fmean,
}
_OF_CALLS: Pooling = dict.fromkeys(("count", "failed", "time_ms"), sum)
_OVERLOADED_BY_CHANCE = 1 / 3  # of the runs


def pooled(summaries: Sequence[RunSummary]) -> RunSummary:
    """Counts are added, and other figures averaged. Intervals come from how the runs differ."""
    whole: RunSummary = _merge(summaries, {"peak_count": max})
    whole["scenario"] = summaries[0]["scenario"]
    whole["warnings"] = list(dict.fromkeys(text for each in summaries for text in each["warnings"]))
    whole["api_calls"] = _merge([each["api_calls"] for each in summaries], _OF_CALLS)
    for name in whole["workloads"]:
        runs = [each["workloads"][name] for each in summaries if name in each["workloads"]]
        whole["workloads"][name] = workload = _pooled_workload(runs)
        if independent_runs(whole, name) == 1:
            _keep_intervals(workload, runs)
    return whole


def _pooled_workload(runs: Sequence[WorkloadSummary]) -> WorkloadSummary:
    workload: WorkloadSummary = _merge(runs, {**_OF_REQUESTS, **view_of(runs[0]).POOLING})
    workload["slo"] = _merge([run["slo"] for run in runs], {})  # a bound may be named as a count is
    _pool_judgements(workload, runs)
    if "end_to_end" in workload:
        _pool_judgements(workload["end_to_end"], [run["end_to_end"] for run in runs])
    for key, share in share_bounds(workload).items():
        share["ci_share"] = _interval([share_bounds(run)[key]["value_share"] for run in runs])
        share["met"] = share["value_share"] <= share["bound_share"]
    for key, bound in time_bounds(workload).items():
        values_ms: list[Any] = [time_bounds(run)[key]["value_ms"] for run in runs]
        bound["ci_ms"] = _interval(values_ms)
        if split(key)[1] == "max" and None not in values_ms:
            bound["value_ms"], bound["ci_ms"] = max(values_ms), None
        bound["met"] = None not in values_ms and (bound["value_ms"] or 0) <= bound["bound_ms"]
    worsts = [run["worst_interval"] for run in runs if run["worst_interval"]]
    workload["worst_interval"] = max(worsts, key=lambda w: w["value_ms"] or 0, default=None)
    if "faults" in workload:
        alike = zip(*(run["faults"] for run in runs), strict=True)
        workload["faults"] = [max(each, key=_harm) for each in alike]
    workload["slo_met"] = slo_met(workload)
    return workload


def _harm(fault: Table) -> tuple[bool, float]:
    return fault["slo_held"] is False, (fault["peak"] or {}).get("value_ms") or 0


def _keep_intervals(pooled: Any, runs: Sequence[Table]) -> None:
    """Runs of the same requests agree, however few those are. Each one's own interval stands."""
    for key, value in pooled.items():
        if "_ci_" in key or key.endswith("_ci") or key.startswith("ci_"):
            pooled[key] = _widest([run[key] for run in runs])
        elif isinstance(value, dict) and all(isinstance(run.get(key), dict) for run in runs):
            _keep_intervals(value, [run[key] for run in runs])


def _widest(intervals: Sequence[Any]) -> Any:
    if None in intervals:
        return None
    if isinstance(intervals[0], dict):
        return {name: _widest([each[name] for each in intervals]) for name in intervals[0]}
    lows, highs = zip(*intervals, strict=True)
    return [min(lows), None if None in highs else max(highs)]


def _merge(values: Sequence[Any], pooling: Pooling, key: str = "") -> Any:
    known = [value for value in values if value is not None]
    if not known:
        return None
    if isinstance(known[0], Mapping):
        entries = {name: value for table in known for name, value in table.items()}
        are_alike = key in pooling and all(isinstance(x, int | float) for x in entries.values())
        return {
            name: _merge([table.get(name) for table in known], pooling, key if are_alike else name)
            for name in entries
        }
    if isinstance(known[0], bool):
        return any(known)
    pool = pooling.get(key, fmean)
    if not isinstance(known[0], int | float) or (pool is fmean and len(set(known)) == 1):
        return known[0]
    return pool(known)


def _pool_judgements(workload: Any, runs: Sequence[Table]) -> None:
    # Among many runs of a stable queue, one is bound to end in a long wait.
    workload["overloaded"] = fmean(run["overloaded"] for run in runs) > _OVERLOADED_BY_CHANCE
    workload["throughput_ci_per_s"] = _interval([run["throughput_per_s"] for run in runs])
    for measure in measures(workload):
        intervals = workload[f"{measure}_ci_ms"]
        intervals |= {x: _interval([run[f"{measure}_ms"][x] for run in runs]) for x in intervals}
    for share in [key.removesuffix("_ci") for key in workload if key.endswith("_share_ci")]:
        if ends := _interval([run[share] for run in runs]):
            workload[f"{share}_ci"] = [min(end or 0, 1) for end in ends]


def _interval(values: Sequence[Any]) -> Interval | None:
    if None in values or len(values) < 2:
        return None
    centre, half = fmean(values), confidence.half_width(values)
    return [max(centre - half, 0), centre + half]
