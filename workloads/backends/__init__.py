"""The backend of each family of machines."""

from typing import Any

from cyclebed.devices.machine import Machine
from cyclebed.devices.spec import Spec
from cyclebed.inputs.plugins import Registry
from cyclebed.sim.clock import Action
from cyclebed.workloads.backends.backend import Backend
from cyclebed.workloads.backends.cpu import CpuBackend
from cyclebed.workloads.backends.edge import EdgeBackend
from cyclebed.workloads.backends.fpga import FpgaBackend
from cyclebed.workloads.backends.neuron import NeuronBackend

BACKENDS = Registry[type[Backend[Any]]](
    "BACKENDS",
    {"neuron": NeuronBackend, "fpga": FpgaBackend, "edge": EdgeBackend, "cpu": CpuBackend},
    lambda _, backend: isinstance(backend, type) and issubclass(backend, Backend),
)


def backend_of(spec: Spec) -> Backend[Any]:
    return BACKENDS.get(spec.family, Backend)(spec)


def runtime_fault(kind: str, machine: Machine, part: str, end_ps: int) -> Action:
    return backend_of(machine.spec).runtime_fault(kind, machine, part, end_ps)
