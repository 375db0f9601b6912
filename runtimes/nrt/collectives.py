"""Requests that ranks make together: a collective on tensors, and the execution of a decoder."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, cast

from cyclebed.devices.machine import Machine
from cyclebed.devices.neuron.logical_core import LogicalCore
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore.algorithms import Collective
from cyclebed.devices.neuron.multicore.fabric import Fabric
from cyclebed.devices.neuron.multicore.rank_executable import RankExecutable
from cyclebed.devices.neuron.multicore.ranks import Ranks, StepExecution
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.handles import Handle
from cyclebed.runtimes.nrt import reduction
from cyclebed.runtimes.nrt.communicator import Communicator, Meeting, Rank, cores_of, end_all
from cyclebed.runtimes.nrt.constants import nrt_dtype_t, nrt_op_type_t
from cyclebed.runtimes.nrt.executions import Execute, core_failure, timeout
from cyclebed.runtimes.nrt.handles import Model, Region, TensorSet
from cyclebed.runtimes.nrt.queues import Finish, Request
from cyclebed.runtimes.nrt.runtime import Runtime


class Buffers(NamedTuple):
    """One rank's input and output, each of which may be several tensors end to end."""

    inputs: list[Region]
    outputs: list[Region]

    @property
    def sizes(self) -> tuple[int, int]:
        return sum(each.size for each in self.inputs), sum(each.size for each in self.outputs)


class Operation(NamedTuple):
    collective: Collective
    dtype: nrt_dtype_t
    op: nrt_op_type_t | None
    buffers: list[Buffers]

    def __str__(self) -> str:
        sizes = " + ".join(str(each.sizes[0]) for each in self.buffers)
        how = f" with {self.op.name}" if self.op is not None else ""
        return f"the {self.collective} of {sizes} bytes of {self.dtype.name}{how}"


class Context(Handle):
    """A collective that has been prepared, and can be scheduled once."""

    def __init__(self, request: "OnTensors") -> None:
        self.what = f"the context of {request.what}"
        self.request = request


class OnTensors(Meeting):
    """Inputs are read when all ranks have come, and outputs written when the transfers end."""

    def __init__(self, runtime: Runtime, rank: Rank, group: Sequence[int], operation: Operation):
        patience_ps = runtime.machine.spec.whole("collectives.patience")
        super().__init__(rank, group, str(operation), patience_ps)
        self._runtime, self.operation = runtime, operation

    def start(self, finish: Finish) -> None:
        for inputs, outputs in self.operation.buffers:
            for region in (*inputs, *outputs):
                self._runtime.live(region.tensor, "By the time it ran, a tensor of the collective")
            self._runtime.warn_of_writes(inputs, "A collective began")
        super().start(finish)

    def begin(self, party: Sequence[Meeting]) -> None:
        collective, dtype, op, own = self.operation
        deliveries = []
        for alike in zip(*(cast(OnTensors, each).operation.buffers for each in party), strict=True):
            if op is None:
                whole = reduction.joined([region for each in alike for region in each.inputs])
            else:
                whole = reduction.reduced([reduction.joined(b.inputs) for b in alike], dtype, op)
            stride = alike[0].sizes[1] * (collective is Collective.REDUCE_SCATTER)
            deliveries += [(whole, i * stride, each.outputs) for i, each in enumerate(alike)]

        def deliver() -> None:
            for delivery in deliveries:
                reduction.spread(*delivery)
            end_all(party, None)

        size_bytes = sum(max(each.sizes) for each in own)
        Fabric.of(self.machine).run(collective, size_bytes, *cores_of(party), deliver)


class RankExecution(Meeting):
    """The ranks of a decoder meet, take its step together, and then each writes its outputs."""

    def __init__(self, rank: Rank, model: Model, executable: RankExecutable, last: Execute) -> None:
        tp, shape = executable.sharded.tp, list(executable.graph.inputs[0].shape)
        first = rank.device_id // tp * tp
        what = f"the execution of {model.what} on {shape} tokens in {executable.sharded.formats}"
        super().__init__(rank, range(first, first + tp), what, model.timeout_ps)
        self._step, self._last = executable.step, last
        self._ready_ps = self.machine.clock.now + model.launch_ps
        self._model = model

    def begin(self, party: Sequence[Meeting]) -> None:
        """If the core of one rank goes down, or they take too long, all of them fail."""
        clock, peers = self.machine.clock, cast(Sequence[RankExecution], party)
        known, (numbers, lnc) = self.machine.state(_known_ranks), cores_of(party)
        if (key := (*numbers, lnc)) not in known:
            known[key] = Ranks(cast(NeuronMachine, self.machine), numbers, lnc, host_code=True)
        ranks = known[key]

        def fail(failure: Refusal) -> None:
            execution.abort()
            end_all(party, failure)

        def core_failed(core: LogicalCore) -> None:
            clock.cancel(timer)
            fail(core_failure(core))

        def ended() -> None:
            clock.cancel(timer)
            for each in peers:
                each._write_outputs()

        if down := [core for core in ranks.cores if core.is_down]:
            clock.after(0, partial(end_all, party, core_failure(down[0])))
            return
        for core in ranks.cores:
            core.on_failure = core_failed
        ready_ps = max(each._ready_ps for each in peers)
        execution = StepExecution(ranks, "prefill", self._step, 1, ended, ready_ps)
        limit_ps = execution.start_ps + self._model.timeout_ps
        timer = clock.at(limit_ps, lambda: fail(timeout(self._model)))

    def abort(self) -> None:
        super().abort()
        self._last.abort()

    def _write_outputs(self) -> None:
        if not self.aborted:
            try:
                self._last.start(self.finish)
            except Refusal as refusal:
                self.finish(refusal)


def _known_ranks(machine: Machine) -> dict[tuple[int, ...], Ranks]:
    """By their cores and the size of these, so that each execution adds to the same tallies."""
    return {}


def execution(
    runtime: Runtime,
    model: Model,
    inputs: TensorSet | None,
    outputs: TensorSet | None,
) -> Request:
    """The request that runs a model, with its peers if it has any."""
    request = Execute(runtime, model, inputs, outputs)
    if not isinstance(model.executable, RankExecutable):
        return request
    alone = model.executable.sharded.tp == 1
    rank = Communicator().join(model.vnc, 0, 1) if alone else runtime.ranks[model.vnc]
    return RankExecution(rank, model, model.executable, request)
