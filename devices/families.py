"""The families of machine that a machine file can describe."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from cyclebed.devices.cpu import host
from cyclebed.devices.edge import schema as edge
from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.fpga import schema as fpga
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.devices.machine import Detail, Machine
from cyclebed.devices.neuron import schema as neuron
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore import schema as multicore
from cyclebed.devices.readers import Reader, positive_time, price
from cyclebed.devices.spec import Spec
from cyclebed.sim.recorder import Recorder


@dataclass(frozen=True)
class Family:
    figures: Mapping[str, Reader]
    check: Callable[[Spec], None]
    """Refuses figures that cannot hold together."""
    build: Callable[[str, Spec, Recorder, Detail], Machine]
    count: Callable[[Spec], str]
    """What it has to run work on, in a few words."""
    optional: Collection[str] = ()
    """Beside `price`, the figures that a machine may lack."""


FAMILIES = {
    "neuron": Family(
        {**neuron.FIGURES, **multicore.FIGURES}, neuron.check, NeuronMachine, neuron.in_words
    ),
    "fpga": Family(fpga.FIGURES, fpga.check, FpgaMachine, fpga.in_words, fpga.VIDEO_FIGURES),
    "edge": Family(edge.FIGURES, edge.check, EdgeMachine, edge.in_words),
    "cpu": Family(
        host.FIGURES | {"price": price, "runtime.call": positive_time},
        lambda spec: None,
        Machine,
        lambda spec: f"{spec.whole('cpu.cores')} CPU cores",
    ),
}


def build_machine(name: str, spec: Spec, recorder: Recorder, detail: Detail) -> Machine:
    return FAMILIES[spec.family].build(name, spec, recorder, detail)
