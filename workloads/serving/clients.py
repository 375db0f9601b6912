"""Clients that give up after a time, and try again."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from cyclebed.sim.clock import Action
from cyclebed.sim.requests import Request, RequestLog, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.serving.queued import QueuedWorkload

_MOST_DOUBLINGS = 10  # as real clients cap their backoff. Thirty would be years


class Retries:
    """When clients try again, and the counts of their retries and timeouts.

    The wait doubles with each retry. It varies by half either way, or those who failed together
    would all come back together.
    """

    def __init__(self, table: QueuedWorkload, log: RequestLog, simulation: Simulation) -> None:
        self._most, mean_ps = table.retries, ticks(table.backoff)
        self._clock, self._warmup_ps = simulation.clock, simulation.recorder.warmup_ps
        self._backoffs_ps = simulation.streams.times(
            f"{log.owner}/backoff", lambda generator, size: (0.5 + generator.random(size)) * mean_ps
        )
        self._counts = {"retries": 0, "timeouts": 0}
        log.summaries.append(self._counts.copy)

    def schedule(
        self, request: Request | None, earlier: int, retry: Action, before_ps: int | None = None
    ) -> bool:
        """Have `retry` called after the backoff. False if no retry is left, or it is too late."""
        if earlier == self._most:
            return False
        again_ps = self._clock.now + (next(self._backoffs_ps) << min(earlier, _MOST_DOUBLINGS))
        if before_ps is not None and again_ps >= before_ps:
            return False
        self.count("retries", request)
        self._clock.at(again_ps, retry)
        return True

    def count(self, what: Literal["retries", "timeouts"], request: Request | None) -> None:
        self._counts[what] += request is not None and request.arrival_ps >= self._warmup_ps


class _Attempt(Request):
    """What the servers see. One that has timed out may still be served, for nothing."""

    def __init__(self, request: Request, now: int, earlier: int) -> None:
        super().__init__(request.id, now)
        self.request, self.earlier, self.is_over = request, earlier, False
        self.sizes, self.values, self.prefix = request.sizes, request.values, request.prefix


class Clients:
    """Stands between arrivals and the servers, whose outcomes go to `finish` and not to the log."""

    def __init__(
        self,
        table: QueuedWorkload,
        log: RequestLog,
        simulation: Simulation,
        send: Callable[[Request], object],
        withdraw: Callable[[Request], object],
    ) -> None:
        self._log, self._send, self._withdraw = log, send, withdraw
        self._clock, self._retries = simulation.clock, Retries(table, log, simulation)
        self._timeout_ps = ticks(table.timeout) if table.timeout else None
        self._awaited: deque[_Attempt] = deque()  # in the order of their deadlines
        self._timer: int | None = None

    def ask(self, request: Request, earlier: int = 0) -> None:
        attempt = _Attempt(request, self._clock.now, earlier)
        if self._timeout_ps:
            self._awaited.append(attempt)
            self._watch()
        self._send(attempt)

    def finish(
        self,
        attempts: Sequence[Request],
        machine: str,
        status: Status,
        marks_ps: list[float],
        reason: str = "",
    ) -> None:
        ended = []
        for attempt in attempts:
            assert isinstance(attempt, _Attempt)
            if attempt.is_over:
                continue
            attempt.is_over, request = True, attempt.request
            if status is Status.COMPLETED or not self._retries.schedule(
                request, attempt.earlier, partial(self.ask, request, attempt.earlier + 1)
            ):
                ended.append(request)
        if ended:
            self._log.finish(ended, machine, status, marks_ps, reason)
        self._watch()

    def _watch(self) -> None:
        """One timer serves all deadlines. With none left it must not keep the run going."""
        awaited = self._awaited
        while awaited and awaited[0].is_over:
            awaited.popleft()
        if awaited and self._timer is None:
            self._timer = self._clock.at(self._deadline_ps(awaited[0]), self._expire, rank=2)
        elif not awaited and self._timer is not None:
            self._clock.cancel(self._timer)
            self._timer = None

    def _deadline_ps(self, attempt: _Attempt) -> int:
        return attempt.arrival_ps + (self._timeout_ps or 0)

    def _expire(self) -> None:
        self._timer, now = None, self._clock.now
        if self._deadline_ps(attempt := self._awaited[0]) <= now:
            self._retries.count("timeouts", attempt.request)
            self._withdraw(attempt)
            self.finish([attempt], "", Status.FAILED, self._log.ending_now((), now), "timeout")
        self._watch()
