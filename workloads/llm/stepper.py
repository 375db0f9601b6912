"""Runs steps on the cores of one copy. Steps that are alike pass in one event."""

from collections.abc import Callable, Sequence

from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore.ranks import Ranks
from cyclebed.devices.neuron.multicore.step_cost import StepCost
from cyclebed.models.shapes import ceil_div
from cyclebed.workloads.llm.summary import Totals


class Stepper:
    """One stretch at a time: a prefill, or decode steps of one shape for the same sequences."""

    def __init__(
        self, machine: NeuronMachine, cores: Sequence[int], lnc: int, totals: Totals
    ) -> None:
        parts = [core for number in cores for core in machine.logical_cores(lnc)[number].cores]
        self._healths, self._track = [core.health for core in parts], parts[0].name
        self._ranks, self._cpu = Ranks(machine, cores, lnc), machine.cpu.cores.meter
        self._clock, self._recorder, self._totals = machine.clock, machine.recorder, totals
        self._timer: int | None = None
        self._recorder.before_reading(self._settle)
        for health in self._healths:
            health.on_speed = self.cut_short

    def run(
        self, step: StepCost, times: int, done: Callable[[int], object], decoding: int = 0
    ) -> None:
        """`done` hears how many were made. `decoding` sequences get a token from each."""
        self._step, self._times, self._done, self._decoding = step, times, done, decoding
        self._slowdown = self._slowest()
        self._each_ps = step.host_ps + round(step.device_ps * self._slowdown)
        self._start_ps = self._settled_ps = self._clock.now
        self._wait()

    def cut_short(self) -> None:
        """End a stretch of decoding with the step that is under way."""
        if self._timer is not None and self._decoding:
            self._clock.cancel(self._timer)
            self._times = ceil_div(self._clock.now - self._start_ps, self._each_ps)
            self._wait()

    def abort(self) -> None:
        if self._timer is not None:
            self._clock.cancel(self._timer)
            self._end()

    def _slowest(self) -> float:
        """Ranks wait for each other in every layer."""
        return max([health.slowdown for health in self._healths])

    def _wait(self) -> None:
        self._timer = self._clock.at(self._start_ps + self._times * self._each_ps, self._passed)

    def _passed(self) -> None:
        self._end()
        self._done(self._times)

    def _end(self) -> None:
        self._settle()
        self._timer, now = None, self._clock.now
        if self._recorder.tracing and now > self._start_ps:
            name = "decode" if self._decoding else "prefill"
            self._recorder.span(self._track, name, self._start_ps, now)

    def _settle(self) -> None:
        if self._timer is None or self._clock.now == self._settled_ps:
            return
        start_ps, now = self._settled_ps, self._clock.now
        times, self._settled_ps = (now - start_ps) / self._each_ps, now
        self._ranks.record(self._step, start_ps, now, times, self._slowdown)
        self._cpu.add(start_ps, now, times * self._step.host_ps)
        if self._decoding:
            self._totals.decoded(start_ps, now, times, self._decoding)
