"""The workers of an inference server. Each takes one batch at a time through one core.

They meet the same queues, memory and costs as a thread that calls nrt_tensor_write, nrt_execute
and nrt_tensor_read.
"""

from collections.abc import Iterator

from cyclebed.devices.neuron.execution import Execution
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.nrt.executions import Launch
from cyclebed.runtimes.nrt.handles import Model
from cyclebed.runtimes.nrt.queues import Finish, Request
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.sim.requests import Status
from cyclebed.workloads.dispatcher import Report, Worker


class NetworkWorker(Worker):
    STAGES: tuple[str, ...] = ("queue", "copy_in", "launch", "core_wait", "execute", "copy_out")

    def __init__(self, runtime: Runtime, report: Report, model: Model) -> None:
        super().__init__(runtime.machine, report)
        graph = model.executable.graph
        for tensor in (*graph.inputs, *graph.outputs):
            runtime.allocate(tensor.size_bytes, tensor.name, model.vnc)
        self._model = model
        self._core = model.vnc.core
        self._inputs, self._outputs = len(graph.inputs), len(graph.outputs)
        self._input_bytes = sum(tensor.size_bytes for tensor in graph.inputs)
        self._output_bytes = sum(tensor.size_bytes for tensor in graph.outputs)
        self._call_ps = runtime.machine.spec.whole("runtime.call")
        self._launch = Launch(self._clock, model)
        self._launch.done = self._executed

    def serve(self, batch: list[int]) -> None:
        self.batch, self.marks_ps = batch, [self._clock.now]
        calls_ps = (self._inputs + 1) * self._call_ps
        self._core.write(self._input_bytes, self._copied_in, copies=self._inputs, host_ps=calls_ps)

    def _copied_in(self) -> None:
        now = self._clock.now
        self.marks_ps.append(now)
        self._launch.ready_ps = now + self._model.launch_ps
        try:
            self._model.vnc.compute.submit(self._launch)
        except Refusal as refusal:
            self._executed(refusal)

    def _executed(self, failure: Refusal | None) -> None:
        now, launch = self._clock.now, self._launch
        if failure:
            self._recorder.call_failed(
                "nrt_execute", failure.status.name, failure.reason, "a worker"
            )
            self.marks_ps += [now] * (len(self.STAGES) - len(self.marks_ps))
            self._report(self, Status.FAILED)
            return
        assert launch.execution
        self.marks_ps += (launch.ready_ps, launch.execution.start_ps, now)
        calls_ps = self._outputs * self._call_ps
        self._core.read(
            self._output_bytes, self._copied_out, copies=self._outputs, host_ps=calls_ps
        )

    def _copied_out(self) -> None:
        self.marks_ps.append(self._clock.now)
        self._report(self, Status.COMPLETED)


class TimedWorker(Worker, Request):
    """Holds a core for a time that the user has measured, with nothing added."""

    STAGES: tuple[str, ...] = ("queue", "core_wait", "execute")

    def __init__(self, runtime: Runtime, report: Report, times_ps: Iterator[int]) -> None:
        super().__init__(runtime.machine, report)
        self._vnc = runtime.vncs[0]
        self._times_ps = times_ps
        self._execution: Execution | None = None
        self.done = self._executed

    def serve(self, batch: list[int]) -> None:
        self.batch, self.marks_ps = batch, [self._clock.now]
        self._vnc.compute.submit(self)

    def start(self, finish: Finish) -> None:
        self.marks_ps.append(self._clock.now)
        self._execution = self._vnc.core.hold(next(self._times_ps), lambda: finish(None))

    def abort(self) -> None:
        if self._execution:
            self._execution.abort()

    def _executed(self, failure: Refusal | None) -> None:
        self.marks_ps += [self._clock.now] * (len(self.STAGES) - len(self.marks_ps))
        self._report(self, Status.FAILED if failure else Status.COMPLETED)
