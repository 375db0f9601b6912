"""The backend of cameras and edge boards: models loaded through larod, and workers for them."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from simpy.events import ProcessGenerator

from cyclebed.devices import artifact, networks
from cyclebed.devices.edge.backends import choose
from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.edge.network import Network, prepare
from cyclebed.devices.edge.steps import Step
from cyclebed.devices.machine import Machine
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import Graph
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod import ports
from cyclebed.runtimes.larod.service import Job, Load, Model, Service, Session, TimedJob, Timing
from cyclebed.sim.clock import Action
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import logger
from cyclebed.sim.requests import Request, Status
from cyclebed.workloads.backends.backend import Backend, CompileOptions, Deployment, Facts
from cyclebed.workloads.backends.workers import TimedWorker
from cyclebed.workloads.serving.replica import Replica
from cyclebed.workloads.serving.station import Report, Worker

Access = Literal["tracked", "untracked", "readwrite"]


def replica(service: Service, model: Model, workers: Sequence[Worker] = ()) -> Replica:
    """Loading a model takes the time to read and compile it, and waits for power if need be."""
    machine, clock = service.machine, service.machine.clock

    def load() -> ProcessGenerator:
        while (yield clock.until(partial(Load, service, model))):  # which gives any refusal
            yield clock.timeout(max(service.power_returns_ps - clock.now, 0))

    parts = [machine.health_of(model.backend.unit)]
    return Replica(machine, workers, parts, c.LAROD_ERROR_JOB.name, load)


def timed_replica(machine: EdgeMachine, timing: Timing, workers: Sequence[Worker] = ()) -> Replica:
    parts = [machine.health_of(timing.backend.unit)]
    return Replica(machine, workers, parts, c.LAROD_ERROR_JOB.name)


def own_work(
    model: Model, side: Sequence[ports.Port], spec: Spec, access: Access, props: int = 0
) -> list[Step]:
    """The service's work on tensors that it has allocated, or else on ones with those `props`."""
    props = c.LAROD_FD_PROP_READWRITE if access == "readwrite" else props
    known = access == "tracked"
    return [
        ports.access(port, props or port.allocated_props, model.backend, spec, known=known)
        for port in side
    ]


def allocate(machine: EdgeMachine, tensors: Sequence[ports.Port], copies: int = 1) -> None:
    for port in tensors:
        machine.cpu.memory.take(copies * port.size_bytes, f"The tensor {port.tensor.name}")


def log_failure(machine: EdgeMachine, failure: Refusal) -> None:
    machine.recorder.call_failed("larodRunJob", failure.status.name, failure.reason, "a worker")


class LarodWorker(Worker):
    """As a thread that calls larodRunJob on tensors that the service has allocated."""

    STAGES = ("queue", "launch", "device_wait", "copy_in", "execute", "copy_out")

    def __init__(self, service: Service, report: Report, session: Session, model: Model) -> None:
        super().__init__(machine := service.machine, report)
        allocate(machine, [*model.inputs, *model.outputs])
        before = own_work(model, model.inputs, machine.spec, "tracked")
        after = own_work(model, model.outputs, machine.spec, "tracked")
        self._machine = machine
        self._in_ps, self._out_ps = (sum(step.time_ps for step in side) for side in (before, after))
        steps = [*before, *model.steps(machine.spec), *after]
        self._job = Job(service, session, model, steps, self._ran)

    def serve(self, batch: list[Request]) -> None:
        self.batch, self.marks_ps = batch, [self._clock.now]
        self._job.submit()

    def _ran(self, failure: Refusal | None) -> None:
        now, job = self._clock.now, self._job
        if failure:
            log_failure(self._machine, failure)
            self._report(self, Status.FAILED, failure.status.name)
            return
        copied_ps = job.started_ps + self._in_ps
        self.marks_ps += (job.queued_ps, job.started_ps, copied_ps, now - self._out_ps, now)
        self._report(self, Status.COMPLETED, "")


class TimedLarodWorker(Worker):
    STAGES = TimedWorker.STAGES

    def __init__(self, service: Service, report: Report, session: Session, timing: Timing) -> None:
        super().__init__(service.machine, report)
        self._machine, self._job = service.machine, TimedJob(service, session, timing, self._ran)

    def serve(self, batch: list[Request]) -> None:
        self.batch, self.marks_ps = batch, [self._clock.now]
        self._job.submit()

    def _ran(self, failure: Refusal | None) -> None:
        if failure:
            log_failure(self._machine, failure)
            self._report(self, Status.FAILED, failure.status.name)
            return
        self.marks_ps += (self._job.started_ps, self._clock.now)
        self._report(self, Status.COMPLETED, "")


class EdgeBackend(Backend[Network]):
    STAGES = LarodWorker.STAGES
    PROFILE_DETAIL = "tile"

    @property
    def cores(self) -> int:
        return self.spec.whole("accelerators")

    def compile(self, model: str | Graph, options: CompileOptions) -> Network:
        device = choose(self.spec, options.device)
        graph, costs_ps = self._prepare(model, options)
        return Network(graph, device, self.spec, costs_ps)

    def artifact(self, model: str | Path, options: CompileOptions) -> bytes:
        graph, costs_ps = self._prepare(model, options)
        for warning in networks.warnings(graph, costs_ps):
            logger.warning(warning)
        return artifact.encode(graph, self.spec.family, {"op_costs_ps": costs_ps})

    def replicas(self, deployment: Deployment, compiled: Network) -> list[Replica]:
        replicas = []
        for service in self._services(deployment):
            session = service.connect()
            model = Model(compiled.graph.name, compiled, session, content=deployment.name)
            model.size_bytes = compiled.weight_bytes
            service.keep(model)
            count = range(deployment.workers_per_core * self.cores)
            workers = [LarodWorker(service, deployment.report, session, model) for _ in count]
            replicas.append(replica(service, model, workers))
        return replicas

    def timed_replicas(self, deployment: Deployment, times_ps: Iterator[int]) -> list[Replica]:
        timing, replicas = Timing(deployment.name, choose(self.spec, None), times_ps), []
        for service in self._services(deployment):
            session, count = service.connect(), range(deployment.workers_per_core * self.cores)
            workers = [TimedLarodWorker(service, deployment.report, session, timing) for _ in count]
            replicas.append(timed_replica(service.machine, timing, workers))
        return replicas

    def facts(self, compiled: Network, machine: Machine) -> Facts:
        return Facts(
            compiled.backend.name,
            compiled.memory_bytes,
            self.spec.whole("memory.capacity"),
            "DRAM",
            warnings=compiled.warnings,
            critical_path_ms=compiled.critical_path,
            operators=compiled.operator_table,
        )

    def accuracy_family(self, architecture: str, options: CompileOptions) -> str:
        """8-bit CNNs were measured. An NPU's error says nothing of the processors beside it."""
        if architecture not in ("cnn", "depthwise") or options.dtype == "fp32":
            return "other"
        unit = choose(self.spec.copy(), options.device).unit
        return "edge" if unit == "npu" else f"edge-{unit}"

    def runtime_fault(self, kind: str, machine: Machine, part: str, end_ps: int) -> Action:
        if kind != "power":
            return super().runtime_fault(kind, machine, part, end_ps)
        assert isinstance(machine, EdgeMachine)
        service = machine.state(Service)
        service.refuse_power(0, part or None)  # for its check of the unit
        return partial(service.refuse_power, end_ps, part or None)

    def _services(self, deployment: Deployment) -> list[Service]:
        if deployment.cores not in (None, "0") or (deployment.cores and self.cores > 1):
            raise self._has_one_npu()
        return [each.state(Service) for each in deployment.group.machines_of(EdgeMachine, "NPU")]

    def _prepare(
        self, model: str | Path | Graph, options: CompileOptions
    ) -> tuple[Graph, dict[str, int]]:
        if options.tp != 1 or options.lnc:
            raise self._has_one_npu()
        graph = prepare(model, options.sizes, options.dtype)
        return graph, networks.costs_ps(graph, options.op_costs)

    def _has_one_npu(self) -> InputError:
        npus = "one NPU" if self.cores == 1 else "one queue for its NPUs"
        return InputError(f"{self.spec.name} has {npus}, so tp, lnc and cores do not apply.")
