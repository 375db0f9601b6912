"""The life of every request of one workload."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.meter import Level
from cyclebed.sim.rows import Ledger, Measure, Rows, Status

__all__ = ["Request", "RequestLog", "Slo", "Status"]

_CHECK_EVERY = 4096
_OVERLOADED = "It is overloaded: add machines, lower the load or give it a queue_limit."
_PARTS = 5  # of an outcome
_FOLD_EVERY = 256 * _PARTS  # while they are still in the CPU's cache
_ENTER_EVERY = 16  # folds, since NumPy is quick only in bulk

Progress = tuple[str, list[float]]
"""A request's machine, and its marks so far."""


class Request:
    """Millions are made, so all but its number and its arrival have their defaults here."""

    sizes: Mapping[str, float] = {}
    """What a trace says of it."""
    values: Sequence[Any] = ()
    """One for each of its log's `columns`."""
    prefix: Sequence[tuple[int, int]] = ()
    """The parts that its prompt starts with and others may share: a key, and the tokens of each."""
    turns_left = 0
    """In its conversation."""
    progress: Progress = ("", [])
    """Shown while it is in flight, unless its log's `being_served` knows better."""
    is_over = False
    """Whether its client has stopped waiting for this attempt."""
    lineage: Any = None
    """In a pipeline, what it shares with its siblings."""
    trails: tuple[Any, ...] = ()
    """In a pipeline, the measurements that begin with it."""
    station: Any = None
    """The queue that it was routed to."""

    def __init__(self, id: int, arrival_ps: int) -> None:
        self.id = id
        self.arrival_ps = arrival_ps


@dataclass(frozen=True)
class Slo:
    bounds_ps: Mapping[str, int] = field(default_factory=dict)
    """By statistic, after its measure unless that is latency: `p99`, `ttft_mean`..."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """The most that may be `rejected`, `failed`, or either: `lost`."""


Outcome = tuple[Sequence[Request], str, Status, list[float], str]
"""Requests that ended together: their machine, status, the end of each stage, and any reason."""


class RequestLog:
    """A request's first stage runs from its arrival to its first mark, and so on mark by mark."""

    def __init__(self, name: str, stages: Sequence[str], warmup_ps: int) -> None:
        self.name = name
        self.stages = tuple(stages)
        self.owner = name
        """The scenario's workload that makes these requests."""
        self.kind, self.slo = "script", Slo()
        """That workload's."""
        self.end_to_end: RequestLog | None = None
        """If the SLO counts from an earlier stage of a pipeline, the requests from there on."""
        self.parts: Sequence[RequestLog] = ()
        """If these are such requests, the logs of the stages that they pass through."""
        self.has_queue = False
        """Whether its first stage is the wait for a worker, or for room."""
        self.being_served: Callable[[], Mapping[int, Progress]] = dict
        """Tells the requests that workers hold just now."""
        self.is_stuck: Callable[[], bool] = bool
        """Tells whether some request waits for room that is not going to come."""
        self.most_held_back = 0
        """At one time, by clients that cap their requests in flight."""
        self.places: Callable[[], float] = lambda: math.inf
        """Tells how many requests can be served at once, where that is fixed and none is shed."""
        self.is_steady = True
        """Whether the load is meant to be the same throughout."""
        self.may_be_abandoned = False
        """Whether their maker may end first, so that those left unanswered are no backlog."""
        self.is_awaited = True
        """If not, as with streams, no latency shows a backlog."""
        self.is_closed = False
        """Whether clients wait for their answers, which bounds the backlog."""
        self.obstacles: list[str] = []
        """Why the real software could not run this workload, although it is simulated."""
        self.expected = math.inf
        """About how many requests the whole run will bring, if that is known."""
        self.offered_per_s: float | None = None
        """The rate at which they come in the long run, if that does not depend on the answers."""
        self.machines_filled = 0.0
        """How many its load would keep full, if that is known without a run."""
        self.columns: tuple[str, ...] = ()
        self.measures: dict[str, Measure] = {"latency": attrgetter("latency_ps")}
        self.series: dict[str, Level] = {}
        """Quantities to plot over time."""
        self.summaries: list[Callable[[], dict[str, Any]]] = []
        """Each gives metrics to add to the usual ones, or to replace them."""
        self.on_arrival: list[Callable[[Request], object]] = []
        self.on_end: list[Callable[[Outcome], object]] = []
        self.in_flight: dict[int, Request] = {}
        self.arrived = 0
        self._ledger = Ledger(warmup_ps, self.measures)
        self._outcomes: list[Any] = []
        """Their parts, one after another: slices then give columns at no cost."""
        self._folded: list[tuple[Rows, Any]] = []

    def arrive(self, now: int) -> Request:
        number = self.arrived
        self.arrived = number + 1
        if not number % _CHECK_EVERY:
            limits.IN_FLIGHT.check(len(self.in_flight), f"workloads.{self.owner}", _OVERLOADED)
        request = self.in_flight[number] = Request(number, now)
        if self.on_arrival:
            for hear in self.on_arrival:
                hear(request)
        return request

    def finish(
        self,
        requests: Sequence[Request],
        machine: str,
        status: Status,
        marks_ps: list[float],
        reason: str = "",
    ) -> None:
        """Note how requests ended. The log keeps both lists, so they must not change any more."""
        for request in requests:
            del self.in_flight[request.id]
        self._outcomes += (outcome := (requests, machine, status, marks_ps, reason))
        if self.on_end:
            for hear in self.on_end:
                hear(outcome)
        if len(self._outcomes) >= _FOLD_EVERY:
            self._fold(_ENTER_EVERY)

    def ending_now(self, marks_ps: Sequence[float], now: int) -> list[float]:
        """The marks of a request that is cut short."""
        passed = [min(mark_ps, now) for mark_ps in marks_ps]
        return passed + [now] * (len(self.stages) - len(passed))

    def read(self) -> tuple[Ledger, Rows]:
        """The requests that have ended, and those still in flight."""
        self._fold(1)
        outcomes: list[Any] = []
        served = self.being_served()
        for request in self.in_flight.values():
            machine, marks_ps = served.get(request.id, request.progress)
            unknown = [math.nan] * (len(self.stages) - len(marks_ps))
            outcomes += (request,), machine, Status.IN_FLIGHT, marks_ps + unknown, ""
        return self._ledger, self._rows(outcomes)[0]

    def _fold(self, enough: int) -> None:
        """Turn outcomes into rows, which go to the ledger once there are `enough` folds of them."""
        outcomes, self._outcomes = self._outcomes, []
        if outcomes:
            self._folded.append(self._rows(outcomes))
        if len(self._folded) >= enough:
            rows, sizes = zip(*self._folded, strict=True)
            self._ledger.add(Rows.joined(rows), np.concatenate(sizes))
            self._folded = []

    def _rows(self, outcomes: list[Any]) -> tuple[Rows, Any]:
        """With the size of each request's batch."""
        batches, machines, statuses, marks_ps, reasons = (
            outcomes[n::_PARTS] for n in range(_PARTS)
        )
        requests = list(chain.from_iterable(batches))
        sizes = np.fromiter(map(len, batches), np.int64, len(batches))
        columns = (
            zip(*(request.values for request in requests), strict=True) if self.columns else ()
        )
        if odd := set(map(len, marks_ps)) - {len(self.stages)}:
            raise InputError(f"{self.name}: {min(odd)} stages were ended, not {self.stages}.")
        rows = Rows(
            self.stages,
            np.fromiter([request.id for request in requests], np.int64),
            np.fromiter([request.arrival_ps for request in requests], np.float64),
            np.fromiter(chain.from_iterable(marks_ps), np.float64)
            .reshape(len(batches), len(self.stages))
            .repeat(sizes, axis=0),
            np.frombuffer(bytes(statuses), np.int8).repeat(sizes),
            np.fromiter(machines, object, len(batches)).repeat(sizes),
            np.fromiter(reasons, object, len(batches)).repeat(sizes),
            dict.fromkeys(self.columns, np.empty(0, np.int64))
            | {
                name: np.array(values, object if isinstance(values[0], str) else None)
                for name, values in zip(self.columns, columns, strict=False)
            },
        )
        return rows, sizes.repeat(sizes)
