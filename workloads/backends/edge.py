"""What the workloads on cameras share: models loaded through larod, and workers that run them."""

from collections.abc import Mapping, Sequence
from typing import Literal

from cyclebed.devices import networks
from cyclebed.devices.edge import network
from cyclebed.devices.edge.backends import choose
from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.edge.steps import Step
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import Graph
from cyclebed.models.shapes import Sizes
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod import ports
from cyclebed.runtimes.larod.service import Job, Load, Model, Service, Session
from cyclebed.sim.clock import Action
from cyclebed.sim.requests import Request, Status
from cyclebed.workloads.serving.station import Report, Worker

Access = Literal["tracked", "untracked", "readwrite"]


def map_network(
    model: str | Graph,
    spec: Spec,
    sizes: Sizes,
    *,
    device: str | None,
    dtype: str | None,
    op_costs: Mapping[str, str],
) -> network.Network:
    backend, graph = choose(spec, device), network.prepare(model, sizes, dtype)
    return network.Network(graph, backend, spec, networks.costs_ps(graph, op_costs))


def load(service: Service, model: Model, ready: Action) -> None:
    """Take the time that compiling and loading take, waiting for power if need be."""

    def loaded(failure: Refusal | None) -> None:
        if failure:
            service.machine.clock.at(service.power_returns_ps, lambda: Load(service, model, loaded))
        else:
            ready()

    Load(service, model, loaded)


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
