"""The short summary that a command prints."""

from collections.abc import Iterable, Mapping

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.table import Table as Grid
from rich.text import Text

from cyclebed.reports import conditions, wording
from cyclebed.reports.findings import parallel, verdict
from cyclebed.reports.metrics.resources import by_kind
from cyclebed.reports.summary import ProfileSummary, RunSummary, Table, is_profile
from cyclebed.reports.views import View, view_of
from cyclebed.reports.wording import percent, time_ms
from cyclebed.sim.text import printable
from cyclebed.sim.units import format_count, format_size, significant

MOST_DESCRIBED = 4

_BAR_WIDTH = 24
_TOP_OPERATORS, _TOP_LINES = 8, 12


class _Console(Console):
    def render(
        self, renderable: RenderableType, options: ConsoleOptions | None = None
    ) -> Iterable[Segment]:
        for text, style, control in super().render(renderable, options):
            yield Segment(text if control else printable(text), style, control)


def console() -> Console:
    """One that prints users' names as they are, never as markup or as control codes."""
    return _Console(markup=False, emoji=False, highlight=False)


def table(*headers: str, right: tuple[str, ...] = ()) -> Grid:
    made = Grid(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    for header in headers:
        made.add_column(header, justify="right" if header in right else "left", overflow="fold")
    return made


def print_run(out: Console, summary: RunSummary) -> None:
    _heading(out, summary)
    if (headline := verdict.headline(summary)).tone == "warning" or len(summary["workloads"]) > 1:
        print_headline(out, headline)
    for name, workload in summary["workloads"].items():
        out.print()
        colour = "green" if workload["slo_met"] else "red"
        out.print(Text.assemble((name, "bold"), "  ", (wording.verdict(workload), colour)))
        _workload(out, view_of(workload))
    if summary.get("parallel"):
        _parallel(out, summary)
    _utilization(out, summary)
    _explained(out, summary)
    _closing(out, summary)


def print_profile(out: Console, summary: ProfileSummary) -> None:
    _heading(out, summary)
    out.print()
    rows = table("", "")
    if summary.get("ttft_ms"):
        rows.add_row("TTFT", Text(time_ms(summary["ttft_ms"]), "bold"))
        rows.add_row("TPOT", Text(time_ms(summary["tpot_ms"]), "bold"))
    elif summary["latency_ms"]:
        rows.add_row("latency", Text(time_ms(summary["latency_ms"]), "bold"))
        rows.add_row("spent in", wording.stages(summary["breakdown_ms"]))
    macs, params = format_count(summary["macs"]), format_count(summary["params"])
    rows.add_row("work", f"{macs} MACs, {params} parameters")
    needed, limit = format_size(summary["memory_bytes"]), format_size(summary["memory_limit_bytes"])
    rows.add_row("memory", f"{needed} of {limit}: {'fits' if summary['fits'] else 'does not fit'}")
    out.print(rows)
    if stages := summary.get("stages"):
        columns = ("calls", "cores", "a call", "MACs")
        rows = table("stage", *columns, right=columns)
        for each in stages:
            counts = f"{each['calls']:,}", str(each["cores"])
            rows.add_row(
                each["name"], *counts, time_ms(each["call_ms"]), format_count(each["macs"])
            )
        out.print("", rows)
    _utilization(out, summary)
    if summary["operators"]:
        out.print()
        figures = ("time", "MACs", "traffic")
        rows = table("slowest operators", "kind", *figures, "busiest", right=figures)
        for row in wording.slowest(summary["operators"], _TOP_OPERATORS):
            sizes = format_count(row["macs"]), format_size(row["traffic_bytes"])
            rows.add_row(row["name"], row["kind"], time_ms(row["time_ms"]), *sizes, row["bound"])
        out.print(rows)
    if "kernel" in summary:
        _stalls(out, summary["kernel"])
    _closing(out, summary)


def _workload(out: Console, view: View) -> None:
    rows = table("", "")
    for label, text in view.rows():
        rows.add_row(f"  {label}", Text(text, "dim") if label == wording.WITHIN else text)
    out.print(rows)
    if cells := view.table():
        first, *others = cells[0]
        numbers = tuple(name for name in others if isinstance(cells[0][name], int))
        rows = table(f"  {first}", *others, right=numbers)
        for row in cells:
            texts = (f"{row[name]:,}" if name in numbers else str(row[name]) for name in others)
            rows.add_row(f"  {row[first]}", *texts)
        out.print("", rows)


def _parallel(out: Console, summary: RunSummary) -> None:
    """TVM's parallel launches: a row for each kernel and number of tasks."""
    figures = ("tasks", "mean", "overhead", "imbalance", "speed-up", "efficiency")
    rows = table("kernel", *figures, right=figures)
    for each in summary["parallel"]:
        ratios = ["n/a"] * 3
        if each["efficiency"] is not None:
            speed_up = significant(each["speed_up"])
            ratios = [percent(each["imbalance"]), speed_up, percent(each["efficiency"])]
        times = time_ms(each["mean_ms"]), time_ms(each["overhead_ms"])
        rows.add_row(parallel.title(each, summary), str(each["num_task"]), *times, *ratios)
    out.print("", rows)


def _stalls(out: Console, kernel: Table) -> None:
    """A tile kernel's stalls: a row for each engine and DMA queue, and for each line."""
    figures = ("busy", *kernel["streams"][0]["stalls_ms"])
    rows = table("stalls by cause", *figures, right=figures)
    for stream in kernel["streams"]:
        times_ms = stream["busy_ms"], *stream["stalls_ms"].values()
        rows.add_row(f"  {stream['name']}", *(time_ms(ms) if ms else "-" for ms in times_ms))
    out.print("", rows)

    figures = ("count", "busy", "stalled")
    rows = table("stalls by line", "does", *figures, "mostly for", right=figures)
    longest = sorted(kernel["lines"], key=lambda line: -line["busy_ms"] - line["stalled_ms"])
    for line in kernel["lines"]:
        if line in longest[:_TOP_LINES]:
            rows.add_row(
                f"  {line['where']}",
                line["instruction"],
                f"{line['count']:,}",
                time_ms(line["busy_ms"]),
                time_ms(line["stalled_ms"]) if line["waits"] else "-",
                line["waits"][0]["for"] if line["waits"] else "",
            )
    out.print("", rows)
    if left_out := longest[_TOP_LINES:]:
        out.print(f"  The report and --json have {len(left_out)} more.", style="dim")


def print_caveat(out: Console, summary: Table) -> None:
    if caveat := wording.caveat(summary):
        out.print(caveat, style="yellow", soft_wrap=True)


def print_headline(out: Console, headline: verdict.Headline) -> None:
    colours = {"good": "green", "warning": "yellow", "bad": "red"}
    out.print(headline.text, style=colours.get(headline.tone, "bold"))


def print_conditions(out: Console, said: Mapping[str, str]) -> None:
    for name, text in list(said.items())[:MOST_DESCRIBED]:
        out.print(f"{name}: {text}", style="dim")


def _heading(out: Console, summary: RunSummary) -> None:
    print_caveat(out, summary)
    out.print(summary["scenario"]["name"], style="bold")
    out.print(wording.setting(summary))
    if not is_profile(summary):
        print_conditions(out, conditions.of(summary["scenario"]))
    for workload in summary["workloads"].values():
        if "traffic" in workload:
            out.print(wording.traffic(workload["traffic"])[0], soft_wrap=True)


def _utilization(out: Console, summary: RunSummary) -> None:
    full, empty = ("#", ".") if out.options.ascii_only else ("█", "░")
    for group, kinds in by_kind(summary["resources"]).items():
        out.print()
        reservable = any(use.reserved is not None for use in kinds)
        figures = ("busy", "reserved") if reservable else ("mean",)
        title = "utilization" if is_profile(summary) else f"utilization of {group}"
        rows = table(title, "", *figures, right=figures)
        for use in kinds:
            filled = round(use.mean * _BAR_WIDTH)
            bar = Text.assemble((full * filled, "blue"), (empty * (_BAR_WIDTH - filled), "dim"))
            reserved = [] if use.reserved is None else [percent(use.reserved)]
            rows.add_row(f"  {wording.part(use)}", bar, wording.busy(use), *reserved)
        out.print(rows)


def _explained(out: Console, summary: RunSummary) -> None:
    if explained := summary.get("explain"):
        before = wording.explained_value(explained, explained["before"])
        out.print()
        out.print(f"What would help most: the {explained['metric']} is {before} as things are")
        rows = table("  changed", "by setting", "gives", "gain", right=("gives",))
        for each in explained["changes"]:
            resource, *rest = wording.change(explained, each)
            rows.add_row(f"  {resource}", *rest, style="" if each["beyond_noise"] else "dim")
        out.print(rows if explained["changes"] else f"  {wording.NOTHING_VARIED}")


def _closing(out: Console, summary: RunSummary) -> None:
    out.print()
    for text in wording.faults(summary):
        out.print(text)
    next_step = "" if is_profile(summary) else verdict.next_step(summary)
    for finding in summary["findings"]:
        if finding["text"] != next_step:
            out.print(finding["text"])
    if next_step:
        out.print(f"Next: {next_step}")
    if not is_profile(summary) and summary["cost"]["per_hour"] is not None:
        out.print(f"Cost: {verdict.cost(summary)}")
    if failed := sum(calls["failed"] for calls in summary["api_calls"].values()):
        out.print(
            f"{wording.plural(round(failed), 'API call')} failed; the report says why.", style="red"
        )
    for text in verdict.accuracy(summary):
        out.print(text, style="dim")
    if assumed := len(summary["assumptions"]):
        out.print(f"Assumed figures used: {assumed}. The report and --json list them.", style="dim")
