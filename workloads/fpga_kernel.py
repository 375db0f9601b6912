"""The `kernel` workload: jobs copied in, run on the CUs of a user's xclbin, and copied back."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from cyclebed.devices.fpga.compute_unit import Traffic
from cyclebed.devices.fpga.layout import Layout, banks_of, runnable
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.runtimes.xrm.records import Cu
from cyclebed.runtimes.xrm.wants import FULL_LOAD, Want
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Request, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import NUMBER, SIZE
from cyclebed.workloads.backends.fpga import fpga_machines, load_devices
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.serving.dispatcher import Dispatcher
from cyclebed.workloads.serving.station import Replica, Report, Worker
from cyclebed.workloads.serving.table import RoutedTable
from cyclebed.workloads.settings import Count, File, Numbers, Share, Size, numbers


def _layout(written: object) -> object:
    """A CU's entry may be one bank or a list of them."""
    if isinstance(written, list):
        return [entry if isinstance(entry, list) else [entry] for entry in written]
    if written not in ("xclbin", "spread", "shared"):
        raise InputError(f'{written!r} is not "xclbin", "spread", "shared" or a list of banks.')
    return written


class KernelTable(RoutedTable):
    kind: Literal["kernel"]
    xclbin: File
    kernel: str | None = None
    bytes_in: Size = "0 B"
    bytes_out: Size = "0 B"
    cycles: Annotated[float, Field(ge=0, lt=2**64, allow_inf_nan=False)] = 0
    traffic: Size | None = None
    banks: Annotated[Layout, BeforeValidator(_layout)] = "xclbin"
    cus: Count | None = None
    load: Share = "100%"
    devices: Numbers | None = None
    workers_per_cu: Count = 1


def start_kernel(name: str, table: KernelTable, group: Group, simulation: Simulation) -> None:
    log = simulation.recorder.request_log(name, KernelWorker.STAGES)
    dispatcher = Dispatcher(table, log, group, simulation)
    replicas = [_replicas(table, each, dispatcher, simulation) for each in fpga_machines(group)]
    dispatcher.add([each for rank in zip(*replicas, strict=True) for each in rank])  # in turns


def _replicas(
    table: KernelTable, machine: FpgaMachine, dispatcher: Dispatcher, simulation: Simulation
) -> list[Replica]:
    """Take the kernel's CUs through XRM, and give each its workers."""
    daemon, replicas = machine.state(Daemon), list[Replica]()
    client, load = daemon.connect_for_good(), max(1, round(NUMBER.parse(table.load) * FULL_LOAD))
    chosen = numbers(table.devices, len(machine.devices), "device")
    for device in load_devices(machine, chosen, table.xclbin, cold_start=simulation.cold_start):
        units = runnable(device.hardware, table.kernel, table.cus)
        for unit, ports in zip(units, banks_of(device.hardware, units, table.banks), strict=True):
            want = Want(cu_name=unit.info.name, load=load, device=device.id)
            with as_input_error():
                (channel,) = daemon.allocator.allocate(client, [want])
            make = partial(KernelWorker, machine, dispatcher.served, table, channel.cu, ports)
            workers, parts = [make() for _ in range(table.workers_per_cu)], [device.hardware.usable]
            replicas.append(Replica(machine, workers, parts, "ERT_CMD_STATE_ERROR", daemon.request))
    return replicas


class KernelWorker(Worker):
    """As a thread that calls xrtBOSync, xrtRunStart, xrtRunWait and xrtBOSync again."""

    STAGES = ("queue", "copy_in", "launch", "cu_wait", "execute", "copy_out")

    def __init__(
        self,
        machine: FpgaMachine,
        report: Report,
        table: KernelTable,
        cu: Cu,
        ports: Sequence[Traffic],
    ) -> None:
        super().__init__(machine, report)
        self._unit, self._device = cu.unit, cu.device.hardware
        self._banks = [port.bank for port in ports]
        self._in_bytes, self._out_bytes = (
            round(SIZE.parse(s)) for s in (table.bytes_in, table.bytes_out)
        )
        buffer_bytes = self._in_bytes + self._out_bytes
        traffic_bytes = buffer_bytes if table.traffic is None else SIZE.parse(table.traffic)
        if not ports and (buffer_bytes or traffic_bytes):
            raise InputError(f"{cu.info.name} is connected to no memory. Name its banks.")
        for bank, share, _ in ports:
            bank.capacity.take(round(buffer_bytes * share), f"A worker of {cu.info.name}")
        traffic = [port._replace(size_bytes=traffic_bytes * port.size_bytes) for port in ports]
        self._job = cu.unit.job(cu.info.kernel, table.cycles, traffic)
        if not (self._job.compute_ps or cu.unit.launch_ps or buffer_bytes or traffic_bytes):
            raise InputError("A job would take no time at all. Give it cycles or bytes.")

    def serve(self, batch: list[Request]) -> None:
        self.batch, self.marks_ps = batch, [self._clock.now]
        if self._in_bytes:
            self._device.to_card.move(self._in_bytes, self._banks, self._copied_in)
        else:
            self._copied_in()

    def give_up(self) -> None:
        self.batch = None  # the device has dropped its copy or its job

    def _copied_in(self) -> None:
        self.marks_ps += (self._clock.now, self._clock.now + self._unit.launch_ps)
        self._unit.run(self._job, self._ran)

    def _ran(self, started_ps: int) -> None:
        self.marks_ps += (started_ps, self._clock.now)
        if self._out_bytes:
            self._device.from_card.move(self._out_bytes, self._banks, self._copied_out)
        else:
            self._copied_out()

    def _copied_out(self) -> None:
        self.marks_ps.append(self._clock.now)
        self._report(self, Status.COMPLETED, "")
