"""The `inference` workload: requests wait in one queue, and leave in batches for idle workers."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Annotated, Literal, cast

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationInfo, field_validator

from cyclebed.devices.neuron import compiler
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.options import dtype_name
from cyclebed.models import loader
from cyclebed.models.shapes import Sizes
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.arrivals import ArrivalsTable, start_arrivals
from cyclebed.workloads.group import Group
from cyclebed.workloads.settings import Count, PositiveTime, Table, Time, WorkloadTable, folder
from cyclebed.workloads.workers import NetworkWorker, TimedWorker, Worker


class TimedModel(Table):
    service_time: PositiveTime
    distribution: Literal["constant", "exponential"] = "constant"


def _core_list(written: object) -> object:
    numbers = written if isinstance(written, list) else [written]
    return ",".join(map(str, numbers)) if all(type(n) is int for n in numbers) else written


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
    cores: Annotated[str, BeforeValidator(_core_list)] | None = None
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


class Inference:
    """Loads a copy of the model on each core. `executable` is the model, if compiled already."""

    def __init__(
        self,
        name: str,
        table: InferenceTable,
        group: Group,
        simulation: Simulation,
        *,
        cold_start: bool = False,
        executable: Executable | None = None,
    ) -> None:
        self._name = name
        self._table = table
        self._clock = simulation.clock
        self._batch, self._max_wait_ps = table.batch, ticks(table.max_wait)
        self._queue: deque[int] = deque()
        self._idle: deque[Worker] = deque()
        self._timer: int | None = None

        compiler.check_neuron(group.spec)
        try:
            if isinstance(table.model, TimedModel):
                stages, crews = TimedWorker.STAGES, self._timed(table.model, group, simulation)
            else:
                executable = executable or table.compile(group)
                stages, crews = NetworkWorker.STAGES, self._loaded(executable, group, cold_start)
        except Refusal as refusal:
            raise InputError(refusal.reason) from None
        # Every core's first worker comes before any core's second.
        self._idle += (worker for rank in zip(*crews, strict=True) for worker in rank)

        self._log = simulation.recorder.request_log(name, stages)
        self._log.slo_ps = table.slo_ps
        self._arrivals = start_arrivals(
            table.arrivals, f"{name}/arrivals", simulation, self._arrive
        )

    def _timed(self, model: TimedModel, group: Group, simulation: Simulation) -> list[list[Worker]]:
        times_ps: Iterator[int] = repeat(ticks(model.service_time))
        if model.distribution == "exponential":
            times_ps = simulation.streams.exponential(f"{self._name}/service", next(times_ps))
        workers = range(self._table.workers_per_core)
        return [
            [TimedWorker(runtime, self._served, runtime.vncs[0], times_ps) for _ in workers]
            for runtime in self._runtimes(group)
        ]

    def _loaded(self, executable: Executable, group: Group, cold_start: bool) -> list[list[Worker]]:
        crews = []
        for runtime in self._runtimes(group):
            model = runtime.load(executable, runtime.vncs[0])
            crew: list[Worker] = [
                NetworkWorker(runtime, self._served, model)
                for _ in range(self._table.workers_per_core)
            ]
            if cold_start:
                model.upload(partial(self._join, crew))
            else:
                crews.append(crew)
        return crews

    def _runtimes(self, group: Group) -> Iterator[Runtime]:
        """One for each core, as a server that runs a process a core has. Machines take turns."""
        lnc = compiler.logical_size(group.spec, self._table.lnc)
        variables = {environment.LOGICAL_NC_CONFIG: str(lnc)}
        total = environment.Environment(variables, group.spec).total_cores
        cores = self._table.cores
        for number in range(total) if cores is None else environment.parse_cores(cores, total):
            env = environment.Environment(
                variables | {environment.VISIBLE_CORES: str(number)}, group.spec
            )
            for machine in group.machines:
                if (key := (machine, lnc, number)) not in group.servers:
                    owner = f"workload {self._name}"
                    group.servers[key] = Runtime(cast(NeuronMachine, machine), owner, env)
                yield group.servers[key]

    def _join(self, crew: list[Worker]) -> None:
        self._idle += crew
        self._dispatch()

    def _arrive(self) -> None:
        self._queue.append(self._log.arrive(self._clock.now))
        if self._idle:
            self._dispatch()

    def _served(self, worker: Worker, status: Status) -> None:
        self._log.finish(worker.batch, worker.machine_name, status, worker.marks_ps)
        self._arrivals.answered(len(worker.batch))
        self._idle.append(worker)
        if self._queue:
            self._dispatch()

    def _dispatch(self) -> None:
        queue, idle = self._queue, self._idle
        while idle and len(queue) >= self._batch:
            self._send(self._batch)
        # Even with no wait a partial batch leaves by the clock, after this instant's arrivals.
        if idle and queue and self._timer is None:
            due_ps = int(self._log.arrival_ps[queue[0]]) + self._max_wait_ps
            self._timer = self._clock.at(max(due_ps, self._clock.now), self._waited_enough)

    def _waited_enough(self) -> None:
        self._timer = None
        self._send(len(self._queue))

    def _send(self, size: int) -> None:
        if self._timer is not None:
            self._clock.cancel(self._timer)
            self._timer = None
        take = self._queue.popleft
        self._idle.popleft().serve([take() for _ in range(size)])
