"""Stages that follow one another, and the time through several of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from cyclebed.sim.requests import Outcome, Request, RequestLog, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.arrivals.tables import After
from cyclebed.workloads.distributions import draws


@dataclass(eq=False)
class _Trail:
    """A request, from the stage that an SLO counts from until its last descendant has ended."""

    log: RequestLog
    request: Request
    stages: frozenset[str]
    """The workloads on its way."""
    unfinished: int = 1

    def end(self, outcome: Outcome, last: Request | None) -> None:
        """`last` is its slowest descendant in the final stage, if it got that far."""
        if self.request.id in self.log.in_flight:
            _, machine, status, marks_ps, reason = outcome
            if last:
                self.request.values, marks_ps = last.values, [last.arrival_ps, *marks_ps]
            else:
                marks_ps = [marks_ps[-1]] * len(self.log.stages)
            self.log.finish((self.request,), machine, status, marks_ps, reason)


@dataclass(eq=False)
class _Lineage:
    """What the requests that one request has started have in common."""

    trails: tuple[_Trail, ...]
    siblings: int = 1


def follow(
    table: After, log: RequestLog, simulation: Simulation, admit: Callable[[Request], object]
) -> None:
    """Start requests of `log` as those of the workload before it complete."""
    clock, delay_ps = simulation.clock, ticks(table.delay)
    fan_outs = draws(table.fan_out, simulation.streams, f"{log.owner}/fan_out", least=0)
    completed: dict[object, int] = {}  # of each family of siblings, or -1 once one is lost
    ended: dict[object, int] = {}

    def start(lineage: _Lineage) -> None:
        for _ in range(lineage.siblings):
            request = log.arrive(clock.now)
            request.lineage = lineage
            admit(request)

    def is_due(lineage: _Lineage | None, status: Status) -> bool:
        if not (table.join and lineage):
            return status is Status.COMPLETED
        completed[lineage] = completed.get(lineage, 0) + (status is Status.COMPLETED)
        ended[lineage] = ended.get(lineage, 0) + 1
        if ended[lineage] < lineage.siblings:
            return False
        return completed.pop(lineage) == ended.pop(lineage)

    def hear(outcome: Outcome) -> None:
        status = outcome[2]
        for parent in outcome[0]:
            children = next(fan_outs) if is_due(parent.lineage, status) else 0
            trails = tuple(each for each in _trails(parent) if log.owner in each.stages)
            for trail in trails:
                trail.unfinished += children - 1
                if status is not Status.COMPLETED or not trail.unfinished:
                    trail.end(outcome, None)
            if children:
                clock.after(delay_ps, partial(start, _Lineage(trails, children)))

    simulation.recorder.requests[table.workload].on_end.append(hear)


def measure_through(logs: Sequence[RequestLog], warmup_ps: int) -> None:
    """Have the last of these stages judged from each arrival at the first."""
    first, last = logs[0], logs[-1]
    log = last.end_to_end = RequestLog(first.name, ("earlier_stages", *last.stages), warmup_ps)
    log.columns, log.is_steady, log.expected = last.columns, first.is_steady, first.expected
    log.measures |= last.measures
    log.parts = logs
    stages = frozenset(each.owner for each in logs)

    def begin(request: Request) -> None:
        trail = _Trail(log, log.arrive(request.arrival_ps), stages)
        trail.request.values = (0,) * len(log.columns)
        request.trails = (*request.trails, trail)

    def hear(outcome: Outcome) -> None:
        for request in outcome[0]:
            for trail in (each for each in _trails(request) if each.log is log):
                trail.unfinished -= 1
                if outcome[2] is not Status.COMPLETED or not trail.unfinished:
                    trail.end(outcome, request)

    first.on_arrival.append(begin)
    last.on_end.append(hear)


def _trails(request: Request) -> tuple[_Trail, ...]:
    return (*request.trails, *request.lineage.trails) if request.lineage else request.trails
