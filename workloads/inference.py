"""The `inference` workload: a model served on NeuronCores."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Annotated, Literal, cast

from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator

from cyclebed.devices.neuron import compiler
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.options import dtype_name
from cyclebed.models import loader
from cyclebed.models.shapes import Sizes
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.arrivals import ArrivalsTable
from cyclebed.workloads.dispatcher import Dispatcher, Worker
from cyclebed.workloads.group import Group, as_input_error
from cyclebed.workloads.settings import (
    Count,
    Numbers,
    PositiveTime,
    Table,
    Time,
    WorkloadTable,
    folder,
    numbers,
)
from cyclebed.workloads.workers import NetworkWorker, TimedWorker


class TimedModel(Table):
    service_time: PositiveTime
    distribution: Literal["constant", "exponential"] = "constant"


class InferenceTable(WorkloadTable):
    kind: Literal["inference"]
    model: Annotated[
        Annotated[str, Tag("<name>")] | Annotated[TimedModel, Tag("<table>")],
        Discriminator(lambda value: "<table>" if isinstance(value, dict | Table) else "<name>"),
    ]
    arrivals: ArrivalsTable
    batch: Count = 1
    max_wait: Time = "0 s"
    seq_len: Count | None = None
    shapes: dict[str, Count | list[Count]] = Field(default_factory=dict)
    dtype: str = "bf16"
    tp: Count = 1
    lnc: Count | None = None
    op_costs: dict[str, Time] = Field(default_factory=dict)
    cores: Numbers | None = None
    workers_per_core: Count = 1
    routing: Literal["shared-queue"] = "shared-queue"

    @field_validator("model", mode="before")
    @classmethod
    def _locate(cls, model: object, info: ValidationInfo) -> object:
        return str(loader.locate(model, folder(info))) if isinstance(model, str | Path) else model

    @field_validator("dtype")
    @classmethod
    def _known_dtype(cls, dtype: str) -> str:
        return dtype_name(dtype)

    @property
    def ends_by_itself(self) -> bool:
        return self.arrivals.count is not None

    def compile(self, group: Group, *, merge: bool = True) -> Executable:
        assert isinstance(self.model, str)
        graph, options = compiler.prepare(
            self.model,
            group.spec,
            Sizes(self.batch, self.seq_len, self.shapes),
            dtype=self.dtype,
            tp=self.tp,
            lnc=self.lnc,
            op_costs=self.op_costs,
        )
        return Executable(graph, options, group.spec, merge=merge)


def start_inference(
    name: str,
    table: InferenceTable,
    group: Group,
    simulation: Simulation,
    executable: Executable | None = None,
) -> None:
    """Load a copy of the model on each core. `executable` is the model, if compiled already."""
    compiler.check_neuron(group.spec)
    model, workers = table.model, range(table.workers_per_core)
    stages = TimedWorker.STAGES if isinstance(model, TimedModel) else NetworkWorker.STAGES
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
        else:
            executable = executable or table.compile(group)
            for runtime in _runtimes(name, table, group):
                loaded = runtime.load(executable, runtime.vncs[0])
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
