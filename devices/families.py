"""The families of machine that a machine file can describe."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from cyclebed.devices.figures import Reader, Spec
from cyclebed.devices.machine import Detail, Machine
from cyclebed.devices.neuron import schema
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.sim.recorder import Recorder


@dataclass(frozen=True)
class Family:
    figures: Mapping[str, Reader]
    check: Callable[[Spec], None]
    """Refuses figures that cannot hold together."""
    build: Callable[[str, Spec, Recorder, Detail], Machine]


FAMILIES = {"neuron": Family(schema.FIGURES, schema.check, NeuronMachine)}


def build_machine(name: str, spec: Spec, recorder: Recorder, detail: Detail) -> Machine:
    return FAMILIES[spec.family].build(name, spec, recorder, detail)
