"""The short summary that a command prints."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from cyclebed.reports import wording
from cyclebed.reports.findings import parallel, stalls, verdict
from cyclebed.reports.metrics.resources import by_kind
from cyclebed.sim.text import printable
from cyclebed.sim.units import format_count, format_size, significant

_BAR_WIDTH = 24
_TOP_OPERATORS = 8


class _Console(Console):
    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for text, style, control in super().render(renderable, options):
            yield Segment(text if control else printable(text), style, control)


def console(*, stderr: bool = False) -> Console:
    """One that prints users' names as they are, never as markup or as control codes."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(*headers: str, right: tuple[str, ...] = ()) -> Table:
    made = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for header in headers:
        made.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return made


def print_run(out: Console, summary: Mapping[str, Any]) -> None:
    _heading(out, summary)
    for name, workload in summary["workloads"].items():
        out.print()
        colour = "green" if workload["slo_met"] else "red"
        out.print(Text.assemble((name, "bold"), "  ", (wording.verdict(workload), colour)))
        (_print_streams if "ladders" in workload else _print_requests)(out, workload)
    parallel.print_parallel(out, summary)
    _utilization(out, summary)
    _explained(out, summary)
    _closing(out, summary)


def print_profile(out: Console, summary: Mapping[str, Any]) -> None:
    _heading(out, summary)
    out.print()
    rows = table("", "")
    if summary.get("ttft_ms"):
        for measure in ("ttft", "tpot"):
            rows.add_row(
                wording.stage(measure), Text(wording.time_ms(summary[f"{measure}_ms"]), "bold")
            )
    elif summary["latency_ms"]:
        rows.add_row("latency", Text(wording.time_ms(summary["latency_ms"]), "bold"))
        rows.add_row("spent in", _stages(summary["breakdown_ms"]))
    rows.add_row(
        "work",
        f"{format_count(summary['macs'])} MACs, {format_count(summary['params'])} parameters",
    )
    memory = (
        f"{format_size(summary['memory_bytes'])} of {format_size(summary['memory_limit_bytes'])}"
    )
    rows.add_row("memory", f"{memory}: {'fits' if summary['fits'] else 'does not fit'}")
    out.print(rows)
    _utilization(out, summary)
    if summary["operators"]:
        out.print()
        rows = table(
            "slowest operators",
            "kind",
            "time",
            "MACs",
            "traffic",
            "busiest",
            right=("time", "MACs", "traffic"),
        )
        for row in wording.slowest(summary["operators"], _TOP_OPERATORS):
            sizes = format_count(row["macs"]), format_size(row["traffic_bytes"])
            rows.add_row(
                row["name"], row["kind"], wording.time_ms(row["time_ms"]), *sizes, row["bound"]
            )
        out.print(rows)
    stalls.print_stalls(out, summary)
    _closing(out, summary)


def _print_requests(out: Console, workload: Mapping[str, Any]) -> None:
    rows = table("", "")
    rows.add_row("  frames" if "fps" in workload else "  requests", wording.counts(workload))
    rows.add_row("  throughput", wording.throughput(workload))
    if "output_tokens" in workload:
        rows.add_row("  tokens", wording.tokens(workload))
    if workload["completed"]:
        for name, metrics, measure in wording.timings(workload):
            rows.add_row(f"  {name}", wording.statistics(metrics[f"{measure}_ms"]))
            if intervals := wording.intervals(metrics[f"{measure}_ci_ms"]):
                rows.add_row("  95% within", Text(intervals, "dim"))
        rows.add_row("  spent in", _stages(workload["breakdown_ms"]))
    if workload["worst_interval"]:
        rows.add_row("  worst stretch", wording.worst(workload))
    if reasons := wording.reasons(workload):
        rows.add_row("  trouble", reasons)
    out.print(rows)


def _print_streams(out: Console, workload: Mapping[str, Any]) -> None:
    running, rows = workload["streams_running"], table("", "")
    rows.add_row("  streams", wording.streams(workload))
    rows.add_row(
        "  running", f"{significant(running['mean'])} on average, {running['peak']:,} at most"
    )
    if workload["frames"]:
        rows.add_row(
            "  frames", f"{workload['frames']:,}, of which {workload['late_frames']:,} late"
        )
        rows.add_row("  frame latency", wording.statistics(workload["frame_latency_ms"]))
    if workload["waits"]:
        rows.add_row("  wait", wording.statistics(workload["wait_ms"]))
    if workload["stranded_share"] is not None:
        rows.add_row("  stranded", f"{wording.percent(workload['stranded_share'])} of capacity")
    out.print(rows)
    out.print()
    rows = table("  ladder", "admitted", "rejected", "limit hit", right=("admitted", "rejected"))
    for name, each in workload["ladders"].items():
        rows.add_row(
            f"  {name}", f"{each['admitted']:,}", f"{each['rejected']:,}", wording.shortages(each)
        )
    out.print(rows)


def _heading(out: Console, summary: Mapping[str, Any]) -> None:
    out.print(summary["scenario"]["name"], style="bold")
    out.print(wording.setting(summary))


def _stages(breakdown_ms: Mapping[str, float]) -> str:
    return ", ".join(
        f"{wording.stage(name)} {wording.time_ms(ms)}" for name, ms in breakdown_ms.items() if ms
    )


def _utilization(out: Console, summary: Mapping[str, Any]) -> None:
    full, empty = ("#", ".") if out.options.ascii_only else ("█", "░")
    for group, kinds in by_kind(summary["resources"]).items():
        out.print()
        reservable = any(use.reserved is not None for use in kinds)
        figures = ("busy", "reserved") if reservable else ("mean",)
        title = "utilization" if "operators" in summary else f"utilization of {group}"
        rows = table(title, "", *figures, right=figures)
        for use in kinds:
            filled = round(use.mean * _BAR_WIDTH)
            bar = Text.assemble((full * filled, "blue"), (empty * (_BAR_WIDTH - filled), "dim"))
            reserved = [] if use.reserved is None else [wording.percent(use.reserved)]
            rows.add_row(f"  {wording.part(use)}", bar, wording.busy(use), *reserved)
        out.print(rows)


def _explained(out: Console, summary: Mapping[str, Any]) -> None:
    if explained := summary.get("explain"):
        before = wording.explained_value(explained, explained["before"])
        out.print()
        out.print(f"What would help most: the {explained['metric']} is {before} as things are")
        rows = table("  made better", "by setting", "gives", "gain", right=("gives",))
        for each in explained["changes"]:
            resource, *rest = wording.change(explained, each)
            rows.add_row(f"  {resource}", *rest, style="" if each["beyond_noise"] else "dim")
        out.print(rows)


def _closing(out: Console, summary: Mapping[str, Any]) -> None:
    out.print()
    for fault in summary["scenario"].get("faults", ()):
        out.print(wording.fault(fault))
    for finding in summary["findings"]:
        out.print(finding["text"])
    if "operators" not in summary and summary["cost"]["per_hour"] is not None:
        out.print(f"Cost: {verdict.cost(summary)}")
    if failed := sum(calls["failed"] for calls in summary["api_calls"].values()):
        out.print(
            f"{wording.plural(round(failed), 'API call')} failed; the report says why.", style="red"
        )
    for text in verdict.accuracy(summary):
        out.print(text, style="dim")
    if assumed := len(summary["assumptions"]):
        out.print(
            f"Assumed figures used: {assumed}. The report and --json list them.",
            style="dim",
        )
