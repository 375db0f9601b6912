"""The summaries of independent runs of one scenario, as one."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from cyclebed.reports.metrics import confidence
from cyclebed.reports.metrics.requests import COUNTS, slo_met, split

_SUMMED = {
    "offered", *COUNTS, "reasons", "retries", "timeouts", "dropped_frames", "output_tokens",
    "input_tokens", "admitted", "waiting", "frames", "late_frames", "rejected_by_resource",
    "rejected_by_limit", "rejected_by_fragmentation", "api_calls", "interruptions", "off_air_s",
}  # fmt: skip
_WHOLE = {"reasons", "rejected_by_resource", "rejected_by_limit", "api_calls", "slo"}
"""Tables whose entries are all merged alike, whatever their names."""
_LARGEST = {"max", "peak", "peak_count"}
_OVERLOADED_BY_CHANCE = 1 / 3  # of the runs


def pooled(summaries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Counts are added, and other figures averaged. Intervals come from how the runs differ."""
    whole: dict[str, Any] = _merge(summaries, "")
    whole["scenario"] = summaries[0]["scenario"]
    whole["warnings"] = list(dict.fromkeys(text for each in summaries for text in each["warnings"]))
    for name, workload in whole["workloads"].items():
        runs = [each["workloads"][name] for each in summaries if name in each["workloads"]]
        _pool_judgements(workload, runs)
        if "rejected_share_ci" in workload and (
            ends := _interval([x["rejected_share"] for x in runs])
        ):
            workload["rejected_share_ci"] = [min(end or 0, 1) for end in ends]
        if "end_to_end" in workload:
            _pool_judgements(workload["end_to_end"], [run["end_to_end"] for run in runs])
        for bound, verdict in workload["slo"].items():
            if "bound_share" in verdict:
                verdict["met"] = verdict["value_share"] <= verdict["bound_share"]
                continue
            values_ms = [run["slo"][bound]["value_ms"] for run in runs]
            verdict["ci_ms"] = _interval(values_ms)
            if split(bound)[1] == "max" and None not in values_ms:
                verdict |= {"value_ms": max(values_ms), "ci_ms": None}
            verdict["met"] = None not in values_ms and verdict["value_ms"] <= verdict["bound_ms"]
        worsts = [run["worst_interval"] for run in runs if run["worst_interval"]]
        workload["worst_interval"] = max(worsts, key=lambda w: w["value_ms"] or 0, default=None)
        workload["slo_met"] = slo_met(workload)
    return whole


def _merge(values: Sequence[Any], key: str) -> Any:
    known = [value for value in values if value is not None]
    if not known:
        return None
    if isinstance(known[0], Mapping):
        keys = dict.fromkeys(name for table in known for name in table)
        return {
            name: _merge([table.get(name) for table in known], key if key in _WHOLE else name)
            for name in keys
        }
    if isinstance(known[0], bool):
        return any(known)
    if not isinstance(known[0], int | float) or (len(set(known)) == 1 and key not in _SUMMED):
        return known[0]
    return sum(known) if key in _SUMMED else max(known) if key in _LARGEST else fmean(known)


def _pool_judgements(workload: dict[str, Any], runs: Sequence[Mapping[str, Any]]) -> None:
    # Among many runs of a stable queue, one is bound to end in a long wait.
    workload["overloaded"] = fmean(run["overloaded"] for run in runs) > _OVERLOADED_BY_CHANCE
    for key in [key for key in workload if key.endswith("_ci_ms")]:
        measure = key.replace("_ci_ms", "_ms")
        workload[key] = {
            name: _interval([run[measure][name] for run in runs]) for name in workload[key]
        }


def _interval(values: Sequence[Any]) -> confidence.Interval | None:
    if None in values or len(values) < 2:
        return None
    centre, half = fmean(values), confidence.half_width(values)
    return [max(centre - half, 0), centre + half]
