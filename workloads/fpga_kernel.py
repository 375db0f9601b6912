"""The `kernel` workload: jobs copied in, run on the CUs of a user's xclbin, and copied back."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag
from simpy import Event

from cyclebed.devices.fpga.compute_unit import ComputeUnit, Job, Traffic
from cyclebed.devices.fpga.device import FpgaDevice
from cyclebed.devices.fpga.images import TRANSCODE, read_xclbin
from cyclebed.devices.fpga.layout import Layout, banks_of, chain_of, runnable
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.devices.fpga.memory import MemoryBank
from cyclebed.devices.fpga.ports import Port
from cyclebed.devices.spec import Spec
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.runtimes.xrm.records import Device
from cyclebed.runtimes.xrm.wants import FULL_LOAD, Want
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError, suggest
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


_Number = Annotated[float, Field(ge=0, lt=2**64, allow_inf_nan=False)]
_Cycles = Annotated[
    Annotated[_Number, Tag("<one>")] | Annotated[dict[str, _Number], Tag("<each>")],
    Discriminator(lambda value: "<each>" if isinstance(value, dict) else "<one>"),
]
_Ports = Annotated[
    Annotated[Port, Tag("<one>")] | Annotated[list[Port], Tag("<each>")],
    Discriminator(lambda value: "<each>" if isinstance(value, list) else "<one>"),
]
_TrafficByCu = dict[ComputeUnit, list[Traffic]]


class FpgaKernel(RoutedWorkload):
    """Jobs for one kernel of an xclbin."""

    kind: Literal["kernel"]
    xclbin: XclbinFile
    kernel: str | None = None
    bytes_in: Size = "0 B"
    bytes_out: Size = "0 B"
    cycles: _Cycles = 0.0
    """Of the kernel, or by name of each that streams join to it."""
    traffic: Size | None = None
    banks: Annotated[Layout, BeforeValidator(_layout, Layout | list[Any])] = "xclbin"
    ports: _Ports | None = None
    """The settings of all of a CU's ports, or of each in turn, through all joined CUs."""
    fifo_depth: Count | None = None
    cus: Count | None = None
    load: Share = "100%"
    devices: Numbers | None = None
    workers_per_cu: Count = 1

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        log = simulation.recorder.request_log(name, KernelWorker.STAGES)
        dispatcher = Dispatcher(self, log, group, simulation)
        loaded = load_devices(group, self.devices, self.xclbin, simulation)
        replicas = [_replicas(name, self, *each, dispatcher) for each in loaded.items()]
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
    name: str,
    table: FpgaKernel,
    machine: FpgaMachine,
    devices: list[Device],
    dispatcher: Dispatcher,
) -> list[Replica]:
    """Take the kernel's CUs through XRM, and give each its workers."""
    daemon, replicas = machine.state(Daemon), list[Replica]()
    client, load = daemon.connect_for_good(), max(1, round(NUMBER.parse(table.load) * FULL_LOAD))

    def reconnect() -> Iterator[Event]:
        """The daemon answers once it has loaded the xclbin."""
        yield machine.clock.until(daemon.request)

    for device in devices:
        hardware = device.hardware
        named = runnable(hardware, table.kernel, table.cus)
        chains = [chain_of(unit) for unit in named]
        units = list(chain(*chains))
        ports = dict(zip(units, banks_of(hardware, units, table.banks), strict=True))
        for joined in chains:
            ports |= _set(table, {each: ports[each] for each in joined})
        _warn_of_ranges(name, table, machine, ports)
        for unit, joined in zip(named, chains, strict=True):
            wants = [Want(cu_name=each.info.name, load=load, device=device.id) for each in joined]
            with as_input_error():
                daemon.allocator.allocate(client, wants)
            jobs = _jobs(name, table, unit, {each: ports[each] for each in joined})
            own = [port for each in joined for port in ports[each]]
            make = partial(KernelWorker, machine, dispatcher.served, table, hardware, jobs, own)
            workers, parts = [make() for _ in range(table.workers_per_cu)], [hardware.usable]
            replicas.append(Replica(machine, workers, parts, "ERT_CMD_STATE_ERROR", reconnect))
    return replicas


def _set(table: FpgaKernel, ports: _TrafficByCu) -> _TrafficByCu:
    """Those of the CUs that one job starts, with the workload's settings over the xclbin's."""
    count = sum(map(len, ports.values()))
    given = table.ports if isinstance(table.ports, list) else [table.ports or Port()] * count
    if len(given) != count:
        owners = " and ".join(f"{len(own)} of {cu.info.name}" for cu, own in ports.items())
        raise InputError(f"ports has {len(given)} entries, for {owners}. Give one for each.")
    turns = iter(given)
    return {
        cu: [each._replace(port=next(turns).over(each.port)) for each in own]
        for cu, own in ports.items()
    }


def _warn_of_ranges(
    name: str, table: FpgaKernel, machine: FpgaMachine, ports: _TrafficByCu
) -> None:
    """Traffic is spread over a port's range of banks, though small buffers may share one."""
    buffer_bytes = (SIZE.parse(table.bytes_in) + SIZE.parse(table.bytes_out)) * table.workers_per_cu
    users, held_bytes = Counter[object](), defaultdict[tuple[MemoryBank, ...], float](float)
    for own in ports.values():
        for each in own:
            if each.port.pattern != "random":
                users[each.banks] += 1
                held_bytes[each.banks] += buffer_bytes * each.size_bytes
    for banks, size_bytes in held_bytes.items():
        needed = max(math.ceil(size_bytes / banks[0].capacity.limit_bytes), 1) if banks else 1
        if needed < (most := min(len(banks), users[banks])):
            machine.recorder.warn(
                f"In {name}, {users[banks]} ports reach {banks[0].tag} to {banks[-1].tag}, and "
                f"their traffic is spread evenly over those banks. Their buffers would fit in "
                f"{needed}, where they would be up to {most / needed:.2g} times slower. Use banks "
                "to say where each CU's data lies."
            )


def _jobs(
    name: str, table: FpgaKernel, named: ComputeUnit, ports: _TrafficByCu
) -> dict[ComputeUnit, Job]:
    """One for each CU that is started. Joined CUs each move the larger of the two buffers."""
    sizes = SIZE.parse(table.bytes_in), SIZE.parse(table.bytes_out)
    moved_bytes = (
        (max if named.dataflow else sum)(sizes)
        if table.traffic is None
        else SIZE.parse(table.traffic)
    )
    if not any(ports.values()) and (any(sizes) or moved_bytes):
        raise InputError(f"{named.info.name} is connected to no memory. Name its banks.")
    cycles = table.cycles if isinstance(table.cycles, dict) else {named.info.kernel: table.cycles}
    for key in cycles.keys() - (kernels := [cu.info.kernel for cu in named.joined]):
        raise InputError(f"cycles: no kernel {key!r} takes part in a job.{suggest(key, kernels)}")
    if named.dataflow and not moved_bytes:
        raise InputError(f"{named.info.name} has streams. Give the bytes that pass through them.")
    for cu in named.joined if named.dataflow else ():
        words = moved_bytes / min(fifo.width_bytes for fifo in cu.fifos)
        cu.set_streams(f"workload {name}", cycles.get(cu.info.kernel, 0) / words, table.fifo_depth)
    written_bytes = sizes[1] * moved_bytes / max(moved_bytes, sum(sizes), 1)
    return {
        cu: cu.job(
            cu.info.kernel,
            cycles.get(cu.info.kernel, 0),
            [port._replace(size_bytes=moved_bytes * port.size_bytes) for port in own],
            dict.fromkeys(cu.fifos, moved_bytes),
            written_bytes,
        )
        for cu, own in ports.items()
    }


class KernelWorker(Worker):
    """As a thread that calls xrtBOSync, xrtRunStart, xrtRunWait and xrtBOSync again."""

    STAGES = ("queue", "copy_in", "launch", "cu_wait", "execute", "copy_out")

    def __init__(
        self,
        machine: FpgaMachine,
        report: Report,
        table: FpgaKernel,
        device: FpgaDevice,
        jobs: dict[ComputeUnit, Job],
        ports: Sequence[Traffic],
    ) -> None:
        super().__init__(machine, report)
        self._device, self._jobs, unit = device, jobs, next(iter(jobs))
        self._banks = [bank for port in ports for bank in port.banks]
        self._in_bytes, self._out_bytes = (
            round(SIZE.parse(s)) for s in (table.bytes_in, table.bytes_out)
        )
        self._launch_ps, self._running = unit.launch_ps, 0
        buffer_bytes = self._in_bytes + self._out_bytes
        for port in ports:
            for bank in port.banks:
                size_bytes = round(buffer_bytes / len(ports) / len(port.banks))
                bank.capacity.take(size_bytes, f"A worker of {unit.info.name}")
        if not (jobs[unit].alone_ps or self._launch_ps or buffer_bytes):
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
        self.marks_ps += (self._clock.now, self._clock.now + self._launch_ps)
        self._running = len(self._jobs)
        for unit, job in self._jobs.items():
            unit.run(job, self._ran)

    def _ran(self, started_ps: int) -> None:
        self._running -= 1
        if self._running:
            return
        self.marks_ps += (started_ps, self._clock.now)
        if self._out_bytes:
            self._device.from_card.move(self._out_bytes, self._banks, self._copied_out)
        else:
            self._copied_out()

    def _copied_out(self) -> None:
        self.marks_ps.append(self._clock.now)
        self._report(self, Status.COMPLETED, "")
