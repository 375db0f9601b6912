"""The backend of FPGA hosts, which run the kernels of an xclbin and no networks."""

from functools import partial

from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.devices.machine import Machine
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.runtimes.xrm.records import Device
from cyclebed.sim.clock import Action
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.backends.backend import Backend, Compiled
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.settings import numbers


class FpgaBackend(Backend[Compiled]):
    @property
    def cores(self) -> int:
        return round(self.spec.peek("devices"))

    def runtime_fault(self, kind: str, machine: Machine, part: str, end_ps: int) -> Action:
        if kind != "xrm-restart":
            return super().runtime_fault(kind, machine, part, end_ps)
        if part:
            raise InputError(f"target: {machine.name}/{part} is no machine with an XRM daemon.")
        assert isinstance(machine, FpgaMachine)
        return partial(machine.state(Daemon).restart, end_ps)


def load_devices(
    group: Group, chosen: str | None, file: str, simulation: Simulation
) -> dict[FpgaMachine, list[Device]]:
    """Load an xclbin on the chosen devices of each machine, through XRM.

    On a cold start the daemon is then busy until all are ready, unless its machine is a spare.
    """
    loaded = {}
    for machine in group.machines_of(FpgaMachine, "FPGA"):
        daemon, ids = machine.state(Daemon), numbers(chosen, len(machine.devices), "device")
        is_cold = simulation.cold_start and machine in group.serving
        with as_input_error():
            for number in ids:
                daemon.load(number, file, instantly=not is_cold)
        loaded[machine] = [daemon.allocator.devices[number] for number in ids]
    return loaded
