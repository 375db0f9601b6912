"""The cores on which one copy of a sharded decoder runs, and what its steps add to their meters."""

from collections.abc import Sequence

from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore.fabric import Fabric
from cyclebed.devices.neuron.multicore.step_cost import StepCost
from cyclebed.devices.neuron.operators import roof
from cyclebed.sim.meter import Tally


class Ranks:
    def __init__(self, machine: NeuronMachine, cores: Sequence[int], lnc: int) -> None:
        """`cores` are the numbers of logical ones, in the order of their ranks."""
        self._machine, self._cores, self._lnc = machine, cores, lnc
        self._tallies: dict[StepCost, Tally] = {}

    def record(
        self, step: StepCost, start_ps: int, end_ps: int, times: float = 1, slowdown: float = 1
    ) -> None:
        """Count steps alike, spread evenly over an interval, which may lie ahead.

        Cores, engines, HBM and links are metered. The host's part is left to the caller.
        """
        if step not in self._tallies:
            self._tallies[step] = self._followed_tally(step)
        self._tallies[step].add(start_ps, end_ps, times)
        if slowdown != 1:  # the same work holds the cores for longer
            for number in self._cores:
                for core in self._machine.logical_cores(self._lnc)[number].cores:
                    core.meter.add(start_ps, end_ps, times * step.device_ps * (slowdown - 1))

    def _followed_tally(self, step: StepCost) -> Tally:
        machine = self._machine
        steps, fabric = machine.recorder.tally(), Fabric.of(machine)
        for part in step.compute[:1]:
            machine.recorder.network(machine.name, "rank", {"roof": roof(part.executable)}.copy)
        for number in self._cores:
            rank = machine.logical_cores(self._lnc)[number]
            rank.stack.meter.follow(steps, step.hbm_bytes)
            for core, busy_ps in zip(rank.cores, step.busy_ps, strict=True):
                core.meter.follow(steps, step.device_ps)
                core.dma.meter.follow(steps, busy_ps["dma"])
                for engine in core.engines:
                    engine.meter.follow(steps, busy_ps[engine.kind])
        for each in step.communication:
            traffic = fabric.traffic(each.collective, each.size_bytes, self._cores, self._lnc)
            for wire, size_bytes in traffic.items():
                fabric.link(wire).meter.follow(steps, size_bytes * each.times)
        return steps
