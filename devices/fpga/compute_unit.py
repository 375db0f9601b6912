"""A compute unit of a loaded design."""

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from cyclebed.devices.fpga.dataflow import Dataflow, Fifo, StreamingRun
from cyclebed.devices.fpga.memory import CardLink, MemoryBank
from cyclebed.devices.fpga.ports import Flow, Port, flow
from cyclebed.devices.fpga.sections import note_port
from cyclebed.devices.fpga.switch import HbmSwitch
from cyclebed.devices.fpga.xclbin import Cu
from cyclebed.devices.health import Health
from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError
from cyclebed.sim.link import Link, transfer_together
from cyclebed.sim.meter import Meter
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND


class Traffic(NamedTuple):
    """Bytes that a job moves through one memory port, spread evenly over the banks."""

    banks: tuple[MemoryBank, ...]
    size_bytes: float
    port: Port
    bundle: Hashable
    """The port's name. Its reads take turns, and so do its writes."""


class Job(NamedTuple):
    """Computing, memory traffic and streams overlap, and the job ends when all have."""

    name: str
    alone_ps: int
    """Its time, if nothing else uses its banks and its streams keep up."""
    moved_bytes: Sequence[tuple[Link, float, float]] = ()
    """On each bank and lateral link, with the time in which the job could move them."""
    is_frame: bool = False
    latency_ps: int = 0
    streamed_bytes: Mapping[Fifo, float] = {}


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
        switch: HbmSwitch,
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
        self._health, self._switch = health, switch
        self.dataflow: Dataflow | None = None
        self.fifos: dict[Fifo, int | None] = {}
        """Those of its streams, each with its argument if that is known."""
        self._flows: dict[Hashable, tuple[Flow, dict[CardLink, float]]] = {}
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

    def job(
        self,
        name: str,
        cycles: float,
        traffic: Sequence[Traffic],
        streamed_bytes: Mapping[Fifo, float] = {},
    ) -> Job:
        """A run of an ordinary kernel, which also holds the CU while it is started and ended."""
        words = max((size / fifo.width_bytes for fifo, size in streamed_bytes.items()), default=0)
        compute_ps = self._spec.whole("cu.issue") + round(
            max(cycles, words) * SECOND / self.clock_hz
        )
        flows = [(each, *self.flow(each)) for each in traffic if each.size_bytes]
        busy_ps = Counter[Hashable]()
        for each, found, _ in flows:
            channel = each.bundle, each.port.direction == "write"
            busy_ps[channel] += round(each.size_bytes * SECOND / found.bytes_per_s)
        alone_ps = max([compute_ps, *busy_ps.values()])
        moved: list[tuple[Link, float, float]] = []
        for each, found, crossings in flows:
            port_ps = busy_ps[each.bundle, each.port.direction == "write"]
            time_ps, load_bytes = max(compute_ps, port_ps, 1), each.size_bytes * found.bank_load
            moved += ((bank, load_bytes / len(each.banks), time_ps) for bank in each.banks)
            moved += ((link, each.size_bytes * share, time_ps) for link, share in crossings.items())
            if port_ps == alone_ps:
                note_port(self._recorder, self.name, each.port, each.banks, found)
        latency_ps = round(max((found.latency_ps for _, found, _ in flows), default=0))
        return Job(name, alone_ps, moved, False, latency_ps, streamed_bytes)

    def run_freely(self, interval: float) -> None:
        """Have a CU without a control interface pass on a word every so many cycles."""
        if self.dataflow:
            word_bytes = min(fifo.width_bytes for fifo in self.fifos)
            each_ps, streamed = (
                max(interval, 1) * SECOND / self.clock_hz,
                dict.fromkeys(self.fifos, word_bytes),
            )
            self.dataflow.start(
                self, StreamingRun(each_ps, streamed, left=math.inf, meter=self.meter)
            )

    def flow(self, traffic: Traffic) -> tuple[Flow, dict[CardLink, float]]:
        """What its port achieves, and the share of its bytes that crosses each lateral link."""
        banks, _, port, bundle = traffic
        if (key := (banks, port, bundle)) not in self._flows:
            kind, crossings = banks[0].kind, {}
            if any(bank.kind != kind for bank in banks):
                raise InputError(f"A port of {self.info.name} reaches two kinds of memory.")
            if kind == "hbm":
                writes = port.direction == "write"
                crossings = self._switch.route((self, bundle), banks, port.switch, writes=writes)
            memory = kind, banks[0].bytes_per_s, len(banks), sum(crossings.values())
            self._flows[key] = flow(port, self._spec, self.clock_hz, *memory), crossings
        return self._flows[key]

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
        if self.dataflow:
            self.dataflow.abort()

    def _await_launch(self) -> None:
        self._started_ps = self._settled_ps = max(self._line[0][0], self._clock.now)
        job = self._line[0][1]
        if job.moved_bytes or job.streamed_bytes:
            self._timer = self._clock.at(self._started_ps + job.latency_ps, self._move)
        else:
            end_ps = self._started_ps + round(job.alone_ps * self._health.slowdown)
            self._timer = self._clock.at(end_ps, self._finish)

    def _move(self) -> None:
        """Each port moves its bytes no faster than it can, or the computing needs."""
        job, slowdown, self._timer = self._line[0][1], self._health.slowdown, None
        if self.dataflow and job.streamed_bytes:
            moved = [(link, size_bytes) for link, size_bytes, _ in job.moved_bytes]
            run = StreamingRun(
                max(job.alone_ps, 1) * slowdown, job.streamed_bytes, moved, self._finish
            )
            self.dataflow.start(self, run)
        else:
            per_s = SECOND / slowdown
            parts = [
                (link, size, size * per_s / time_ps) for link, size, time_ps in job.moved_bytes
            ]
            transfer_together(parts, self._finish)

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
