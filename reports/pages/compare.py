"""A comparison, for the terminal and the report."""

import math
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from cyclebed.reports import terminal, wording
from cyclebed.reports.analysis import significance
from cyclebed.reports.findings.verdict import Headline
from cyclebed.reports.metric_words import amount, name, written
from cyclebed.reports.summary import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMED, _MOST_PLOTTED = 4, 40
_MEETS, _MAY_MEET, _KEEPS_UP = "meets its SLO", "meets its SLO with a doubt", "keeps up"
_TELLING = ("p99", "cost")  # of many differences, these follow that in throughput
_REAL = (significance.HIGHER, significance.LOWER)


def print_summary(out: Console, summary: Table) -> None:
    labels = [run["label"] for run in summary["runs"]]
    terminal.print_conditions(out, summary.get("conditions", {}))
    terminal.print_headline(out, headline(summary))
    for text in details(summary):
        out.print(text)
    out.print()
    if summary["differences"]:
        table = terminal.table("scenario", *labels)
        for key, values in summary["differences"].items():
            table.add_row(key, *map(written, values))
        out.print(table)
    else:
        out.print("The scenarios are the same.")
    for workload, metrics in sections(summary).items():
        table = terminal.table(workload or "overall", *labels)
        for metric, rows in metrics.items():
            if not metric.endswith(" utilization"):
                table.add_row(name(metric), *map(_cell, rows))
        out.print("", table)
    for text in cautions(summary):
        out.print()
        out.print(text, style="yellow")


def figures(summary: Table) -> dict[str, "Figure | None"]:
    """Each difference that could be judged, against the reach of the noise."""
    from matplotlib.ticker import PercentFormatter  # slow to import

    from cyclebed.reports.plots import style

    rows = [row for row in summary["rows"] if None not in (row["noise"], row["difference_share"])]
    if not (rows := rows[:_MOST_PLOTTED]):
        return {"differences": None}
    is_many = len(summary["runs"]) > 2
    labels = [_subject(summary, row) + f", {row['run']}" * is_many for row in rows]
    figure, axes = style.rows_figure([label[-50:] for label in labels], 0.24)
    for index, row in enumerate(rows):
        share = row["difference_share"]
        reach = math.copysign(row["noise"], share) * abs(share / row["difference"])
        axes.barh(index + 0.5, reach, 0.7, color=style.GREY, alpha=0.25)
        colour = style.BLUE if row["verdict"] in _REAL else style.GREY
        axes.plot((0, share), (index + 0.5,) * 2, "-o", color=colour, markevery=[1], markersize=5)
    axes.axvline(0, color=style.GREY, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel(f"difference from {summary['runs'][0]['label']}")
    return {"differences": figure}


def sections(summary: Table) -> dict[str | None, dict[str, list[Table]]]:
    """The rows by workload and metric, without what is 0 in every run."""
    found: dict[str | None, dict[str, list[Table]]] = {}
    for row in summary["rows"]:
        found.setdefault(row["workload"], {}).setdefault(row["metric"], []).append(row)
    return {
        workload: {k: rows for k, rows in metrics.items() if any(row["value"] for row in rows)}
        for workload, metrics in found.items()
    }


def headline(summary: Table) -> Headline:
    """How the runs fare, if any is judged. Its tone is that of the last."""
    by_state: dict[str, list[str]] = {}
    for run in summary["runs"]:
        by_state.setdefault(_state(run), []).append(run["label"])
    if by_state.keys() == {_KEEPS_UP}:
        return Headline("", verdicts(summary)[0])
    clauses = [
        f"{first} {state}" + "".join(f", as does {label}" for label in others)
        for state, (first, *others) in by_state.items()
    ]
    tones = {_MEETS: "good", _MAY_MEET: "warning", _KEEPS_UP: ""}
    return Headline(tones.get(_state(summary["runs"][-1]), "bad"), f"{', and '.join(clauses)}.")


def _state(run: Table) -> str:
    """Older results have no headline."""
    workloads, tone = run["workloads"].values(), run.get("headline", {}).get("tone")
    if any(each["slo_met"] is False for each in workloads):
        return "misses its SLO"
    if any(each["overloaded"] for each in workloads):
        return "falls behind"
    if tone == "bad":
        return "does not deploy"
    if not any(each["slo_met"] for each in workloads):
        return _KEEPS_UP
    return _MAY_MEET if tone == "warning" else _MEETS


def details(summary: Table) -> list[str]:
    """What follows the headline. Older results have no outcomes."""
    outcomes = [
        f"{run['label']}, {workload}: {each['outcome']}."
        for run in summary["runs"]
        for workload, each in run["workloads"].items()
        if each["slo_met"] is not None and "outcome" in each
    ]
    outcomes += [
        f"{run['label']}: {run['headline']['text']}."
        for run in summary["runs"]
        if _state(run) in (_MAY_MEET, "does not deploy")
    ]
    return [text for text in verdicts(summary) if text != headline(summary).text] + outcomes


def next_step(summary: Table) -> str:
    states = {run["label"]: _state(run) for run in summary["runs"]}
    if meeting := [run for run in summary["runs"] if states[run["label"]] == _MEETS]:
        cheapest = min(meeting, key=lambda run: run.get("cost_per_hour") or math.inf)
        return f"Start from {cheapest['label']}. `cyclebed plan` looks for a cheaper fleet."
    if set(states.values()) != {_KEEPS_UP}:
        return "`cyclebed plan` finds a fleet that copes."
    if any(row["verdict"] == significance.NOISE for row in summary["rows"]):
        return "Longer runs, or replications, may settle what is within the noise."
    return "`cyclebed sweep` shows the values between."


def verdicts(summary: Table) -> list[str]:
    """A sentence for each run after the first."""
    first, *others = summary["runs"]
    said = []
    for run in others:
        rows = [row for row in summary["rows"] if row["run"] == run["label"]]
        real = [row for row in rows if row["verdict"] in _REAL]
        real.sort(key=lambda row: not any(word in row["metric"] for word in _TELLING))
        real.sort(key=lambda row: row["metric"] != "throughput_per_s")
        named = [f"{_subject(summary, row)} {change(row)}" for row in real[:_MOST_NAMED]]
        named += [f"and {len(real) - len(named)} more"] * (len(real) > len(named))
        if real:
            exact = all(row["noise"] == 0 for row in rows if row["noise"] is not None)
            text = f"differs{'' if exact else ' beyond the noise'} in {', '.join(named)}"
        elif all(row["verdict"] == significance.SAME for row in rows):
            text = "is the same in every metric"
        elif any(row["verdict"] == significance.NOISE for row in rows):
            text = "has no difference that is known to exceed the noise"
        else:
            text = "has no difference that can be judged"
        said.append(f"Against {first['label']}, {run['label']} {text}.")
    return said


def cautions(summary: Table) -> list[str]:
    said = []
    for run in summary["runs"]:
        for workload, each in run["workloads"].items():
            if each["overloaded"]:
                said.append(f"In {run['label']}, {workload} is overloaded.")
        said += [f"In {run['label']}: {text}" for text in run["warnings"]]
    return [*said, *summary["notes"]]


def value(row: Table) -> str:
    return amount(row["metric"], row["value"])


def interval(row: Table) -> str:
    is_shown = row["metric"].endswith("_ms") and row["low"] != row["high"]
    return wording.interval((row["low"], row["high"])) if is_shown else ""


def change(row: Table) -> str:
    if not row["difference"]:
        return ""
    share, sign = row["difference_share"], "+" if row["difference"] > 0 else "-"
    if share is None:
        return sign + amount(row["metric"], abs(row["difference"]))
    return f"{sign}{wording.percent(abs(share))}" if abs(share) >= 0.001 else "under 0.1%"


def judgement(row: Table) -> str:
    if row["verdict"] == significance.BASELINE.verdict:
        return ""
    return str(row["verdict"]) + f": {row['reason']}" * bool(row["reason"])


def is_real(row: Table) -> bool:
    return row["verdict"] in _REAL


def _subject(summary: Table, row: Table) -> str:
    is_needed = row["workload"] and any(len(run["workloads"]) > 1 for run in summary["runs"])
    return f"{row['workload']} " * bool(is_needed) + name(row["metric"])


def _cell(row: Table) -> Text:
    remark = " ".join(filter(None, (change(row), judgement(row))))
    return Text.assemble(value(row), (f"  {remark}".rstrip(), "bold" if is_real(row) else "dim"))
