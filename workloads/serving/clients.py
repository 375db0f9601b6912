"""Clients that give up after a time, and try again."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from cyclebed.sim.requests import Request, RequestLog, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.serving.table import QueuedTable


def backoffs_ps(table: QueuedTable, simulation: Simulation, name: str) -> Iterator[int]:
    """Waits before a first retry, to be doubled for each later one.

    They vary by half either way, or those who failed together would all come back together.
    """
    mean_ps = ticks(table.backoff)
    return simulation.streams.times(
        f"{name}/backoff", lambda generator, size: (0.5 + generator.random(size)) * mean_ps
    )


class _Attempt(Request):
    """What the servers see. One that has timed out may still be served, for nothing."""

    def __init__(self, request: Request, now: int, earlier: int) -> None:
        super().__init__(request.id, now)
        self.request, self.earlier, self.is_over = request, earlier, False
        self.sizes, self.values = request.sizes, request.values


class Clients:
    """Stands between arrivals and the servers, whose outcomes go to `finish` and not to the log."""

    def __init__(
        self,
        table: QueuedTable,
        log: RequestLog,
        simulation: Simulation,
        send: Callable[[Request], object],
        withdraw: Callable[[Request], object],
    ) -> None:
        self._log, self._send, self._withdraw = log, send, withdraw
        self._clock, self._warmup_ps = simulation.clock, simulation.recorder.warmup_ps
        self._retries = table.retries
        self._timeout_ps = ticks(table.timeout) if table.timeout else None
        self._backoffs_ps = backoffs_ps(table, simulation, log.owner)
        self._awaited: deque[_Attempt] = deque()  # in the order of their deadlines
        self._timer: int | None = None
        self._counts = {"retries": 0, "timeouts": 0}
        log.summaries.append(self._counts.copy)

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
            if status is Status.COMPLETED or attempt.earlier == self._retries:
                ended.append(request)
            else:
                self._counts["retries"] += request.arrival_ps >= self._warmup_ps
                wait_ps = next(self._backoffs_ps) << attempt.earlier
                self._clock.after(wait_ps, partial(self.ask, request, attempt.earlier + 1))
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
            self._counts["timeouts"] += attempt.request.arrival_ps >= self._warmup_ps
            self._withdraw(attempt)
            self.finish([attempt], "", Status.FAILED, self._log.ending_now((), now), "timeout")
        self._watch()
