"""The queue in front of a piece of hardware, each copy of which runs one job to its end."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count

from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.edge.steps import Step
from cyclebed.devices.health import Health
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod.constants import LAROD_ERROR_JOB
from cyclebed.sim.meter import Meter

DEFAULT_PRIORITY = 50

Done = Callable[[Refusal | None], object]


def hardware_failure() -> Refusal:
    return Refusal(LAROD_ERROR_JOB, "The hardware is down.")


class Task:
    """A job or a load. One can be submitted again once it is done."""

    meter: Meter | None = None
    """Of its back end."""
    health: Health | None = None
    """Of the hardware that it runs on. If that goes down, it fails as its step ends."""
    queued_ps = started_ps = 0

    def __init__(self, session: object, done: Done, priority: int = DEFAULT_PRIORITY) -> None:
        self.session = session
        self.done = done
        self.priority = priority

    def start(self, copy: int) -> Sequence[Step]:
        """What there is to do, now that its turn has come on that copy. It may refuse."""
        raise NotImplementedError


class Lane:
    """Sessions take turns by the policy. A session spends its turn on its most urgent task."""

    def __init__(self, machine: EdgeMachine, width: int = 1) -> None:
        self.width = width
        """The copies of the hardware. Whichever is free takes the next task."""
        self._machine = machine
        self._clock = machine.clock
        self._round_robin = machine.spec.figures["larod.policy"].value == "round-robin"
        self._turns: deque[object] = deque()
        self._waiting: dict[object, list[tuple[int, int, Task]]] = {}
        self._order = count()
        self._free = [_Copy(machine, number, self._ended) for number in range(width)]

    def add(self, task: Task) -> None:
        task.queued_ps = self._clock.now
        if self._free and not self._turns:
            self._start(task)
            return
        waiting = self._waiting.setdefault(task.session, [])
        if not (waiting and self._round_robin):
            self._turns.append(task.session)
        heappush(waiting, (-task.priority, next(self._order), task))

    def _start(self, task: Task) -> None:
        task.started_ps = self._clock.now
        try:
            steps = task.start(self._free[-1].number)
        except Refusal as refusal:
            task.done(refusal)
        else:
            self._free.pop().run(task, steps)

    def _ended(self, copy: "_Copy", task: Task, failure: Refusal | None) -> None:
        self._free.append(copy)
        if self._round_robin and task.session in self._waiting:  # behind all who came meanwhile
            self._turns.remove(task.session)
            self._turns.append(task.session)
        while self._turns and self._free:
            self._start(self._next())
        task.done(failure)

    def _next(self) -> Task:
        if len(self._waiting) > 1:
            self._machine.spec.use("larod.policy")
        session = self._turns.popleft()
        task = heappop(self._waiting[session])[2]
        if not self._waiting[session]:
            del self._waiting[session]
        elif self._round_robin:
            self._turns.append(session)
        return task


class _Copy:
    """One copy of a lane's hardware, which takes a task through its steps."""

    def __init__(
        self,
        machine: EdgeMachine,
        number: int,
        ended: Callable[["_Copy", Task, Refusal | None], None],
    ) -> None:
        self.number, self._machine, self._ended = number, machine, ended
        self._running: Task | None = None
        self._steps: Iterator[Step] = iter(())
        self._metered_ps = 0
        machine.recorder.before_reading(self._settle)

    def run(self, task: Task, steps: Sequence[Step]) -> None:
        self._running, self._steps, self._metered_ps = task, iter(steps), task.started_ps
        self._step()

    def _step(self) -> None:
        task = self._running
        assert task
        failure = hardware_failure() if task.health and task.health.is_down else None
        if not failure and (step := next(self._steps, None)):
            self._machine.run(step, self._step)
            return
        self._settle()
        self._running = None
        self._ended(self, task, failure)

    def _settle(self) -> None:
        now = self._machine.clock.now
        if self._running and self._running.meter and now > self._metered_ps:
            self._running.meter.add(self._metered_ps, now, now - self._metered_ps)
            self._metered_ps = now
