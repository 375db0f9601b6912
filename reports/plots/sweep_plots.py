"""A sweep's curves and its cost/latency frontier, as matplotlib figures."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from cyclebed.reports.analysis import tidy
from cyclebed.reports.metric_words import name, short_keys, written
from cyclebed.reports.plots.style import BLUE, GREY, PALETTE, RED, WIDTH_IN
from cyclebed.reports.summary import Table
from cyclebed.reports.views import view_class
from cyclebed.reports.wording import time_ms
from cyclebed.sim import units
from cyclebed.sim.errors import InputError

_DIMENSIONS = (
    units.NUMBER, units.TIME, units.RATE, units.BANDWIDTH, units.SIZE, units.FREQUENCY, units.PRICE,
)  # fmt: skip
_MARKERS = "os^Dv<>p"
_UNSOUND = (tidy.OVERLOADED, tidy.LOSSY, tidy.UNDEPLOYABLE)
_MOST_TIMES, _MOST_TICKS, _LONGEST_LABEL, _WIDE_RANGE = 3, 8, 24, 20


def curves(
    rows: Sequence[Table], vary: Mapping[str, Sequence[Any]], key: str, frontier: Table
) -> Figure:
    """Against `key`, with a line for each combination of the other keys."""
    shorts = short_keys(list(vary))
    lines: dict[str, list[Table]] = {}
    for row in rows:
        rest = (other for other in vary if other != key and len(vary[other]) > 1)
        label = ", ".join(f"{shorts[other]} = {written(row[other])}" for other in rest)
        lines.setdefault(label, []).append(row)
    picked = np.linspace(0, len(lines) - 1, min(len(lines), len(PALETTE))).round().astype(int)
    labels = np.array(list(lines), dtype=object)[picked].tolist()

    def has(metric: str) -> bool:
        return any(row.get(metric) is not None for row in rows)

    view = view_class(rows[0]["kind"])
    rate, bounds_ms = view.RATE, frontier.get("bounds_ms", {})
    metrics = [*filter(has, tidy.times(view, frontier)[:_MOST_TIMES]), rate]
    figure = Figure((WIDTH_IN, 3.1 + 0.1 * len(labels)), layout="constrained")
    places, is_ordered = _places(vary[key])
    for axes, metric in zip(
        figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
    ):
        for index, label in enumerate(labels):
            line = sorted(lines[label], key=lambda row: places[row[key]])
            _line(axes, line, [places[row[key]] for row in line], metric, index, is_ordered)
        _across(axes, places, shorts[key], is_ordered)
        _up(
            axes,
            metric,
            [row[metric] for row in rows if row["status"] == tidy.OK],
            bounds_ms.get(metric),
        )
        if metric == rate:
            axes.set_ylim(0, 1.1 * max(row[rate] for row in rows) or 1)
    keys = [
        Line2D([], [], color=PALETTE[index], marker=_MARKERS[index], markersize=4, label=label)
        for index, label in enumerate(labels)
        if label
    ]
    if any(row["status"] in _UNSOUND for row in rows):
        label = "overloaded, lossy or undeployable: no time is drawn"
        keys.append(Line2D([], [], color=GREY, marker="x", linestyle="", label=label))
    if keys:
        some = f"{len(labels)} of {len(lines)} combinations" if len(lines) > len(labels) else None
        columns = max(1, 130 // (max(len(str(each.get_label())) for each in keys) + 10))
        figure.legend(handles=keys, loc="outside lower center", ncols=columns, title=some)
    return figure


def frontier(rows: Sequence[Table], found: Table) -> Figure | None:
    cost, latency = found["cost"], found["latency"]
    if not found["points"]:
        return None
    figure = Figure((WIDTH_IN, 3.4), layout="constrained")
    axes = figure.subplots()
    priced = [row for row in rows if row[cost] is not None]
    sound = [row for row in priced if row["status"] == tidy.OK and row[latency] is not None]
    by_point = {row["point"]: row for row in sound}
    best = [by_point[point] for point in found["points"]]
    axes.step(
        [row[cost] for row in best], [row[latency] for row in best],
        where="post", color=BLUE, linewidth=1.2, label="frontier",
    )  # fmt: skip
    for label, colour, chosen in (
        ("beaten", GREY, [r for r in sound if r["slo_met"] is not False and not r["on_frontier"]]),
        ("on the frontier", BLUE, [row for row in best if row["slo_met"] is not False]),
        ("misses the SLO", RED, [row for row in sound if row["slo_met"] is False]),
    ):
        if chosen:
            x = [row[cost] for row in chosen]
            axes.plot(x, [row[latency] for row in chosen], "o", color=colour, ms=5, label=label)
            _intervals(axes, chosen, x, latency, colour)
    if unsound := [row[cost] for row in priced if row["status"] in _UNSOUND]:
        _crosses(axes, unsound, RED, 0, "overloaded, lossy or undeployable")
    tied: dict[tuple[float, float], list[str]] = {}
    for row in best:
        tied.setdefault((row[cost], row[latency]), []).append(f"#{row['point']}")
    for spot, numbers in tied.items():
        axes.annotate(_cut(" ".join(numbers)), spot, (5, 5), textcoords="offset points")
    axes.set_xlabel(f"{name(cost)} ($)")
    axes.set_xlim(0, 1.12 * axes.get_xlim()[1])
    _up(axes, latency, [row[latency] for row in sound], found.get("bounds_ms", {}).get(latency))
    figure.legend(loc="outside lower center", ncols=5)
    return figure


def _line(
    axes: Axes, rows: Sequence[Table], x: Sequence[float], metric: str, index: int, is_joined: bool
) -> None:
    colour = PALETTE[index]
    y = [r[metric] if r["status"] == tidy.OK and r[metric] is not None else math.nan for r in rows]
    style = "-" if is_joined else ":"
    axes.plot(x, y, style, color=colour, marker=_MARKERS[index], markersize=4, linewidth=1.2)
    unsound = [(at, row) for at, row in zip(x, rows, strict=True) if row["status"] in _UNSOUND]
    if metric.endswith("_ms"):
        _intervals(axes, rows, x, metric, colour)
        _crosses(axes, [at for at, _ in unsound], colour, index)
    else:
        axes.plot([at for at, _ in unsound], [row[metric] for _, row in unsound], "x", color=colour)


def _intervals(
    axes: Axes, rows: Sequence[Table], x: Sequence[float], metric: str, ink: str
) -> None:
    low, high = tidy.ends(metric)
    for at, row in zip(x, rows, strict=True):
        if row["status"] == tidy.OK and row[low] is not None:
            ends = (row[low], row[metric] if row[high] is None else row[high])
            axes.plot((at, at), ends, marker="_", markersize=5, color=ink, linewidth=0.8)


def _crosses(axes: Axes, x: Sequence[float], colour: str, level: int, label: str = "") -> None:
    """Above the plot, so that nobody reads a time from them."""
    if x:
        y, above = [1.05 + 0.03 * level] * len(x), axes.get_xaxis_transform()
        axes.plot(x, y, "x", color=colour, transform=above, clip_on=False, label=label)


def _places(values: Sequence[Any]) -> tuple[dict[Any, float], bool]:
    """Where each stands on an axis, and whether they are quantities of one kind."""
    for dimension in _DIMENSIONS:
        with suppress(InputError):
            return {value: dimension.parse(value) for value in values}, True
    return {value: float(index) for index, value in enumerate(values)}, False


def _across(axes: Axes, places: Mapping[Any, float], title: str, is_ordered: bool) -> None:
    values = sorted(places, key=places.__getitem__)
    x = np.array([places[value] for value in values])
    if is_ordered and x[0] > 0 and len(x) > 3 and np.diff(x).max() > 3 * np.diff(x).min():
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.update_datalim([(x[0], 1), (x[-1], 1)], updatey=False)
    axes.margins(x=0.08)
    along = np.log(x) if axes.get_xscale() == "log" else x
    least, kept = np.ptp(along) / _MOST_TICKS * is_ordered, [0]
    for index in range(1, len(values)):
        if along[index] - along[kept[-1]] >= 0.999 * least:
            kept.append(index)
    ticks = [values[index] for index in kept]
    labels = [_cut(written(value)) for value in ticks]
    is_crowded = len(labels) * max(map(len, labels)) > 48
    axes.set_xticks(
        [places[value] for value in ticks], labels,
        rotation=30 * is_crowded, ha="right" if is_crowded else "center",
    )  # fmt: skip
    axes.set_xlabel(title)


def _up(axes: Axes, metric: str, values: Sequence[float | None], bound_ms: float | None) -> None:
    known = [value for value in (*values, bound_ms) if value]
    if bound_ms:
        axes.axhline(bound_ms, color=RED, linestyle="--", linewidth=1)
        text, spot = f"bound {time_ms(bound_ms)}", (0.01, bound_ms)
        across = axes.get_yaxis_transform()
        axes.annotate(text, spot, (0, 3), across, textcoords="offset points", color=RED)
    is_time = metric.endswith("_ms")
    axes.set_ylabel(name(metric) + " (ms)" * is_time + " (1/s)" * metric.endswith("_per_s"))
    if is_time and known and max(known) > _WIDE_RANGE * min(known):
        axes.set_yscale("log")
        axes.set_ylim(min(known) / 1.5, 4 * max(known))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, min(1.2 * axes.get_ylim()[1], 3 * max(known)) if known else 1)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: units.significant(value)))


def _cut(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"…{label[1 - _LONGEST_LABEL :]}"
