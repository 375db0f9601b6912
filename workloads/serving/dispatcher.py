"""One workload's way from arrivals, through clients, to what serves them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

from cyclebed.sim.requests import Outcome, Progress, Request, RequestLog, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.arrivals import Admit, start_arrivals
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.serving.clients import Clients
from cyclebed.workloads.serving.pool import Finish, Pool
from cyclebed.workloads.serving.queued import RoutedWorkload

Screen = Callable[[Request], str]
"""Gives an arriving request its sizes. Returns why it can never be served, if so."""
FollowUp = Callable[[Request, Admit], bool]
"""Hears of a completed request. True if its client stays, to send another later."""

_MOST_UNFINISHED = 0.15


class Service(Protocol):
    """A `Pool`, or several in a row."""

    admit: Admit
    finish: Finish

    def withdraw(self, request: Request) -> bool: ...

    def being_served(self) -> Mapping[int, Progress]: ...

    def places(self) -> float: ...


class Traffic:
    """Sends a workload's requests to a service. `needs` names the sizes that a trace may give."""

    def __init__(
        self,
        table: RoutedWorkload,
        log: RequestLog,
        simulation: Simulation,
        service: Service,
        screen: Screen | None = None,
        needs: tuple[str, ...] = (),
        follow_up: FollowUp | None = None,
    ) -> None:
        self._log, self._clock, self._recorder = log, simulation.clock, simulation.recorder
        admit = service.admit
        if table.timeout or table.retries:
            clients = Clients(table, log, simulation, admit, service.withdraw)
            service.finish, admit = clients.finish, clients.ask
        if screen:
            admit = partial(self._screen, screen, admit)
        self._admit, self._follow_up, self._backoff_ps = admit, follow_up, ticks(table.backoff)
        self._arrivals = start_arrivals(table.arrivals, log, simulation, admit, needs=needs)
        if self._arrivals.waits_for_answers or follow_up:
            log.on_end.append(self._answer)
        log.has_queue, log.being_served = True, service.being_served
        if table.queue_limit is None and not table.timeout:
            log.places = service.places
        self._recorder.before_reading(self._warn_of_a_short_run)

    def _warn_of_a_short_run(self) -> None:
        """While workers are still filling up, even too few of them show no queue."""
        served, arrived = len(self._log.being_served()), self._log.arrived
        if self._log.slo.bounds_ps and served > max(_MOST_UNFINISHED * arrived, 1):
            self._recorder.warn(
                f"{self._log.name}: over {_MOST_UNFINISHED:.0%} of its requests were being served "
                "when the run ended, so its times may be far too low. Run for at least ten times "
                "as long as a request takes."
            )

    def _answer(self, outcome: Outcome) -> None:
        requests, answered = outcome[0], self._arrivals.answered
        if outcome[2] is not Status.COMPLETED:
            # Asking again at once, they could be refused for ever with no time passing.
            self._clock.after(self._backoff_ps, partial(answered, len(requests)))
        elif follow_up := self._follow_up:
            answered(sum(not follow_up(request, self._admit) for request in requests))
        else:
            answered(len(requests))

    def _screen(self, screen: Screen, admit: Admit, request: Request) -> None:
        if reason := screen(request):
            marks_ps = self._log.ending_now((), self._clock.now)
            self._log.finish((request,), "", Status.REJECTED, marks_ps, reason)
        else:
            admit(request)


class Dispatcher(Pool):
    """A pool with the traffic of its workload: all that most kinds need."""

    def __init__(
        self,
        table: RoutedWorkload,
        log: RequestLog,
        group: Group,
        simulation: Simulation,
        *,
        batch: int = 1,
        max_wait_ps: int = 0,
        screen: Screen | None = None,
        needs: tuple[str, ...] = (),
    ) -> None:
        super().__init__(table, log, group, simulation, batch=batch, max_wait_ps=max_wait_ps)
        Traffic(table, log, simulation, self, screen, needs)
