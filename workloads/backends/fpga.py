"""What the built-in FPGA workloads share: loading an xclbin onto devices through XRM."""

from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.runtimes.xrm.records import Device
from cyclebed.sim.errors import InputError
from cyclebed.workloads.fleet.group import Group, as_input_error


def fpga_machines(group: Group) -> list[FpgaMachine]:
    machines = [machine for machine in group.machines if isinstance(machine, FpgaMachine)]
    if not machines:
        raise InputError(f"{group.spec.name} has no FPGA. `cyclebed machines` lists those that do.")
    return machines


def load_devices(
    machine: FpgaMachine, numbers: list[int], file: str, *, cold_start: bool
) -> list[Device]:
    """Load these devices. On a cold start, the daemon is then busy until all are ready."""
    daemon = machine.state(Daemon)
    with as_input_error():
        for number in numbers:
            daemon.load(number, file, instantly=not cold_start)
    return [daemon.allocator.devices[number] for number in numbers]
