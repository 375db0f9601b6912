"""One Inferentia or Trainium chip."""

from cyclebed.devices.machine import Machine
from cyclebed.devices.neuron.core import NeuronCore
from cyclebed.devices.neuron.hbm import HbmStack
from cyclebed.sim.link import Link


class Chip:
    def __init__(self, machine: Machine, index: int) -> None:
        spec, recorder = machine.spec, machine.recorder
        self.machine = machine
        self.index = index
        self.name = name = f"{machine.name}/chip{index}"
        stacks, cores = spec.whole("hbm.stacks"), spec.whole("chip.cores")
        self.stacks = [HbmStack(recorder, name, number, spec) for number in range(stacks)]
        self.cores = [
            NeuronCore(
                recorder, f"{name}/core{number}", spec, self.stacks[number * stacks // cores]
            )
            for number in range(cores)
        ]
        bytes_per_s = spec.peek("pcie.bandwidth")
        self.pcie_in = Link(recorder, f"{name}/pcie_in", "pcie_in", bytes_per_s)
        self.pcie_out = Link(recorder, f"{name}/pcie_out", "pcie_out", bytes_per_s)
