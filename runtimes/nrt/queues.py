"""Execution units: the queues that run a core's requests, one at a time and in order."""

from collections import deque
from collections.abc import Callable

from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.nrt.constants import NRT_STATUS, NRTA_SEQ_NUM_MAX
from cyclebed.runtimes.nrt.status import SUCCESS
from cyclebed.sim.clock import Action, Clock
from cyclebed.sim.threads import Waiter, current_thread

Finish = Callable[[Refusal | None], None]
"""Ends a request, with its failure if it failed."""


_FATAL: dict[object, str] = {
    NRT_STATUS.NRT_TIMEOUT: "a timeout",
    NRT_STATUS.NRT_EXEC_HW_ERR_NC_UE: "a hardware error",
}


class Request:
    """Work for a unit. Whoever submits it sets `done`."""

    done: Finish

    def start(self, finish: Finish) -> None:
        """Begin, and call `finish` from a later event. May raise Refusal."""
        raise NotImplementedError

    def abort(self) -> None:
        """Stop using the hardware: the process has ended."""


class ExecutionUnit:
    def __init__(self, clock: Clock, name: str, unit_id: int, depth: int) -> None:
        self.name = name
        self.issued = self.completed = unit_id * (NRTA_SEQ_NUM_MAX + 1)
        """Sequence ids: of the last request accepted, and the last that ended."""
        self.on_each: Action | None = None
        self.on_sequence: dict[int, Action] = {}
        """Events, which fire after a completion shows."""
        self._clock = clock
        self._depth = depth
        self._line: deque[Request] = deque()
        self._running = False
        self._disabled_by = ""
        self._watchers: list[Waiter] = []

    def check_room(self) -> None:
        """Refuse as an asynchronous call does. The depth counts the running request."""
        if len(self._line) >= self._depth and not self._disabled_by:
            raise Refusal(
                NRT_STATUS.NRT_QUEUE_FULL, f"{self.name} already holds {self._depth} requests."
            )

    def submit(self, request: Request) -> int:
        """Queue a request, and return its sequence id."""
        if self._disabled_by:
            raise self._unrecoverable()
        self._line.append(request)
        self.issued += 1
        if not self._running:
            self._start()
        return self.issued

    def run(self, request: Request) -> NRT_STATUS:
        """Queue a request and block until it ends. A thread that finds the queue full waits."""
        waiter = Waiter(current_thread())
        request.done = waiter.wake  # type: ignore[assignment]
        self.submit(request)
        waiter.wait(self.name)
        if waiter.value:
            raise waiter.value.__cause__ or waiter.value
        return SUCCESS

    def drain(self) -> None:
        """Block until all that is queued now has ended."""
        last = self.issued
        while self.completed < last:
            self._watchers.append(waiter := Waiter(current_thread()))
            waiter.wait(f"{self.name} to drain")

    def reset(self) -> None:
        """Take requests again, as after a restart of the runtime."""
        self._disabled_by = ""

    def abandon(self) -> None:
        """Drop all requests without a word: the process has ended."""
        if self._line:
            self._line[0].abort()
        self._line.clear()

    def _start(self) -> None:
        self._running = True
        try:
            if self._disabled_by:
                raise self._unrecoverable()
            self._line[0].start(self._finish)
        except Refusal as refusal:
            failure = refusal
            self._clock.after(0, lambda: self._finish(failure))

    def _finish(self, failure: Refusal | None) -> None:
        if not self._line:
            return
        request = self._line.popleft()
        if failure and failure.status in _FATAL:
            self._disabled_by = _FATAL[failure.status]
        request.done(failure)
        self.completed += 1
        if self.on_sequence and (event := self.on_sequence.pop(self.completed, None)):
            event()
        if self.on_each:
            self.on_each()
        while self._watchers:
            self._watchers.pop().wake()
        self._running = False
        if self._line:
            self._start()

    def _unrecoverable(self) -> Refusal:
        return Refusal(
            NRT_STATUS.NRT_EXEC_UNIT_UNRECOVERABLE,
            f"{self.name} was disabled by {self._disabled_by}, until the runtime starts again.",
        )
