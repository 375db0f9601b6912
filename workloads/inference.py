"""The `inference` workload: a model served on NeuronCores, or on the NPU of an edge machine."""

from bisect import bisect_left
from collections.abc import Iterator
from copy import copy
from functools import partial
from itertools import repeat
from typing import Annotated, Literal, cast

from pydantic import Field, field_validator

from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.edge.network import Network
from cyclebed.devices.neuron import compiler
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.kernel import building
from cyclebed.devices.neuron.kernel.source import load, split
from cyclebed.devices.neuron.options import dtype_name
from cyclebed.devices.spec import Spec
from cyclebed.models.shapes import Sizes
from cyclebed.runtimes.larod.service import Model, Service
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Request
from cyclebed.sim.server import Server
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.arrivals.tables import Replayed
from cyclebed.workloads.backends import edge, neuron
from cyclebed.workloads.backends.compiled import remembered
from cyclebed.workloads.backends.workers import NetworkWorker, QueuedTimedWorker, TimedWorker
from cyclebed.workloads.distributions import Amount, CountSpread, draws
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.model_tables import AnyModel, TimedModel, source
from cyclebed.workloads.serving.dispatcher import Dispatcher
from cyclebed.workloads.serving.station import Replica, Report, Worker
from cyclebed.workloads.serving.table import RoutedTable
from cyclebed.workloads.settings import Count, Numbers, Time, numbers

Compiled = Executable | Network

_LENGTHS = ("seq_len", "input_tokens")  # in a trace
_SHORTEST_BUCKET, _COVERED = 32, 0.9999


class InferenceTable(RoutedTable):
    kind: Literal["inference"]
    model: AnyModel
    batch: Count = 1
    max_wait: Time = "0 s"
    seq_len: Amount | None = None
    buckets: Annotated[list[Count], Field(min_length=1)] | None = None
    shapes: dict[str, Count | list[Count]] = Field(default_factory=dict)
    dtype: str | None = None
    device: str | None = None
    tp: Count = 1
    lnc: Count | None = None
    op_costs: dict[str, Time] = Field(default_factory=dict)
    cores: Numbers | None = None
    workers_per_core: Count = 1

    @field_validator("dtype")
    @classmethod
    def _known_dtype(cls, dtype: str | None) -> str | None:
        return dtype and dtype_name(dtype)

    def compile(self, spec: Spec, seq_len: int | None, *, merge: bool = True) -> Compiled:
        assert not isinstance(self.model, TimedModel)
        model, sizes = self.model, Sizes(self.batch, seq_len, self.shapes)

        if isinstance(model, str) and (address := split(model)):
            return building.build(load(*address), spec, dict(self))

        def for_neuron(spec: Spec) -> Executable:
            graph, options = compiler.prepare(
                source(model),
                spec,
                sizes,
                dtype=self.dtype,
                tp=self.tp,
                lnc=self.lnc,
                op_costs=self.op_costs,
            )
            executable = Executable(graph, options, spec, merge=merge)
            if executable.constant_bytes < spec.peek("hbm.capacity") / spec.peek("hbm.stacks"):
                _ = executable.duration_ps  # mapped now, so that copies share the result
            return executable

        if spec.family == "edge":
            if self.tp != 1 or self.lnc or self.cores not in (None, "0"):
                raise InputError(f"{spec.name} has one NPU, so tp, lnc and cores do not apply.")
            return edge.map_network(
                source(model),
                spec,
                sizes,
                device=self.device,
                dtype=self.dtype,
                op_costs=self.op_costs,
            )
        if self.device:
            raise InputError(f"device names one of larod's, which {spec.name} does not have.")
        options = sizes, self.dtype, self.tp, self.lnc, self.op_costs, merge
        executable = copy(remembered(model, options, spec, for_neuron))
        executable.spec = spec
        return executable


def start_inference(
    name: str,
    table: InferenceTable,
    group: Group,
    simulation: Simulation,
    compiled: Compiled | None = None,
) -> None:
    """Load a copy of the model on each core. `compiled` is the model, if compiled already."""
    if isinstance(table.model, TimedModel):
        by_length: dict[int, Compiled] = {}
        stages = TimedWorker.STAGES
    else:
        by_length = {0: compiled} if compiled else _compile_buckets(table, group.spec)
        stages = (edge.LarodWorker if group.spec.family == "edge" else NetworkWorker).STAGES
    log = simulation.recorder.request_log(name, stages)
    varies = bool(by_length) and 0 not in by_length
    log.columns = ("seq_len", "bucket") * varies
    dispatcher = Dispatcher(
        table,
        log,
        group,
        simulation,
        batch=table.batch,
        max_wait_ps=ticks(table.max_wait),
        screen=_Padder(name, table, list(by_length), simulation) if varies else None,
        needs=_LENGTHS if varies and table.seq_len is None else (),
    )
    with as_input_error():
        if isinstance(table.model, TimedModel):
            times_ps: Iterator[int] = repeat(ticks(table.model.service_time))
            if table.model.distribution == "exponential":
                times_ps = simulation.streams.exponential(f"{name}/service", next(times_ps))
            dispatcher.add(_timed(name, table, group, dispatcher.served, times_ps), is_loaded=True)
        elif group.spec.family == "edge":
            (network,) = cast(dict[int, Network], by_length).values()
            dispatcher.add(_on_edge(name, table, group, dispatcher.served, network))
        else:
            executables = cast(dict[int, Executable], by_length)
            dispatcher.add(_on_neuron(name, table, group, dispatcher.served, executables))


def _compile_buckets(table: InferenceTable, spec: Spec) -> dict[int, Compiled]:
    """By length, shortest first. A model that has just one size is under 0."""
    length = table.seq_len
    if not table.buckets and not isinstance(length, CountSpread):
        return {0: table.compile(spec, length)}
    if spec.family == "edge":
        raise InputError(f"On {spec.name} a model has one size, so seq_len cannot vary.")
    if length is None and not isinstance(table.arrivals, Replayed):
        raise InputError("buckets needs lengths to pad: a seq_len, or a trace that has them.")
    if chosen := table.buckets or (isinstance(length, CountSpread) and length.values):
        return {each: table.compile(spec, each) for each in sorted(set(chosen))}
    assert isinstance(length, CountSpread)
    compiled = {_SHORTEST_BUCKET: table.compile(spec, _SHORTEST_BUCKET)}
    while (longest := max(compiled)) < length.quantile(_COVERED):
        try:
            compiled[2 * longest] = table.compile(spec, 2 * longest)
        except InputError:  # more than the model takes
            break
    return compiled


class _Padder:
    """Gives each request its length and its bucket. One that is too long is never shortened."""

    def __init__(
        self, name: str, table: InferenceTable, buckets: list[int], simulation: Simulation
    ) -> None:
        self._name, self._buckets = name, buckets
        self._lengths = table.seq_len and draws(
            table.seq_len, simulation.streams, f"{name}/seq_len"
        )

    def __call__(self, request: Request) -> str:
        if not self._lengths and not request.sizes:
            raise InputError(f"{self._name} has buckets, but its trace has no column of lengths.")
        length = next(self._lengths) if self._lengths else int(next(iter(request.sizes.values())))
        index = bisect_left(self._buckets, length)
        fits = index < len(self._buckets)
        request.values = length, self._buckets[index] if fits else 0
        return "" if fits else f"longer than {self._buckets[-1]}"


def _on_neuron(
    name: str, table: InferenceTable, group: Group, report: Report, by_length: dict[int, Executable]
) -> list[Replica]:
    replicas = []
    for runtime in neuron.runtimes(name, group, table.cores, table.lnc):
        models = {n: runtime.load(each, runtime.vncs[0]) for n, each in by_length.items()}
        workers = [NetworkWorker(runtime, report, models) for _ in range(table.workers_per_core)]
        replicas.append(neuron.replica([runtime], workers, [m.upload for m in models.values()]))
    return replicas


def _on_edge(
    name: str, table: InferenceTable, group: Group, report: Report, network: Network
) -> list[Replica]:
    replicas = []
    for machine in cast(list[EdgeMachine], group.machines):
        session = (service := machine.state(Service)).connect()
        model = Model(network.graph.name, network, session, content=name)
        model.size_bytes = network.weight_bytes
        service.keep(model)
        count = range(table.workers_per_core)
        workers = [edge.LarodWorker(service, report, session, model) for _ in count]
        parts, load = [machine.health_of(network.backend.unit)], partial(edge.load, service, model)
        replicas.append(Replica(machine, workers, parts, "LAROD_ERROR_JOB", load))
    return replicas


def _timed(
    name: str, table: InferenceTable, group: Group, report: Report, times_ps: Iterator[int]
) -> list[Replica]:
    count, replicas = range(table.workers_per_core), []
    workers: list[Worker]
    if group.spec.family == "cpu":
        for _ in numbers(table.cores, group.spec.whole("cpu.cores"), "core"):
            for machine in group.machines:
                cores, health = machine.cpu.cores, machine.health
                workers = [TimedWorker(machine, report, times_ps, cores, health) for _ in count]
                replicas.append(Replica(machine, workers, [health], "machine down"))
        return replicas
    if group.spec.family != "neuron":
        raise InputError(
            f"A service_time holds a NeuronCore or a core of generic-cpu, and {group.spec.name} "
            "has neither."
        )
    for runtime in neuron.runtimes(name, group, table.cores, table.lnc):
        core, *others = runtime.vncs[0].core.cores
        if group.is_shared or others:
            workers = [QueuedTimedWorker(runtime, report, times_ps) for _ in count]
        else:  # alone on its core, it needs none of the runtime's queues, which cost half a run
            server = Server(runtime.machine.recorder, core.name, "core")
            workers = [
                TimedWorker(runtime.machine, report, times_ps, server, core.health) for _ in count
            ]
        replicas.append(neuron.replica([runtime], workers, []))
    return replicas
