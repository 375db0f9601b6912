"""How the terminal and the HTML report both put a result."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from cyclebed.reports.resources import KindUse
from cyclebed.sim.units import MS, SECOND, format_time, significant

_SUMMED = ("time_ms", "macs", "traffic_bytes")


def time_ms(value_ms: float | None) -> str:
    return "n/a" if value_ms is None else format_time(value_ms * MS)


def interval(ends_ms: Sequence[float | None]) -> str:
    low_ms, high_ms = ends_ms
    if high_ms is None:
        return f"{time_ms(low_ms)} or more"
    return f"{time_ms(low_ms)} to {time_ms(high_ms)}"


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "<0.1%"
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def stage(name: str) -> str:
    return name.replace("_", " ")


def cost(summary: Mapping[str, Any]) -> str:
    per_hour = summary["cost"]["per_hour"]
    return "cost unknown" if per_hour is None else f"{per_hour:,.2f} an hour"


def setting(summary: Mapping[str, Any]) -> str:
    """The machines and the length of a run, or the options of a profile."""
    if "operators" in summary:
        shapes = (
            f"{name} {'x'.join(map(str, shape))}" for name, shape in summary["inputs"].items()
        )
        return f"One call on {summary['runs_on']}: {', '.join(shapes)}"
    runs = summary["scenario"].get("replications", 1)
    length = format_time(summary["simulated_s"] * SECOND) + f", {runs} times" * (runs > 1)
    return f"{fleet(summary['machines'])} for {length}, {cost(summary)}"


def fleet(machines: Mapping[str, Mapping[str, Any]]) -> str:
    def group(each: Mapping[str, Any]) -> str:
        if each.get("mean_count", each["count"]) == each["count"]:
            return f"{each['count']:,} x {each['type']}"
        return f"{significant(each['mean_count'])} x {each['type']} (at most {each['peak_count']})"

    return ", ".join(map(group, machines.values()))


def worst(workload: Mapping[str, Any]) -> str:
    each = workload["worst_interval"]
    when = (format_time(each[key] * SECOND) for key in ("start_s", "end_s"))
    return f"{stage(each['statistic'])} {time_ms(each['value_ms'])} from {' to '.join(when)}"


def reasons(workload: Mapping[str, Any]) -> str:
    counts = {**workload["reasons"], "retries": workload.get("retries", 0)}
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)


def verdict(workload: Mapping[str, Any]) -> str:
    """Whether the SLO was met, with each bound."""
    if workload["slo_met"] is None:
        return ""
    bounds = [
        _bound(stage(name), each)
        for name, each in workload["slo"].items()
        if each.get("value_share") != 0 or len(workload["slo"]) == 1
    ]
    bounds += ["the queue was still growing"] * workload["overloaded"]
    since = f" since {workload['end_to_end']['since']}" if "end_to_end" in workload else ""
    return f"SLO{since} {'met' if workload['slo_met'] else 'missed'}: {'; '.join(bounds)}"


def _bound(name: str, bound: Mapping[str, Any]) -> str:
    if "bound_share" in bound:
        return f"{percent(bound['value_share'])} {name} against {percent(bound['bound_share'])}"
    if bound["value_ms"] is None:
        return f"too few completed for a {name} within {time_ms(bound['bound_ms'])}"
    return f"{name} {time_ms(bound['value_ms'])} against {time_ms(bound['bound_ms'])}"


def busy(use: KindUse) -> str:
    """A soft kernel is only ever held: its work is done by a hardware CU."""
    return "" if use.kind == "soft_kernel" else percent(use.mean)


def streams(workload: Mapping[str, Any]) -> str:
    waiting = f", {workload['waiting']:,} still waiting" * bool(workload["waiting"])
    return (
        f"{workload['admitted']:,} of {workload['offered']:,} admitted, {workload['rejected']:,} "
        f"rejected ({percent(workload['rejected_share'])}){waiting}"
    )


def shortages(streams: Mapping[str, Any]) -> str:
    """Why the streams of a workload, or of one of its ladders, were rejected."""
    return ", ".join(
        f"{count:,} for {name}" for name, count in streams["rejected_by_resource"].items()
    )


def statistics(values_ms: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {time_ms(ms)}" for name, ms in values_ms.items())


def throughput(workload: Mapping[str, Any]) -> str:
    if "fps" in workload:
        return f"{significant(workload['achieved_fps'])} of {significant(workload['fps'])} fps"
    return f"{significant(workload['throughput_per_s'])}/s"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def intervals(ends_ms: Mapping[str, Sequence[float | None] | None]) -> str:
    return ", ".join(
        f"{name} {interval(ends)}" for name in ("mean", "p99") if (ends := ends_ms[name])
    )


def counts(workload: Mapping[str, Any]) -> str:
    names = {"rejected": "dropped" if "fps" in workload else "rejected"}
    others = [
        f"{workload[key]:,} {names.get(key) or stage(key)}"
        for key in ("rejected", "failed", "in_flight")
        if workload[key]
    ]
    return ", ".join([f"{workload['completed']:,} of {workload['offered']:,} completed", *others])


def slowest(operators: Sequence[Mapping[str, Any]], most: int) -> list[dict[str, Any]]:
    """The operators that take longest, with the twins of repeated layers added up in one row."""
    twins: dict[object, list[Mapping[str, Any]]] = {}
    for row in operators:
        key = re.sub(r"\d+", "", row["name"]), row["kind"], tuple(row["shape"]), row["macs"]
        twins.setdefault(key, []).append(row)
    rows = [
        {
            **first,
            "name": first["name"].partition(";")[0]
            + (f" and {len(others)} like it" if others else ""),
            **{key: sum(row[key] for row in (first, *others)) for key in _SUMMED},
        }
        for first, *others in twins.values()
    ]
    return sorted(rows, key=lambda row: -row["time_ms"])[:most]
