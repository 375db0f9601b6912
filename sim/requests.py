"""The life of every request of one workload, kept in columns."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any

from cyclebed.sim.meter import Level


class Status(IntEnum):
    IN_FLIGHT = 0
    COMPLETED = 1
    REJECTED = 2
    FAILED = 3


class RequestLog:
    """Requests are numbered as they arrive. Those served together share one outcome row.

    A request's time is split into `stages`. The first runs from its arrival to the first mark of
    its outcome, and each later stage from one mark to the next. Times are floats because sums of
    picoseconds overflow 64-bit integers; they are exact for the first two and a half hours.
    """

    def __init__(self, name: str, stages: Sequence[str]) -> None:
        self.name = name
        self.stages = tuple(stages)
        self.owner = name
        """The scenario's workload that makes these requests."""
        self.slo_ps: dict[str, int] = {}
        """Bounds on latency, by statistic: `p99`, `mean`..."""
        self.labels: dict[str, list[str]] = {}
        """Further columns, with a text for each request."""
        self.series: dict[str, Level] = {}
        """Quantities to plot over time."""
        self.summarise: Callable[[], dict[str, Any]] = dict
        """Gives the metrics that this kind of workload adds to the usual ones, or replaces."""
        self.arrival_ps = array("d")
        self.outcome = array("q")
        """For each request its row in the columns below, or -1 while it is in flight."""
        self.marks_ps = array("d")
        self.status = array("b")
        self.machine: list[str] = []

    def arrive(self, now: int) -> int:
        """Note an arrival, and return the request's number."""
        self.arrival_ps.append(now)
        self.outcome.append(-1)
        return len(self.outcome) - 1

    def finish(
        self, requests: Iterable[int], machine: str, status: Status, marks_ps: list[float]
    ) -> None:
        """Note how requests ended, or how far they are. `marks_ps` has the end of each stage."""
        row, outcome = len(self.machine), self.outcome
        for request in requests:
            outcome[request] = row
        self.marks_ps.fromlist(marks_ps)
        self.status.append(status)
        self.machine.append(machine)
