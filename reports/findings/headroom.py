"""How much more load a group could take.

By the utilization law, a part that is busy for a share U of the time is full at 1/U times the
load. That is a ceiling: latency climbs, and an SLO gives way, before it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cyclebed.reports import wording
from cyclebed.reports.findings.finding import (
    Finding,
    batch_fill,
    group_of,
    share_off_core,
    table_of,
    workers_of,
)
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.requests import Requests
from cyclebed.reports.metrics.resources import HOLDERS, KindUse
from cyclebed.sim.units import significant

_MEASURE_IT = "plan --max-rate finds how much load meets the SLO."
_MOST_LOST = 0.01
_ENOUGH_REQUESTS, _STRETCHES = 100, 24
_ON_SOME_PARTS = ("cores", "devices", "cus")


def headroom(
    summary: Mapping[str, Any], recording: Recording, kinds: Mapping[str, list[KindUse]]
) -> Iterator[Finding]:
    """One finding for each group that serves requests. Host code sets its own pace."""
    for group, uses in kinds.items():
        tables = {
            name: table
            for name, table in summary["scenario"].get("workloads", {}).items()
            if group_of(summary, table) == group
        }
        if tables and all(table["kind"] != "script" for table in tables.values()):
            if reason := _why_no_figure(summary, group, tables, uses):
                yield Finding("headroom", group, reason, {"factor": None})
            else:
                yield _ceiling(summary, recording, group, tables, uses)


def _why_no_figure(
    summary: Mapping[str, Any], group: str, tables: Mapping[str, Any], uses: Sequence[KindUse]
) -> str:
    workloads = {name: summary["workloads"][name] for name in tables}
    for name, workload in workloads.items():
        lost = (workload["rejected"] + workload["failed"]) / max(workload["offered"], 1)
        if workload["overloaded"]:
            return f"No headroom in {group}: {name} is overloaded."
        if workload["slo_met"] is False:
            return f"No headroom in {group}: {name} already misses its SLO."
        if lost > _MOST_LOST:
            return (
                f"No headroom in {group}: {name} already loses {wording.percent(lost)} of its load."
            )
    if summary["scenario"]["machines"][group].get("autoscale"):
        peak = wording.plural(summary["machines"][group]["peak_count"], "machine")
        return f"The autoscaler sets the headroom of {group}. It used {peak} at most."
    unknown = f"This run cannot tell the headroom of {group}:"
    for name, table in tables.items():
        if _is_closed(_entry(summary, table)):
            return (
                f"{unknown} the clients of {name} wait for each answer, and so set their own load."
            )
        if table["kind"] == "llm":
            return f"{unknown} decoding keeps cores busy at any load, but {_MEASURE_IT}"
        if workloads[name]["completed"] < _ENOUGH_REQUESTS:
            return f"{unknown} too few requests of {name} completed."
        if table.get("cores") and not any(use.kind in HOLDERS for use in uses):
            return f"{unknown} {name} has only some of the host's cores, but {_MEASURE_IT}"
    return ""


def _ceiling(
    summary: Mapping[str, Any],
    recording: Recording,
    group: str,
    tables: Mapping[str, Any],
    uses: Sequence[KindUse],
) -> Finding:
    workloads = [summary["workloads"][name] for name in tables]
    fill = min(map(batch_fill, tables.values(), workloads))
    is_confined = any(table.get(key) for table in tables.values() for key in _ON_SOME_PARTS)
    shares = {f"the {use.label}": _share(use, is_confined) for use in uses if _limits(use)}
    table, *others = tables.values()
    holder = next((use for use in uses if use.kind in HOLDERS), None)
    if holder and not others and "execute" in (stage_ms := workloads[0]["breakdown_ms"]):
        on_core = (1 - share_off_core(stage_ms)) * workers_of(table)[1]
        if on_core < 1:  # a lone worker is full before its core is
            shares["the workers"] = _share(holder, is_confined) / on_core
    limit = max(shares, key=shares.__getitem__)
    varying = [name for name in tables if _varies(_entry(summary, tables[name]))]
    peak = max([1, *(_peak_over_mean(each) for each in recording.requests if each.name in varying)])
    mean_factor = 1 / max(shares[limit] * fill, 1e-9)
    factor = mean_factor / peak
    evidence = {"factor": factor, "limit": limit, "share": shares[limit], "batch_fill": fill}
    evidence |= {"peak_over_mean": peak}

    basis = [f"the utilization of {limit} is {wording.percent(shares[limit])}"]
    basis += [f"batches are {wording.percent(fill)} full"] * (fill < 0.995)
    basis += [f"the load peaks at {significant(peak)} times its mean"] * (peak > 1)
    if factor <= 1:
        text = f"No headroom in {group}{' at its peak' * (peak > 1)}: {_listed(basis)}."
        return Finding("headroom", group, text, evidence)
    text = "With no fault, " * bool(summary["scenario"].get("faults"))
    text += f"{group} could take at most {wording.times(factor)} times this load"
    if not others and table["kind"] in ("inference", "kernel"):
        evidence["ceiling_per_s"] = most_per_s = mean_factor * workloads[0]["throughput_per_s"]
        text += f", or about {wording.rate(_rounded(most_per_s))}"
    sooner = "Streams are turned away" if table["kind"] == "transcode" else "Latency climbs"
    text += f": {_listed(basis)}. {sooner} before that, and {_MEASURE_IT}"
    return Finding("headroom", group, text, evidence)


def _limits(use: KindUse) -> bool:
    """Engines are full no sooner than their core."""
    return use.kind not in ("tensor", "vector", "scalar", "gpsimd", "dma", "mac", "npu_vector")


def _share(use: KindUse, is_confined: bool) -> float:
    """More load spreads over idle cores, but stays on the banks and links that it has."""
    if use.kind == "soft_kernel":
        return use.reserved or 0
    spreads = use.kind == "core" and not is_confined
    return use.mean * use.number / use.among if spreads else use.mean


def _entry(summary: Mapping[str, Any], table: Mapping[str, Any]) -> Mapping[str, Any]:
    """The table of the first stage of its pipeline."""
    while table.get("arrivals", {}).get("kind") == "after":
        table = table_of(summary, table["arrivals"]["workload"])
    return table


def _is_closed(table: Mapping[str, Any]) -> bool:
    arrivals = table.get("arrivals", {})
    has_clients = arrivals.get("values") == "concurrent" and table["kind"] != "transcode"
    return bool(arrivals.get("kind") == "closed" or has_clients or table["kind"] == "script")


def _varies(table: Mapping[str, Any]) -> bool:
    return table.get("arrivals", {}).get("kind") in ("trace", "profile", "bursty")


def _peak_over_mean(requests: Requests) -> float:
    arrival_ps = requests.rows.arrival_ps[requests.measured]
    stretches = max(min(_STRETCHES, len(arrival_ps) // _ENOUGH_REQUESTS), 1)
    counts, _ = np.histogram(arrival_ps, stretches, (requests.warmup_ps, float(requests.now_ps)))
    return float(counts.max() / counts.mean()) if counts.any() else 1


def _listed(clauses: list[str]) -> str:
    return ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))


def _rounded(value: float) -> float:
    """An estimate should not look like a count."""
    return float(f"{value:.2g}")
