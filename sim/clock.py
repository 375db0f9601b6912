"""The SimPy environment on which a whole run takes place."""

import math
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any

from simpy import Environment, Event
from simpy.events import NORMAL, URGENT, EventPriority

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

    def at(self, time: int, action: Action, rank: int = NORMAL) -> int:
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

    def in_background(self, delay: int) -> Event:
        """A timeout that comes first in its instant, and cannot keep a run going by itself."""
        event, timer = self._timeout(delay, URGENT)
        self._idle[timer] = False
        return event

    def after_others(self) -> Event:
        """A timeout that comes after all else that is due now."""
        return self._timeout(0, _LAST)[0]

    def _timeout(self, delay: int, rank: int) -> tuple[Event, int]:
        event: Any = Event(self)
        event._ok, event._value = True, None  # as SimPy's own Timeout does, which takes no rank
        return event, self.at(self.now + delay, event, rank)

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
            if isinstance(action, Event):
                heappush(queue, entry)
                super().step()
            else:
                self.now = time
                action()
        return False

    def schedule(self, event: Event, priority: EventPriority = NORMAL, delay: float = 0) -> None:
        super().schedule(event, priority, round(delay))

    def step(self) -> None:
        raise RuntimeError(
            "cyclebed runs this environment itself. In place of env.run() or env.step(), let "
            "time pass with bed.sleep(...), or wait for a SimPy event with bed.join(event)."
        )
