"""One queue in front of a pool of workers: requests leave it in batches for those that are idle."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

from cyclebed.devices.machine import Machine
from cyclebed.sim.requests import RequestLog, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.arrivals import Closed, Open, start_arrivals

Report = Callable[["Worker", Status], None]


class Worker:
    """Takes one batch at a time. Workers are callbacks, not host threads, for speed."""

    def __init__(self, machine: Machine, report: Report) -> None:
        self.machine_name = machine.name
        self.batch: list[int] = []
        self.marks_ps: list[float] = []
        """When each stage of the batch ended."""
        self._clock = machine.clock
        self._recorder = machine.recorder
        self._report = report

    def serve(self, batch: list[int]) -> None:
        raise NotImplementedError


class Dispatcher:
    def __init__(
        self,
        log: RequestLog,
        arrivals: Open | Closed,
        simulation: Simulation,
        *,
        batch: int = 1,
        max_wait_ps: int = 0,
    ) -> None:
        self._log = log
        self._clock = simulation.clock
        self._batch, self._max_wait_ps = batch, max_wait_ps
        self._queue: deque[int] = deque()
        self._idle: deque[Worker] = deque()
        self._timer: int | None = None
        self._arrivals = start_arrivals(arrivals, f"{log.owner}/arrivals", simulation, self._arrive)

    def hire(self, crews: Iterable[Sequence[Worker]]) -> None:
        """Add the workers of some cores or CUs. Each one's first comes before any one's second."""
        self._idle += (worker for rank in zip(*crews, strict=True) for worker in rank)
        self._dispatch()

    def served(self, worker: Worker, status: Status) -> None:
        self._log.finish(worker.batch, worker.machine_name, status, worker.marks_ps)
        self._arrivals.answered(len(worker.batch))
        self._idle.append(worker)
        if self._queue:
            self._dispatch()

    def _arrive(self) -> None:
        self._queue.append(self._log.arrive(self._clock.now))
        if self._idle:
            self._dispatch()

    def _dispatch(self) -> None:
        queue, idle = self._queue, self._idle
        while idle and len(queue) >= self._batch:
            self._send(self._batch)
        # Even with no wait a partial batch leaves by the clock, after this instant's arrivals.
        if idle and queue and self._timer is None:
            due_ps = int(self._log.arrival_ps[queue[0]]) + self._max_wait_ps
            self._timer = self._clock.at(max(due_ps, self._clock.now), self._waited_enough)

    def _waited_enough(self) -> None:
        self._timer = None
        self._send(len(self._queue))

    def _send(self, size: int) -> None:
        if self._timer is not None:
            self._clock.cancel(self._timer)
            self._timer = None
        take = self._queue.popleft
        self._idle.popleft().serve([take() for _ in range(size)])
