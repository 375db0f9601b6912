"""A Python file that gives a program what only a testbed can: outputs, kernels and plugins."""

from functools import partial
from pathlib import Path
from typing import Any

from cyclebed.devices.machine import Machine
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.threads import HostProcess
from cyclebed.workloads.host import Bed
from cyclebed.workloads.script import load_module


class Setup:
    """Its `setup(bed)` runs first, and its `outputs(model, inputs)` for each run of any model."""

    def __init__(
        self, file: str | None, name: str, machine: Machine, simulation: Simulation
    ) -> None:
        self._bed, module = Bed(simulation, name), load_module(Path(file)) if file else None
        self._outputs, setup = (getattr(module, each, None) for each in ("outputs", "setup"))
        if module and not (setup or self._outputs):
            raise InputError(f"{file} has neither setup(bed) nor outputs(model, inputs).")
        if setup:
            process = HostProcess(f"the setup of {name}", machine)
            simulation.scheduler.spawn(process, "setup", partial(setup, self._bed))

    def give_outputs(self, model: Any, name: str) -> None:
        if self._outputs:
            self._bed.set_outputs(model, partial(self._outputs, name))
