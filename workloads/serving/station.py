"""A queue in front of some workers. Requests leave it in batches, for those that are idle."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from simpy.events import ProcessGenerator

from cyclebed.devices.machine import Machine
from cyclebed.sim.clock import Clock
from cyclebed.sim.requests import Request, Status

Report = Callable[["Worker", Status, str], None]
"""Hears that a worker's batch has ended, and the reason if it was not completed."""


class Worker:
    """Takes one batch at a time. Workers are callbacks, not host threads, for speed."""

    station: "Station"
    is_wanted = False
    """Whether it is to get more work."""

    def __init__(self, machine: Machine, report: Report) -> None:
        self.machine_name = machine.name
        self.batch: list[Request] | None = None
        """None while it is idle. It is emptied if its requests are given up."""
        self.marks_ps: list[float] = []
        """When each stage of the batch ended. A new list for each batch."""
        self._clock = machine.clock
        self._recorder = machine.recorder
        self._report = report

    def serve(self, batch: list[Request]) -> None:
        """Keep the batch, and report from a later event, even if the hardware fails."""
        raise NotImplementedError

    @property
    def is_working(self) -> bool:
        """Whether it uses the hardware, even for requests that have been given up."""
        return self.batch is not None

    def end_stage(self) -> None:
        self.marks_ps.append(self._clock.now)

    def give_up(self) -> None:
        """Its hardware has failed. It either reports as usual, or sets `batch` to None."""


class ProcessWorker(Worker):
    """A worker written as a SimPy process, which is plainer and several times slower."""

    def work(self, batch: list[Request]) -> ProcessGenerator:
        """Take a batch through the hardware. Call `end_stage` after each stage but the queue."""
        raise NotImplementedError

    def serve(self, batch: list[Request]) -> None:
        self.batch, self.marks_ps = batch, [self._clock.now]
        self._clock.process(self._work_and_report(batch))

    def _work_and_report(self, batch: list[Request]) -> ProcessGenerator:
        yield from self.work(batch)
        self._report(self, Status.COMPLETED, "")


class Station:
    """A queue, and the workers that take their batches from it."""

    def __init__(self, clock: Clock, batch: int, max_wait_ps: int, limit: int | None) -> None:
        self.queue: deque[Request] = deque()
        self.idle: deque[Worker] = deque()
        self.load = 0
        """The requests that a router has sent here, and that have not ended."""
        self._clock = clock
        self._batch, self._max_wait_ps = batch, max_wait_ps
        self._limit = math.inf if limit is None else limit
        self._timer: int | None = None

    def add(self, request: Request) -> bool:
        """False if there is no room."""
        if not self.idle:
            if len(self.queue) >= self._limit:
                return False
            self.queue.append(request)
        elif self._batch == 1:
            self.idle.popleft().serve([request])
        else:
            self.queue.append(request)
            if self._timer is None or len(self.queue) >= self._batch:
                self.dispatch()
        return True

    def hire(self, worker: Worker) -> None:
        if not self.queue:
            self.idle.append(worker)
        elif self._batch == 1:
            worker.serve([self.queue.popleft()])
        else:
            self.idle.append(worker)
            self.dispatch()

    def withdraw(self, request: Request) -> bool:
        """Take a request out of the queue, if it is still there."""
        if self.queue and self.queue[0].arrival_ps <= request.arrival_ps:
            with suppress(ValueError):
                self.queue.remove(request)
                self._disarm()
                self.dispatch()
                return True
        return False

    def empty(self) -> list[Request]:
        waiting = list(self.queue)
        self.queue.clear()
        self._disarm()
        return waiting

    def dispatch(self) -> None:
        queue, idle = self.queue, self.idle
        while idle and len(queue) >= self._batch:
            self._send(self._batch)
        # Even with no wait a partial batch leaves by the clock, after this instant's arrivals.
        if idle and queue and self._timer is None:
            due_ps = queue[0].arrival_ps + self._max_wait_ps
            self._timer = self._clock.at(max(due_ps, self._clock.now), self._waited_enough)

    def _waited_enough(self) -> None:
        self._timer = None
        if self.idle:
            self._send(min(len(self.queue), self._batch))

    def _send(self, size: int) -> None:
        self._disarm()
        take = self.queue.popleft
        self.idle.popleft().serve([take() for _ in range(size)])

    def _disarm(self) -> None:
        if self._timer is not None:
            self._clock.cancel(self._timer)
            self._timer = None
