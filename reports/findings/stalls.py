"""What a kernel's instructions waited for: the tables for the terminal, and what they show."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from cyclebed.reports.findings.finding import Finding
from cyclebed.reports.wording import percent, time_ms
from cyclebed.sim.units import format_size

if TYPE_CHECKING:
    from rich.console import Console

_TOP_LINES = 12
_WORTH_SAYING = 0.1
_GOOD_EFFICIENCY = 0.75


def print_stalls(out: "Console", summary: Mapping[str, Any]) -> None:
    """A row for each engine and DMA queue, and for each line. Nothing, unless it is a kernel."""
    from cyclebed.reports.terminal import table  # which imports this module

    kernel = summary.get("kernel")
    if not kernel:
        return
    figures = ("busy", *kernel["streams"][0]["stalls_ms"])
    rows = table("stalls by cause", *figures, right=figures)
    for stream in kernel["streams"]:
        times_ms = stream["busy_ms"], *stream["stalls_ms"].values()
        rows.add_row(f"  {stream['name']}", *(time_ms(ms) if ms else "-" for ms in times_ms))
    out.print()
    out.print(rows)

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
    out.print()
    out.print(rows)
    if left_out := longest[_TOP_LINES:]:
        out.print(f"  The report and --json have {len(left_out)} more.", style="dim")


def findings(kernel: Mapping[str, Any]) -> Iterator[Finding]:
    """The longest stall of the busiest engine, and slow transfers."""
    whole_ms, lines = kernel["time_ms"], kernel["lines"]
    engines = [stream for stream in kernel["streams"] if stream["unit"] != "dma"]
    engine = max(engines or kernel["streams"], key=lambda stream: stream["busy_ms"])
    noun = "queue" if engine["unit"] == "dma" else "engine"
    text = (
        f"The kernel runs for {time_ms(whole_ms)}, and the {engine['name']} {noun} is busy for "
        f"{percent(engine['busy_ms'] / whole_ms)} of that."
    )
    stalled = [line for line in lines if line["stream"] == engine["name"] and line["waits"]]
    if line := max(stalled, key=lambda line: line["waits"][0]["time_ms"], default=None):
        wait = line["waits"][0]
        if wait["time_ms"] >= _WORTH_SAYING * whole_ms:
            text += f" At {line['where']} it waits {time_ms(wait['time_ms'])} for {wait['for']}."
    evidence = {"time_ms": whole_ms} | {key: engine[key] for key in ("busy_ms", "stalls_ms")}
    yield Finding("stall", engine["name"], text, evidence)
    for line in lines:
        if line["busy_ms"] < _WORTH_SAYING * whole_ms or line["run_bytes"] is None:
            continue
        if line["efficiency"] < _GOOD_EFFICIENCY:
            text = (
                f"The dma at {line['where']} moves {format_size(line['traffic_bytes'])} in runs of "
                f"{format_size(line['run_bytes'])}, with which a queue reaches "
                f"{percent(line['efficiency'])} of DMA's bandwidth. Wider slices are faster."
            )
            evidence = {key: line[key] for key in ("traffic_bytes", "run_bytes", "efficiency")}
            yield Finding("short_runs", line["where"], text, evidence)
    if kernel["checked"]:
        yield Finding("checked", "outputs", "The outputs equal the reference's.", {})
