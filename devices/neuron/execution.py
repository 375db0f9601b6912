"""One execution on a logical core, at each level of detail.

Where the HBM stack cannot saturate, nothing outside an execution can change its course, so every
run repeats the solo run exactly, and is a `Replay` of it. Where it can, `Live` runs each
instruction among its neighbours', and `InPhases` lets the solo run's HBM traffic contend in bulk.
"""

import math

from cyclebed.devices.neuron.sequencer import ProgramRun
from cyclebed.devices.neuron.solo import Solo
from cyclebed.devices.neuron.usage import Usage
from cyclebed.sim.clock import Action
from cyclebed.sim.link import Transfer
from cyclebed.sim.units import SECOND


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
            usage.trace(self.start_ps, usage.clock.now)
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
    """Each phase is one transfer, no faster than it was alone. Waiting for HBM stretches it.

    While the stack has room for everybody's peak it coasts, with one event for all its phases.
    """

    __slots__ = ("_index", "_peak", "_phase_share", "_phase_start_ps", "_transfer")

    def __init__(self, usage: Usage, start_ps: int, slowdown: float, done: Action) -> None:
        super().__init__(usage, start_ps, slowdown, done)
        self._index = 0
        self._transfer: Transfer | None = None
        stack, self._peak = usage.stack, usage.peak_bytes_per_s
        if slowdown == 1 and stack.has_room_for(self._peak):
            stack.coasting[self._contend] = None
            self._timer = usage.clock.at(start_ps + usage.whole_ps, self._coasted)
        else:
            stack.has_room_for(math.inf)
            self._timer = usage.clock.at(start_ps + usage.setup_ps, self._begin_phase)
        stack.demand += self._peak

    def settle(self) -> None:
        if self._contend in self._usage.stack.coasting:
            self._contend()
        super().settle()

    def abort(self) -> None:
        if not self.is_over:
            self._usage.stack.demand -= self._peak
        super().abort()
        if self._transfer:
            self._usage.stack.abort(self._transfer)

    def _finish(self) -> None:
        self._usage.stack.demand -= self._peak
        super()._finish()

    def _coasted(self) -> None:
        usage = self._usage
        del usage.stack.coasting[self._contend]
        self._count_until(len(usage.executable.phases), 0)
        self._finish()

    def _contend(self) -> None:
        """Go on in phases, from where it has coasted to."""
        usage, phases = self._usage, self._usage.executable.phases
        del usage.stack.coasting[self._contend]
        assert self._timer is not None
        usage.clock.cancel(self._timer)
        into_ps = usage.clock.now - self.start_ps - usage.setup_ps
        if into_ps <= 0:
            self._timer = usage.clock.after(-into_ps, self._begin_phase)
            return
        while self._index < len(phases) - 1 and into_ps >= phases[self._index].duration_ps:
            into_ps -= phases[self._index].duration_ps
            self._index += 1
        passed = into_ps / max(phases[self._index].duration_ps, 1)
        self._count_until(self._index, passed)
        self._begin_phase(1 - passed)

    def _count_until(self, index: int, passed: float) -> None:
        """Meter what it did while it coasted: the phases before that one, and part of it."""
        usage, phases = self._usage, self._usage.executable.phases
        start_ps, now = self.start_ps + usage.setup_ps, usage.clock.now
        moved_bytes = usage.bytes_before[index] + (passed and passed * phases[index].hbm_bytes)
        usage.runs.add(start_ps, now, (index + passed) / len(phases))
        usage.stack.meter.add(start_ps, now, moved_bytes)

    def _begin_phase(self, share: float = 1) -> None:
        usage = self._usage
        duration_ps, hbm_bytes = usage.executable.phases[self._index]
        duration_ps = round(duration_ps * share * self.slowdown)
        self._phase_start_ps, self._phase_share, self._timer = usage.clock.now, share, None
        if hbm_bytes and duration_ps:
            rate = hbm_bytes * share * SECOND / duration_ps
            self._transfer = usage.stack.transfer(hbm_bytes * share, self._end_phase, rate)
        else:
            self._timer = usage.clock.after(duration_ps, self._end_phase)

    def _end_phase(self) -> None:
        usage, start_ps, end_ps = self._usage, self._phase_start_ps, self._usage.clock.now
        phases = usage.executable.phases
        usage.runs.add(start_ps, end_ps, self._phase_share / len(phases))
        # As when instructions run live, the DMA engines are busy while HBM holds them up.
        alone_ps = phases[self._index].duration_ps * self._phase_share
        if (stalled_ps := end_ps - start_ps - alone_ps) > 0:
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
