"""The report's plots of requests and utilization, as matplotlib figures."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from cyclebed.reports.metrics import Requests
from cyclebed.reports.recording import Recording
from cyclebed.reports.resources import History
from cyclebed.sim.rows import Status, statistic
from cyclebed.sim.units import MS, SECOND, US, format_time

WIDTH_IN = 9.6
BLUE, ORANGE, RED, GREY = "#2f6db5", "#d9822b", "#c0392b", "#5b6673"
PALETTE = (BLUE, ORANGE, "#3a9b6f", "#9b5fb5", "#c9ab2b", "#4aa7c0", "#c7607c", "#8a7358")

HEAT_ROWS = 52
_HISTOGRAM_BINS, _INTERVALS = 50, 40


@contextmanager
def style() -> Iterator[None]:
    """Figures must be made and saved inside this, which also keeps users' own settings out."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "font.size": 9,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.edgecolor": GREY,
                "axes.formatter.useoffset": False,
                "axes.titlelocation": "left",
                "axes.titlesize": 10,
                "legend.frameon": False,
                "text.parse_math": False,
                "svg.fonttype": "none",
                "svg.hashsalt": "cyclebed",  # so that the same run gives the same bytes
            }
        )
        yield


def svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]


def time_unit(length_ps: float) -> tuple[int, str]:
    """The unit in which an axis of that length reads well."""
    return (
        (SECOND, "s")
        if length_ps >= 2 * SECOND
        else (MS, "ms")
        if length_ps >= 2 * MS
        else (US, "us")
    )


def rows_figure(labels: list[str], row_in: float, below_in: float = 0.5) -> tuple[Figure, Axes]:
    """A figure with a named row for each label, the first on top."""
    height_in = row_in * len(labels) + below_in + 0.1
    figure = Figure((WIDTH_IN, height_in))
    left = min(0.4, (0.25 + 0.072 * max(map(len, labels))) / WIDTH_IN)
    axes = figure.add_axes(
        (left, below_in / height_in, 0.97 - left, row_in * len(labels) / height_in)
    )
    axes.set_yticks(np.arange(len(labels)) + 0.5, labels)
    axes.set_ylim(len(labels), 0)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    return figure, axes


def latency(requests: Requests) -> Figure:
    """The distribution of latency, and its course over the run."""
    figure = Figure((WIDTH_IN, 2.9))
    figure.subplots_adjust(left=0.075, right=0.98, bottom=0.16, top=0.9, wspace=0.22)
    left, right = figure.subplots(1, 2)
    _distribution(left, requests)
    _course(right, requests)
    return figure


def utilization(recording: Recording) -> Figure:
    """A heat map of the first resources that were used."""
    history = recording.history
    names = list(history.by_resource)[:HEAT_ROWS]
    figure, axes = rows_figure(names, 0.17, below_in=0.95)
    unit_ps, unit = time_unit(recording.now_ps)
    # The last bin is cut short by the end of the run, and the axis cuts it in the same place.
    right = (len(history.edges_ps) - 1) * history.edges_ps[1] / unit_ps
    image = axes.imshow(
        np.array([history.by_resource[name] for name in names]),
        cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none",
        extent=(0, right, len(names), 0),
    )  # fmt: skip
    axes.set(xlim=(0, recording.now_ps / unit_ps), xlabel=f"time ({unit})")
    if recording.warmup_ps:
        axes.axvline(recording.warmup_ps / unit_ps, color=ORANGE, linewidth=1)
    height_in = figure.get_figheight()
    scale = figure.add_axes((0.77, 0.25 / height_in, 0.2, 0.1 / height_in))
    figure.colorbar(
        image, scale, orientation="horizontal", format=PercentFormatter(1), ticks=[0, 0.5, 1]
    )
    return figure


def levels(history: History, warmup_ps: int) -> Figure:
    """A workload's quantities over the run."""
    figure = Figure((WIDTH_IN, 2.3))
    figure.subplots_adjust(left=0.075, right=0.98, bottom=0.2, top=0.95)
    axes = figure.subplots()
    unit_ps, unit = time_unit(history.edges_ps[-1])
    for values, colour in zip(history.by_resource.values(), PALETTE, strict=False):
        axes.stairs(values, history.edges_ps / unit_ps, fill=True, color=colour, alpha=0.75)
    axes.axvspan(0, warmup_ps / unit_ps, color=GREY, alpha=0.12, linewidth=0)
    axes.set(xlim=(0, history.edges_ps[-1] / unit_ps), xlabel=f"time ({unit})")
    axes.set_ylabel(", ".join(history.by_resource))
    return figure


def _distribution(axes: Axes, requests: Requests) -> None:
    latency_ms = requests.rows.latency_ps[requests.having(Status.COMPLETED)] / MS
    bounds_ms = [
        bound_ps / MS for name, bound_ps in requests.slo.bounds_ps.items() if "_" not in name
    ]
    # A bound far beyond the data would squeeze it into one bar.
    bounds_ms = [bound for bound in bounds_ms if bound <= 3 * latency_ms.max()]
    right = 1.05 * max(latency_ms.max(), *bounds_ms, 1e-6)
    heights, edges = np.histogram(latency_ms, _HISTOGRAM_BINS, range=(0, right))
    axes.stairs(heights, edges, fill=True, color=BLUE, alpha=0.75)
    for name, colour in (("p50", GREY), ("p99", ORANGE)):
        value_ms = statistic(name, latency_ms)
        axes.axvline(
            value_ms, color=colour, linewidth=1.2, label=f"{name} {format_time(value_ms * MS)}"
        )
    for bound in bounds_ms:
        axes.axvline(
            bound, color=RED, linestyle="--", linewidth=1.2, label=f"SLO {format_time(bound * MS)}"
        )
    axes.set(
        xlim=(0, right), ylim=(0, 1.05 * heights.max()), xlabel="latency (ms)", ylabel="requests"
    )
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 0.98),
        ncols=4,
        borderpad=0,
        columnspacing=1.2,
        handlelength=1.4,
    )


def _course(axes: Axes, requests: Requests) -> None:
    completed = requests.rows.status == Status.COMPLETED
    arrival_ps, latency_ms = (
        requests.rows.arrival_ps[completed],
        requests.rows.latency_ps[completed] / MS,
    )
    unit_ps, unit = time_unit(requests.now_ps)
    edges_ps = np.linspace(0, float(requests.now_ps), _INTERVALS + 1)
    parts = np.split(latency_ms, np.searchsorted(arrival_ps, edges_ps[1:-1]))
    middles = (edges_ps[:-1] + edges_ps[1:]) / 2 / unit_ps
    for name, colour in (("p50", GREY), ("p99", ORANGE)):
        values = [statistic(name, part) if len(part) else np.nan for part in parts]
        axes.plot(
            middles, values, color=colour, marker=".", markersize=3, linewidth=1.2, label=name
        )
    if requests.warmup_ps:
        axes.axvspan(
            0, requests.warmup_ps / unit_ps, color=GREY, alpha=0.12, linewidth=0, label="warm-up"
        )
    axes.set(
        xlim=(0, max(requests.now_ps, 1) / unit_ps),
        xlabel=f"arrival time ({unit})",
        ylabel="latency (ms)",
    )
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 0.98),
        ncols=3,
        borderpad=0,
        columnspacing=1.2,
        handlelength=1.4,
    )
