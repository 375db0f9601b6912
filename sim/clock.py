"""The SimPy environment on which a whole run takes place."""

import math
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

from simpy import Environment, Event
from simpy.events import NORMAL, PENDING, URGENT, EventPriority

Action = Callable[[], object]

_LAST = 3  # a rank among the events of one instant


class Clock(Environment):
    """A SimPy environment in whole picoseconds that also schedules plain callables.

    Callables share SimPy's heap, and so its order, but skip the Event object, which would cost
    more than most of the work done in them.
    """

    now: int = 0  # an attribute in place of SimPy's property: it is read on every hot path
    _queue: list[Any]

    def __init__(self) -> None:
        super().__init__()
        self.horizon: float = math.inf
        """The latest time that the clock may reach."""
        self.runs_dry = True
        """Whether the run ends when all is done, and not at a set time."""
        self.ran_dry = False
        """Whether it has so ended."""
        self._idle: dict[int, bool] = {}
        """The timers that cannot keep a run going. Each is cancelled, or else in the background."""

    @property
    def _now(self) -> float:
        return self.now

    @_now.setter
    def _now(self, time: float) -> None:
        self.now = int(time)

    def at(self, time: int, action: Action | Event, rank: int = NORMAL) -> int:
        """Call `action` at `time`, after those of lower rank. Returns a timer for `cancel`."""
        timer = next(self._eid)
        heappush(self._queue, (time, rank, timer, action))
        return timer

    def after(self, delay: int, action: Action) -> int:
        timer = next(self._eid)
        heappush(self._queue, (self.now + delay, NORMAL, timer, action))
        return timer

    def until(self, start: Callable[[Callable[..., object]], object]) -> Event:
        """An event for work that ends with a callback. `start` begins it, given that callback."""
        event = Event(self)
        start(event.succeed)
        return event

    def happen(self, event: Any) -> None:
        """Resume whatever waits for an event now, as SimPy's `step` does, but without its queue.

        One that has not been triggered succeeds. Call this from a timer, and not from a process.
        """
        if event._value is PENDING:
            event._ok, event._value = True, None
        callbacks, event.callbacks = event.callbacks, None
        for resume in callbacks:
            resume(event)
        if not (event._ok or event.defused):
            raise event._value

    def in_background(self, delay: int) -> Event:
        """A timeout that comes first in its instant, and cannot keep a run going by itself."""
        self._idle[self.at(self.now + delay, event := Event(self), URGENT)] = False
        return event

    def after_others(self) -> Event:
        """A timeout that comes after all else that is due now."""
        self.at(self.now, event := Event(self), _LAST)
        return event

    def cancel(self, timer: int) -> None:
        """Forget a timer that has not fired. It will not move the clock either."""
        self._idle[timer] = True

    def skip_to(self, time: int) -> bool:
        """Move straight to `time` if nothing else happens until then."""
        queue = self._queue
        if time > self.horizon or (queue and queue[0][0] <= time):
            return False
        self.now = time
        return True

    def advance(self) -> bool:
        """Do all that is due up to the horizon. Returns whether anything is due after it."""
        queue, idle, horizon = self._queue, self._idle, self.horizon
        while queue:
            time, _, timer, action = entry = heappop(queue)
            if timer in idle:
                if idle.pop(timer):
                    continue
                is_dry = self.runs_dry and len(queue) <= len(idle)
                is_dry = is_dry and all(other[2] in idle for other in queue)
                if is_dry or time > horizon:
                    idle[timer] = False
                    heappush(queue, entry)
                    return not is_dry
            if time > horizon:
                heappush(queue, entry)
                return True
            self.now = time
            if callable(action):
                action()
            else:
                self.happen(action)
        return False

    def schedule(self, event: Event, priority: EventPriority = NORMAL, delay: float = 0) -> None:
        self.at(self.now + round(delay), event, priority)

    def step(self) -> None:
        raise RuntimeError(
            "cyclebed runs this environment itself. In place of env.run() or env.step(), let "
            "time pass with bed.sleep(...), or wait for a SimPy event with bed.join(event)."
        )
