"""What the rows of a workload show beyond its summary: their spread, and their course over time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cyclebed.reports.metrics.requests import Requests, bounds_on, measures
from cyclebed.reports.views import view_of
from cyclebed.sim.meter import Floats
from cyclebed.sim.rows import Rows, Status, statistic
from cyclebed.sim.units import MS, SECOND

_BARS = 50
_MOST_INTERVALS, _FEWEST_INTERVALS, _ROWS_IN_AN_INTERVAL = 80, 20, 50
_LONG_TAIL = 20
_UNSETTLED = 0.1


def of(requests: Requests) -> dict[str, Any]:
    """Courses are over equal intervals, from time 0 to the end of the run."""
    rows = requests.rows
    if not len(rows) or not requests.now_ps:
        return {"measures": {}, "stages_ms": {}, "rates_per_s": {}, "depths": {}}
    count = min(max(len(rows) // _ROWS_IN_AN_INTERVAL, _FEWEST_INTERVALS), _MOST_INTERVALS)
    edges_ps = np.linspace(0, float(requests.now_ps), count + 1)
    is_timed = view_of(requests.summary).IS_AWAITED
    completed = rows[rows.status == Status.COMPLETED] if is_timed else rows[np.arange(0)]
    measured = completed.arrival_ps >= requests.warmup_ps
    # Where many are still in flight, those that have ended are the quick ones.
    unsettled = _share_in_flight(rows, edges_ps) > _UNSETTLED
    values_ms = {name: measure(completed) / MS for name, measure in requests.measures.items()}
    return {
        "measures": {
            name: _spread(each[known & measured])
            | _course(
                completed.arrival_ps[known],
                each[known],
                edges_ps,
                unsettled,
                bounds_on(requests.summary, name),
            )
            for name in measures(requests.summary)
            if (each := values_ms.get(name)) is not None
            and ((known := ~np.isnan(each)) & measured).any()
        },
        "stages_ms": _stages_ms(completed[measured]),
        "rates_per_s": _rates_per_s(rows, edges_ps, requests.one_in),
        "depths": depths(requests, edges_ps) if is_timed else {},
    }


def depths(requests: Requests, edges_ps: Floats) -> dict[str, list[Any]]:
    """The mean number of requests in each interval that wait, and that are being served."""
    rows = requests.rows
    marks_ps = np.column_stack([rows.arrival_ps, np.nan_to_num(rows.marks_ps, nan=edges_ps[-1])])

    def passed(mark: int) -> Floats:
        return _mean_count(marks_ps[:, mark], edges_ps) * requests.one_in

    waits = [n for n, stage in enumerate(rows.stages) if stage == "queue" or stage.endswith("wait")]
    waiting = sum((passed(n) - passed(n + 1) for n in waits), np.zeros(len(edges_ps) - 1))
    served = passed(0) - passed(-1) - waiting
    # A request in flight may not say whether it has started. It is taken to have, as long as no
    # more are then being served than at some other time.
    untold = _mean_count(rows.arrival_ps[np.isnan(rows.marks_ps[:, 0])], edges_ps) * requests.one_in
    started = np.minimum(untold, served.max() - served) if waits else 0
    counts = {"waiting": waiting - started, "being served": served + started}
    return {name: rounded(np.round(each, 5).clip(0)) for name, each in counts.items()}


def rounded(values: ArrayLike) -> list[Any]:
    """For JSON: as many digits as a plot can show, and None for NaN."""
    floats = np.asarray(values, np.float64).tolist()
    return [float(f"{value:.5g}") if value == value else None for value in floats]


def _mean_count(times_ps: Floats, edges_ps: Floats) -> Floats:
    """In each interval, how many of the times have passed, on average."""
    count, width_ps = len(edges_ps) - 1, edges_ps[1]
    place = np.clip(times_ps / width_ps, 0, count)
    interval = place.astype(np.int64)
    earlier = np.cumsum(np.bincount(interval + 1, minlength=count + 2))
    within = np.bincount(interval, interval + 1 - place, count + 1)
    return np.add(earlier[:count], within[:count], dtype=np.float64)


def _spread(values_ms: Floats) -> dict[str, Any]:
    low_ms, high_ms = float(values_ms.min()), max(float(values_ms.max()), 1e-6)
    is_log = bool(low_ms > 0 and high_ms > _LONG_TAIL * statistic("p50", values_ms))
    ends_ms = (low_ms / 1.05 if is_log else 0, 1.05 * high_ms)
    edges_ms = (np.geomspace if is_log else np.linspace)(*ends_ms, _BARS + 1)
    shares = np.histogram(values_ms, edges_ms)[0] / len(values_ms)
    return {"edges_ms": rounded(edges_ms), "shares": rounded(shares), "is_log": is_log}


def _share_in_flight(rows: Rows, edges_ps: Floats) -> Floats:
    in_flight = np.histogram(rows.arrival_ps[rows.status == Status.IN_FLIGHT], edges_ps)[0]
    shares: Floats = in_flight / np.histogram(rows.arrival_ps, edges_ps)[0].clip(1)
    return shares


def _course(
    arrival_ps: Floats,
    values_ms: Floats,
    edges_ps: Floats,
    unsettled: NDArray[np.bool_],
    bounded: Iterable[str],
) -> dict[str, Any]:
    parts = np.split(values_ms, np.searchsorted(arrival_ps, edges_ps[1:-1]))
    settled = [part[:0] if is_out else part for part, is_out in zip(parts, unsettled, strict=True)]
    parts = settled if any(map(len, settled)) else parts
    return {
        f"{name}_ms": rounded([statistic(name, part) if len(part) else np.nan for part in parts])
        for name in dict.fromkeys(("p50", "p99", *bounded))
    }


def _stages_ms(rows: Rows) -> dict[str, dict[str, float]]:
    """The mean stages of the tenth of the requests around the median, and of the slowest 1%."""
    if not (count := len(rows)):
        return {}
    order = np.argsort(rows.latency_ps, kind="stable")
    around = count // 20
    chosen = {
        "median": order[count // 2 - around : count // 2 + around + 1],
        "slowest": order[-max(count // 100, 1) :],
    }
    return {
        name: dict(zip(rows.stages, rounded((rows[some].stage_ps / MS).mean(axis=0)), strict=True))
        for name, some in chosen.items()
    }


def _rates_per_s(rows: Rows, edges_ps: Floats, one_in: int) -> dict[str, list[Any]]:
    end_ps = rows.marks_ps[:, -1]
    times_ps = {
        "arrived": rows.arrival_ps,
        "completed": end_ps[rows.status == Status.COMPLETED],
        "lost": end_ps[np.isin(rows.status, (Status.REJECTED, Status.FAILED))],
    }
    return {
        name: rounded(np.histogram(each, edges_ps)[0] * one_in * (SECOND / edges_ps[1]))
        for name, each in times_ps.items()
        if len(each)
    }
