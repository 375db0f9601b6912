"""A compute unit of a loaded design."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from cyclebed.devices.fpga.memory import MemoryBank
from cyclebed.devices.fpga.xclbin import Cu
from cyclebed.devices.health import Health
from cyclebed.devices.spec import Spec
from cyclebed.sim.link import transfer_together
from cyclebed.sim.meter import Meter
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND


class Traffic(NamedTuple):
    """Bytes that a job moves through one memory port."""

    bank: MemoryBank
    size_bytes: float
    port_bytes: float | None = None
    """The port's width, if not the catalog's."""


class Job(NamedTuple):
    """Computing and memory traffic overlap, and the job ends when both have."""

    name: str
    compute_ps: int
    traffic: Sequence[Traffic] = ()
    is_frame: bool = False


Done = Callable[[int], object]
"""Called when a job ends, with the time at which the CU began it."""


class ComputeUnit:
    """Runs one job at a time, in order. A job's launch can pass while an earlier one runs."""

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        meter: Meter,
        info: Cu,
        spec: Spec,
        clock_hz: float | None,
        health: Health,
    ) -> None:
        self.name = name
        self.info = info
        self.meter = meter
        self.reserved = 0.0
        """The share of it that a resource manager has handed out."""
        self._recorder = recorder
        self._clock = recorder.clock
        self._spec = spec
        self._clock_hz = clock_hz
        self._health = health
        self._timer: int | None = None
        self._line: deque[tuple[int, Job, Done]] = deque()
        self._started_ps = self._settled_ps = self._streams_in_bulk = 0
        recorder.before_reading(self._settle)

    @cached_property
    def clock_hz(self) -> float:
        """The xclbin's, unless the user has set another."""
        is_set = self._spec.figures["cu.clock"].origin == "user"
        return self._spec["cu.clock"] if is_set or not self._clock_hz else self._clock_hz

    @cached_property
    def launch_ps(self) -> int:
        return self._spec.whole("cu.launch")

    @property
    def backlog(self) -> int:
        """The jobs that it has, the running one included."""
        return len(self._line)

    def width_across(self, banks: Sequence[MemoryBank], port_bytes: int | None) -> float:
        """What each of several banks has of one port, which reaches one of them at a time."""
        bank_bytes = min(bank.bytes_per_s for bank in banks) / self.clock_hz
        return min(port_bytes or self._spec["cu.port_width"], bank_bytes) / len(banks)

    def reserve(self, share: float) -> None:
        """Say how much of it is handed out from now on. Reports show that beside its busy time."""
        assert self.meter.reserved
        self.meter.reserved.change(share - self.reserved)
        self.reserved = share

    def meter_in_bulk(self, streams: int) -> None:
        """Hear that this many more video streams, or fewer, add their frames to its meter in bulk.

        The frames that it still has as jobs are then not counted again.
        """
        self._settle()
        self._streams_in_bulk += streams

    def job(self, name: str, cycles: float, traffic: Sequence[Traffic]) -> Job:
        """A run of an ordinary kernel, which also holds the CU while it is started and ended."""
        return Job(
            name, self._spec.whole("cu.issue") + round(cycles * SECOND / self.clock_hz), traffic
        )

    def run(self, job: Job, done: Done) -> None:
        self._line.append((self._clock.now + self.launch_ps, job, done))
        if len(self._line) == 1:
            self._await_launch()

    def abort(self) -> None:
        """Drop all jobs, and tell nobody. The banks have to drop their traffic too."""
        self._settle()
        if self._line and self._timer is not None:
            self._clock.cancel(self._timer)
        self._line.clear()

    def _await_launch(self) -> None:
        self._started_ps = self._settled_ps = max(self._line[0][0], self._clock.now)
        job = self._line[0][1]
        if job.traffic:
            self._timer = self._clock.at(self._started_ps, self._stream)
        else:
            end_ps = self._started_ps + round(job.compute_ps * self._health.slowdown)
            self._timer = self._clock.at(end_ps, self._finish)

    def _stream(self) -> None:
        """Each port moves its bytes no faster than its width allows, or the computing needs."""
        job, parts, slowdown = self._line[0][1], [], self._health.slowdown
        for bank, size_bytes, port_bytes in job.traffic:
            if size_bytes:
                port_rate = (port_bytes or self._spec["cu.port_width"]) * self.clock_hz
                needed_rate = size_bytes * SECOND / max(job.compute_ps, 1)
                rate = min(port_rate, needed_rate, bank.bytes_per_s) / slowdown
                parts.append((bank, size_bytes, rate))
        if parts:
            self._timer = None
            transfer_together(parts, self._finish)
        else:
            self._timer = self._clock.after(round(job.compute_ps * slowdown), self._finish)

    def _finish(self) -> None:
        self._settle()
        started_ps, (_, job, done) = self._started_ps, self._line.popleft()
        if self._recorder.tracing:
            self._recorder.span(self.name, job.name, started_ps, self._clock.now)
        if self._line:
            self._await_launch()
        done(started_ps)

    def _settle(self) -> None:
        now = self._clock.now
        if self._line and now > self._settled_ps:
            if not (self._streams_in_bulk and self._line[0][1].is_frame):
                self.meter.add(self._settled_ps, now, now - self._settled_ps)
            self._settled_ps = now
