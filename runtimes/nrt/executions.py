"""Requests that run a model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cyclebed.devices.neuron.execution import Execution
from cyclebed.devices.neuron.logical_core import LogicalCore
from cyclebed.models import graph
from cyclebed.runtimes import values
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.nrt.constants import NRT_STATUS
from cyclebed.runtimes.nrt.handles import Model, Region, TensorSet
from cyclebed.runtimes.nrt.queues import Finish, Request
from cyclebed.runtimes.nrt.runtime import Runtime
from cyclebed.runtimes.nrt.status import invalid
from cyclebed.sim.clock import Clock
from cyclebed.sim.recorder import Span
from cyclebed.sim.storage import as_bytes
from cyclebed.sim.threads import current_thread
from cyclebed.sim.units import format_time

# A timer for every execution would crowd the clock. Neighbours on a stack cannot slow one down
# by anything like this factor, so only timeouts within it need one.
_WORST_SLOWDOWN = 100


CORE_FAILURE = NRT_STATUS.NRT_EXEC_HW_ERR_NC_UE


class CoreRequest(Request):
    """Work that holds a core, and fails with it."""

    execution: Execution | None = None

    def abort(self) -> None:
        if self.execution:
            self.execution.abort()

    def _take(self, core: LogicalCore, finish: Finish) -> LogicalCore:
        if core.is_down:
            raise core_failure(core)
        self._finish, core.on_failure = finish, self._fail
        return core

    def _fail(self, core: LogicalCore) -> None:
        self.abort()
        self._finish(core_failure(core))


def core_failure(core: LogicalCore) -> Refusal:
    return Refusal(CORE_FAILURE, f"{core.name} is down.")


def timeout(model: Model) -> Refusal:
    limit = format_time(model.timeout_ps)
    reason = f"{model.what} ran for more than NEURON_RT_EXEC_TIMEOUT, which is {limit}."
    return Refusal(NRT_STATUS.NRT_TIMEOUT, reason)


class Launch(CoreRequest):
    """One run of a model, with no thought for its tensors. It can be submitted again and again."""

    start_ps = 0
    """When it last had its core."""

    def __init__(self, clock: Clock, model: Model) -> None:
        self._clock = clock
        self._model = model
        self._timer: int | None = None
        self._may_time_out = model.executable.duration_ps * _WORST_SLOWDOWN > (
            model.timeout_ps - model.executable.spec.whole("runtime.core_setup")
        )
        self.ready_ps = clock.now + model.launch_ps
        """The earliest start on the core. Set it anew before submitting again."""

    def start(self, finish: Finish) -> None:
        model = self._model
        core = self._take(model.vnc.core, finish)
        self.execution = core.execute(model.executable, self.ready_ps, self._ended)
        self.start_ps = self.execution.start_ps
        if self._may_time_out or self.execution.slowdown != 1:
            self._timer = self._clock.at(self.start_ps + model.timeout_ps, self._time_out)

    def abort(self) -> None:
        self._disarm()
        super().abort()

    def _ended(self) -> None:
        if self._timer is not None:
            self._disarm()
        self._finish(None)

    def _disarm(self) -> None:
        if self._timer is not None:
            self._clock.cancel(self._timer)
            self._timer = None

    def _time_out(self) -> None:
        self._timer = None
        self.abort()
        self._finish(timeout(self._model))


def _call_under_way(runtime: Runtime) -> Span:
    """The API call that this thread is in, as far as it has come."""
    machine, thread = runtime.machine, current_thread()
    now, call_ps = machine.clock.now, machine.spec.whole("runtime.call")
    return Span(f"{machine.name}/{thread.name}", thread.in_call, now - call_ps, now)


class Execute(Request):
    """A run of a model on a caller's tensors, which it reads at its start and writes at its end.

    Tensors outside the model's HBM stack are carried in and out over the host link.
    """

    def __init__(
        self,
        runtime: Runtime,
        model: Model,
        inputs: TensorSet | None,
        outputs: TensorSet | None,
        repeats: int = 1,
    ) -> None:
        self._runtime, self._model, self._repeats = runtime, model, repeats
        network = model.executable.graph
        self._inputs = self._bind(network.inputs, runtime.live(inputs, "The input set"), "input")
        self._outputs = self._bind(
            network.outputs, runtime.live(outputs, "The output set"), "output"
        )
        if repeats > 1 and [r.size for r in self._inputs] != [r.size for r in self._outputs]:
            raise invalid(
                f"A repeat feeds outputs back as inputs, but those of {model.what} differ in size."
            )
        self._launch = Launch(runtime.machine.clock, model)
        self._arrays: dict[str, Any] = {}
        self._aborted = False
        self._call = _call_under_way(runtime) if runtime.machine.recorder.tracing else None

    def start(self, finish: Finish) -> None:
        self._finish = finish
        for region in (*self._inputs, *self._outputs):
            self._runtime.live(region.tensor, "By the time the model ran, one of its tensors")
        self._runtime.warn_of_writes(self._inputs, f"{self._model.what} was launched")
        if self._model.compute_outputs:
            contents = (each.storage.read(each.start, each.size) for each in self._inputs)
            self._arrays = values.read(self._model.executable.graph.inputs, contents)
        if far_bytes := self._far_bytes(self._inputs):
            self._model.vnc.core.write(far_bytes, self._copied_in)
        else:
            self._run()

    def abort(self) -> None:
        self._aborted = True
        self._launch.abort()

    def _copied_in(self) -> None:
        self._launch.ready_ps = self._runtime.machine.clock.now + self._model.launch_ps
        self._run()

    def _run(self) -> None:
        try:
            if not self._aborted:
                self._launch.start(self._ran)
        except Refusal as refusal:
            self._runtime.machine.clock.after(0, partial(self._ran, refusal))

    def _ran(self, failure: Refusal | None) -> None:
        self._repeats -= 1
        if self._call and not failure:
            core_name = self._model.vnc.core.name
            self._runtime.machine.recorder.flow(self._call, core_name, self._launch.start_ps)
            self._call = None
        if failure:
            self._finish(failure)
        elif self._repeats:
            self._guarded(self._feed_back)
        elif far_bytes := self._far_bytes(self._outputs):
            self._model.vnc.core.read(far_bytes, lambda: self._guarded(self._deliver))
        else:
            self._guarded(self._deliver)

    def _guarded(self, go_on: Callable[[list[Any]], None]) -> None:
        """Go on with what the user's function gives, if any, or else fail for what it raises."""
        results: list[Any] = []
        if function := self._model.compute_outputs:
            try:
                results = values.conform(
                    self._model.executable.graph.outputs, function(self._arrays)
                )
            except Exception as error:
                reason = f"The set_outputs function of {self._model.what} raised {error!r}."
                failure = Refusal(NRT_STATUS.NRT_EXEC_COMPLETED_WITH_ERR, reason)
                failure.__cause__ = error
                self._finish(failure)
                return
        go_on(results)

    def _feed_back(self, results: list[Any]) -> None:
        self._arrays = dict(zip(self._arrays, results, strict=False))
        self._run()

    def _deliver(self, results: list[Any]) -> None:
        failure = None
        if results:
            for array, region in zip(results, self._outputs, strict=True):
                region.storage.write(region.start, as_bytes(array.reshape(-1)))
            if values.has_nan(results):
                status = NRT_STATUS.NRT_EXEC_COMPLETED_WITH_NUM_ERR
                failure = Refusal(status, f"An output of {self._model.what} holds a NaN.")
        else:
            for region in self._outputs:
                region.storage.fill(region.start, region.size, 0)
        for region in self._outputs:
            region.tensor.count_completion()
        self._finish(failure)

    def _bind(self, wanted: Sequence[graph.Tensor], given: TensorSet, role: str) -> list[Region]:
        regions = []
        for needed in wanted:
            if needed.name not in given.tensors:
                strays = sorted(given.tensors.keys() - {tensor.name for tensor in wanted})
                has = f" It has {', '.join(map(repr, strays))}." if strays else ""
                raise invalid(
                    f"The {role} set lacks {needed.name!r}, which {self._model.what} needs.{has}"
                )
            tensor = self._runtime.live(given.tensors[needed.name], f"The {role} {needed.name!r}")
            if tensor.size != needed.size_bytes:
                raise invalid(
                    f"The {role} {needed.name!r} has {tensor.size} bytes, but {self._model.what} "
                    f"needs {needed.size_bytes}: {needed.dtype} {list(needed.shape)}."
                )
            regions.append(region := tensor.region(0, tensor.size))
            if region.vnc and self._far_bytes([region]):
                self._runtime.machine.recorder.warn(
                    f"{tensor.what} is on core {region.vnc.index}, and {self._model.what} on core "
                    f"{self._model.vnc.index}. It is timed as a copy through the host, but the "
                    "real runtime may refuse it: allocate tensors on their model's core."
                )
        return regions

    def _far_bytes(self, regions: list[Region]) -> int:
        stack = self._model.vnc.core.stack
        return sum(r.size for r in regions if r.vnc is None or r.vnc.core.stack is not stack)
