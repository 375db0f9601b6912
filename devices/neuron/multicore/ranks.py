"""The execution of a sharded model's steps, on the cores of its ranks."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from cyclebed.devices.neuron.execution import Execution
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore.fabric import Fabric
from cyclebed.devices.neuron.multicore.sharding import stack_cores
from cyclebed.devices.neuron.multicore.step_cost import StepCost
from cyclebed.devices.neuron.operators import roof
from cyclebed.devices.neuron.usage import Usage
from cyclebed.models.shapes import ceil_div
from cyclebed.sim.clock import Action
from cyclebed.sim.link import Transfer, transfer_together
from cyclebed.sim.meter import Tally
from cyclebed.sim.units import SECOND

_SLOWDOWN = attrgetter("slowdown")


class Ranks:
    """The logical cores of one copy of a model. They run one `StepExecution` at a time.

    `numbers` are in the order of the ranks. Under `host_code`, the host's part of a step is the
    caller's, who may also copy tensors to and from their HBM meanwhile.
    """

    def __init__(
        self, machine: NeuronMachine, numbers: Sequence[int], lnc: int, *, host_code: bool = False
    ) -> None:
        self.machine, self.host_code, self._numbers, self._lnc = machine, host_code, numbers, lnc
        self.cores = [machine.logical_cores(lnc)[number] for number in numbers]
        self.usage = Usage([each for core in self.cores for each in core.cores], None, "request")
        self.healths = [core.health for core in self.usage.cores]
        whole = stack_cores(machine.spec, lnc)
        self.shared_stacks = {
            stack: ranks
            for stack, ranks in Counter(core.stack for core in self.cores).items()
            if (host_code or ranks < whole) and stack.can_saturate
        }
        """Where others can take bandwidth from them, with how many of the ranks each serves."""
        self._tallies: dict[tuple[StepCost, bool], Tally] = {}

    def steps_made(self, step: StepCost, *, coasting: bool) -> Tally:
        """The tally of steps of this shape. Meters follow it, so one entry feeds them all.

        The meters of cores, the host and shared stacks follow it only for `coasting` steps.
        """
        if steps := self._tallies.get((step, coasting)):
            return steps
        machine, fabric = self.machine, Fabric.of(self.machine)
        steps = self._tallies[step, coasting] = machine.recorder.tally()
        if coasting and not self.host_code:
            machine.cpu.cores.meter.follow(steps, step.host_ps)
        for part in step.compute[:1]:
            machine.recorder.network(machine.name, "rank", {"roof": roof(part.executable)}.copy)
        for rank in self.cores:
            if coasting or rank.stack not in self.shared_stacks:
                rank.stack.meter.follow(steps, step.hbm_bytes)
            for core, busy_ps in zip(rank.cores, step.busy_ps, strict=True):
                core.meter.follow(steps, step.device_ps if coasting else 0)
                core.dma.meter.follow(steps, busy_ps["dma"])
                for engine in core.engines:
                    engine.meter.follow(steps, busy_ps[engine.kind])
        for each in step.communication:
            traffic = fabric.traffic(each.collective, each.size_bytes, self._numbers, self._lnc)
            for wire, size_bytes in traffic.items():
                fabric.link(wire).meter.follow(steps, size_bytes * each.times)
        return steps


class StepExecution(Execution):
    """A step made so many `times` in a row: the host's part, and then the ranks'.

    The host may have `sampling_ps` of work beside the step's own, and do `hidden_ps` of it all
    while the ranks still run the step before.

    While every shared stack has room for the peaks of all its users, it coasts, with one event for
    all its steps. Otherwise each step is a transfer on those stacks, no faster than it was alone.
    """

    on_progress: Callable[[int, int, float], object] | None = None
    """Hears of an interval, and the steps made in it."""
    _is_coasting, _progress = True, 0.0
    _transfers: Sequence[Transfer] = ()
    _made = _step_start_ps = 0
    """Once it contends: the steps that have ended, and when the next began."""

    def __init__(
        self,
        ranks: Ranks,
        name: str,
        step: StepCost,
        times: int,
        done: Action,
        not_before: int = 0,
        sampling_ps: int = 0,
        hidden_ps: int = 0,
    ) -> None:
        self._clock = ranks.machine.clock
        slowdown = max(map(_SLOWDOWN, ranks.healths))  # ranks meet in every layer
        super().__init__(ranks.usage, max(self._clock.now, not_before), slowdown, done)
        self.times = times
        """How many steps it will have made when it ends."""
        self._ranks, self._name, self._step = ranks, name, step
        self._host_ps = 0 if ranks.host_code else step.host_ps + sampling_ps - hidden_ps
        self._sampling_ps = sampling_ps
        self._device_ps = round(step.device_ps * slowdown)
        self._each_ps = self._host_ps + self._device_ps
        self._timer = self._clock.at(self.start_ps + times * self._each_ps, self._finish)
        for core in ranks.cores:
            core.running = self
        if ranks.shared_stacks:
            self._join_stacks()

    def cut_short(self, least: int = 0) -> None:
        """End with the step that is under way, or after the `least` steps."""
        if self.is_over:
            return
        clock = self._clock
        if self._is_coasting:
            self.times = max(ceil_div(clock.now - self.start_ps, self._each_ps), least)
            self._wait_until(self.start_ps + self.times * self._each_ps, self._finish)
        else:
            self.times = max(self._made + (clock.now > self._step_start_ps), least)
            if self.times == self._made:
                self._begin_step(clock.now)

    def abort(self) -> None:
        if not self.is_over:
            super().abort()
            self._leave()
            for stack, transfer in zip(self._ranks.shared_stacks, self._transfers, strict=False):
                stack.abort(transfer)

    def _finish(self) -> None:
        self.settle()
        self.is_over, self._timer = True, None
        self._leave()
        self._done()

    def _leave(self) -> None:
        for stack, ranks in self._ranks.shared_stacks.items():
            stack.demand -= ranks * self._bytes_per_s
            stack.coasting.pop(self._contend, None)
        if self._usage.recorder.tracing and (now := self._clock.now) > self.start_ps:
            self._usage.recorder.span(self._usage.cores[0].name, self._name, self.start_ps, now)

    def _wait_until(self, time_ps: int, action: Action) -> None:
        if self._timer is not None:
            self._clock.cancel(self._timer)
        self._timer = self._clock.at(time_ps, action)

    def _account(self, start_ps: int, end_ps: int) -> None:
        if not self._is_coasting:
            busy = self._usage.held if self._transfers else self._ranks.machine.cpu.cores.meter
            busy.add(start_ps, end_ps, end_ps - start_ps)
            return
        made, into_ps = divmod(end_ps - self.start_ps, self._each_ps)
        progress = (
            made + (into_ps - self._host_ps) / self._device_ps if into_ps > self._host_ps else made
        )
        steps, self._progress = progress - self._progress, progress
        self._count(start_ps, end_ps, steps)
        if self._sampling_ps:
            self._ranks.machine.cpu.cores.meter.add(start_ps, end_ps, steps * self._sampling_ps)
        if self.slowdown != 1:  # the same work holds the cores for longer
            self._usage.held.add(start_ps, end_ps, steps * (self._device_ps - self._step.device_ps))

    def _count(self, start_ps: int, end_ps: int, steps: float) -> None:
        if self._usage.recorder.metering:
            made = self._ranks.steps_made(self._step, coasting=self._is_coasting)
            made.add(start_ps, end_ps, steps)
        if self.on_progress:
            self.on_progress(start_ps, end_ps, steps)

    def _join_stacks(self) -> None:
        self._bytes_per_s = self._step.hbm_bytes * SECOND / self._device_ps
        # At `tile` detail the neighbours' instructions say nothing of their peaks.
        has_room = self._ranks.machine.detail == "request"
        for stack, ranks in self._ranks.shared_stacks.items():
            has_room &= stack.has_room_for(ranks * self._bytes_per_s)
            stack.demand += ranks * self._bytes_per_s
            stack.coasting[self._contend] = None
        if not has_room:
            self._contend()

    def _contend(self) -> None:
        """Go on step by step, from where it has coasted to."""
        self.settle()
        self._is_coasting = False
        for stack in self._ranks.shared_stacks:
            del stack.coasting[self._contend]
        self._made = max(self._clock.now - self.start_ps, 0) // self._each_ps
        self._begin_step(self.start_ps + self._made * self._each_ps)

    def _begin_step(self, start_ps: int) -> None:
        self._step_start_ps, now = start_ps, self._clock.now
        if self._made == self.times:
            self._wait_until(now, self._finish)
        else:
            self._wait_until(max(start_ps + self._host_ps, now), self._begin_transfers)

    def _begin_transfers(self) -> None:
        self.settle()
        self._timer, now = None, self._clock.now
        left = (self._step_start_ps + self._each_ps - now) / self._device_ps
        parts = [
            (stack, left * ranks * self._step.hbm_bytes, ranks * self._bytes_per_s)
            for stack, ranks in self._ranks.shared_stacks.items()
        ]
        self._transfers = transfer_together(parts, partial(self._end_step, now, left))

    def _end_step(self, start_ps: int, steps: float) -> None:
        if self.is_over:
            return
        self.settle()
        self._transfers, now = (), self._clock.now
        self._made += 1
        self._count(start_ps, now, steps)
        # As for a network, the DMA engines are busy while HBM holds them up.
        if (stalled_ps := now - start_ps - steps * self._device_ps) > 0:
            for core in self._usage.cores:
                core.dma.meter.add(start_ps, now, stalled_ps)
        self._begin_step(now)
