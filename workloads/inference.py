"""The `inference` workload: a model served on NeuronCores, or on the NPU of an edge machine."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Literal, cast

from pydantic import Field, field_validator

from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.edge.network import Network
from cyclebed.devices.neuron import compiler
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.options import dtype_name
from cyclebed.models.shapes import Sizes
from cyclebed.runtimes.larod.service import Model, Service
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads import edge
from cyclebed.workloads.arrivals import ArrivalsTable
from cyclebed.workloads.dispatcher import Dispatcher, Worker
from cyclebed.workloads.group import Group, as_input_error
from cyclebed.workloads.model_tables import AnyModel, TimedModel, source
from cyclebed.workloads.settings import Count, Numbers, Time, WorkloadTable, numbers
from cyclebed.workloads.workers import NetworkWorker, TimedWorker


class InferenceTable(WorkloadTable):
    kind: Literal["inference"]
    model: AnyModel
    arrivals: ArrivalsTable
    batch: Count = 1
    max_wait: Time = "0 s"
    seq_len: Count | None = None
    shapes: dict[str, Count | list[Count]] = Field(default_factory=dict)
    dtype: str | None = None
    device: str | None = None
    tp: Count = 1
    lnc: Count | None = None
    op_costs: dict[str, Time] = Field(default_factory=dict)
    cores: Numbers | None = None
    workers_per_core: Count = 1
    routing: Literal["shared-queue"] = "shared-queue"

    @field_validator("dtype")
    @classmethod
    def _known_dtype(cls, dtype: str | None) -> str | None:
        return dtype and dtype_name(dtype)

    @property
    def ends_by_itself(self) -> bool:
        return self.arrivals.count is not None

    def compile(self, group: Group, *, merge: bool = True) -> Executable | Network:
        assert not isinstance(self.model, TimedModel)
        model, spec = source(self.model), group.spec
        sizes = Sizes(self.batch, self.seq_len, self.shapes)
        if spec.family == "edge":
            if self.tp != 1 or self.lnc or self.cores not in (None, "0"):
                raise InputError(f"{spec.name} has one NPU, so tp, lnc and cores do not apply.")
            return edge.map_network(
                model, spec, sizes, device=self.device, dtype=self.dtype, op_costs=self.op_costs
            )
        if self.device:
            raise InputError(f"device names one of larod's, which {spec.name} does not have.")
        graph, options = compiler.prepare(
            model, spec, sizes, dtype=self.dtype, tp=self.tp, lnc=self.lnc, op_costs=self.op_costs
        )
        return Executable(graph, options, spec, merge=merge)


def start_inference(
    name: str,
    table: InferenceTable,
    group: Group,
    simulation: Simulation,
    compiled: Executable | Network | None = None,
) -> None:
    """Load a copy of the model on each core. `compiled` is the model, if compiled already."""
    model, workers = table.model, range(table.workers_per_core)
    if isinstance(model, TimedModel):
        compiler.check_neuron(group.spec)
        stages = TimedWorker.STAGES
    else:
        compiled = compiled or table.compile(group)
        stages = edge.LarodWorker.STAGES if isinstance(compiled, Network) else NetworkWorker.STAGES
    log = simulation.recorder.request_log(name, stages)
    log.slo_ps = table.slo_ps
    dispatcher = Dispatcher(
        log, table.arrivals, simulation, batch=table.batch, max_wait_ps=ticks(table.max_wait)
    )
    crews: list[Sequence[Worker]] = []
    with as_input_error():
        if isinstance(model, TimedModel):
            times_ps: Iterator[int] = repeat(ticks(model.service_time))
            if model.distribution == "exponential":
                times_ps = simulation.streams.exponential(f"{name}/service", next(times_ps))
            for runtime in _runtimes(name, table, group):
                crews.append([TimedWorker(runtime, dispatcher.served, times_ps) for _ in workers])
        elif isinstance(compiled, Network):
            for machine in cast(list[EdgeMachine], group.machines):
                session = (service := machine.state(Service)).connect()
                held = Model(compiled.graph.name, compiled, session, content=name)
                held.size_bytes = compiled.weight_bytes
                ready = [
                    edge.LarodWorker(service, dispatcher.served, session, held) for _ in workers
                ]
                hire = partial(dispatcher.hire, [ready])
                edge.load(service, held, hire, cold_start=simulation.cold_start)
        elif compiled:
            for runtime in _runtimes(name, table, group):
                loaded = runtime.load(compiled, runtime.vncs[0])
                crew = [NetworkWorker(runtime, dispatcher.served, loaded) for _ in workers]
                if simulation.cold_start:
                    loaded.upload(partial(dispatcher.hire, [crew]))
                else:
                    crews.append(crew)
    dispatcher.hire(crews)


def _runtimes(name: str, table: InferenceTable, group: Group) -> Iterator[Runtime]:
    """One for each core, as a server that runs a process a core has. Machines take turns."""
    lnc = compiler.logical_size(group.spec, table.lnc)
    variables = {environment.LOGICAL_NC_CONFIG: str(lnc)}
    total = environment.Environment(variables, group.spec).total_cores
    for number in numbers(table.cores, total, "logical core"):
        env = environment.Environment(
            variables | {environment.VISIBLE_CORES: str(number)}, group.spec
        )
        for machine in group.machines:
            if (key := (machine, lnc, number)) not in group.servers:
                group.servers[key] = Runtime(cast(NeuronMachine, machine), f"workload {name}", env)
            yield group.servers[key]
