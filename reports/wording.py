"""How the terminal and the HTML report both put a result."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cyclebed.reports.metrics.requests import (
    bounds_on,
    is_over_capacity,
    load_share,
    measures,
    shown,
)
from cyclebed.reports.metrics.resources import KindUse
from cyclebed.reports.summary import (
    RunSummary,
    ShareBound,
    Statistics,
    Table,
    TimeBound,
    WorkloadSummary,
    is_profile,
)
from cyclebed.sim.units import MS, SECOND, format_span, format_time, significant, ticks

WITHIN = "95% within"
NOTHING_VARIED = "The run used no figure that --explain varies. `sweep --vary` takes any."

_ACRONYMS = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL"}
_SUMMED = ("time_ms", "macs", "traffic_bytes")


def time_ms(value_ms: float | None) -> str:
    return "n/a" if value_ms is None else format_time(value_ms * MS)


def interval(ends_ms: Sequence[float | None]) -> str:
    low_ms, high_ms = ends_ms
    if high_ms is not None and time_ms(low_ms) == time_ms(high_ms):
        return time_ms(low_ms)
    if high_ms is None:
        return f"{time_ms(low_ms)} or more"
    return f"{time_ms(low_ms)} to {time_ms(high_ms)}"


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    if 0 < dollars < 0.1:
        return f"${significant(dollars)}"
    return f"${dollars:,.{0 if dollars >= 100 else 2}f}"


def stage(name: str) -> str:
    return " ".join(_ACRONYMS.get(word, word) for word in name.split("_"))


def stages(breakdown_ms: Mapping[str, float]) -> str:
    return ", ".join(f"{stage(name)} {time_ms(ms)}" for name, ms in breakdown_ms.items() if ms)


def setting(summary: RunSummary) -> str:
    """The machines and the length of a run, or the options of a profile."""
    if is_profile(summary):
        shapes = (
            f"{name} {'x'.join(map(str, shape))}" for name, shape in summary["inputs"].items()
        )
        return f"One call on {summary['runs_on']}: {', '.join(shapes)}"
    runs, per_hour = summary["scenario"].get("replications", 1), summary["cost"]["per_hour"]
    length = format_time(summary["simulated_s"] * SECOND) + (f", {runs} times" if runs > 1 else "")
    cost = "cost unknown" if per_hour is None else f"{money(per_hour)} an hour"
    return f"{fleet(summary['machines'])} for {length}, {cost}"


def caveat(summary: Table) -> str:
    """What must be read before any figure of a result or a plan."""
    for each in summary.get("accuracy") or ():
        if ends := each.get("range"):
            span = f"{ends[0]:g} to {ends[1]:g} times as long as shown"
            if latency_ms := summary.get("latency_ms"):
                span = interval([latency_ms * end for end in ends])
            return (
                f"A rough guess: a call may take {span}. The network is known only by its MACs and "
                "parameters, which nearly always gives too short a time."
            )
    return ""


def warnings(summary: RunSummary) -> list[str]:
    """For a study to pass on, as it does not keep the run's own first line."""
    return [*filter(None, [caveat(summary)]), *summary["warnings"]]


def fleet(machines: Mapping[str, Table]) -> str:
    def group(each: Table) -> str:
        if each.get("mean_count", each["count"]) == each["count"]:
            return f"{each['count']:,} x {each['type']}"
        return f"{significant(each['mean_count'])} x {each['type']} (at most {each['peak_count']})"

    return ", ".join(map(group, machines.values()))


def worst(each: Table) -> str:
    """A workload's `worst_interval`."""
    when = (format_time(each[key] * SECOND) for key in ("start_s", "end_s"))
    return f"{stage(each['statistic'])} {time_ms(each['value_ms'])} from {' to '.join(when)}"


def reasons(workload: WorkloadSummary) -> str:
    retries = workload.get("retries", 0)
    counts = {**workload["reasons"], "retry" if retries == 1 else "retries": retries}
    return ", ".join(_reason(reason, count) for reason, count in counts.items() if count)


def _reason(reason: str, count: int) -> str:
    if too_long := re.fullmatch(r"longer than (\d+)", reason):
        requests = "1 request was" if count == 1 else f"{count:,} requests were"
        return f"{requests} longer than {int(too_long[1]):,} tokens"
    return f"{count:,} {reason}"


def verdict(workload: WorkloadSummary) -> str:
    """Whether the SLO was met, with each bound."""
    if workload["slo_met"] is None:
        return ""
    telling = {name: x for name, x in workload["slo"].items() if x.get("value_share") != 0}
    bounds = [bound_text(stage(name), x) for name, x in (telling or workload["slo"]).items()]
    if is_over_capacity(workload):
        bounds.append(f"the load is {percent(load_share(workload) or 0)} of the capacity")
    elif workload["overloaded"]:
        bounds.append("the queue was still growing")
    since = f" since {workload['end_to_end']['since']}" if "end_to_end" in workload else ""
    return f"SLO{since} {'met' if workload['slo_met'] else 'missed'}: {'; '.join(bounds)}"


def bound_text(name: str, bound: TimeBound | ShareBound) -> str:
    if "bound_share" in bound:
        return f"{percent(bound['value_share'])} {name} against {percent(bound['bound_share'])}"
    if bound["value_ms"] is None:
        return f"too few completed for a {name} within {time_ms(bound['bound_ms'])}"
    return f"{name} {time_ms(bound['value_ms'])} against {time_ms(bound['bound_ms'])}"


def busy(use: KindUse) -> str:
    """A soft kernel is only ever held: its work is done by a hardware CU."""
    return "" if use.kind == "soft_kernel" else percent(use.mean)


def part(use: KindUse) -> str:
    """A full bank is no full memory, so the label says when some are idle."""
    some = use.kind in ("hbm", "ddr") and use.number < use.among
    return use.label + f", {use.number:,} of {use.among:,} in use" * some


def rate(per_s: float) -> str:
    if per_s >= 1 or not per_s:
        return f"{significant(per_s)} a second"
    if per_s >= 1 / 60:
        return f"{significant(per_s * 60)} a minute"
    return f"{significant(per_s * 3600)} an hour"


def times(factor: float) -> str:
    return f"{factor:,.{2 if factor < 1.1 else 1 if factor < 10 else 0}f}"


def written_ms(written: str) -> float:
    """A time as a scenario has it."""
    return ticks(written) / MS


def faults(summary: RunSummary) -> Iterator[str]:
    """Each fault, and what it did to each workload. Older results do not say that."""
    workloads = summary["workloads"]
    for index, table in enumerate(summary["scenario"].get("faults", ())):
        what = {
            "down": "goes down",
            "slow": f"becomes {table.get('factor') or 1:g} times slower",
            "xrm-restart": "restarts its XRM daemon",
            "power": "is refused power",
        }.get(table["kind"], table["kind"])
        length = f", for {table['duration']}" if table.get("duration") else ", for good"
        effects = [
            _effect(name, each, effect, ends=bool(table.get("duration")))
            for name, each in workloads.items()
            if "faults" in each and (effect := each["faults"][index])["peak"]
        ]
        yield " ".join([f"At {table['at']}, {table['target']} {what}{length}.", *effects])


def _effect(name: str, workload: WorkloadSummary, effect: Table, *, ends: bool) -> str:
    held = {True: "held its SLO", False: "missed its SLO", None: "served on"}[effect["slo_held"]]
    if lost := effect["lost_share"]:
        held = (
            f"lost {percent(lost)}"
            if effect["slo_held"] is None
            else f"{held} and lost {percent(lost)}"
        )
    text = f"During that, {name} {held}."
    if effect["peak"]["value_ms"] is not None and "streams_running" not in workload:
        text += f" Its peak was {worst(effect['peak'])}."
    if not (ends and "recovery_s" in effect):
        return text
    if (recovery_s := effect["recovery_s"]) is None:
        return f"{text} It had not recovered by the next fault, or the run's end."
    when = f"{format_time(recovery_s * SECOND)} after" if recovery_s else "as soon as"
    return f"{text} It recovered {when} the fault ended."


def traffic(about: Table) -> list[str]:
    """How a trace or a profile was read: one line, and then the notes."""
    dropped = ", ".join(f"{count:,} {why}" for why, count in about.get("dropped", {}).items())
    rows = plural(about.get("rows", 0), "row") + (f" (dropped: {dropped})" if dropped else "")
    if "file" not in about:  # which older results lack
        return [f"The traffic comes from a file of {rows}.", *about.get("notes", ())]
    levels = [
        f"{stat} {significant(about[stat + key])}{unit}"
        for stat in ("mean", "peak")
        for key, unit in (("_per_s", "/s"), ("", ""))
        if stat + key in about
    ]
    if over_s := about.get("peak_over_s"):
        levels[-1] += f" over {format_span(over_s * SECOND)}"
    read = f"{about['file']}: {rows} over {format_span(about['span_s'] * SECOND)}"
    return [", ".join([f"Read {read}", f"as {about['unit']}", *levels]) + ".", *about["notes"]]


def change(explained: Table, each: Table) -> tuple[str, str, str, str]:
    """One row of `run --explain`: what is made better, how, the outcome and the gain."""
    several = len({other["group"] for other in explained["changes"]}) > 1
    gain = each["gain"]
    return (
        each["resource"] + (f" of {each['group']}" if several and "workload" not in each else ""),
        ", ".join(f"{key} = {value}" for key, value in each["set"].items()),
        explained_value(explained, each["after"]),
        "n/a" if gain is None else f"{gain:+.1%}" + ", within noise" * (not each["beyond_noise"]),
    )


def explained_value(explained: Table, value: float | None) -> str:
    unit = explained["unit"]
    if value is None or unit == "ms":
        return time_ms(value)
    return f"{significant(value)}{' ' * (not unit.startswith('/'))}{unit}"


def statistics(values_ms: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {time_ms(ms)}" for name, ms in values_ms.items())


def timings(workload: WorkloadSummary) -> Iterator[tuple[str, Statistics, Table]]:
    """Each time that is measured of a request: its label, its statistics, and some intervals.

    Those are of the mean, and of what the SLO bounds or else the p99.
    """
    sources: dict[str, Table] = {"": workload}
    if whole := workload.get("end_to_end"):
        sources[f" since {whole['since']}"] = {**whole, "slo": workload["slo"]}
    for since, source in sources.items():
        for name in measures(source):
            values_ms, intervals_ms = shown(source, name)
            asked = ("mean", *(bounds_on(source, name) or ["p99"]))
            yield stage(name) + since, values_ms, {x: intervals_ms.get(x) for x in asked}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def intervals(ends_ms: Mapping[str, Sequence[float | None] | None]) -> str:
    return ", ".join(f"{name} {interval(ends)}" for name, ends in ends_ms.items() if ends)


def counts(workload: WorkloadSummary, rejected: str = "rejected") -> str:
    others = {
        rejected: workload["rejected"],
        "failed": workload["failed"],
        "in flight": workload["in_flight"],
    }
    completed = f"{workload['completed']:,} of {workload['offered']:,} completed"
    return ", ".join([completed, *(f"{n:,} {word}" for word, n in others.items() if n)])


def slowest(operators: Sequence[Table], most: int) -> list[dict[str, Any]]:
    """The operators that take longest, with the twins of repeated layers added up in one row."""
    twins: dict[object, list[Table]] = {}
    for row in operators:
        key = re.sub(r"\d+", "", row["name"]), row["kind"], tuple(row["shape"]), row["macs"]
        twins.setdefault(key, []).append(row)
    rows = [
        {
            **first,
            "first": first["name"],
            "name": first["name"].partition(";")[0]
            + (f" and {len(others)} like it" if others else ""),
            **{key: sum(row[key] for row in (first, *others)) for key in _SUMMED},
            "busy_ms": {
                unit: sum(row["busy_ms"][unit] for row in (first, *others))
                for unit in first["busy_ms"]
            },
        }
        for first, *others in twins.values()
    ]
    return sorted(rows, key=lambda row: -row["time_ms"])[:most]
