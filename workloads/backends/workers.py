"""The workers of an inference server. Each takes one batch at a time through one core.

They meet the same queues, memory and costs as a thread that calls nrt_tensor_write, nrt_execute
and nrt_tensor_read.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cyclebed.devices.health import Health
from cyclebed.devices.machine import Machine
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.nrt.executions import CoreRequest, Launch
from cyclebed.runtimes.nrt.handles import Model
from cyclebed.runtimes.nrt.queues import Finish
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.requests import Request, Status
from cyclebed.sim.server import Server
from cyclebed.workloads.serving.station import Report, Worker

_COMPLETED = Status.COMPLETED  # a global is found faster than an enum's member


class _Call(NamedTuple):
    launch: Launch
    launch_ps: int
    input_bytes: int
    output_bytes: int


class NetworkWorker(Worker):
    """`models` has a copy for each length that requests are padded to, or else just one."""

    STAGES: tuple[str, ...] = ("queue", "copy_in", "launch", "core_wait", "execute", "copy_out")

    def __init__(self, runtime: Runtime, report: Report, models: Mapping[int, Model]) -> None:
        super().__init__(runtime.machine, report)
        self._calls = {length: self._prepare(runtime, model) for length, model in models.items()}
        self._call = next(iter(self._calls.values()))
        model = next(iter(models.values()))
        self._core, self._unit = model.vnc.core, model.vnc.compute
        graph = model.executable.graph
        self._inputs, self._outputs = len(graph.inputs), len(graph.outputs)
        call_ps = runtime.machine.spec.whole("runtime.call")
        self._calls_in_ps = (self._inputs + 1) * call_ps
        self._calls_out_ps = self._outputs * call_ps

    def _prepare(self, runtime: Runtime, model: Model) -> _Call:
        graph = model.executable.graph
        for tensor in (*graph.inputs, *graph.outputs):
            runtime.allocate(tensor.size_bytes, tensor.name, model.vnc)
        launch = Launch(self._clock, model)
        launch.done = self._executed
        sizes = (sum(x.size_bytes for x in side) for side in (graph.inputs, graph.outputs))
        return _Call(launch, model.launch_ps, *sizes)

    def serve(self, batch: list[Request]) -> None:
        self.batch, self.marks_ps = batch, [self._clock.now]
        if len(self._calls) > 1:
            self._call = self._calls[max(request.values[-1] for request in batch)]
        self._core.write(self._call.input_bytes, self._copied_in, self._inputs, self._calls_in_ps)

    def _copied_in(self) -> None:
        now, launch = self._clock.now, self._call.launch
        self.marks_ps.append(now)
        launch.ready_ps = now + self._call.launch_ps
        try:
            self._unit.submit(launch)
        except Refusal as refusal:
            self._executed(refusal)

    def _executed(self, failure: Refusal | None) -> None:
        if failure:
            self._recorder.call_failed(
                "nrt_execute", failure.status.name, failure.reason, "a worker"
            )
            self._report(self, Status.FAILED, failure.status.name)
            return
        launch = self._call.launch
        self.marks_ps += (launch.ready_ps, launch.start_ps, self._clock.now)
        self._core.read(
            self._call.output_bytes, self._copied_out, self._outputs, self._calls_out_ps
        )

    def _copied_out(self) -> None:
        self.marks_ps.append(self._clock.now)
        self._report(self, _COMPLETED, "")


class TimedWorker(Worker):
    """Holds one of a server's units for a time that the user has measured, with nothing added."""

    STAGES: tuple[str, ...] = ("queue", "core_wait", "execute")

    def __init__(
        self,
        machine: Machine,
        report: Report,
        times_ps: Iterator[int],
        server: Server,
        health: Health,
    ) -> None:
        super().__init__(machine, report)
        self._times_ps, self._server, self._health = times_ps, server, health
        self._timer = 0

    def serve(self, batch: list[Request]) -> None:
        time_ps = next(self._times_ps)
        if self._health.slowdown != 1:
            time_ps = round(time_ps * self._health.slowdown)
        end_ps = self._server.reserve(time_ps)
        self.batch, self.marks_ps = batch, [self._clock.now, end_ps - time_ps, end_ps]
        self._timer = self._clock.at(end_ps, self._held)

    def give_up(self) -> None:
        self._clock.cancel(self._timer)
        self._server.give_back(int(self.marks_ps[-1]))
        self.batch = None

    def _held(self) -> None:
        if self._recorder.tracing:
            self._recorder.span(self._server.name, "request", *map(int, self.marks_ps[1:]))
        self._report(self, _COMPLETED, "")


class QueuedTimedWorker(Worker, CoreRequest):
    """The same on a NeuronCore that others use too, and so through its queue."""

    def __init__(self, runtime: Runtime, report: Report, times_ps: Iterator[int]) -> None:
        super().__init__(runtime.machine, report)
        self._vnc = runtime.vncs[0]
        self._times_ps = times_ps
        self.done = self._executed

    def serve(self, batch: list[Request]) -> None:
        self.batch, self.marks_ps = batch, [self._clock.now]
        try:
            self._vnc.compute.submit(self)
        except Refusal as refusal:
            failure = refusal
            self._clock.after(0, lambda: self._executed(failure))

    def start(self, finish: Finish) -> None:
        core = self._take(self._vnc.core, finish)
        self.marks_ps.append(self._clock.now)
        self.execution = core.hold(next(self._times_ps), lambda: finish(None))

    def _executed(self, failure: Refusal | None) -> None:
        if failure:
            self._report(self, Status.FAILED, failure.status.name)
        else:
            self.marks_ps.append(self._clock.now)
            self._report(self, _COMPLETED, "")
