"""A sweep, for the terminal and the report."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from cyclebed.reports import terminal, wording
from cyclebed.reports.analysis import tidy
from cyclebed.reports.analysis.frontier import best, cost_of_all, has_slo, is_bad, sound_points
from cyclebed.reports.findings.verdict import Headline
from cyclebed.reports.metric_words import amount, name, short_keys, written
from cyclebed.reports.summary import Table
from cyclebed.reports.views import view_class

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS, MOST_PLOTTED, MOST_ON_SLIDERS = 500, 8, 1000
_MOST_PRINTED, _MOST_PLOTS = 40, 12
_VERDICTS = {True: "SLO met", False: "SLO missed", None: ""}
_STATUSES = {
    tidy.OVERLOADED: "overloaded: a queue was still growing, so a longer run would be slower yet",
    tidy.UNDEPLOYABLE: "undeployable: its server cannot run it. `cyclebed run` says why",
    tidy.LOSSY: "lossy: too many requests were rejected or failed, and times cover only the rest",
    tidy.EMPTY: "empty: no request was measured",
}


def print_summary(out: Console, summary: Table) -> None:
    out.print(Text.assemble((summary["name"], "bold"), "  ", extent(summary)))
    terminal.print_conditions(out, summary.get("conditions", {}))
    terminal.print_headline(out, headline(summary))
    for workload, text in outcomes(summary):
        out.print(f"{workload}: {text}")
    for workload in summary["frontiers"]:
        rows = rows_of(summary, workload)
        out.print()
        out.print(workload, style="bold")
        shown = table_of(summary, rows[:_MOST_PRINTED])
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
    for index, (workload, frontier) in enumerate(
        list(summary["frontiers"].items())[: plotted(summary)]
    ):
        rows = rows_of(summary, workload)
        made[f"frontier {index}"] = sweep_plots.frontier(rows, frontier)
        for key in varied(summary):
            made[f"curves {index} {key}"] = sweep_plots.curves(rows, summary["vary"], key, frontier)
    return made


def plotted(summary: Table) -> int:
    """How many workloads have plots. Each has one for each key, and they are most of the page."""
    return min(MOST_PLOTTED, max(_MOST_PLOTS // (len(varied(summary)) + 1), 1))


def varied(summary: Table) -> dict[str, str]:
    """The keys that take several values, with their short names."""
    shorts = short_keys(list(summary["vary"]))
    return {key: short for key, short in shorts.items() if len(summary["vary"][key]) > 1}


def rows_of(summary: Table, workload: str) -> list[Table]:
    return [row for row in summary["rows"] if row["workload"] == workload]


def extent(summary: Table) -> str:
    count = _count(summary)
    fixed = "".join(f", with {key} = {written(value)}" for key, value in summary["set"].items())
    return f"{count} over {', '.join(short_keys(list(summary['vary'])).values())}{fixed}"


def place(summary: Table, row: Table) -> str:
    shorts = short_keys(list(summary["vary"]))
    return ", ".join(f"{short} = {written(row[key])}" for key, short in shorts.items())


def best_of(summary: Table) -> int | None:
    """Older results do not name it."""
    point: int | None = (
        summary["best"] if "best" in summary else best(summary["rows"], summary["frontiers"])
    )
    return point


def headline(summary: Table) -> Headline:
    rows, sound = summary["rows"], sound_points(summary["rows"])
    judged = {row["workload"] for row in rows if row.get("slo_met") is not None}
    slo = "every SLO" if len(judged) > 1 else "the SLO"
    if not summary["frontiers"]:
        return Headline("", "No requests were measured.")
    if (point := best_of(summary)) is None:
        return Headline("bad", f"No point meets {slo}." if judged else "No point serves its load.")
    row, cost = sound[point][0], cost_of_all(summary["frontiers"])
    if not judged:
        return Headline("", f"The fastest is {place(summary, row)}.")
    met = f"{slo[0].upper()}{slo[1:]} is met at {len(sound):,} of {_count(summary)}."
    tone = "warning" if point in summary.get("unsure", ()) else "good"
    if row[cost] is None:
        return Headline(tone, f"{met} The fastest is {place(summary, row)}.")
    which = "cheapest" if all(own[0][cost] for own in sound.values()) else "cheapest with a price"
    unit = name(cost).replace("cost per hour", "an hour").replace("cost per", "a")
    price = f"{amount(cost, row[cost])} {unit}"
    return Headline(tone, f"{met} The {which} is {place(summary, row)}, at {price}.")


def outcomes(summary: Table) -> list[tuple[str, str]]:
    """For each workload, how it does at the best point, or else how often it does well."""
    point, said = best_of(summary), []
    for workload, frontier in summary["frontiers"].items():
        rows = rows_of(summary, workload)
        if point is None:
            text = f"it copes at {sum(not is_bad(row) for row in rows):,} of {_count(summary)}"
        elif row := next((row for row in rows if row["point"] == point), None):
            text = "; ".join(
                f"{name(key)} {amount(key, row[key])}"
                + (f" against {amount(key, ms)}" if ms else "")
                for key, ms in (frontier.get("bounds_ms") or {frontier["latency"]: None}).items()
            )
        else:
            continue
        said.append((workload, f"{text}."))
    return said


def next_step(summary: Table) -> str:
    if not has_slo(summary["rows"]):
        return "Give a workload an slo, and the sweep marks the cheapest point that meets it."
    if best_of(summary) is None:
        return "Widen the grid, or let `cyclebed plan` find the number of machines."
    if best_of(summary) in summary.get("unsure", ()):
        return "That point's verdict is in doubt. `cyclebed run` with these values says why."
    return "`cyclebed run` with these values gives that point's whole report."


def sliders(summary: Table, charts: Table) -> dict[str, Any]:
    """What the page's script needs: each point's place among the values of each key."""
    keys, firsts = varied(summary), {row["point"]: row for row in summary["rows"]}
    return {
        **charts["panels"],
        "values": [list(map(written, summary["vary"][key])) for key in keys],
        "names": list(keys.values()),
        "numbers": {
            ",".join(str(summary["vary"][key].index(row[key])) for key in keys): point
            for point, row in firsts.items()
        },
        "errors": {point: row["error"] for point, row in firsts.items() if row["error"]},
        "first": best_of(summary)
        or max(sound_points(summary["rows"]) or firsts),  # not the baseline
    }


def table_of(summary: Table, rows: list[Table], *, full: bool = False) -> list[dict[str, str]]:
    """Each row's cells by heading, and last its marks. The terminal has room for fewer."""
    point, sound, made = best_of(summary), sound_points(summary["rows"]), []
    is_judged = has_slo(summary["rows"])
    for row in rows:
        marks = [_VERDICTS[row["slo_met"]] if row["status"] == tidy.OK else row["status"]]
        if not is_bad(row) and row["point"] not in sound:
            marks.append("but another workload fails" if marks[0] else "another workload fails")
        elif row["point"] == point:
            marks.append("best" if is_judged else "fastest")
        elif row["on_frontier"]:
            marks.append("frontier")
        made.append(_cells(summary, row, full) | {"": ", ".join(filter(None, marks))})
    return made


def _count(summary: Table) -> str:
    return wording.plural(summary["rows"][-1]["point"] + 1, "point")


def _cells(summary: Table, row: Table, full: bool) -> dict[str, str]:
    frontier = summary["frontiers"][row["workload"]]
    latency, cost = frontier["latency"], frontier["cost"]
    view = view_class(row["kind"])
    made = {short: written(row[key]) for key, short in short_keys(list(summary["vary"])).items()}
    made |= {name(metric): amount(metric, row[metric]) for metric in (view.RATE, latency)}
    if full:
        low_ms, high_ms = (row[column] for column in tidy.ends(latency))
        has_interval = low_ms is not None and row["status"] != tidy.OVERLOADED
        made["95% interval"] = wording.interval((low_ms, high_ms)) if has_interval else ""
    made |= {name(metric): amount(metric, row[metric]) for metric in tidy.times(view, frontier)}
    if full:
        share = row["busiest_utilization"]
        made["busiest"] = f"{row['busiest']}, {wording.percent(share)}" if row["busiest"] else ""
    made[name(cost).replace("requests", "").strip()] = amount(cost, row[cost])
    return made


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
    is_of_cost = has_slo(ran) or any(row["cost_per_hour"] for row in ran)
    if is_of_cost and (unpriced := {row["point"] for row in ran if row["cost_per_hour"] is None}):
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
