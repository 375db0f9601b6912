"""The timed server: an engine, a compute unit or a set of CPU cores."""

from heapq import heapify, heapreplace

from simpy import Event

from cyclebed.sim.meter import Meter
from cyclebed.sim.recorder import Recorder


class Server:
    """`count` equal units that serve jobs first come, first served, without pre-emption.

    A job's length is known when it arrives, and so is its end: waiting in line costs no events.
    """

    def __init__(self, recorder: Recorder, name: str, kind: str, count: int = 1) -> None:
        self.name = name
        self.meter: Meter = recorder.meter(name, kind, count)
        self._clock = recorder.clock
        self._free_at = [0] * count
        self._busy_from = self._busy_until = 0  # jobs back to back make one entry in the meter
        recorder.before_reading(self._settle)

    def reserve(self, duration_ps: int, not_before: int = 0) -> int:
        """Take the next place in line, and return the time at which the job will end."""
        start = self._clock.now
        if start < not_before:
            start = not_before
        free_at = self._free_at
        if start < free_at[0]:
            start = free_at[0]
        end = start + duration_ps
        heapreplace(free_at, end)
        if start != (until := self._busy_until):
            if until > (since := self._busy_from):  # `_settle`, written out for speed
                self.meter.add(since, until, until - since)
            self._busy_from = start
        self._busy_until = end
        return end

    def serve(self, duration_ps: int) -> Event:
        """The same for a SimPy process: `yield server.serve(...)` waits until the job has ended."""
        return self._clock.timeout(self.reserve(duration_ps) - self._clock.now)

    @property
    def is_idle(self) -> bool:
        return max(self._free_at) <= self._clock.now

    def give_back(self, end_ps: int) -> None:
        """End now the job that was to end at `end_ps`, unless another is lined up behind it."""
        now = self._clock.now
        if end_ps > now and end_ps in self._free_at:
            self._free_at[self._free_at.index(end_ps)] = now
            heapify(self._free_at)
            self.meter.add(now, end_ps, now - end_ps)

    def _settle(self) -> None:
        start, end = self._busy_from, self._busy_until
        if end > start:
            self.meter.add(start, end, end - start)
            self._busy_from = end
