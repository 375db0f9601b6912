"""How much more load a group could take.

By the utilization law, a part that is busy for a share U of the time is full at 1/U times the
load. That is a ceiling: latency climbs, and an SLO gives way, before it. Where utilization
does not grow in proportion to the load, the ceiling is the measured capacity.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cyclebed.reports import wording
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.requests import Requests, load_share
from cyclebed.reports.metrics.resources import HOLDERS, KindUse
from cyclebed.reports.summary import Finding, RunSummary, Table, entry_of, group_of, table_of
from cyclebed.reports.views import view_class, view_of
from cyclebed.sim.units import significant

_MEASURE_IT = "plan --max-rate finds how much load meets the SLO."
_MOST_LOST, _AS_GOOD_AS_FULL = 0.01, 1.03
_ENOUGH_REQUESTS, _STRETCHES = 100, 24


def headroom(
    summary: RunSummary, recording: Recording, kinds: Mapping[str, list[KindUse]]
) -> Iterator[Finding]:
    """One finding for each group that serves requests. Host code sets its own pace."""
    for group, uses in kinds.items():
        tables = {
            name: table
            for name, table in summary["scenario"].get("workloads", {}).items()
            if group_of(table, summary["machines"]) == group
        }
        is_host_code = any(view_class(table["kind"]).IS_HOST_CODE for table in tables.values())
        if tables and tables.keys() <= summary["workloads"].keys() and not is_host_code:
            if reason := _why_no_figure(summary, group, tables, uses):
                yield Finding("headroom", group, reason, {"factor": None})
            elif name := _saturated(summary, tables):
                yield _by_capacity(summary, recording, group, name)
            else:
                yield _ceiling(summary, recording, group, tables, uses)


def _why_no_figure(summary: RunSummary, group: str, tables: Table, uses: Sequence[KindUse]) -> str:
    workloads = {name: summary["workloads"][name] for name in tables}
    for name, workload in workloads.items():
        lost = (workload["rejected"] + workload["failed"]) / max(workload["offered"], 1)
        if workload["overloaded"]:
            share = 1 / (load_share(workload) or 1)
            most = (
                f" It can take at most {wording.percent(share)} of this load." if share < 1 else ""
            )
            return f"No headroom in {group}: {name} is overloaded.{most}"
        if workload["slo_met"] is False:
            return f"No headroom in {group}: {name} already misses its SLO."
        if lost > _MOST_LOST:
            return (
                f"No headroom in {group}: {name} already loses {wording.percent(lost)} of its load."
            )
    if summary["scenario"]["machines"][group].get("autoscale"):
        peak = wording.plural(summary["machines"][group]["peak_count"], "machine")
        return f"The autoscaler sets the headroom of {group}. It used {peak} at most."
    if _saturated(summary, tables):
        return ""
    unknown = f"This run cannot tell the headroom of {group}:"
    for name, table in tables.items():
        if _is_closed(entry_of(summary, table)):
            return (
                f"{unknown} the clients of {name} wait for each answer, and so set their own load."
            )
        if why := view_of(workloads[name]).HIDES_HEADROOM:
            return f"{unknown} {why}, but {_MEASURE_IT}"
        if workloads[name]["completed"] < _ENOUGH_REQUESTS:
            return f"{unknown} too few requests of {name} completed."
        if table.get("cores") and not any(use.kind in HOLDERS for use in uses):
            return f"{unknown} {name} has only some of the host's cores, but {_MEASURE_IT}"
    return ""


def _saturated(summary: RunSummary, tables: Table) -> str:
    """The workload whose capacity was measured, if utilization cannot tell its headroom."""
    name, table = next(iter(tables.items()))
    workload = summary["workloads"][name]
    is_hidden = view_of(workload).HIDES_HEADROOM or _is_closed(entry_of(summary, table))
    is_known = workload["capacity_per_s"] and workload["completed"] >= _ENOUGH_REQUESTS
    return name if is_hidden and is_known else ""


def _by_capacity(summary: RunSummary, recording: Recording, group: str, name: str) -> Finding:
    workload, entry = summary["workloads"][name], entry_of(summary, table_of(summary, name))
    most_per_s = workload["capacity_per_s"] or 0
    requests = next(each for each in recording.requests if each.name == name)
    peak = _peak_over_mean(requests) if _varies(entry) else 1
    factor = most_per_s / (workload["offered_per_s"] or workload["throughput_per_s"]) / peak
    evidence = {"factor": factor, "ceiling_per_s": most_per_s, "peak_over_mean": peak}
    basis = f"when it never lacks work it serves about {wording.rate(_rounded(most_per_s))}"
    if peak > 1:
        basis += f", and the load peaks at {significant(peak)} times its mean"
    if factor < _AS_GOOD_AS_FULL:
        return Finding("headroom", group, f"No headroom in {group}: {basis}.", evidence)
    text = "With no fault, " if summary["scenario"].get("faults") else ""
    text += f"{group} could take at most {wording.times(factor)} times this load: {basis}. "
    text += f"{view_of(workload).NEAR_THE_LIMIT} before that, and {_MEASURE_IT}"
    return Finding("headroom", group, text, evidence)


def _ceiling(
    summary: RunSummary, recording: Recording, group: str, tables: Table, uses: Sequence[KindUse]
) -> Finding:
    views = {name: view_of(summary["workloads"][name]) for name in tables}
    fill = min(view.batch_fill(tables[name]) for name, view in views.items())
    is_confined = any(tables[name].get(key) for name in views for key in views[name].CONFINED_BY)
    limiting = list(filter(_limits, uses)) or uses
    shares = {f"the {use.label}": _share(use, is_confined) for use in limiting}
    (first, view), *others = views.items()
    holder = next((use for use in uses if use.kind in HOLDERS), None)
    if holder and not others and (on_core := view.core_share(tables[first])) < 1:
        shares["the workers"] = _share(holder, is_confined) / on_core
    limit = max(shares, key=shares.__getitem__)
    varying = [name for name in tables if _varies(entry_of(summary, tables[name]))]
    peak = max([1, *(_peak_over_mean(each) for each in recording.requests if each.name in varying)])
    mean_factor = 1 / max(shares[limit] * fill, 1e-9)
    factor = mean_factor / peak
    evidence = {"factor": factor, "limit": limit, "share": shares[limit], "batch_fill": fill}
    evidence |= {"peak_over_mean": peak}

    basis = [f"the utilization of {limit} is {wording.percent(shares[limit])}"]
    if fill < 0.995:
        basis.append(f"batches are {wording.percent(fill)} full")
    if peak > 1:
        basis.append(f"the load peaks at {significant(peak)} times its mean")
    if factor <= 1:
        text = f"No headroom in {group}{' at its peak' if peak > 1 else ''}: {_listed(basis)}."
        return Finding("headroom", group, text, evidence)
    text = "With no fault, " if summary["scenario"].get("faults") else ""
    text += f"{group} could take at most {wording.times(factor)} times this load"
    if not others and view.RATE == "throughput_per_s":
        evidence["ceiling_per_s"] = most_per_s = mean_factor * view[view.RATE]
        text += f", or about {wording.rate(_rounded(most_per_s))}"
    text += f": {_listed(basis)}. {view.NEAR_THE_LIMIT} before that, and {_MEASURE_IT}"
    return Finding("headroom", group, text, evidence)


def _limits(use: KindUse) -> bool:
    """Engines are full no sooner than their core."""
    return use.kind not in ("tensor", "vector", "scalar", "gpsimd", "dma", "mac", "npu_vector")


def _share(use: KindUse, is_confined: bool) -> float:
    """More load spreads over idle cores, but stays on the banks and links that it has."""
    if use.kind == "soft_kernel":
        return use.reserved or 0
    if use.kind != "core":
        return use.mean
    return use.most if is_confined else use.mean * use.number / use.among


def _is_closed(table: Table) -> bool:
    view, arrivals = view_class(table["kind"]), table.get("arrivals", {})
    has_clients = arrivals.get("values") == "concurrent" and view.IS_AWAITED
    return bool(arrivals.get("kind") == "closed" or has_clients or view.IS_HOST_CODE)


def _varies(table: Table) -> bool:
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
