"""The `kernel` workload: jobs copied in, run on the CUs of a user's xclbin, and copied back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from simpy import Event

from cyclebed.devices.fpga.compute_unit import Traffic
from cyclebed.devices.fpga.images import TRANSCODE, read_xclbin
from cyclebed.devices.fpga.layout import Layout, banks_of, runnable
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.devices.spec import Spec
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.runtimes.xrm.records import Cu, Device
from cyclebed.runtimes.xrm.wants import FULL_LOAD, Want
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Request, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import NUMBER, SIZE
from cyclebed.workloads.backends import backend_of
from cyclebed.workloads.backends.fpga import load_devices
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.serving.dispatcher import Dispatcher
from cyclebed.workloads.serving.queued import RoutedWorkload
from cyclebed.workloads.serving.replica import Replica
from cyclebed.workloads.serving.station import Report, Worker
from cyclebed.workloads.settings import Count, Numbers, Share, Size, WholePath, present
from cyclebed.workloads.workload import ExpectedSize, Scale


def _layout(written: object) -> object:
    """A CU's entry may be one bank or a list of them."""
    if isinstance(written, list):
        return [entry if isinstance(entry, list) else [entry] for entry in written]
    if written not in ("xclbin", "spread", "shared"):
        raise InputError(f'{written!r} is not "xclbin", "spread", "shared" or a list of banks.')
    return written


def _present_or_built_in(path: str) -> str:
    return path if Path(path).name == TRANSCODE else present(path)


XclbinFile = Annotated[WholePath, AfterValidator(_present_or_built_in)]


class FpgaKernel(RoutedWorkload):
    """Jobs for one kernel of an xclbin."""

    kind: Literal["kernel"]
    xclbin: XclbinFile
    kernel: str | None = None
    bytes_in: Size = "0 B"
    bytes_out: Size = "0 B"
    cycles: Annotated[float, Field(ge=0, lt=2**64, allow_inf_nan=False)] = 0
    traffic: Size | None = None
    banks: Annotated[Layout, BeforeValidator(_layout, Layout | list[Any])] = "xclbin"
    cus: Count | None = None
    load: Share = "100%"
    devices: Numbers | None = None
    workers_per_cu: Count = 1

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        log = simulation.recorder.request_log(name, KernelWorker.STAGES)
        dispatcher = Dispatcher(self, log, group, simulation)
        loaded = load_devices(group, self.devices, self.xclbin, simulation)
        replicas = [_replicas(self, *each, dispatcher) for each in loaded.items()]
        dispatcher.add([each for rank in zip(*replicas, strict=True) for each in rank])  # in turns

    def expected_size(self, scale: Scale) -> ExpectedSize:
        cus = self.cus or 0
        with suppress(InputError):  # which the run reports, in its place
            cus = cus or len(read_xclbin(self.xclbin).cus)
        workers = scale.machines * backend_of(scale.spec).cores * cus * self.workers_per_cu
        return ExpectedSize({"": (limits.WORKERS, workers)})

    def files(self) -> Iterator[Path]:
        return chain(super().files(), filter(Path.exists, [Path(self.xclbin)]))

    def accuracy_family(self, spec: Spec) -> str:
        return "fpga-kernel"


def _replicas(
    table: FpgaKernel, machine: FpgaMachine, devices: list[Device], dispatcher: Dispatcher
) -> list[Replica]:
    """Take the kernel's CUs through XRM, and give each its workers."""
    daemon, replicas = machine.state(Daemon), list[Replica]()
    client, load = daemon.connect_for_good(), max(1, round(NUMBER.parse(table.load) * FULL_LOAD))

    def reconnect() -> Iterator[Event]:
        """The daemon answers once it has loaded the xclbin."""
        yield machine.clock.until(daemon.request)

    for device in devices:
        units = runnable(device.hardware, table.kernel, table.cus)
        for unit, ports in zip(units, banks_of(device.hardware, units, table.banks), strict=True):
            want = Want(cu_name=unit.info.name, load=load, device=device.id)
            with as_input_error():
                (channel,) = daemon.allocator.allocate(client, [want])
            make = partial(KernelWorker, machine, dispatcher.served, table, channel.cu, ports)
            workers, parts = [make() for _ in range(table.workers_per_cu)], [device.hardware.usable]
            replicas.append(Replica(machine, workers, parts, "ERT_CMD_STATE_ERROR", reconnect))
    return replicas


class KernelWorker(Worker):
    """As a thread that calls xrtBOSync, xrtRunStart, xrtRunWait and xrtBOSync again."""

    STAGES = ("queue", "copy_in", "launch", "cu_wait", "execute", "copy_out")

    def __init__(
        self,
        machine: FpgaMachine,
        report: Report,
        table: FpgaKernel,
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
