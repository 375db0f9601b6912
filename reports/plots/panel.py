"""What a sweep's sliders show of one point, small enough that hundreds fit in a page."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cyclebed.reports import wording
from cyclebed.reports.findings import verdict
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.requests import Requests, bounds_on, shown, split
from cyclebed.reports.plots import diagram
from cyclebed.reports.plots.series import rounded
from cyclebed.reports.summary import RunSummary, Table, WorkloadSummary, time_bounds
from cyclebed.reports.views import view_of
from cyclebed.sim.rows import Status
from cyclebed.sim.units import MS

BARS_IN_A_DECADE = 24
_MOST_WORKLOADS, _MOST_CHIPS, _MOST_TILES = 4, 2, 64


def of(summary: RunSummary, recording: Recording) -> dict[str, Any]:
    """The diagram is a `shape` of nested labels, and the `percents` of its boxes in that order."""
    groups = diagram.of(recording)["groups"]
    machines = [_trimmed(machine) for group in groups for machine in group["machines"]]
    workloads = summary["workloads"]
    return {
        "headline": verdict.headline(summary),
        "outcomes": verdict.outcomes(summary)[:_MOST_WORKLOADS],
        "figures": list(_figures(summary).items()),
        "spreads": [
            spread
            for each in recording.requests[:_MOST_WORKLOADS]
            if (spread := _spread(each, workloads[each.name]))
        ],
        "shape": list(map(_shape, machines)),
        "percents": [percent for machine in machines for percent in _percents(machine)],
        "tiles": [
            [group["name"], list(map(_percent, group["tiles"][:_MOST_TILES]))]
            for group in groups
            if group["tiles"]
        ],
    }


def packed(panels: Mapping[int, Table]) -> dict[str, Any]:
    """By the number of their point. Many have one shape, which is kept once."""
    shapes = {repr(each["shape"]): each["shape"] for each in panels.values()}
    numbers = {key: number for number, key in enumerate(shapes)}
    return {
        "bars_in_a_decade": BARS_IN_A_DECADE,
        "shapes": list(shapes.values()),
        "points": {str(n): {**x, "shape": numbers[repr(x["shape"])]} for n, x in panels.items()},
    }


def _figures(summary: RunSummary) -> dict[str, str]:
    if figures := verdict.key_figures(summary):
        (workload,) = summary["workloads"].values()
        if "p50" in figures:
            figures["Mean"] = wording.time_ms(shown(workload, "latency")[0]["mean"])
        if execute_ms := workload["breakdown_ms"].get("execute"):
            figures["Executing"] = wording.time_ms(execute_ms)
        if lost := workload["rejected"] + workload["failed"]:
            figures["Lost"] = f"{lost:,} of {workload['offered']:,}"
        return figures
    workloads = list(summary["workloads"].items())[:_MOST_WORKLOADS]
    figures = {name: view_of(each).throughput() for name, each in workloads}
    per_month = summary["cost"]["per_month"]
    return figures if per_month is None else figures | {"A month": wording.money(per_month)}


def _spread(requests: Requests, workload: WorkloadSummary) -> dict[str, Any] | None:
    """Of the time that matters most. All points share one logarithmic grid of bars."""
    view, rows = view_of(workload), requests.rows
    bounded = (split(key)[0] for key in time_bounds(workload))
    measure = next(x for x in (*bounded, *view.KEY_TIMES, "latency") if x in requests.measures)
    values_ms = (
        requests.measures[measure](rows[requests.measured & (rows.status == Status.COMPLETED)]) / MS
    )
    if not (view.IS_AWAITED and len(values_ms := values_ms[values_ms > 0])):
        return None
    bars = np.floor(np.log10(values_ms) * BARS_IN_A_DECADE + 1e-9).astype(int)
    statistics_ms, bounds = shown(workload, measure)[0], bounds_on(workload, measure)
    marks = {name: statistics_ms[name] for name in bounds or ["p99"]}
    marks |= {f"{name} bound": bound["bound_ms"] for name, bound in bounds.items()}
    return {
        "workload": requests.name,
        "measure": wording.stage(measure),
        "first": int(bars.min()),
        "per_mille": np.ceil(1000 * np.bincount(bars - bars.min()) / len(bars))
        .astype(int)
        .tolist(),
        "marks": [[f"{x} {wording.time_ms(ms)}", *rounded([ms])] for x, ms in marks.items() if ms],
    }


def _trimmed(machine: Table) -> Table:
    """With only its first few chips or devices, so that two fit on a screen."""
    chips = [box for box in machine["boxes"] if box["boxes"]]
    if len(chips) <= _MOST_CHIPS:
        return machine
    label = f"{machine['label']}: the first {_MOST_CHIPS} of {len(chips)} in use"
    leaves = [box for box in machine["boxes"] if not box["boxes"]]
    return {**machine, "label": label, "boxes": chips[:_MOST_CHIPS] + leaves}


def _shape(box: Table) -> list[Any]:
    return [box["label"], *map(_shape, box["boxes"])]


def _percents(box: Table) -> Iterator[int | None]:
    yield _percent(box) if "mean" in box else None
    for inner in box["boxes"]:
        yield from _percents(inner)


def _percent(box: Table) -> int:
    return min(round(100 * float(box["mean"])), 100)
