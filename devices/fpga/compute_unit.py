"""A compute unit of a loaded design."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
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


class _Turn(NamedTuple):
    """Some of a port's traffic, with what `ComputeUnit.flow` says of it, and the time it takes."""

    traffic: Traffic
    flow: Flow
    crossings: dict[CardLink, float]
    time_ps: int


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
        self.joined = [self]
        """All that streams join to it, itself included."""
        self._interval = 1.0
        self._given: dict[str, dict[str, float]] = {}
        """For each setting of its streams, the value that each giver wants."""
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
        written_bytes: float = 0,
    ) -> Job:
        """A run of an ordinary kernel, which also holds the CU while it is started and ended.

        Of all its traffic, `written_bytes` are known to be writes.
        """
        words = max((size / fifo.width_bytes for fifo, size in streamed_bytes.items()), default=0)
        compute_ps = self._spec.whole("cu.issue") + round(
            max(cycles, words) * SECOND / self.clock_hz
        )
        turns: dict[Hashable, list[_Turn]] = {}
        for channel, each in self._directed(traffic, written_bytes):
            if each.size_bytes:
                found, crossings = self.flow(each)
                time_ps = round(each.size_bytes * SECOND / found.bytes_per_s)
                turns.setdefault(channel, []).append(_Turn(each, found, crossings, time_ps))
        ports = [(own, sum(turn.time_ps for turn in own)) for own in turns.values()]
        alone_ps = max([compute_ps, *(port_ps for _, port_ps in ports)])
        moved: list[tuple[Link, float, float]] = []
        for own, port_ps in ports:
            loads_bytes = defaultdict[Link, float](float)
            for each, found, crossings, _ in own:
                for bank in each.banks:
                    loads_bytes[bank] += each.size_bytes * found.bank_load / len(each.banks)
                for link, share in crossings.items():
                    loads_bytes[link] += each.size_bytes * share
            moved += ((*load, max(compute_ps, port_ps, 1)) for load in loads_bytes.items())
            if port_ps == alone_ps:
                each, found, *_ = max(own, key=lambda turn: turn.time_ps)
                note_port(self._recorder, self.name, each.port, each.banks, found)
        latency_ps = max((turn.flow.latency_ps for own, _ in ports for turn in own), default=0)
        return Job(name, alone_ps, moved, False, round(latency_ps), streamed_bytes)

    def _directed(
        self, traffic: Sequence[Traffic], written_bytes: float
    ) -> Iterator[tuple[Hashable, Traffic]]:
        """Ports with no direction take the writes that no other does, in turn with their reads.

        Each part comes with a key, and those with the same key take turns.
        """
        if self.fifos:
            if all(fifo.consumer is self for fifo in self.fifos):
                written_bytes = math.inf
            elif all(fifo.producer is self for fifo in self.fifos):
                written_bytes = 0
        written_bytes -= sum(x.size_bytes for x in traffic if x.port.direction == "write")
        undirected_bytes = sum(x.size_bytes for x in traffic if not x.port.direction)
        share = min(written_bytes / undirected_bytes, 1) if undirected_bytes else 0
        for each in traffic:
            channel = each.bundle, each.port.direction == "write"
            if share > 0 and not each.port.direction:
                writer = each.port.model_copy(update={"direction": "write"})
                yield channel, each._replace(size_bytes=each.size_bytes * share, port=writer)
                yield channel, each._replace(size_bytes=each.size_bytes * (1 - share))
            else:
                yield channel, each

    def set_streams(self, giver: str, interval: float, fifo_depth: int | None) -> None:
        """Set the depth of the FIFOs that it writes, and its cycles a word if it is free-running.

        These are of the hardware, so all who share it must agree.
        """
        if self.info.free_running:
            self._interval = self._agreed("cycles for each word", giver, max(interval, 1))
        for fifo in self.fifos:
            if fifo_depth and fifo.producer is self:
                self._agreed("fifo_depth", giver, fifo_depth)
                fifo.depth = fifo_depth

    def _agreed(self, setting: str, giver: str, value: float) -> float:
        given = self._given.setdefault(setting, {})
        for other, theirs in given.items():
            if other != giver and not math.isclose(theirs, value):
                raise InputError(
                    f"{setting} of {self.info.name}: {other} gives {theirs:g} and {giver} gives "
                    f"{value:g}. They share that CU, so give both the same."
                )
        given[giver] = value
        return value

    def _run_freely(self, dataflow: Dataflow) -> None:
        """Have a CU without a control interface pass on words, as fast as it now can."""
        each_ps = self._interval * self._health.slowdown * SECOND / self.clock_hz
        if self not in dataflow.runs or dataflow.runs[self].alone_ps != each_ps:
            streamed = dict.fromkeys(self.fifos, min(fifo.width_bytes for fifo in self.fifos))
            dataflow.start(self, StreamingRun(each_ps, streamed, left=math.inf, meter=self.meter))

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
            for cu in self.joined:
                if cu.info.free_running:
                    cu._run_freely(self.dataflow)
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
