"""What a reader should take from a run, in sentences with their evidence."""

from collections.abc import Iterator

from cyclebed.reports.findings import cameras, fpga, hardware, networks, parallel, verdict
from cyclebed.reports.findings.headroom import headroom
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.resources import by_kind
from cyclebed.reports.summary import Finding, RunSummary, Table, group_of, table_of
from cyclebed.reports.views import view_of


def findings(summary: RunSummary, recording: Recording) -> list[Table]:
    kinds = by_kind(summary["resources"])
    own = [*cameras.blocking(summary), *_of_workloads(summary)]
    limits = {  # by group, what holds up a workload that fails, if no part of the hardware does
        group_of(table_of(summary, each.subject), summary["machines"]): each
        for each in reversed(own)
        if "cause" in each.evidence and verdict.is_to_blame(summary, each._asdict())
    }
    found = [
        *own,
        *parallel.findings(summary),
        *fpga.findings(summary),
        *hardware.starved_cores(recording),
        *networks.dma_bound(recording.networks),
        *hardware.saturated_memories(summary["resources"], kinds),
        *hardware.unused_reservations(kinds),
        *hardware.bottlenecks(kinds, limits),
        *headroom(summary, recording, kinds),
    ]
    return [finding._asdict() for finding in found]


def _of_workloads(summary: RunSummary) -> Iterator[Finding]:
    for name, workload in summary["workloads"].items():
        view = view_of(workload)
        if workload["overloaded"]:
            yield view.overload(name)
        yield from view.findings(name, table_of(summary, name))
        counts = {"offered": workload["offered"], "completed": workload["completed"]}
        yield from (Finding("few_samples", name, text, counts) for text in view.doubts(name))
        if (one_in := workload["rows_one_in"]) > 1:
            text = (
                f"requests.csv and the plots have a sample of {name}: one request in "
                f"{one_in:,}. Counts and percentiles cover all."
            )
            yield Finding("sampled", name, text, {"one_in": one_in})
