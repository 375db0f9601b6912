"""A sweep, for the terminal and the report."""

from collections import Counter
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from cyclebed.reports import terminal, wording
from cyclebed.reports.analysis import tidy
from cyclebed.reports.metric_words import amount, name, short_keys, written
from cyclebed.reports.summary import Table
from cyclebed.reports.views import view_class

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS, MOST_PLOTTED = 500, 8
_MOST_PRINTED = 40
_VERDICTS = {True: "SLO met", False: "SLO missed", None: ""}
_STATUSES = {
    tidy.OVERLOADED: "overloaded: a queue was still growing, so a longer run would be slower yet",
    tidy.UNDEPLOYABLE: "undeployable: its server cannot run it. `cyclebed run` says why",
    tidy.LOSSY: "lossy: too many requests were rejected or failed, and times cover only the rest",
    tidy.EMPTY: "empty: no request was measured",
}


def print_summary(out: Console, summary: Table) -> None:
    out.print(Text.assemble((summary["name"], "bold"), "  ", extent(summary)))
    for workload in summary["frontiers"]:
        rows = rows_of(summary, workload)
        out.print()
        out.print(Text.assemble((workload, "bold"), "  ", verdict(summary, workload)))
        shown = [cells(summary, row) for row in rows[:_MOST_PRINTED]]
        table = terminal.table(*shown[0], right=tuple(shown[0])[len(summary["vary"]) : -1])
        for row, each in zip(rows, shown, strict=False):
            table.add_row(*each.values(), style="red" if is_bad(row) else None)
        out.print(table)
        if len(rows) > len(shown):
            out.print(f"and {len(rows) - len(shown):,} more in table.csv", style="dim")
    for text in cautions(summary):
        out.print()
        out.print(text, style="yellow")


def figures(summary: Table) -> dict[str, "Figure | None"]:
    from cyclebed.reports.plots import sweep_plots  # matplotlib is slow to import

    made: dict[str, Figure | None] = {}
    for index, (workload, frontier) in enumerate(list(summary["frontiers"].items())[:MOST_PLOTTED]):
        rows = rows_of(summary, workload)
        made[f"frontier {index}"] = sweep_plots.frontier(rows, frontier)
        for key in varied(summary):
            made[f"curves {index} {key}"] = sweep_plots.curves(
                rows, summary["vary"], key, frontier["latency"]
            )
    return made


def varied(summary: Table) -> dict[str, str]:
    """The keys that take several values, with their short names."""
    shorts = short_keys(list(summary["vary"]))
    return {key: short for key, short in shorts.items() if len(summary["vary"][key]) > 1}


def rows_of(summary: Table, workload: str) -> list[Table]:
    return [row for row in summary["rows"] if row["workload"] == workload]


def is_bad(row: Table) -> bool:
    return row["status"] != tidy.OK or row["slo_met"] is False


def extent(summary: Table) -> str:
    count = wording.plural(summary["rows"][-1]["point"] + 1, "point")
    fixed = "".join(f", with {key} = {written(value)}" for key, value in summary["set"].items())
    return f"{count} over {', '.join(short_keys(list(summary['vary'])).values())}{fixed}"


def place(summary: Table, row: Table) -> str:
    shorts = short_keys(list(summary["vary"]))
    return ", ".join(f"{short} = {written(row[key])}" for key, short in shorts.items())


def verdict(summary: Table, workload: str) -> str:
    rows, frontier = rows_of(summary, workload), summary["frontiers"][workload]
    latency, cost = frontier["latency"], frontier["cost"]
    good = [row for row in rows if not is_bad(row) and row[latency] is not None]
    has_slo = any(row["slo_met"] is not None for row in rows)
    if not good:
        return "No point meets the SLO." if has_slo else "No point serves its load."
    priced = [row for row in good if row[cost] is not None]
    said = f"The SLO is met at {len(good):,} of {wording.plural(len(rows), 'point')}. " * has_slo
    if has_slo and priced:
        best = min(priced, key=lambda row: (row[cost], row[latency]))
        which = "cheapest" if len(priced) == len(good) else "cheapest with a price"
        said += f"The {which} is {place(summary, best)}, with {name(cost)} "
        said += f"{amount(cost, best[cost])} and "
    else:
        best = min(good, key=lambda row: row[latency])
        said += f"The fastest is {place(summary, best)}, with "
    return f"{said}{name(latency)} {amount(latency, best[latency])}."


def cells(summary: Table, row: Table, *, full: bool = False) -> dict[str, str]:
    """A row in words, by heading. The terminal has room for fewer."""
    frontier = summary["frontiers"][row["workload"]]
    latency, cost = frontier["latency"], frontier["cost"]
    view = view_class(row["kind"])
    made = {short: written(row[key]) for key, short in short_keys(list(summary["vary"])).items()}
    made |= {name(metric): amount(metric, row[metric]) for metric in (view.RATE, latency)}
    if full:
        low_ms, high_ms = (row[column] for column in tidy.ends(latency))
        has_interval = low_ms is not None and row["status"] != tidy.OVERLOADED
        made["95% interval"] = wording.interval((low_ms, high_ms)) if has_interval else ""
    if latency.startswith(view.KEY_TIMES[:1]):
        others = (f"{measure}_p99_ms" for measure in view.KEY_TIMES[1:])
        made |= {name(metric): amount(metric, row[metric]) for metric in others}
    if full:
        share = row["busiest_utilization"]
        made["busiest"] = f"{row['busiest']}, {wording.percent(share)}" if row["busiest"] else ""
    made[name(cost).replace("requests", "").strip()] = amount(cost, row[cost])
    mark = _VERDICTS[row["slo_met"]] if row["status"] == tidy.OK else row["status"]
    return made | {"": ", ".join(filter(None, (mark, "frontier" * row["on_frontier"])))}


def cautions(summary: Table) -> list[str]:
    """Failures first, then what makes some numbers mean less."""
    rows = summary["rows"]
    failures: dict[str, list[Table]] = {}
    for row in rows:
        if row["status"] == tidy.ERROR:
            failures.setdefault(row["error"], []).append(row)
    said = [
        f"Failed at {place(summary, first)}"
        + f" and {wording.plural(len(others), 'more point')}" * bool(others)
        + f": {error}"
        for error, (first, *others) in failures.items()
    ]
    counts = Counter(status for status, _ in {(row["status"], row["point"]) for row in rows})
    said += [
        f"{_points_are(counts[status])} {text}."
        for status, text in _STATUSES.items()
        if counts[status]
    ]
    ran = [row for row in rows if row["status"] != tidy.ERROR]
    if unpriced := {row["point"] for row in ran if row["cost_per_hour"] is None}:
        said.append(
            f"{_points_are(len(unpriced))} left off the frontier, for a machine without a price. "
            "Give its group one in the scenario."
        )
    return said + [
        f"At {wording.plural(len(each['points']), 'point')}: {each['text']}"
        for each in summary["warnings"]
    ]


def _points_are(count: int) -> str:
    return f"{wording.plural(count, 'point')} {'is' if count == 1 else 'are'}"
