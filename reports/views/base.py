"""`View`, which suits any workload of plain requests."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from cyclebed.reports import wording
from cyclebed.reports.metrics.confidence import ENOUGH_IN_A_TAIL
from cyclebed.reports.metrics.overload import ROUNDING
from cyclebed.reports.metrics.requests import load_share, shown, split
from cyclebed.reports.summary import Finding, Table, WorkloadSummary, judged, time_bounds
from cyclebed.reports.wording import time_ms
from cyclebed.sim.units import significant

Pooling = Mapping[str, Callable[[list[Any]], Any]]


class View:
    """How reports and studies read the summary of one workload.

    A kind that differs has a subclass in `VIEWS`. Most need only `POOLING` and `details`.
    """

    POOLING: ClassVar[Pooling] = {}
    """How each of the kind's own metrics pools over replications: `sum`, `max` or, for any that is
    left out, `statistics.fmean`. That of a table of numbers holds for each of them."""
    COLUMNS: ClassVar[Mapping[str, str]] = {}
    """Its own metrics in `sweep` and `compare`, with their labels. By default, those in POOLING."""
    NOUN = "requests"
    """What its requests are called."""
    TEMPLATE: ClassVar[str | Path] = "requests.html.jinja"
    """Its section of the page: one of ours, or a Jinja file. It gets `name`, `workload`, `view`."""
    LATENCY = "latency"
    """The measure that stands for its latency where no SLO names one."""
    KEY_TIMES: ClassVar[tuple[str, ...]] = ()
    """Measures that matter more than that. A sweep leads with the first, and adds the others."""
    WAITS_IN: ClassVar[tuple[str, ...]] = ("latency",)
    """The measures that include the wait in a queue."""
    RATE = "throughput_per_s"
    """The metric by which a sweep shows how much was served."""
    THROUGHPUT = "throughput_per_s"
    """The metric of capacity for `plan` and `--explain`: a count, unless it ends in `_per_s`."""
    UNIT_COST = ""
    """The metric by which a sweep weighs its cost, if not by the hour or the request."""
    SERVED = "completed"
    """The count of requests that found room, by which `plan` tells that a fleet is too small."""
    IS_AWAITED = True
    """Whether clients wait for answers. If not, as with streams, latency is only their length."""
    IS_HOST_CODE = False
    """Whether it sets its own pace, so that its machines have no headroom to speak of."""
    HIDES_HEADROOM = ""
    """Why utilization does not tell its headroom, if it does not."""
    CONFINED_BY: ClassVar[tuple[str, ...]] = ("cores",)
    """The keys that keep it to some parts of a machine, so that the idle ones are no headroom."""
    NEAR_THE_LIMIT = "Latency climbs"
    """What happens before its machines are full."""

    def __init__(self, summary: WorkloadSummary) -> None:
        self.summary = summary

    def __getitem__(self, metric: str) -> Any:
        """Any metric of the summary, declared or not."""
        return dict(self.summary)[metric]

    def details(self) -> dict[str, str]:
        """Texts by label that the kind adds, both to the terminal and to the page."""
        return {}

    def figures(self) -> dict[str, str]:
        """The headline figures by label, for the top of the page of a run with one workload."""
        latency_ms = shown(self.summary, "latency")[0]
        tails = {name: time_ms(latency_ms[name]) for name in ("p50", "p99")}
        return {"Throughput": self.throughput()} | tails

    def rows(self) -> Iterator[tuple[str, str]]:
        """What the terminal shows, as labels and texts."""
        summary = self.summary
        yield self.NOUN, self.counts()
        yield "throughput", self.throughput()
        yield from self.details().items()
        if summary["completed"]:
            for label, values_ms, intervals_ms in wording.timings(summary):
                yield label, wording.statistics(values_ms)
                if intervals := wording.intervals(intervals_ms):
                    yield wording.WITHIN, intervals
            yield "spent in", wording.stages(summary["breakdown_ms"])
        if worst := summary["worst_interval"]:
            yield "worst stretch", wording.worst(worst)
        if reasons := wording.reasons(summary):
            yield "trouble", reasons

    def table(self) -> list[dict[str, str | int]]:
        """A table for the terminal to print after `rows`: each line's cells, by heading."""
        return []

    def counts(self) -> str:
        """What became of its requests."""
        return wording.counts(self.summary)

    def throughput(self) -> str:
        """How fast they were served."""
        return f"{significant(self.summary['throughput_per_s'])}/s"

    def outcome(self) -> str:
        """How it fared, in a line, for when it has no SLO."""
        if not self.summary["completed"]:
            return self.counts()
        p50, p99 = (time_ms(self.summary["latency_ms"][name]) for name in ("p50", "p99"))
        return f"{self.throughput()}, p50 {p50}, p99 {p99}"

    def findings(self, name: str, table: Table) -> Iterator[Finding]:
        """The kind's own. `name` is the workload's, and `table` its table in the scenario."""
        yield from ()

    def overload(self, name: str) -> Finding:
        """The finding for when it is overloaded."""
        evidence = {key: self[key] for key in ("offered", "in_flight", "throughput_per_s")}
        if (load_share(self.summary) or 0) >= ROUNDING:
            text = f"{name} is overloaded: {self.shortfall()}, so its queue grows without end."
            return Finding("overloaded", name, text, evidence)
        left = f" and left {self['in_flight']:,} unanswered" if self["in_flight"] else ""
        text = (
            f"{name} is overloaded: its queue grew for as long as requests came. It served "
            f"{wording.rate(self['throughput_per_s'])}{left}, and a longer run would show higher "
            "latencies."
        )
        return Finding("overloaded", name, text, evidence)

    def shortfall(self) -> str:
        """Its load beside its capacity, if both are known."""
        offered, most = (wording.rate(self[f"{x}_per_s"]) for x in ("offered", "capacity"))
        return f"{offered} arrive, and it can serve {most} at most"

    def doubts(self, name: str) -> Iterator[str]:
        """What the run was too short to settle."""
        requests, asked = judged(self.summary), [split(key)[1] for key in self.summary["slo"]]
        if requests["completed"] and (rough := [x for x in requests["few_samples"] if x in asked]):
            yield (
                f"{name} completed only {requests['completed']:,} requests, too few for a "
                f"{rough[-1]}: fewer than {ENOUGH_IN_A_TAIL} lie beyond it. Run for longer."
            )
            return
        for key, bound in time_bounds(self.summary).items():
            low_ms, high_ms = ends_ms = bound["ci_ms"] or (None, None)
            if high_ms and (low_ms or 0) < bound["bound_ms"] < high_ms and not self["overloaded"]:
                yield (
                    f"For {name}, the {wording.stage(key)} is too close to call: its bound of "
                    f"{time_ms(bound['bound_ms'])} lies within its 95% interval, "
                    f"{wording.interval(ends_ms)}. Run for longer, or with replications."
                )

    def fits(self) -> list[str]:
        """How much of its work the machines hold, if that can be counted."""
        return []

    def deployment(self, table: Table) -> dict[str, Any]:
        """What a plan adds to its table: derived `settings`, a `command`, `notes`, `streams`."""
        return {}

    def batch_fill(self, table: Table) -> float:
        """How full its batches are, if more load would fill them at no cost in time."""
        return 1.0

    def core_share(self, table: Table) -> float:
        """How busy its workers could keep a core. Below 1, they are full before the core is."""
        return 1.0

    def tokens_per_s(self) -> float:
        """Its output tokens, which `plan` puts a price on."""
        return 0

    @classmethod
    def unit_costs(cls, workloads: Sequence[Any], per_hour: float) -> dict[str, float | None]:
        """What a unit of work costs, for all of a run's workloads of this kind. None drops one."""
        return {}


class ScriptView(View):
    """The requests that host code measures."""

    IS_HOST_CODE = True
