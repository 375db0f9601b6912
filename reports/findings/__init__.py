"""What a reader should take from a run, in sentences with their evidence."""

from collections.abc import Iterator, Mapping
from typing import Any

from cyclebed.reports import wording
from cyclebed.reports.findings import hardware, networks, parallel
from cyclebed.reports.findings.finding import (
    WORTH_SAYING,
    Finding,
    batch_fill,
    share_off_core,
    table_of,
    workers_of,
)
from cyclebed.reports.findings.headroom import headroom
from cyclebed.reports.metrics.confidence import ENOUGH_IN_A_TAIL
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.resources import SATURATED, by_kind
from cyclebed.sim.units import significant

_HALF = 0.5
_WAITS_FOR_A_CORE = ("core_wait", "cu_wait")


def findings(summary: Mapping[str, Any], recording: Recording) -> list[dict[str, Any]]:
    kinds = by_kind(summary["resources"])
    found = [
        *_of_workloads(summary),
        *parallel.findings(summary),
        *hardware.starved_cores(recording),
        *networks.dma_bound(recording.networks),
        *hardware.saturated_memories(summary["resources"], kinds),
        *hardware.unused_reservations(kinds),
        *hardware.bottlenecks(kinds),
        *headroom(summary, recording, kinds),
    ]
    return [finding._asdict() for finding in found]


def _of_workloads(summary: Mapping[str, Any]) -> Iterator[Finding]:
    for name, workload in summary["workloads"].items():
        table = table_of(summary, name)
        if workload["overloaded"]:
            yield _overloaded(name, workload)
        if table and workload["completed"]:
            yield from _idle_cores(name, workload, table)
            yield from _empty_batches(name, workload, table)
        if workload["rejected"] and "ladders" in workload:
            yield _rejections(name, workload)
        if workload.get("dropped_frames"):
            yield _dropped_frames(name, workload)
        counts = {key: workload[key] for key in ("offered", "completed")}
        yield from (Finding("few_samples", name, text, counts) for text in _doubts(name, workload))
        if (one_in := workload["rows_one_in"]) > 1:
            text = (
                f"requests.csv and the plots have a sample of {name}: one request in "
                f"{one_in:,}. Counts and percentiles cover all."
            )
            yield Finding("sampled", name, text, {"one_in": one_in})


def _overloaded(name: str, workload: Mapping[str, Any]) -> Finding:
    evidence = {key: workload[key] for key in ("offered", "in_flight", "throughput_per_s")}
    if "ladders" in workload:
        text = f"{name} is overloaded: {workload['waiting']:,} streams were left waiting."
        return Finding("overloaded", name, text, evidence | {"waiting": workload["waiting"]})
    text = (
        f"{name} is overloaded: its queue grew for as long as requests came. It served "
        f"{wording.rate(workload['throughput_per_s'])}"
        + f" and left {workload['in_flight']:,} unanswered" * bool(workload["in_flight"])
        + ", and a longer run would show higher latencies."
    )
    return Finding("overloaded", name, text, evidence)


def _idle_cores(
    name: str, workload: Mapping[str, Any], table: Mapping[str, Any]
) -> Iterator[Finding]:
    """Full batches wait for a worker, while no worker ever waits for its core."""
    stage_ms = workload["breakdown_ms"]
    key, workers = workers_of(table)
    waits_ms = [stage_ms[stage] for stage in _WAITS_FOR_A_CORE if stage in stage_ms]
    idle = 1 - workers * (1 - share_off_core(stage_ms))
    if not waits_ms or waits_ms[0] > WORTH_SAYING * stage_ms["execute"] or idle < WORTH_SAYING:
        return
    is_full = batch_fill(table, workload) > SATURATED
    # The wait for a batch to fill is no wait for a worker.
    filling_ms = wording.written_ms(table.get("max_wait", "0 s")) * (table.get("batch", 1) > 1)
    is_held_up = is_full and stage_ms["queue"] - filling_ms > _HALF * stage_ms["execute"]
    if workload["overloaded"] or is_held_up:
        parts = "CUs" if "cu_wait" in stage_ms else "cores"
        text = (
            f"Requests of {name} queue for {wording.time_ms(stage_ms['queue'])} on average, yet "
            f"its {parts} stand idle for {wording.percent(idle)} of each batch, while the worker "
            f"copies and launches. A higher {key} than {workers} would fill that time."
        )
        evidence = {"idle_share": idle, "queue_ms": stage_ms["queue"], key: workers}
        yield Finding("idle_cores", name, text, evidence)


def _empty_batches(
    name: str, workload: Mapping[str, Any], table: Mapping[str, Any]
) -> Iterator[Finding]:
    if table.get("batch", 1) > 1 and (fill := batch_fill(table, workload)) <= _HALF:
        text = (
            f"Batches of {name} leave with {significant(workload['mean_batch'])} of "
            f"{table['batch']} places taken on average, and take as long as full ones. A smaller "
            f"batch would answer sooner, and a max_wait above {table['max_wait']} would fill them."
        )
        evidence = {"fill": fill, "mean_batch": workload["mean_batch"], "batch": table["batch"]}
        yield Finding("empty_batches", name, text, evidence)


def _rejections(name: str, workload: Mapping[str, Any]) -> Finding:
    fragmented = workload["rejected_by_fragmentation"]
    text = f"{name} rejected {wording.plural(workload['rejected'], 'stream')}: "
    text += f"{wording.shortages(workload)}."
    text += f" For {fragmented:,} of them, the devices together had room." * bool(fragmented)
    keys = ("rejected", "rejected_by_resource", "rejected_by_fragmentation")
    return Finding("rejections", name, text, {key: workload[key] for key in keys})


def _dropped_frames(name: str, workload: Mapping[str, Any]) -> Finding:
    stage_ms = {key: ms for key, ms in workload["breakdown_ms"].items() if key != "queue"}
    period_ms = 1000 / workload["fps"]
    text = f"{name} dropped {wording.plural(workload['dropped_frames'], 'frame')}."
    if stage_ms:
        longest = max(stage_ms, key=stage_ms.__getitem__)
        text += (
            f" One comes every {wording.time_ms(period_ms)} and takes "
            f"{wording.time_ms(sum(stage_ms.values()))} on average, of which "
            f"{wording.time_ms(stage_ms[longest])} is {wording.stage(longest)}."
        )
    evidence = {"dropped": workload["dropped_frames"], "period_ms": period_ms, "stage_ms": stage_ms}
    return Finding("dropped_frames", name, text, evidence)


def _doubts(name: str, workload: Mapping[str, Any]) -> Iterator[str]:
    """What the run was too short to settle."""
    judged, bounds = workload.get("end_to_end", workload), workload["slo"]
    share = bounds.get("rejected", bounds.get("lost", {})).get("bound_share")
    if "ladders" in workload:
        if share and workload["offered"] * share < ENOUGH_IN_A_TAIL:
            yield (
                f"{name} had only {workload['offered']:,} streams, too few to tell whether "
                f"{wording.percent(share)} are rejected in the long run."
            )
        return
    asked = [bound.rpartition("_")[2] for bound in bounds]
    if rough := [each for each in judged["few_samples"] if each in asked and judged["completed"]]:
        yield (
            f"{name} completed only {judged['completed']:,} requests, too few for a {rough[-1]}: "
            f"fewer than {ENOUGH_IN_A_TAIL} lie beyond it. Run for longer."
        )
        return
    for bound, verdict in bounds.items():
        low_ms, high_ms = verdict.get("ci_ms") or (None, None)
        if high_ms and low_ms < verdict["bound_ms"] < high_ms and not workload["overloaded"]:
            yield (
                f"For {name}, the {wording.stage(bound)} is too close to call: its bound of "
                f"{wording.time_ms(verdict['bound_ms'])} lies within its 95% interval, "
                f"{wording.interval(verdict['ci_ms'])}. Run for longer, or with replications."
            )
