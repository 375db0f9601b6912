"""A worker that is alone on its NeuronCore, and takes one event for a call.

Where such a call can wait for nothing but its neighbour's copies, it repeats the times of one
real call on an idle machine, with those waits added.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.usage import Usage
from cyclebed.runtimes.nrt.handles import Model
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.clock import Clock
from cyclebed.sim.meter import BINS, Tally
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.requests import Request, Status
from cyclebed.workloads.backends.backend import Deployment
from cyclebed.workloads.backends.workers import NetworkWorker

_COMPLETED = Status.COMPLETED  # a global is found faster than an enum's member
_COPY_IN, _EXECUTE, _COPY_OUT = map(NetworkWorker.STAGES.index, ("copy_in", "execute", "copy_out"))
_MOST_ON_A_LINK = 0.25  # of a call. A busier link needs a record of when each byte crossed.


class Timing(NamedTuple):
    """One call that waited for nothing."""

    marks_ps: tuple[int, ...]
    """The end of each stage after the queue, from the start of the call."""
    staging_ps: int
    unstaging_ps: int
    """On a host core, at the start of the call and at its end."""
    until_link_in_ps: int
    until_link_out_ps: int
    """From the start of each copy's stage to its first byte on PCIe."""


def time_alone(like: Runtime, executable: Executable) -> Timing | None:
    """Make a call on an idle machine of the same type. None if it fails, or keeps a link busy."""
    recorder = Recorder(Clock())
    recorder.is_quiet, recorder.detailing = True, False
    machine = NeuronMachine(like.machine.name, like.machine.spec, recorder, "request")
    runtime, failures = Runtime(machine, "", like.env), []
    models = {0: runtime.load(executable, runtime.vncs[0])}
    worker = NetworkWorker(runtime, lambda worker, status, reason: failures.append(reason), models)
    worker.serve([])
    recorder.clock.advance()
    if any(failures):
        return None
    recorder.settle()
    marks_ps, link_in, link_out = worker.marks_ps, recorder.spans[0], recorder.spans[-1]
    end_ps = recorder.clock.now
    if any(x.end_ps - x.start_ps > _MOST_ON_A_LINK * end_ps for x in (link_in, link_out)):
        return None
    unstaging_ps = end_ps - link_out.end_ps
    return Timing(
        tuple(map(int, marks_ps[1:])),
        round(machine.cpu.cores.meter.total()) - unstaging_ps,
        unstaging_ps,
        link_in.start_ps,
        link_out.start_ps - int(marks_ps[_EXECUTE]),
    )


class LoneWorker(NetworkWorker):
    """It needs a host core of its own, a stack that cannot saturate and at most one `neighbour`.

    In a group that a fault is to hit, it takes every step as any worker does.
    """

    neighbour: "LoneWorker | None" = None
    """The other worker on its chip, and so on its PCIe links."""
    marks_ps: list[int]  # type: ignore[assignment]

    def __init__(
        self,
        runtime: Runtime,
        deployment: Deployment,
        models: Mapping[int, Model],
        timings: Mapping[int, Timing],
    ) -> None:
        super().__init__(runtime, deployment.report, models)
        self._group = deployment.group
        self._cpu, self._models, self._timings = runtime.machine.cpu, models, timings
        self._length, self._timing = next(iter(timings.items()))
        self._tallies: dict[int, Tally] = {}
        """By length, the calls that were not metered step by step."""
        self._timer, self._is_metered = 0, True
        self._recorder.before_reading(self._settle)

    def serve(self, batch: list[Request]) -> None:
        if self._group.has_faults:
            super().serve(batch)
            return
        if len(self._timings) > 1:
            self._length = max(request.values[-1] for request in batch)
            self._timing = self._timings[self._length]
        now = self._clock.now
        copied_in, ready, start, executed, end = self._timing.marks_ps
        marks_ps = [now, now + copied_in, now + ready, now + start, now + executed, now + end]
        self.batch, self.marks_ps, self._is_metered = batch, marks_ps, False
        if (other := self.neighbour) and other.batch:
            theirs_ps = other.marks_ps
            if theirs_ps[_COPY_IN] > now or theirs_ps[_COPY_OUT] > marks_ps[_EXECUTE]:
                self._share_links(other)
        self._timer = self._clock.at(marks_ps[_COPY_OUT], self._ended)

    def _on_link(self, stage: int) -> tuple[int, int]:
        """When the bytes of a copy cross PCIe."""
        marks_ps, timing = self.marks_ps, self._timing
        if stage == _COPY_IN:
            return marks_ps[0] + timing.until_link_in_ps, marks_ps[stage]
        return marks_ps[_EXECUTE] + timing.until_link_out_ps, marks_ps[stage] - timing.unstaging_ps

    def _share_links(self, other: "LoneWorker") -> None:
        """Two copies on a link go at half speed, so each loses as long as they would overlap."""
        for stage in (_COPY_IN, _COPY_OUT):
            (start, end), (its_start, its_end) = self._on_link(stage), other._on_link(stage)
            if (overlap_ps := min(end, its_end) - max(start, its_start)) > 0:
                for marks_ps in (self.marks_ps, other.marks_ps):
                    marks_ps[stage:] = [mark_ps + overlap_ps for mark_ps in marks_ps[stage:]]
                self._clock.cancel(other._timer)
                other._timer = self._clock.at(other.marks_ps[_COPY_OUT], other._ended)

    def _ended(self) -> None:
        recorder, start_ps, now = self._recorder, self.marks_ps[0], self._clock.now
        if recorder.tracing:
            self._trace()
            if now < BINS * (now - start_ps):  # a plot over time can still tell its steps apart
                self._meter_steps()
        if start_ps < recorder.warmup_ps < now:
            self._meter_steps()
        if not self._is_metered:
            (self._tallies.get(self._length) or self._new_tally()).add(start_ps, now, 1)
            self._is_metered = True
        self._report(self, _COMPLETED, "")

    def _settle(self) -> None:
        if not self._is_metered:
            self._meter_steps()
            self._trace()

    def _meter_steps(self) -> None:
        if not self._is_metered:
            self._is_metered = True
            for tally, start_ps, end_ps, amount in self._steps():
                tally.add(start_ps, end_ps, amount)

    def _new_tally(self) -> Tally:
        calls = self._tallies[self._length] = self._recorder.tally(self._core.stack.meter)
        for tally, _, _, amount in self._steps():
            tally.follow(calls, amount)
        return calls

    def _steps(self) -> Iterator[tuple[Tally, int, int, float]]:
        """What the call uses, from when to when, and how much."""
        core, call, timing = self._core, self._calls[self._length], self._timing
        cpu, usage = self._cpu.cores.meter, self._usage()
        begun, _, _, started, executed, ended = self.marks_ps
        yield cpu, begun, begun + timing.staging_ps, timing.staging_ps
        for link in (core.chip.pcie_in, core.stack):
            yield link.meter, *self._on_link(_COPY_IN), call.input_bytes
        yield usage.held, started, executed, executed - started
        yield usage.runs, started + usage.setup_ps, executed, 1
        for link in (core.stack, core.chip.pcie_out):
            yield link.meter, *self._on_link(_COPY_OUT), call.output_bytes
        yield cpu, ended - timing.unstaging_ps, ended, timing.unstaging_ps

    def _trace(self) -> None:
        """Put the steps that have ended on the timeline."""
        chip, usage, now = self._core.chip, self._usage(), self._clock.now
        for link, stage in ((chip.pcie_in, _COPY_IN), (chip.pcie_out, _COPY_OUT)):
            start_ps, end_ps = self._on_link(stage)
            if end_ps <= now:
                self._recorder.span(link.name, "copy", start_ps, end_ps)
        _, _, _, started, executed, _ = self.marks_ps
        if executed <= now and self._recorder.tracing:
            usage.trace(started, executed)
            if usage.will_draw(started):
                usage.draw(usage.executable.solo, started + usage.setup_ps)

    def _usage(self) -> Usage:
        return self._core.usage_of(self._models[self._length].executable)
