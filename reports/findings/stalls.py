"""Findings about what a tile kernel's instructions waited for."""

from collections.abc import Iterator

from cyclebed.reports.summary import WORTH_SAYING, Finding, Table
from cyclebed.reports.wording import percent, time_ms
from cyclebed.sim.units import format_size

_GOOD_EFFICIENCY = 0.75


def findings(kernel: Table) -> Iterator[Finding]:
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
        if wait["time_ms"] >= WORTH_SAYING * whole_ms:
            text += f" At {line['where']} it waits {time_ms(wait['time_ms'])} for {wait['for']}."
    evidence = {"time_ms": whole_ms} | {key: engine[key] for key in ("busy_ms", "stalls_ms")}
    yield Finding("stall", engine["name"], text, evidence)
    for line in lines:
        if line["busy_ms"] < WORTH_SAYING * whole_ms or line["run_bytes"] is None:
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
