"""The families of machine that a machine file can describe."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from cyclebed.devices.cpu import host
from cyclebed.devices.edge import schema as edge
from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.fpga import schema as fpga
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.devices.machine import Detail, Machine
from cyclebed.devices.neuron import schema as neuron
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore import llm_server
from cyclebed.devices.neuron.multicore import schema as multicore
from cyclebed.devices.readers import Reader, positive_time, price
from cyclebed.devices.spec import Spec
from cyclebed.inputs.plugins import Registry
from cyclebed.sim.recorder import Recorder

HOST_FIGURES: dict[str, Reader] = host.FIGURES | {"price": price, "runtime.call": positive_time}
"""Those of the catalog's `_host`, which every family has."""


@dataclass(frozen=True)
class Family:
    """Machines that are built alike, from the same set of figures."""

    figures: Mapping[str, Reader]
    build: Callable[[str, Spec, Recorder, Detail], Machine]
    count: Callable[[Spec], str]
    """What it has to run work on, in a few words."""
    check: Callable[[Spec], None] = lambda spec: None
    """Refuses figures that cannot hold together."""
    optional: Collection[str] = ()
    """Beside `price`, the figures that a machine may lack."""
    catalog: Path | None = None
    """A plugin's folder of machine files, which can then be named as the bundled ones are."""


FAMILIES = Registry(
    "FAMILIES",
    {
        "neuron": Family(
            {**neuron.FIGURES, **multicore.FIGURES},
            NeuronMachine,
            neuron.in_words,
            neuron.check,
            llm_server.FIGURES,
        ),
        "fpga": Family(fpga.FIGURES, FpgaMachine, fpga.in_words, fpga.check, fpga.VIDEO_FIGURES),
        "edge": Family(edge.FIGURES, EdgeMachine, edge.in_words, edge.check),
        "cpu": Family(HOST_FIGURES, Machine, lambda spec: f"{spec.whole('cpu.cores')} CPU cores"),
    },
    lambda _, family: isinstance(family, Family) and isinstance(family.catalog, Path | None),
)


def build_machine(name: str, spec: Spec, recorder: Recorder, detail: Detail) -> Machine:
    return FAMILIES[spec.family].build(name, spec, recorder, detail)
