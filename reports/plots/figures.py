"""The plots of a run or a profile, as matplotlib figures made from its summary and charts."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from cyclebed.reports import wording
from cyclebed.reports.findings import networks
from cyclebed.reports.metrics.requests import bounds_on, shown
from cyclebed.reports.plots import diagram
from cyclebed.reports.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    RED,
    WIDTH_IN,
    rows_figure,
    time_unit,
    width_in,
)
from cyclebed.reports.summary import (
    ProfileSummary,
    RunSummary,
    Table,
    WorkloadSummary,
    is_profile,
)
from cyclebed.reports.views import view_of
from cyclebed.sim.text import shortened
from cyclebed.sim.units import SECOND, format_count, format_size, significant

Lines = Mapping[str, Sequence[float]]
Bounds = Mapping[str, float | None]
"""The statistics to draw, each with its bound in milliseconds if it has one."""

_SIZE_IN = (WIDTH_IN / 2.1, 2.55)
"""Two go side by side on a laptop, and one still reads on a phone."""
_MOST_LINES, _LONGEST_LEGEND = 4, 22
_WIDE_RANGE = 50
_OF_STATISTICS = (BLUE, ORANGE, RED, "#6f4aa8")
_COLOURS = {"arrived": "#a3adba", "completed": BLUE, "lost": RED}
_COLOURS |= {"waiting": ORANGE, "being served": BLUE}


class Plot(NamedTuple):
    section: str
    """`workload`, `network`, or a section of the page that there is one of."""
    subject: str
    name: str
    figure: Figure


def of(summary: RunSummary, charts: Table) -> Iterator[Plot]:
    """Call this within `plots.style`."""
    if is_profile(summary):
        yield from _of_profile(summary, charts)
        return
    if len(charts["edges_s"]) < 2:
        return
    run = _Run(summary, charts)
    for name, drawn in charts["workloads"].items():
        for title, figure in run.of_workload(summary["workloads"][name], drawn):
            yield Plot("workload", name, title, figure)
    if fleet := {name.removeprefix("machines in "): x for name, x in charts["fleet"].items()}:
        yield Plot("fleet", "", "machines", run.steps("Machines paid for", fleet))
    if timed := [memory for memory in charts["memories"] if memory["used_bytes"]]:
        yield Plot("memory", "", "memory", run.memories(timed))
    if charts["heat"]:
        yield Plot("heat", "", "utilization", run.heat(charts["heat"], charts.get("down", ())))
    for index, network in enumerate(charts["networks"]):
        if points := networks.roofline_points(network["operators"]):
            name = f"roofline of {networks.title(network)} on {network['group']}"
            yield Plot("network", str(index), name, _roofline("Roofline", points, network["roof"]))


def _of_profile(summary: ProfileSummary, charts: Table) -> Iterator[Plot]:
    steps: dict[str, Table] = {"roofline": summary}
    if decode := summary.get("decode"):
        steps = {"roofline of prefill": summary, "roofline of decode": decode}
    for name, step in steps.items() if charts["roof"] else ():
        rows = step["operators"] or list(map(_as_one_operator, charts["networks"]))
        if points := networks.roofline_points(rows):
            yield Plot("network", "", name, _roofline(name.capitalize(), points, charts["roof"]))


def _as_one_operator(kernel: Table) -> dict[str, Any]:
    time_ms = sum(kernel["critical_path_ms"].values())
    return {**kernel, "kind": "kernel", "shape": [], "time_ms": time_ms}


class _Run:
    """Plots over the time of one run, with its warm-up and its faults shaded."""

    def __init__(self, summary: RunSummary, charts: Table) -> None:
        self._length_s = charts["edges_s"][-1]
        unit_ps, self._unit = time_unit(self._length_s * SECOND)
        self._unit_s = unit_ps / SECOND
        self._edges = np.array(charts["edges_s"]) / self._unit_s
        self._warmup_s = charts["warmup_s"]
        self._faults_s = [
            (start_s, start_s + wording.written_ms(fault.get("duration") or "0 s") / 1000)
            for fault in summary["scenario"].get("faults", ())
            if (start_s := wording.written_ms(fault["at"]) / 1000) < self._length_s
        ]

    def of_workload(self, workload: WorkloadSummary, drawn: Table) -> Iterator[tuple[str, Figure]]:
        view = view_of(workload)
        for measure, data in drawn["measures"].items():
            name, bounds = wording.stage(measure), bounds_on(workload, measure)
            # Older charts have the course of no other statistics than these two.
            bounds_ms = {x: each["bound_ms"] for x, each in bounds.items() if f"{x}_ms" in data}
            drawn_ms = {"p50": None} | bounds_ms if bounds_ms else dict.fromkeys(("p50", "p99"))
            yield name, _spread(name, data, shown(workload, measure)[0], drawn_ms)
            yield f"{name} over time", self._percentiles(name, data, drawn_ms)
        if rates := drawn["rates_per_s"]:
            yield "throughput", self._rates(view.NOUN.capitalize(), rates)
        if any(map(any, drawn["depths"].values())):
            yield "queue depth", self.steps("Queue depth", drawn["depths"], evenly=True)
        for name, values in drawn["series"].items():
            scale, unit = (100, " (%)") if name.endswith("occupancy") else (1, "")
            title = f"{name[:1].upper()}{name[1:]}{unit}"
            yield name, self.steps(title, {"": [scale * value for value in values]})

    def steps(self, title: str, lines: Lines, *, evenly: bool = False) -> Figure:
        figure, axes = self._chart(title)
        for (label, values), colour in zip(lines.items(), PALETTE[:_MOST_LINES], strict=False):
            edges = self._even_edges(len(values)) if evenly else self._edges
            heights, colour = np.array([*values, values[-1]]), _COLOURS.get(label, colour)
            # matplotlib hides a label that starts with an underscore.
            label = label and f"\N{ZERO WIDTH SPACE}{shortened(label, _LONGEST_LEGEND)}"
            axes.step(edges, heights, where="post", color=colour, linewidth=1.3, label=label)
            if len(lines) == 1:
                axes.fill_between(edges, heights, step="post", color=colour, alpha=0.12, lw=0)
        return _finished(figure, axes)

    def memories(self, memories: Sequence[Table]) -> Figure:
        several = len({memory["group"] for memory in memories}) > 1
        top = max(max(memory["used_bytes"]) for memory in memories)
        unit = format_size(max(top, 1)).partition(" ")[2]
        unit_bytes = 1024 ** ("B", "KiB", "MiB", "GiB", "TiB").index(unit)
        lines = {
            f"{x['group']}: " * several + x["label"]: [b / unit_bytes for b in x["used_bytes"]]
            for x in memories
        }
        return self.steps(f"Memory in use ({unit})", lines)

    def heat(self, rows: Sequence[tuple[str, Sequence[int]]], down: Sequence[Any]) -> Figure:
        figure, axes = rows_figure([label for label, _ in rows], 0.19)
        # The last bin is cut short by the end of the run, and the axis cuts it in the same place.
        right = (len(self._edges) - 1) * self._edges[1]
        axes.imshow(
            np.array([values for _, values in rows]),
            cmap="Blues", vmin=0, vmax=100, aspect="auto", interpolation="none",
            extent=(0, right, len(rows), 0),
        )  # fmt: skip
        for row, (label, _) in enumerate(rows):
            for start_s, end_s in diagram.down_s(label, down):
                width = (end_s - start_s) / self._unit_s
                axes.barh(row + 0.5, width, 1, start_s / self._unit_s, color=RED, alpha=0.3)
        axes.hlines(range(1, len(rows)), 0, right, color="white", linewidth=1)
        axes.set(xlim=(0, self._edges[-1]), xlabel=f"time ({self._unit})")
        if self._warmup_s:
            axes.axvline(self._warmup_s / self._unit_s, color=GREY, linewidth=0.8, linestyle=":")
        return figure

    def _percentiles(self, name: str, data: Table, bounds_ms: Bounds) -> Figure:
        lines = {each: np.array(data[f"{each}_ms"], np.float64) for each in bounds_ms}
        low_ms, high_ms = np.nanmin(lines["p50"]), np.nanmax([*lines.values()])
        unit_ms, unit = _latency_unit(high_ms)
        figure, axes = self._chart(f"{name[:1].upper()}{name[1:]} by time of arrival ({unit})")
        edges = self._even_edges(len(lines["p50"]))
        for (label, values_ms), colour in zip(lines.items(), cycle(_OF_STATISTICS)):
            axes.plot(
                (edges[1:] + edges[:-1]) / 2, values_ms / unit_ms,
                color=colour, marker=".", markersize=2.5, linewidth=1.3, label=label,
            )  # fmt: skip
            if bound_ms := _near(bounds_ms[label], high_ms):
                axes.axhline(
                    bound_ms / unit_ms, color=colour, ls="--", lw=1, label=f"{label} bound"
                )
        if high_ms > _WIDE_RANGE * low_ms > 0:
            _logarithmic(axes, "y")
        return _finished(figure, axes)

    def _rates(self, noun: str, rates_per_s: Lines) -> Figure:
        seconds, name = (1, "second") if np.max(rates_per_s["arrived"]) >= 1 else (60, "minute")
        lines = {k: (np.array(each) * seconds).tolist() for k, each in rates_per_s.items()}
        return self.steps(f"{noun} a {name}", lines, evenly=True)

    def _even_edges(self, count: int) -> Any:
        return np.linspace(0, self._edges[-1], count + 1)

    def _chart(self, title: str) -> tuple[Figure, Axes]:
        figure, axes = _chart(title)
        axes.set(xlim=(0, self._edges[-1]), xlabel=f"time ({self._unit})")
        shaded = [(0.0, self._warmup_s, GREY)] * bool(self._warmup_s)
        shaded += [
            (start, end if end > start else self._length_s, RED) for start, end in self._faults_s
        ]
        for start_s, end_s, colour in shaded:
            ends = start_s / self._unit_s, end_s / self._unit_s
            axes.axvspan(*ends, color=colour, alpha=0.09, linewidth=0)
        return figure, axes


def _spread(name: str, data: Table, values_ms: Table, bounds_ms: Bounds) -> Figure:
    edges_ms = np.array(data["edges_ms"])
    unit_ms, unit = _latency_unit(edges_ms[-1])
    figure, axes = _chart(f"Share of requests by {name} (%)")
    axes.stairs(100 * np.array(data["shares"]), edges_ms / unit_ms, fill=True, color="#9dbce0")
    for (each, bound_ms), colour in zip(bounds_ms.items(), cycle(_OF_STATISTICS)):
        marks = (each, values_ms[each], "-"), (f"{each} bound", _near(bound_ms, edges_ms[-1]), "--")
        for label, ms, dashes in marks:
            if ms is not None:
                text = f"{label} {wording.time_ms(ms)}"
                axes.axvline(ms / unit_ms, color=colour, ls=dashes, lw=1.2, label=text)
    if data["is_log"]:
        _logarithmic(axes, "x")
    else:
        axes.set_xlim(left=0)
    axes.set_xlabel(f"{name} ({unit})")
    return _finished(figure, axes)


def _roofline(
    title: str, points: Sequence[tuple[float, float, float]], roof: Mapping[str, float]
) -> Figure:
    figure, axes = _chart(f"{title} (FLOPS)")
    intensity, flops_per_s, time_ms = np.array(points).T
    peak, bytes_per_s = 2 * roof["macs_per_s"], roof["bytes_per_s"]
    ridge = peak / bytes_per_s
    ends = min(intensity.min(), ridge / 4) / 2.5, max(intensity.max(), ridge * 2) * 2.5
    label = f"the roof: {format_count(bytes_per_s)}B/s, then {format_count(peak)}FLOPS"
    heights = [ends[0] * bytes_per_s, peak, peak]
    axes.plot([ends[0], ridge, ends[1]], heights, color=GREY, linewidth=1.3, label=label)
    areas = 12 + 220 * time_ms / time_ms.sum()
    axes.scatter(intensity, flops_per_s, areas, BLUE, alpha=0.6, linewidths=0)
    axes.set(xlim=ends, ylim=(min(flops_per_s.min() / 2, heights[0]), 2 * peak))
    axes.set_xlabel("FLOPs for each byte of memory traffic")
    _logarithmic(axes, "x")
    _logarithmic(axes, "y")
    return _finished(figure, axes)


def _chart(title: str) -> tuple[Figure, Axes]:
    figure = Figure(_SIZE_IN)
    axes = figure.add_axes((0.115, 0.17, 0.845, 0.62))
    figure.text(0.005, 0.935, shortened(title, 44), fontsize=10, fontweight="bold")
    for axis, most in ((axes.xaxis, 6), (axes.yaxis, 4)):
        axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(_tick))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", color="#e6eaef", linewidth=0.7)
    axes.set_axisbelow(True)
    return figure, axes


def _finished(figure: Figure, axes: Axes) -> Figure:
    if axes.get_yscale() == "linear":
        axes.set_ylim(0, 1.1 * axes.dataLim.ymax or 1)
    if labels := axes.get_legend_handles_labels()[1]:
        is_long = sum(width_in(label) + 0.3 for label in labels) > _SIZE_IN[0] + 0.3
        columns = len(labels) if not is_long else 2 if max(map(width_in, labels)) < 1.9 else 1
        rows = -(-len(labels) // columns)
        axes.set_position((0.115, 0.17, 0.845, 0.62 - 0.075 * (rows - 1)))
        figure.legend(
            loc="upper left", bbox_to_anchor=(0.005, 0.9), ncols=columns, fontsize=8.5,
            borderpad=0, borderaxespad=0, columnspacing=1.2, handlelength=1.2, handletextpad=0.5,
        )  # fmt: skip
    return figure


def _logarithmic(axes: Axes, name: str) -> None:
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    low, high = axis.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 3)
    axis.set_major_locator(LogLocator(subs=steps, numticks=8))
    axis.set_major_formatter(FuncFormatter(_tick))
    axis.set_minor_locator(NullLocator())


def _tick(value: float, _: object) -> str:
    if 0 < value < 0.001:
        return f"{value:.0e}".replace("e-0", "e-")
    return format_count(value).replace(" ", "") if value >= 10_000 else significant(value)


def _latency_unit(most_ms: float) -> tuple[float, str]:
    return (1000, "s") if most_ms >= 5000 else (1, "ms") if most_ms >= 0.5 else (0.001, "us")


def _near(bound_ms: float | None, most_ms: float) -> float | None:
    """A bound far beyond the data would squeeze it into a corner."""
    return bound_ms if bound_ms and bound_ms <= 4 * most_ms else None
