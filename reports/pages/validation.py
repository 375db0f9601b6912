"""The page of a validation: predictions beside measurements."""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import TYPE_CHECKING, Any

from rich.console import Console

from cyclebed.reports import terminal, wording
from cyclebed.sim.units import format_count, significant

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Row = Mapping[str, Any]

NEAR = 0.35
_ROWS_SHOWN = 10
_PLOT_WIDTH, _PLOT_HEIGHT = 60, 15
_LETTERS = {
    "edge": "n",
    "edge-cpu": "p",
    "edge-gpu": "g",
    "coarse": "o",
    "encdec": "t",
    "two-towers": "i",
    "diffusion": "u",
    "diffusion-transformer": "x",
}  # the others go by their first


def headline(summary: Row) -> str:
    errors = [abs(row["error"]) for row in summary["rows"]]
    return (
        f"The median error is {median(errors):.1%}, over {wording.plural(len(errors), 'figure')}."
    )


def basis(summary: Row) -> str:
    if summary["held_out"]:
        return "Each row is predicted by a fit to the other architectures."
    if summary["file"]:
        return "Nothing was fitted in this run."
    return "The catalog was fitted to these rows. --held-out scores it on unseen ones."


def worst(rows: Sequence[Row], count: int | None = None) -> list[Row]:
    return sorted(rows, key=lambda row: -abs(row["error"]))[:count]


def reasons(summary: Row) -> dict[str, str]:
    """The skipped rows' ids, by reason."""
    ids: dict[str, list[str]] = {}
    for each in summary["skipped"]:
        ids.setdefault(each["reason"], []).append(each["id"])
    return {reason: ", ".join(names) for reason, names in ids.items()}


def signed(error: float) -> str:
    return f"{error:+.1%}".replace("-0.0%", "+0.0%")


def print_summary(out: Console, summary: Row) -> None:
    out.print(f"Validation against {summary['file'] or 'published measurements'}", style="bold")
    out.print(basis(summary))
    _print_scores(out, "family", summary["families"])
    _print_scores(out, "server", summary.get("servers", ()))
    _print_scores(out, "not scored", [each for each in summary["machines"] if not each["scored"]])
    if rows := [row for row in summary["rows"] if row["main"]]:
        out.print("", *_text_plot(rows), sep="\n", no_wrap=True)
        title = "worst rows" if len(rows) > _ROWS_SHOWN else "row"
        numbers = ("measured", "predicted", "error")
        table = terminal.table(title, "model", "metric", *numbers, right=numbers)
        for row in worst(rows, _ROWS_SHOWN):
            figures = significant(row["measured"]), significant(row["predicted"])
            table.add_row(row["id"], model(row), row["metric"], *figures, signed(row["error"]))
        out.print("", table)
    print_closing(out, summary)


def model(row: Row) -> str:
    return str(row["model"]).rpartition("/")[2]


def print_closing(out: Console, summary: Row) -> None:
    if summary["skipped"]:
        table = terminal.table(f"skipped: {len(summary['skipped'])}", "rows")
        for reason, ids in reasons(summary).items():
            table.add_row(reason, ids)
        out.print("", table)
    for warning in summary["warnings"]:
        out.print(f"\n{warning}", style="yellow")


def _print_scores(out: Console, title: str, scores: Sequence[Row]) -> None:
    if not scores:
        return
    numbers = ("figures", "median error", "worst", "within 35%")
    table = terminal.table(title, "metric", *numbers, right=numbers)
    for each in scores:
        table.add_row(
            each.get("server") or f"{each.get('machine', '')} {each['family']}".strip(),
            each["metric"],
            str(each["figures"]),
            f"{each['median_error']:.1%}",
            signed(each["worst_error"]),
            f"{each['within_35_percent']:.0%}",
        )
    out.print("", table)


def _text_plot(rows: Sequence[Row]) -> list[str]:
    """Predicted against measured, on logarithmic axes. Dots mark where the two are equal."""
    low, high = _limits(rows)

    def cell(value: float, cells: int) -> int:
        return round(math.log(value / low) / math.log(high / low) * (cells - 1))

    grid = [[" "] * _PLOT_WIDTH for _ in range(_PLOT_HEIGHT)]
    for y, line in enumerate(grid):
        line[round(y * (_PLOT_WIDTH - 1) / (_PLOT_HEIGHT - 1))] = "."
    letters = {row["family"]: _LETTERS.get(row["family"], row["family"][0]) for row in rows}
    for row in rows:
        x, y = cell(row["measured"], _PLOT_WIDTH), cell(row["predicted"], _PLOT_HEIGHT)
        grid[y][x] = letters[row["family"]]
    least, most = significant(low), significant(high)
    labels = [most, *[""] * (_PLOT_HEIGHT - 2), least]
    lines = ["".join(line).rstrip() for line in reversed(grid)]
    return [
        f"{'predicted':>9}  {', '.join(f'{letter} {name}' for name, letter in letters.items())}",
        *(f"{label:>9} |{line}" for label, line in zip(labels, lines, strict=True)),
        f"{'':>9} +{'-' * _PLOT_WIDTH}",
        f"{'':>11}{least:<10}{'measured, on log scales':^{_PLOT_WIDTH - 20}}{most:>10}",
    ]


def _limits(rows: Sequence[Row]) -> tuple[float, float]:
    values = [row[key] for row in rows for key in ("measured", "predicted")]
    return min(values) / 1.5, max(values) * 1.5


def figures(summary: Row) -> dict[str, "Figure"]:
    series: dict[str, list[Row]] = {}
    for row in summary["rows"]:
        if row["main"]:
            is_token = row["metric"] in ("ttft_ms", "tpot_ms")
            name = f"{row['family']} {row['metric'][:4].upper()}" if is_token else row["family"]
            series.setdefault(name, []).append(row)
    return {"scatter": scatter(series)} if series else {}


def scatter(series: Mapping[str, Sequence[Row]]) -> "Figure":
    """Predicted against measured: times in one panel, and throughputs in another."""
    from matplotlib.figure import Figure  # slow to import

    from cyclebed.reports.plots import style

    panels: dict[str, dict[str, list[Row]]] = {}
    for name, rows in series.items():
        for row in rows:
            title = "Time, ms" if row["metric"].endswith("_ms") else "Throughput, a second"
            title = "In each row's unit" if row["metric"] == "value" else title
            panels.setdefault(title, {}).setdefault(name, []).append(row)
    colours = dict(zip(series, style.PALETTE * len(series), strict=False))
    figure = Figure((style.WIDTH_IN, style.WIDTH_IN / 2), layout="constrained")
    for place, (title, panel) in enumerate(panels.items(), start=1):
        _draw(figure.add_subplot(1, len(panels), place, title=title), panel, colours)
    return figure


def _draw(axes: "Axes", series: Mapping[str, Sequence[Row]], colours: Mapping[str, str]) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    ends = low, high = _limits([row for rows in series.values() for row in rows])
    below, above = ([end * (1 + side * NEAR) for end in ends] for side in (-1, 1))
    axes.fill_between(ends, below, above, color="#eef1f5", label="within 35%")
    axes.plot(ends, ends, color="#9aa4b0", linewidth=0.8)
    for name, rows in series.items():
        points = ([row[key] for row in rows] for key in ("measured", "predicted"))
        axes.plot(*points, "o", color=colours[name], markersize=4, alpha=0.8, label=name)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, aspect="equal")
    axes.set(xlabel="Measured", ylabel="Predicted")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5), numticks=5))
        axis.set_major_formatter(lambda x, _: format_count(x) if x >= 1000 else significant(x))
        axis.set_minor_formatter(NullFormatter())
    axes.legend(loc="upper left")
