"""An `inference` workload whose model has several stages, from its keys to its replicas."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from math import ceil
from typing import Any

from simpy import Event

from cyclebed.devices import networks
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore import sharding
from cyclebed.devices.neuron.multicore.ranks import Ranks
from cyclebed.devices.neuron.multicore.staged import StagedExecutable
from cyclebed.devices.neuron.options import Options
from cyclebed.devices.neuron.schema import logical_size
from cyclebed.devices.spec import Spec
from cyclebed.models import staged
from cyclebed.models.graph import Tensor
from cyclebed.models.shapes import DEFAULT_SEQ_LEN, Sizes
from cyclebed.models.staged import Settings, Stage, Staged
from cyclebed.models.staged.stage import Part
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.requests import Request
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.streams import Streams
from cyclebed.sim.units import MS, format_size, ticks
from cyclebed.workloads.arrivals.tables import Replayed
from cyclebed.workloads.arrivals.times import Replay
from cyclebed.workloads.backends.compiled import remembered
from cyclebed.workloads.backends.neuron import replica, reserve
from cyclebed.workloads.backends.staged import StagedWorker
from cyclebed.workloads.distributions import CountSpread, draws, most
from cyclebed.workloads.fleet.group import Group, as_input_error
from cyclebed.workloads.inference_table import InferenceTable
from cyclebed.workloads.model_tables import StageTable, source
from cyclebed.workloads.serving.dispatcher import Dispatcher
from cyclebed.workloads.settings import numbers

TOKENS, STEPS = "output_tokens", "steps"
KEYS = {"encdec": (TOKENS, "beams"), "diffusion": (STEPS, "guidance"), "listed": ()}
"""Those of the workload that each family of staged model takes."""


def family_of(model: object) -> str | None:
    return "listed" if isinstance(model, list) else staged.family_of(model)


class StagedDeployment:
    """A table's model on one type of machine."""

    def __init__(self, table: InferenceTable, spec: Spec) -> None:
        self._table, self._spec, self._family = table, spec, family_of(table.model)
        self.warnings: list[str] = []
        if spec.family != "neuron":
            raise InputError(
                f"A model of several stages runs on NeuronCores, which {spec.name} lacks."
            )
        for key, default in {"workers_per_core": 1, "buckets": None, "device": None}.items():
            if getattr(table, key) != default:
                raise InputError(f"{key} does not apply to a model of several stages.")
        costs_ps = {name: ticks(time) for name, time in table.op_costs.items()}
        self._options = Options(
            table.dtype or Options.dtype, logical_size(spec, table.lnc), costs_ps
        )
        total = sharding.allowed_tp(spec, self._options.lnc)[-1]
        self._cores = sorted(numbers(table.cores, total, "logical core"))
        self.counts: dict[str, int | CountSpread | None] = {}
        """What a request's stages are repeated by. None is left to its trace."""
        self.model = self._listed(table.model) if isinstance(table.model, list) else self._read()
        self.warnings[:0] = (f"{self.model.name}: {text}" for text in self.model.warnings)

    @cached_property
    def executable(self) -> StagedExecutable:
        def mapped(spec: Spec) -> StagedExecutable:
            made = StagedExecutable(self.model, self._options, spec, *cores)
            if made.constant_bytes(0) < spec.peek("hbm.capacity") / spec.peek("hbm.stacks"):
                made.needs(0)  # mapped now, so that the figures which it reads are known
            return made

        cores = self._table.tp, len(self._cores)
        return remembered(self.model, (self._options, cores), self._spec, mapped)

    @property
    def limit_bytes(self) -> int:
        """Of the HBM stack that a copy's first rank uses."""
        return self._spec.whole("hbm.capacity") // self._spec.whole("hbm.stacks")

    @cached_property
    def needs(self) -> dict[str, int]:
        """Of one copy's ranks on that stack. What is far too large is not even mapped."""
        executable, lnc = self.executable, self._options.lnc
        if (constant_bytes := executable.constant_bytes(0)) >= self.limit_bytes:
            return {"constants": constant_bytes}
        ranks = range(min(executable.cores, sharding.stack_cores(self._spec, lnc)))
        return dict(sum(map(Counter, map(executable.needs, ranks)), Counter[str]()))

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        table, width = self._table, self.executable.cores
        if sum(self.needs.values()) > self.limit_bytes:
            raise InputError(self.misfit())
        log = simulation.recorder.request_log(name, ("queue", *(x.name for x in self.model.stages)))
        log.columns = tuple(self.counts)
        from_trace = tuple(key for key, count in self.counts.items() if count is None)
        screen = partial(_give_counts, self._draws(name, simulation.streams))
        dispatcher = Dispatcher(
            table, log, group, simulation, batch=table.batch, max_wait_ps=ticks(table.max_wait),
            screen=screen, needs=from_trace,
        )  # fmt: skip
        if idle := len(self._cores) % width:
            self.warnings.append(
                f"{name}: each copy takes {width} cores, which leaves {idle} idle."
            )
        for warning in self.warnings:
            simulation.recorder.warn(warning)
        replicas, lnc = [], self._options.lnc
        with as_input_error():
            for cores in sharding.copies(
                self._cores[: len(self._cores) - idle], width, table.tp, self._spec, lnc
            ):
                for machine in group.machines_of(NeuronMachine, "NeuronCores"):
                    runtimes = [reserve(machine, name, lnc, number) for number in cores]
                    for rank, runtime in enumerate(runtimes):
                        size_bytes = sum(self.executable.needs(rank).values())
                        runtime.vncs[0].memory.take(size_bytes, f"A copy of {self.model.name}")
                    widths = {call.ranks for call in self.executable.calls}
                    ranks = {n: Ranks(machine, cores[:n], lnc) for n in widths}
                    worker = StagedWorker(ranks, dispatcher.served, self.executable, log.columns)
                    replicas.append(replica(runtimes, [worker], partial(self._upload, runtimes)))
        dispatcher.add(replicas)

    def misfit(self) -> str:
        mend = "a higher tp" if self._family == "encdec" else "smaller inputs"
        needed, limit = format_size(sum(self.needs.values())), format_size(self.limit_bytes)
        return (
            f"{self.model.name} does not fit: it needs at least {needed} of one HBM stack, and "
            f"{self._spec.name} has {limit}. Try {mend}, a smaller batch or dtype, or another "
            "machine."
        )

    def stages(self) -> Iterator[dict[str, Any]]:
        """For a profile, in which each count is a constant."""
        for stage, cost, ranks, rounds in self.executable.calls:
            times = self.counts[stage.times] if isinstance(stage.times, str) else stage.times
            assert isinstance(times, int)
            yield {
                "name": stage.name,
                "calls": times * rounds,
                "cores": ranks,
                "call_ms": cost.duration_ps / MS,
                "macs": times * stage.copies * self._table.tp * stage.macs,
                "params": self._table.tp * stage.params,
            }

    def _read(self) -> Staged:
        table = self._table
        if table.op_costs:
            raise InputError("op_costs does not apply: all of this model's operators have a cost.")
        settings = Settings(
            Sizes(table.batch, self._longest("seq_len"), table.shapes),
            self._options.precision.activations,
            table.tp,
            beams=table.beams or 1,
            guidance=table.guidance is not False,
        )
        if self._family == "encdec":
            self.counts[TOKENS] = table.output_tokens
            if not (most_tokens := self._longest(TOKENS)):
                self.counts[TOKENS] = most_tokens = DEFAULT_SEQ_LEN
                self.warnings.append(
                    f"A request is taken to put out {most_tokens} tokens. Set {TOKENS} if not."
                )
            settings = replace(settings, most_tokens=most_tokens)
        model = staged.load(str(table.model), settings)
        if model.usual_steps:
            self.counts[STEPS] = table.steps or model.usual_steps
        return model

    def _longest(self, key: str) -> int | None:
        """Each request is padded to it."""
        table, amount = self._table, getattr(self._table, key)
        given = most(amount) if amount else None
        if self._family != "encdec" or not isinstance(table.arrivals, Replayed):
            return given
        roles = (TOKENS,) if key == TOKENS else staged.lengths_taken(str(table.model))
        try:
            lengths = next(iter(Replay.of(table.arrivals, roles).sizes.values()), None)
        except InputError:
            if not given:  # which spares a trace from having one clear column for it
                raise
            return given
        if lengths is None:
            return given
        longest = ceil(lengths.max(initial=1))
        if given and longest > given:
            self.warnings.append(
                f"{key} cuts {(lengths > given).sum():,} of the trace's {len(lengths):,} requests "
                f"short, from up to {longest:,} tokens to {given:,}. Leave it out to time all."
            )
        return given or longest

    def _listed(self, tables: Sequence[StageTable]) -> Staged:
        table, stages = self._table, list[Stage]()
        if table.tp > 1 or table.seq_len or table.shapes:
            raise InputError(
                "With a list of models, tp must be 1, and each has its own seq_len and shapes."
            )
        for each in tables:
            if staged.family_of(each.model):
                raise InputError(
                    f"{each.model} has several stages itself, so it cannot be one in a list. Give "
                    "it a workload of its own, or export its parts to ONNX and list those."
                )
            graph = networks.read(
                source(each.model), Sizes(table.batch * each.batch, each.seq_len, each.shapes)
            )
            name = each.name or graph.name
            if name in ("queue", *(stage.name for stage in stages)):
                raise InputError(
                    f"The name {name!r} is taken. Give that stage a `name` of its own."
                )
            times = each.times if isinstance(each.times, int) else f"{name}_times"
            if isinstance(times, str):
                self.counts[times] = each.times
            tensors = {tensor.name: tensor for tensor in (*graph.inputs, *graph.outputs)}
            kept = _matching(tensors, each.kept, name)
            inputs, outputs = (
                tuple(x for x in side if x not in kept) for side in (graph.inputs, graph.outputs)
            )
            kept_bytes = sum(tensor.size_bytes for tensor in kept)
            stages.append(
                Stage(name, (Part(graph),), inputs, outputs, times, each.copies, kept_bytes)
            )
            self.warnings += networks.warnings(graph, self._options.op_costs_ps)
        return Staged(" + ".join(stage.name for stage in stages), "other", tuple(stages))

    def _draws(self, name: str, streams: Streams) -> dict[str, Iterator[int] | None]:
        """The few that are longer than the cache are cut off, as a limit on new tokens does."""
        drawn: dict[str, Iterator[int] | None] = {}
        for key, count in self.counts.items():
            drawn[key] = None
            if count is not None:
                each = draws(count, streams, f"{name}/{key}", least=int(key in (TOKENS, STEPS)))
                drawn[key] = map(partial(min, most(count)), each)
        return drawn

    def _upload(self, runtimes: Sequence[Runtime]) -> Iterator[Event]:
        clock, host_ps = runtimes[0].machine.clock, self._spec.whole("runtime.load")
        writes = (
            partial(each.vncs[0].core.write, self.executable.constant_bytes(rank), host_ps=host_ps)
            for rank, each in enumerate(runtimes)
        )
        yield clock.all_of(map(clock.until, writes))


def _give_counts(drawn: dict[str, Iterator[int] | None], request: Request) -> str:
    request.values = tuple(next(x) if x else int(request.sizes[key]) for key, x in drawn.items())
    return ""


def _matching(tensors: dict[str, Tensor], patterns: Sequence[str], stage: str) -> set[Tensor]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in tensors):
            raise InputError(
                f"kept: {stage} has no tensor like {pattern!r}.{suggest(pattern, tensors)}"
            )
    return {x for name, x in tensors.items() if any(fnmatchcase(name, y) for y in patterns)}
