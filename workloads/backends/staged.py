"""The worker of a model of several stages, which has its NeuronCores to itself."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from simpy import Event, Interrupt
from simpy.events import ProcessGenerator

from cyclebed.devices.neuron.logical_core import LogicalCore
from cyclebed.devices.neuron.multicore.ranks import Ranks, StepExecution
from cyclebed.devices.neuron.multicore.staged import Call, StagedExecutable
from cyclebed.models.graph import Tensor
from cyclebed.sim.clock import Action
from cyclebed.sim.requests import Request, Status
from cyclebed.workloads.serving.station import Report, Worker


class StagedWorker(Worker):
    """`counts` names what each request brings in its `values`. A batch runs as long as its longest.

    A stage's first call makes its copies over the host's link. The calls after it are one
    execution, or one for each speed of its cores, and each takes as long over its copies as the
    first did.
    """

    def __init__(
        self,
        ranks: Mapping[int, Ranks],
        report: Report,
        executable: StagedExecutable,
        counts: Sequence[str],
    ) -> None:
        machine = next(iter(ranks.values())).machine
        super().__init__(machine, report)
        self._ranks, self._calls, self._counts = ranks, executable.calls, counts
        self._call_ps = machine.spec.whole("runtime.call")
        self._execution: StepExecution | None = None
        for health in ranks[max(ranks)].healths:
            health.on_speed = self._speed_changed

    def serve(self, batch: list[Request]) -> None:
        self.batch, self.marks_ps = batch, [self._clock.now]
        self._process = self._clock.process(self._work(batch))

    def give_up(self) -> None:
        if self._execution:
            self._execution.abort()
        self._process.interrupt()
        self.batch = None

    def _speed_changed(self) -> None:
        if self._execution:
            self._execution.cut_short(least=1)

    def _work(self, batch: list[Request]) -> ProcessGenerator:
        with suppress(Interrupt):
            for call in self._calls:
                if isinstance(times := call.stage.times, str):
                    times = max(request.values[self._counts.index(times)] for request in batch)
                if times:
                    yield from self._repeat(call, times * call.rounds)
                self.end_stage()
            self._report(self, Status.COMPLETED, "")

    def _repeat(self, call: Call, times: int) -> Iterator[Event]:
        clock, stage, cores = self._clock, call.stage, self._ranks[call.ranks].cores
        began_ps = clock.now
        yield from self._copy(cores, "write", stage.inputs)
        copies_ps = clock.now - began_ps
        yield clock.until(partial(self._execute, call, 1, 0))
        began_ps = clock.now
        yield from self._copy(cores, "read", stage.outputs)
        if times > 1:
            copies_ps, began_ps = copies_ps + clock.now - began_ps, clock.now
            left = times - 1
            while left:
                yield clock.until(partial(self._execute, call, left, copies_ps))
                assert self._execution
                left -= self._execution.times
            for core in cores:
                links = (core.chip.pcie_in, stage.inputs), (core.chip.pcie_out, stage.outputs)
                for link, tensors in links:
                    link.meter.add(began_ps, clock.now, (times - 1) * _size_bytes(tensors))

    def _execute(self, call: Call, times: int, copies_ps: int, done: Action) -> None:
        ranks, name = self._ranks[call.ranks], call.stage.name
        self._execution = StepExecution(ranks, name, call.cost, times, done, sampling_ps=copies_ps)

    def _copy(
        self, cores: Sequence[LogicalCore], way: str, tensors: Sequence[Tensor]
    ) -> Iterator[Event]:
        if tensors:
            costs = {"copies": len(tensors), "host_ps": len(tensors) * self._call_ps}
            copies = (partial(getattr(x, way), _size_bytes(tensors), **costs) for x in cores)
            yield self._clock.all_of(map(self._clock.until, copies))


def _size_bytes(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.size_bytes for tensor in tensors)
