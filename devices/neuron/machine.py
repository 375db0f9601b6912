"""A Neuron instance: a host, and chips of cores and HBM stacks behind PCIe links."""

from cyclebed.devices.health import Health
from cyclebed.devices.machine import Detail, Machine
from cyclebed.devices.neuron.chip import Chip
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.logical_core import LogicalCore
from cyclebed.devices.spec import Spec
from cyclebed.sim.recorder import Recorder


class NeuronMachine(Machine):
    def __init__(self, name: str, spec: Spec, recorder: Recorder, detail: Detail) -> None:
        super().__init__(name, spec, recorder, detail)
        self.chips = [Chip(self, index) for index in range(spec.whole("chips"))]
        self.executables: dict[bytes, Executable] = {}
        """By artifact, so that a network which is loaded again is not mapped again."""
        self._logical_cores: dict[int, list[LogicalCore]] = {}

    def parts(self) -> dict[str, Health]:
        cores = (core for chip in self.chips for core in chip.cores)
        return {core.name.removeprefix(f"{self.name}/"): core.health for core in cores}

    def logical_cores(self, lnc: int) -> list[LogicalCore]:
        """The machine as a process sees it that joins `lnc` neighbouring cores into one."""
        if lnc not in self._logical_cores:
            self._logical_cores[lnc] = [
                LogicalCore(chip, chip.cores[first : first + lnc])
                for chip in self.chips
                for first in range(0, len(chip.cores), lnc)
            ]
        return self._logical_cores[lnc]
