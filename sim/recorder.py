"""Everything that a run leaves behind. The recorder only observes."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cyclebed.sim.clock import Clock
from cyclebed.sim.meter import Level, Meter, Tally
from cyclebed.sim.requests import RequestLog, Slo
from cyclebed.sim.text import printable
from cyclebed.sim.units import format_time

MAX_SPANS, MAX_DETAILS = 50_000, 200_000
MACHINES_OVER_TIME = 16
"""Of each group. The others have only their mean utilization."""
MAX_DISTINCT_FAILURES = 1_000
MAX_NETWORKS = 16


def _spell_out_controls(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


logger = logging.getLogger("cyclebed")
logger.addFilter(_spell_out_controls)


class Span(NamedTuple):
    """A bar on the timeline."""

    track: str
    name: str
    start_ps: int
    end_ps: int


class Flow(NamedTuple):
    """An arrow on the timeline, from a call to the bar of the work that it asked for."""

    call: Span
    track: str
    start_ps: int


class Fault(NamedTuple):
    """One that a scenario injects. Without an end, it lasts."""

    target: str
    kind: str
    start_ps: int
    end_ps: int | None


class Occupancy(Level):
    """The bytes in use in one memory."""

    kind = ""
    limit_bytes = peak_bytes = 0

    def set(self, used_bytes: int) -> None:
        self.change(used_bytes - self.value)
        if used_bytes > self.peak_bytes:
            self.peak_bytes = used_bytes


@dataclass(slots=True)
class CallTotals:
    count: int = 0
    failed: int = 0
    time_ps: int = 0


@dataclass(slots=True)
class FailedCall:
    """A failed API call: when it first failed for this reason, and how often it has."""

    function: str
    status: str
    reason: str
    thread: str
    time_ps: int
    count: int = 1


class Recorder:
    def __init__(self, clock: Clock, warmup_ps: int = 0, *, has_duration: bool = False) -> None:
        self.clock = clock
        self.warmup_ps = warmup_ps
        self.has_duration = has_duration
        self.meters: dict[str, Meter] = {}
        self.requests: dict[str, RequestLog] = {}
        self.calls: defaultdict[str, CallTotals] = defaultdict(CallTotals)
        self.failures: dict[tuple[str, str], FailedCall] = {}
        self.last_failure: FailedCall | None = None
        self.end_ps: int | None = None
        """When the run is to end, if it has a duration."""
        self.is_quiet = False
        """Whether warnings are only kept, and not logged too."""
        self.warnings: list[str] = []
        self.spans: list[Span] = []
        self.tracing = True
        """False once the timeline is full, so that hot paths need not build spans."""
        self.metering = True
        """False if nobody will read the meters, so that hot paths may leave them out."""
        self.details: list[Span] = []
        """Instructions, kept apart so that their number cannot crowd out the rest."""
        self.detailing = True
        self.flows: list[Flow] = []
        self.faults: list[Fault] = []
        self.memories: dict[str, Occupancy] = {}
        self.networks: dict[tuple[str, object], Callable[[], dict[str, Any]]] = {}
        self.banks: dict[tuple[str, str], int] = {}
        """By group and kind, how many a device has. Only those in use have meters."""
        self.series: dict[str, Level] = {}
        """Quantities of the whole run to plot over time."""
        self.workloads: dict[str, tuple[str, Slo]] = {}
        """The kind and the SLO of each of the scenario's."""
        self.sections: dict[str, Callable[[], object]] = {}
        """What a runtime adds to the result, by its key there."""
        self._settlers: list[Callable[[], None]] = []

    def only_requests(self) -> None:
        """For a run of which only the requests will be read."""
        self.tracing = self.metering = False

    def end_warmup(self) -> None:
        """For a run that learns only now where its set-up ends. No request may have come yet."""
        self.settle()
        self.warmup_ps = self.clock.now
        for each in (*self.meters.values(), *self.memories.values(), *self.series.values()):
            each.end_warmup()

    def meter(
        self,
        name: str,
        kind: str,
        capacity: float = 1,
        *,
        label: str = "",
        reservable: bool = False,
    ) -> Meter:
        """The meter of that name. A resource that is removed and put back keeps its history."""
        if name not in self.meters:
            meter = Meter(self.clock, self.warmup_ps, kind, capacity, over_time=_is_timed(name))
            self.meters[name] = meter
            meter.label, meter.reserved = label, self.level() if reservable else None
        return self.meters[name]

    def memory(self, name: str, kind: str, limit_bytes: int) -> Occupancy:
        """The record of that memory. One that is removed and put back keeps its history."""
        if name not in self.memories:
            self.memories[name] = Occupancy(self.clock, self.warmup_ps, over_time=_is_timed(name))
        memory = self.memories[name]
        memory.kind, memory.limit_bytes = kind, limit_bytes
        return memory

    def network(self, part: str, key: object, describe: Callable[[], dict[str, Any]]) -> None:
        """Note a network that runs on that part of a machine. It is described when a run is read.

        A description has the `roof` of the hardware, and may have a `name`, `operators` and
        `critical_path_ms`.
        """
        if len(self.networks) < MAX_NETWORKS:
            self.networks.setdefault((part.partition("/")[0], key), describe)

    def level(self) -> Level:
        return Level(self.clock, self.warmup_ps)

    def tally(self, follower: Meter | None = None) -> Tally:
        """For that meter to follow, and others of its machine."""
        return Tally(self.clock, self.warmup_ps, over_time=not follower or follower.over_time)

    def request_log(self, name: str, stages: Sequence[str], owner: str = "") -> RequestLog:
        """A workload's log of that name. If another has taken the name, its own goes before it."""
        owner = owner or name
        if name in self.requests and self.requests[name].owner != owner:
            name = f"{owner}/{name}"
        if name not in self.requests:
            log = self.requests[name] = RequestLog(name, stages, self.warmup_ps)
            log.owner = owner
            log.kind, log.slo = self.workloads.get(owner, (log.kind, log.slo))
        return self.requests[name]

    def span(self, track: str, name: str, start_ps: int, end_ps: int) -> None:
        """Put a bar on the timeline, which holds the first `MAX_SPANS` after the warm-up."""
        if self.tracing and end_ps > self.warmup_ps:
            self.spans.append(Span(track, name, start_ps, end_ps))
            self.tracing = len(self.spans) < MAX_SPANS

    def flow(self, call: Span, track: str, start_ps: int) -> None:
        if self.tracing and self.clock.now > self.warmup_ps:
            self.flows.append(Flow(call, track, start_ps))

    def add_details(self, spans: Iterable[tuple[str, str, int, int]]) -> None:
        self.details += map(Span._make, spans)
        self.detailing = len(self.details) < MAX_DETAILS

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            if not self.is_quiet:
                logger.warning(message)

    def call_failed(self, function: str, status: str, reason: str, thread: str) -> None:
        """Log a failed call. A retry loop logs its reason once, and is counted after that."""
        self.calls[function].failed += 1
        failure = self.failures.get((function, reason))
        if failure:
            failure.count += 1
        else:
            failure = FailedCall(function, status, reason, thread, self.clock.now)
            if len(self.failures) < MAX_DISTINCT_FAILURES:
                self.failures[function, reason] = failure
                if not self.is_quiet:
                    when = format_time(self.clock.now)
                    logger.warning("%s gave %s at %s: %s", function, status, when, reason)
        self.last_failure = failure

    def before_reading(self, settle: Callable[[], None]) -> None:
        """Register a function that brings meters up to date with work still under way."""
        self._settlers.append(settle)

    def settle(self) -> None:
        for settle in self._settlers:
            settle()


def _is_timed(part: str) -> bool:
    number = f"{part}/".split("/")[1]
    return not number.isdecimal() or int(number) < MACHINES_OVER_TIME
