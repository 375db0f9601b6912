"""The backend of Neuron machines: a runtime and a replica on each logical core."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import cast

from simpy import Event

from cyclebed.devices import networks
from cyclebed.devices.machine import Machine
from cyclebed.devices.neuron import artifact
from cyclebed.devices.neuron.chip import Chip
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.hbm import HbmStack
from cyclebed.devices.neuron.kernel import rules, source
from cyclebed.devices.neuron.kernel.steps import Kernel
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore import rank_executable
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.operators import critical_path, operator_table
from cyclebed.devices.neuron.options import Options, dtype_name
from cyclebed.devices.neuron.schema import logical_size
from cyclebed.devices.spec import Spec
from cyclebed.models import decoders
from cyclebed.models.graph import Graph
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.executions import CORE_FAILURE
from cyclebed.runtimes.nrt.handles import Model
from cyclebed.runtimes.nrt.memory import CoreMemory
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.clock import Clock
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import Recorder, logger
from cyclebed.sim.server import Server
from cyclebed.workloads.backends.backend import Backend, CompileOptions, Deployment, Facts
from cyclebed.workloads.backends.compiled import remembered
from cyclebed.workloads.backends.lone_worker import LoneWorker, Timing, time_alone
from cyclebed.workloads.backends.workers import NetworkWorker, QueuedTimedWorker, TimedWorker
from cyclebed.workloads.serving.replica import Replica
from cyclebed.workloads.serving.station import Worker
from cyclebed.workloads.settings import numbers

_ONLY_FOR_NETWORKS = {
    "batch": 1, "seq_len": None, "dtype": None, "tp": 1, "device": None, "op_costs": None,
}  # fmt: skip


class NeuronBackend(Backend[Executable]):
    STAGES = NetworkWorker.STAGES

    @property
    def cores(self) -> int:
        peek = self.spec.peek
        return round(peek("chips") * peek("chip.cores") / peek("lnc"))

    def compile(self, model: str | Graph, options: CompileOptions) -> Executable:
        def mapped(spec: Spec) -> Executable:
            executable = Executable(*_prepare(model, spec, options), spec, merge=options.merge)
            if executable.constant_bytes < spec.peek("hbm.capacity") / spec.peek("hbm.stacks"):
                _ = executable.duration_ps  # mapped now, so that copies share the result
            return executable

        if options.device:
            raise InputError(f"device names one of larod's, which {self.spec.name} does not have.")
        executable = copy(remembered(model, options, self.spec, mapped))
        executable.spec = self.spec
        return executable

    def compile_kernel(self, function: source.Function, options: CompileOptions) -> Executable:
        """Only `shapes` and `lnc` apply. A network's options are refused."""
        given = vars(options) | {"batch": options.sizes.batch, "seq_len": options.sizes.seq_len}
        for name, default in _ONLY_FOR_NETWORKS.items():
            if given[name] not in (default, None, {}):
                raise InputError(
                    f"{name} does not apply to a kernel, which declares its own shapes and dtypes. "
                    "Its parameters are set with --shape NAME=SIZE, or shapes={...}."
                )
        lnc = logical_size(self.spec, options.lnc)
        kernel = source.trace(function, options.sizes.shapes)
        rules.check(kernel, self.spec)
        return Executable(kernel, Options(lnc=lnc), self.spec)

    def artifact(self, model: str | Path, options: CompileOptions) -> bytes:
        if decoders.is_decoder(model, options.tp):
            if options.sizes.shapes or options.op_costs:
                raise InputError(f"{model} is a decoder, so shapes and op_costs do not apply.")
            on_cores = self.spec, options.tp, options.lnc, options.dtype
            sharded = ShardedDecoder(decoders.load(model), *on_cores)
            return rank_executable.encode(sharded, options.sizes)
        graph, prepared = _prepare(model, self.spec, options)
        for warning in networks.warnings(graph, prepared.op_costs_ps):
            logger.warning(warning)
        return artifact.encode(graph, prepared)

    def replicas(self, deployment: Deployment, compiled: Executable) -> list[Replica]:
        return self.padding_replicas(deployment, {0: compiled})

    def padding_replicas(
        self, deployment: Deployment, by_length: Mapping[int, Executable]
    ) -> list[Replica]:
        replicas, count = [], range(deployment.workers_per_core)
        runtimes = list(_runtimes(deployment))
        timings = _lone_timings(deployment, runtimes, by_length)
        first_on: dict[Chip, LoneWorker] = {}
        for runtime in runtimes:
            models = {n: runtime.load(each, runtime.vncs[0]) for n, each in by_length.items()}
            if timings:
                worker = LoneWorker(runtime, deployment, models, timings)
                if (first := first_on.setdefault(runtime.vncs[0].core.chip, worker)) is not worker:
                    worker.neighbour, first.neighbour = first, worker
                workers: list[Worker] = [worker]
            else:
                workers = [NetworkWorker(runtime, deployment.report, models) for _ in count]
            replicas.append(replica([runtime], workers, partial(_upload, runtime, models)))
        return replicas

    def timed_replicas(self, deployment: Deployment, times_ps: Iterator[int]) -> list[Replica]:
        replicas, report, count = [], deployment.report, range(deployment.workers_per_core)
        for runtime in _runtimes(deployment):
            machine, (core, *others) = runtime.machine, runtime.vncs[0].core.cores
            workers: list[Worker]
            if deployment.group.is_shared or others:
                workers = [QueuedTimedWorker(runtime, report, times_ps) for _ in count]
            else:  # alone on its core, it needs none of the runtime's queues, which cost half a run
                server = Server(machine.recorder, core.name, "core")
                workers = [
                    TimedWorker(machine, report, times_ps, server, core.health) for _ in count
                ]
            replicas.append(replica([runtime], workers))
        return replicas

    def facts(self, compiled: Executable, machine: Machine) -> Facts:
        graph, options = compiled.graph, compiled.options
        env = environment.Environment({environment.LOGICAL_NC_CONFIG: str(options.lnc)}, self.spec)
        core = cast(NeuronMachine, machine).logical_cores(options.lnc)[0]
        memory = CoreMemory(core, env.scratchpad_page_bytes, None)
        # What is far too large is not even mapped.
        is_mapped = compiled.constant_bytes + networks.call_bytes(graph) <= memory.limit_bytes
        is_kernel = isinstance(graph, Kernel)
        return Facts(
            "one physical core" if is_kernel else f"one core, in {options.dtype}",
            memory.needs(compiled) if is_mapped else {"constants": compiled.constant_bytes},
            memory.limit_bytes,
            "HBM on one core",
            is_mapped,
            networks.warnings(graph, options.op_costs_ps),
            partial(critical_path, compiled),
            list if is_kernel else partial(operator_table, compiled),
        )

    def accuracy_family(self, architecture: str, options: CompileOptions) -> str:
        return "other" if architecture == "depthwise" else architecture

    def tile_cost(self, compile: Callable[[], Executable]) -> tuple[int, int] | None:
        # Cores that cannot slow each other replay one execution, whatever the detail.
        if not HbmStack(Recorder(Clock()), "", 0, self.spec.copy()).can_saturate:
            return None
        executable = compile()
        fits = executable.constant_bytes < self.spec.peek("hbm.capacity")
        return (executable.duration_ps, len(executable.solo.rows)) if fits else None


def _prepare(
    model: str | Path | Graph, spec: Spec, options: CompileOptions
) -> tuple[Graph, Options]:
    if options.tp != 1:
        raise InputError(f"tp = {options.tp}: a network runs on one logical core, so tp must be 1.")
    lnc, dtype = logical_size(spec, options.lnc), dtype_name(options.dtype or Options.dtype)
    graph = networks.read(model, options.sizes)
    return graph, Options(dtype, lnc, networks.costs_ps(graph, options.op_costs))


def _lone_timings(
    deployment: Deployment, runtimes: Sequence[Runtime], by_length: Mapping[int, Executable]
) -> dict[int, Timing]:
    """Empty unless a call can wait for nothing but the copies of one neighbour."""
    machine = runtimes[0].machine
    cores = [each.vncs[0].core for each in runtimes if each.machine is machine]
    if (
        deployment.workers_per_core > 1
        or deployment.group.is_shared
        # Among workers in step, the order of one instant's events decides whose copies meet.
        or not deployment.arrives_at_random
        or machine.detail == "tile"
        or cores[0].stack.can_saturate
        or len(cores) > machine.spec.peek("cpu.cores")
        or max(Counter(core.chip for core in cores).values()) > 2
    ):
        return {}
    timings = {n: x for n, each in by_length.items() if (x := time_alone(runtimes[0], each))}
    return timings if len(timings) == len(by_length) else {}


def _upload(runtime: Runtime, models: Mapping[int, Model]) -> Iterator[Event]:
    for model in models.values():
        yield runtime.machine.clock.until(model.upload)


def _runtimes(deployment: Deployment) -> Iterator[Runtime]:
    """One for each core, as a server that runs a process a core has. Machines take turns."""
    name, group = deployment.name, deployment.group
    lnc = logical_size(group.spec, deployment.lnc)
    variables = {environment.LOGICAL_NC_CONFIG: str(lnc)}
    total = environment.Environment(variables, group.spec).total_cores
    for number in numbers(deployment.cores, total, "logical core"):
        for machine in group.machines_of(NeuronMachine, "NeuronCores"):
            if (key := (machine, lnc, number)) not in group.servers:
                group.servers[key] = reserve(machine, name, lnc, number)
            yield group.servers[key]


def reserve(machine: NeuronMachine, workload: str, lnc: int, number: int) -> Runtime:
    """The runtime of a process that sees only that logical core."""
    for core in machine.logical_cores(lnc)[number].cores:
        if core.owner:
            raise InputError(
                f"logical core {number} is held by {core.owner}, which cannot share it with this "
                'one. Give each workload its own, like cores = "0-7", or its own machines.'
            )
    variables = {environment.LOGICAL_NC_CONFIG: str(lnc), environment.VISIBLE_CORES: str(number)}
    return Runtime(
        machine, f"workload {workload}", environment.Environment(variables, machine.spec)
    )


def replica(
    on: Sequence[Runtime], workers: Sequence[Worker], upload: Callable[[], Iterable[Event]] = tuple
) -> Replica:
    """After a failure its runtimes start again, and then it uploads its models."""
    vncs = [runtime.vncs[0] for runtime in on]

    def load() -> Iterable[Event]:
        for vnc in vncs:
            vnc.compute.reset()
        yield from upload()

    parts = [core.health for vnc in vncs for core in vnc.core.cores]
    return Replica(on[0].machine, workers, parts, CORE_FAILURE.name, load)
