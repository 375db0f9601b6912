"""Findings about the machines: what is full, and what stands idle that need not."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from cyclebed.reports import wording
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.resources import MEMORIES, SATURATED, KindUse, busiest, machine_of
from cyclebed.reports.summary import WORTH_SAYING, Finding, Table
from cyclebed.sim.recorder import Span

Kinds = Mapping[str, list[KindUse]]

_ENOUGH_EXECUTIONS = 10
_ALWAYS = 0.8
_LEAST_UNUSED = 0.2


def bottlenecks(kinds: Kinds, limits: Mapping[str, Finding]) -> Iterator[Finding]:
    for group, uses in kinds.items():
        cores = next((use for use in uses if use.kind == "core"), None)
        top = busiest(uses) or cores
        if not top or not top.most:
            continue
        part = _in_words(top, uses)
        text = f"The busiest part of {group} is the {part}, at {wording.percent(top.mean)}"
        if top.most - top.mean > WORTH_SAYING:
            text += f" on average and {wording.percent(top.most)} at most"
        if cores and cores is not top:
            text += f". The cores in use are busy {wording.percent(cores.mean)} of the time"
        if cause := limits.get(group):
            text = f"What holds {cause.subject} up is {cause.evidence['cause']}"
        evidence = {"part": top.kind, "mean": top.mean, "most": top.most}
        yield Finding("bottleneck", group, f"{text}.", evidence | {"cores": cores and cores.mean})


def _in_words(top: KindUse, uses: list[KindUse]) -> str:
    """larod names its devices by code. Each is as busy as the unit that it drives."""
    units = (x for x in uses if x.kind in ("npu", "gpu") and abs(x.mean - top.mean) < 0.01)
    unit = next(units, None) if top.kind == "backend" else None
    return f"{unit.label} ({top.label})" if unit else top.label


def saturated_memories(resources: Table, kinds: Kinds) -> Iterator[Finding]:
    for group, uses in kinds.items():
        for use in uses:
            if use.kind not in ("hbm", "ddr") or use.most <= SATURATED:
                continue
            full = [
                name
                for name, entry in resources.items()
                if entry["kind"] == use.kind
                and entry["utilization"] > SATURATED
                and name.partition("/")[0] == group
            ]
            fullest = max(full, key=lambda name: resources[name]["utilization"])
            noun = "stack" if "/chip" in fullest else "channel" if use.kind == "hbm" else "bank"
            text = (
                f"{wording.plural(len(full), f'{MEMORIES[use.kind]} {noun}')} of {group} "
                f"{'is' if len(full) == 1 else 'are'} saturated: {fullest} carries "
                f"{wording.percent(use.most)} of what it can."
            )
            if idle := use.among - use.number:
                text += f" {idle:,} of the {use.among:,} carry nothing."
            evidence = {"resource": fullest, "utilization": use.most, "saturated": len(full)}
            evidence |= {"in_use": use.number, "among": use.among}
            yield Finding("saturated_memory", group, text, evidence)


def unused_reservations(kinds: Kinds) -> Iterator[Finding]:
    for group, uses in kinds.items():
        for use in uses:
            reserved = use.reserved or 0
            # Where no kernel ever runs, host code only books CUs, and their work is not simulated.
            if use.kind == "cu" and use.mean and reserved - use.mean > max(_LEAST_UNUSED, use.mean):
                text = (
                    f"In {group}, XRM has handed out {wording.percent(reserved)} of each "
                    f"{use.label} on average, but they are busy for only "
                    f"{wording.percent(use.mean)} of the time. Nobody else can have the rest: ask "
                    "for less load, or release it sooner."
                )
                evidence = {"part": use.label, "reserved": reserved, "busy": use.mean}
                yield Finding("unused_reservation", group, text, evidence)


def starved_cores(recording: Recording) -> Iterator[Finding]:
    """Cores that one thread each feeds with blocking calls, and so wait while it copies."""
    callers: defaultdict[str, set[str]] = defaultdict(set)
    for flow in recording.flows:
        callers[flow.track].add(flow.call.track if flow.call.name == "nrt_execute" else "")
    lone = {core: min(threads) for core, threads in callers.items() if len(threads) == 1}
    spans: dict[str, list[Span]] = {track: [] for pair in lone.items() for track in pair}
    for span in recording.spans if lone else ():
        if span.track in spans:
            spans[span.track].append(span)
    told = set()
    for core, thread in lone.items():
        group, executions = core.partition("/")[0], spans[core]
        if not thread or group in told or len(executions) < _ENOUGH_EXECUTIONS:
            continue
        window = executions[0].start_ps, executions[-1].end_ps
        idle, in_calls = 1 - _covered(executions, *window), _covered(spans[thread], *window)
        if idle > WORTH_SAYING and in_calls > _ALWAYS:
            told.add(group)
            name = thread.removeprefix(f"{machine_of(thread)}/")
            text = (
                f"{core} stands idle for {wording.percent(idle)} of the time, though the one "
                f"thread that feeds it, {name}, is in calls for {wording.percent(in_calls)}. A "
                "second thread, or the nrta calls, would overlap copies and launches with "
                "executions."
            )
            evidence = {"idle_share": idle, "in_calls_share": in_calls, "threads": 1}
            yield Finding("idle_cores", core, text, evidence)


def _covered(spans: list[Span], start_ps: int, end_ps: int) -> float:
    within = (min(span.end_ps, end_ps) - max(span.start_ps, start_ps) for span in spans)
    return sum(max(length_ps, 0) for length_ps in within) / (end_ps - start_ps)
