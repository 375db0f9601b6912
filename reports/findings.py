"""What a reader should take from a run, in sentences with their evidence."""

from collections.abc import Iterator, Mapping
from typing import Any

from cyclebed.reports.resources import busiest, by_kind
from cyclebed.sim.units import significant

_ENOUGH_FOR_P99 = 1000  # leaves ten samples above it


def findings(document: Mapping[str, Any]) -> list[dict[str, str]]:
    found = [*_of_workloads(document["workloads"]), *_of_machines(document["resources"])]
    return [{"kind": kind, "subject": subject, "text": text} for kind, subject, text in found]


def _of_workloads(workloads: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for name, workload in workloads.items():
        if workload["overloaded"]:
            text = (
                f"{name} is overloaded: its queue grew all through the run, and "
                f"{workload['in_flight']:,} of {workload['offered']:,} requests were unfinished at "
                f"the end. It served {significant(workload['throughput_per_s'])} a second. A "
                "longer run would show higher latencies."
            )
            yield "overloaded", name, text
        if workload["slo"] and workload["completed"] < _ENOUGH_FOR_P99:
            text = f"{name} completed only {workload['completed']:,} requests: its p99 is rough."
            yield "few_samples", name, text


def _of_machines(resources: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for group, kinds in by_kind(resources).items():
        cores = next((use for use in kinds if use.kind == "core"), None)
        top = busiest(kinds)
        parts = [f"the cores in use were busy {cores.mean:.0%} of the time"] if cores else []
        parts += [f"the busiest part was the {top.label}, at {top.most:.0%}"] if top else []
        if parts:
            yield "bottleneck", group, f"In {group}, {', and '.join(parts)}."
