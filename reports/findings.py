"""What a reader should take from a run, in sentences with their evidence."""

from collections.abc import Iterator, Mapping
from typing import Any

from cyclebed.reports import parallel, words
from cyclebed.reports.confidence import ENOUGH_IN_A_TAIL
from cyclebed.reports.resources import busiest, by_kind
from cyclebed.sim.units import significant

_WORTH_SAYING = 0.1


def findings(document: Mapping[str, Any]) -> list[dict[str, str]]:
    found = [
        *_of_workloads(document),
        *parallel.findings(document),
        *_of_machines(document["resources"]),
    ]
    return [{"kind": kind, "subject": subject, "text": text} for kind, subject, text in found]


def _of_workloads(document: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for name, workload in document["workloads"].items():
        if workload["overloaded"] and "ladders" in workload:
            text = f"{name} is overloaded: {workload['waiting']:,} streams were left waiting."
            yield "overloaded", name, text
        elif workload["overloaded"]:
            text = (
                f"{name} is overloaded: its queue grew for as long as requests came. It served "
                f"{significant(workload['throughput_per_s'])} a second, and a longer run "
                "would show higher latencies."
            )
            yield "overloaded", name, text
            if (
                "core_wait" in workload["breakdown_ms"]
                and (idle := _share_off_core(workload["breakdown_ms"])) > _WORTH_SAYING
            ):
                text = (
                    f"Meanwhile its cores stood idle for {idle:.0%} of each batch, during copies "
                    "and the launch. More workers_per_core would fill that time."
                )
                yield "idle_cores", name, text
        if workload["rejected"] and "ladders" in workload:
            fragmented = workload["rejected_by_fragmentation"]
            text = f"{name} rejected {words.plural(workload['rejected'], 'stream')}: "
            text += f"{words.shortages(workload)}."
            text += f" For {fragmented:,} of them, the devices together had room." * bool(
                fragmented
            )
            yield "rejections", name, text
        if workload.get("dropped_frames"):
            stage_ms = {key: ms for key, ms in workload["breakdown_ms"].items() if key != "queue"}
            text = f"{name} dropped {words.plural(workload['dropped_frames'], 'frame')}."
            if stage_ms:
                longest = max(stage_ms, key=stage_ms.__getitem__)
                text += (
                    f" One comes every {words.time_ms(1000 / workload['fps'])} and takes "
                    f"{words.time_ms(sum(stage_ms.values()))} on average, of which "
                    f"{words.time_ms(stage_ms[longest])} is {words.stage(longest)}."
                )
            yield "dropped_frames", name, text
        yield from (("few_samples", name, text) for text in _doubts(name, workload))
        if workload["rows_one_in"] > 1:
            text = (
                f"requests.csv and the plots have a sample of {name}: one request in "
                f"{workload['rows_one_in']:,}. Counts and percentiles cover all."
            )
            yield "sampled", name, text


def _doubts(name: str, workload: Mapping[str, Any]) -> Iterator[str]:
    """What the run was too short to settle."""
    judged, bounds = workload.get("end_to_end", workload), workload["slo"]
    share = bounds.get("rejected", bounds.get("lost", {})).get("bound_share")
    if "ladders" in workload:
        if share and workload["offered"] * share < ENOUGH_IN_A_TAIL:
            yield (
                f"{name} had only {workload['offered']:,} streams, too few to tell whether "
                f"{words.percent(share)} are rejected in the long run."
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
                f"For {name}, the {words.stage(bound)} is too close to call: its bound of "
                f"{words.time_ms(verdict['bound_ms'])} lies within its 95% interval, "
                f"{words.interval(verdict['ci_ms'])}. Run for longer, or with replications."
            )


def _share_off_core(stage_ms: Mapping[str, float]) -> float:
    """Of a lone worker's batch. A worker that has to wait for its core is not alone."""
    off_ms = sum(stage_ms.get(stage, 0) for stage in ("copy_in", "launch", "copy_out"))
    return off_ms / (off_ms + stage_ms["execute"]) if off_ms and not stage_ms["core_wait"] else 0


def _of_machines(resources: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for group, kinds in by_kind(resources).items():
        cores = next((use for use in kinds if use.kind == "core"), None)
        top = busiest(kinds)
        parts = [f"the cores in use were busy {cores.mean:.0%} of the time"] if cores else []
        parts += [f"the busiest part was the {top.label}, at {top.most:.0%}"] if top else []
        if parts:
            yield "bottleneck", group, f"In {group}, {', and '.join(parts)}."
