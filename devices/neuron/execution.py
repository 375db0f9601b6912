"""One execution on a logical core, at each level of detail.

Where the HBM stack cannot saturate, nothing outside an execution can change its course, so every
run repeats the solo run exactly, and is a `Replay` of it. Where it can, `Live` runs each
instruction among its neighbours', and `InPhases` lets the solo run's HBM traffic contend in bulk.
"""

from functools import cached_property

from cyclebed.devices.machine import Detail
from cyclebed.devices.neuron.core import NeuronCore
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.sequencer import ProgramRun
from cyclebed.devices.neuron.solo import UNITS, Solo
from cyclebed.sim.clock import Action
from cyclebed.sim.link import Transfer
from cyclebed.sim.meter import Tally
from cyclebed.sim.units import SECOND


class Usage:
    """What the executions of one network on one logical core add to the meters and timeline."""

    def __init__(
        self, cores: list[NeuronCore], executable: Executable | None, detail: Detail
    ) -> None:
        self.cores = cores
        self.recorder = recorder = cores[0].recorder
        self.clock = recorder.clock
        self.name = executable.graph.name if executable else "request"
        self._executable = executable
        self._detail = detail
        self._drawn = False
        self.held = recorder.tally(cores[0].meter)
        """In picoseconds."""
        for core in cores:
            core.meter.follow(self.held, 1)

    @cached_property
    def executable(self) -> Executable:
        assert self._executable
        return self._executable

    @cached_property
    def working(self) -> list[NeuronCore]:
        return self.cores[: self.executable.cores]

    @cached_property
    def setup_ps(self) -> int:
        return self.cores[0].spec.whole("runtime.core_setup")

    @cached_property
    def runs(self) -> Tally:
        """In whole executions, each of which uses the engines as the solo run did."""
        return self._feed_engines()

    @cached_property
    def replays(self) -> Tally:
        """The same with the holding of the core, so that most executions make just one entry."""
        replays = self._feed_engines()
        for core in self.cores:
            core.meter.follow(replays, self.whole_ps)
        return replays

    @cached_property
    def whole_ps(self) -> int:
        return self.setup_ps + self.executable.duration_ps

    def _feed_engines(self) -> Tally:
        solo, stack = self.executable.solo, self.cores[0].stack
        runs = self.recorder.tally(stack.meter)
        for core in self.working:
            meters = [*(engine.meter for engine in core.engines), core.dma.meter]
            for meter, busy_ps in zip(meters, solo.busy_ps(), strict=True):
                meter.follow(runs, busy_ps)
            if not stack.can_saturate:
                stack.meter.follow(runs, solo.hbm_bytes)
        return runs

    def will_draw(self, start_ps: int) -> bool:
        """Whether an execution's instructions go on the timeline. At `request` detail one does."""
        return not self._drawn and self.recorder.detailing and start_ps >= self.recorder.warmup_ps

    def draw(self, solo: Solo, start_ps: int, scale: float = 1.0) -> None:
        self._drawn = self._detail == "request"
        names = [stage.anchor.name for stage in self.executable.stages]
        columns = [solo.units, solo.rows["label"], solo.rows["start"], solo.rows["end"]]
        for core in self.working:
            tracks = [f"{core.name}/{unit}" for unit in UNITS]
            self.recorder.add_details(
                (
                    tracks[unit],
                    names[label],
                    start_ps + round(start * scale),
                    start_ps + round(end * scale),
                )
                for unit, label, start, end in zip(
                    *(column.tolist() for column in columns), strict=True
                )
            )


class Execution:
    """Holds a logical core from `start_ps` until it calls `done`, or is aborted."""

    __slots__ = ("_done", "_settled_ps", "_timer", "_usage", "is_over", "slowdown", "start_ps")

    def __init__(self, usage: Usage, start_ps: int, slowdown: float, done: Action) -> None:
        self.start_ps = self._settled_ps = start_ps
        self.slowdown = slowdown
        self._usage = usage
        self._done = done
        self.is_over = False
        self._timer: int | None = None

    def settle(self) -> None:
        """Bring the meters up to now."""
        now = self._usage.clock.now
        if not self.is_over and now > self._settled_ps:
            self._account(self._settled_ps, now)
            self._settled_ps = now

    def abort(self) -> None:
        self.settle()
        self.is_over = True
        if self._timer is not None:
            self._usage.clock.cancel(self._timer)

    def _account(self, start_ps: int, end_ps: int) -> None:
        self._usage.held.add(start_ps, end_ps, end_ps - start_ps)

    def _draw(self) -> None:
        """Put the instructions on the timeline."""

    def _finish(self) -> None:
        self.settle()
        self.is_over, self._timer = True, None
        usage = self._usage
        if usage.recorder.tracing:
            for core in usage.cores:
                usage.recorder.span(core.name, usage.name, self.start_ps, usage.clock.now)
            if usage.will_draw(self.start_ps):
                self._draw()
        self._done()


class Hold(Execution):
    __slots__ = ()

    def __init__(self, usage: Usage, start_ps: int, duration_ps: int, done: Action) -> None:
        super().__init__(usage, start_ps, 1, done)
        self._timer = usage.clock.at(start_ps + duration_ps, self._finish)


class Replay(Execution):
    __slots__ = ()

    def __init__(self, usage: Usage, start_ps: int, slowdown: float, done: Action) -> None:
        # Written out, with no call of the base's, since each request of a large run comes here.
        self.start_ps = self._settled_ps = start_ps
        self.slowdown, self._usage, self._done, self.is_over = slowdown, usage, done, False
        end_ps = start_ps + usage.whole_ps
        if slowdown != 1:
            end_ps += round(usage.executable.duration_ps * (slowdown - 1))
        self._timer = usage.clock.at(end_ps, self._end)

    def _end(self) -> None:
        usage = self._usage
        if usage.recorder.tracing or self._settled_ps != self.start_ps or self.slowdown != 1:
            self._finish()
        else:
            usage.replays.add(self.start_ps, usage.clock.now, 1)
            self.is_over, self._timer = True, None
            self._done()

    def _account(self, start_ps: int, end_ps: int) -> None:
        usage = self._usage
        usage.held.add(start_ps, end_ps, end_ps - start_ps)
        if start_ps < self.start_ps + usage.setup_ps:
            start_ps = self.start_ps + usage.setup_ps
        if end_ps > start_ps:
            whole_ps = usage.executable.duration_ps * self.slowdown
            usage.runs.add(start_ps, end_ps, (end_ps - start_ps) / whole_ps)

    def _draw(self) -> None:
        usage = self._usage
        usage.draw(usage.executable.solo, self.start_ps + usage.setup_ps, self.slowdown)


class InPhases(Execution):
    """Each phase is one transfer, no faster than it was alone. Waiting for HBM stretches it."""

    __slots__ = ("_index", "_phase_start_ps", "_transfer")

    def __init__(self, usage: Usage, start_ps: int, slowdown: float, done: Action) -> None:
        super().__init__(usage, start_ps, slowdown, done)
        self._index = 0
        self._transfer: Transfer | None = None
        self._timer = usage.clock.at(start_ps + usage.setup_ps, self._begin_phase)

    def abort(self) -> None:
        super().abort()
        if self._transfer:
            self._usage.cores[0].stack.abort(self._transfer)

    def _begin_phase(self) -> None:
        usage = self._usage
        duration_ps, hbm_bytes = usage.executable.phases[self._index]
        duration_ps = round(duration_ps * self.slowdown)
        self._phase_start_ps, self._timer = usage.clock.now, None
        if hbm_bytes and duration_ps:
            rate = hbm_bytes * SECOND / duration_ps
            self._transfer = usage.cores[0].stack.transfer(hbm_bytes, self._end_phase, rate)
        else:
            self._timer = usage.clock.after(duration_ps, self._end_phase)

    def _end_phase(self) -> None:
        usage, start_ps, end_ps = self._usage, self._phase_start_ps, self._usage.clock.now
        phases = usage.executable.phases
        usage.runs.add(start_ps, end_ps, 1 / len(phases))
        # As when instructions run live, the DMA engines are busy while HBM holds them up.
        if (stalled_ps := end_ps - start_ps - phases[self._index].duration_ps) > 0:
            for core in usage.working:
                core.dma.meter.add(start_ps, end_ps, stalled_ps)
        self._index += 1
        if self._index < len(phases):
            self._begin_phase()
        else:
            self._finish()

    def _draw(self) -> None:
        usage = self._usage
        start_ps = self.start_ps + usage.setup_ps
        stretch = (usage.clock.now - start_ps) / max(usage.executable.duration_ps, 1)
        usage.draw(usage.executable.solo, start_ps, stretch)


class Live(Execution):
    __slots__ = ("_runs", "_unfinished")

    def __init__(self, usage: Usage, start_ps: int, slowdown: float, done: Action) -> None:
        super().__init__(usage, start_ps, slowdown, done)
        self._runs: list[ProgramRun] = []
        self._unfinished = len(usage.working)
        self._timer = usage.clock.at(start_ps + usage.setup_ps, self._begin)

    def abort(self) -> None:
        super().abort()
        for run in self._runs:
            run.abort()

    def _begin(self) -> None:
        self._timer = None
        program = self._usage.executable.program
        self._runs = [ProgramRun(core, program, self._core_ended) for core in self._usage.working]

    def _core_ended(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self._finish()

    def _draw(self) -> None:
        self._usage.draw(Solo.of(self._runs[0]), 0)
