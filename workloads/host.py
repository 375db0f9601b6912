"""`bed`: what host code uses to wait, work, start threads and be measured."""

import inspect
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from functools import partial
from types import TracebackType
from typing import Any

import numpy as np
import simpy

from cyclebed.runtimes.larod.handles import larodModel
from cyclebed.runtimes.nrt.handles import Model
from cyclebed.runtimes.xrm.plugins import load_plugin
from cyclebed.runtimes.xrt.kernels import kernel_model, kernel_models
from cyclebed.sim import sync, units
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import FailedCall
from cyclebed.sim.requests import RequestLog, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.threads import HostProcess, HostThread, Waiter, current_thread
from cyclebed.workloads.backends import runtime_fault

STAGES = ("queue", "service")


def check_plain(function: Callable[..., object]) -> None:
    """Refuse a generator or a coroutine, which calling would not run."""
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise TypeError(
            f"{function.__name__} must be a plain function, with no yield or async: bed.sleep and "
            "API calls block by themselves. A SimPy process goes to bed.env.process."
        )


class Request:
    """One measured request, from its making until `done`, `fail` or `reject`.

    As a context manager it is done when the block ends, or failed if the block raises.
    """

    def __init__(self, log: RequestLog, thread: HostThread) -> None:
        self._log = log
        self._clock = thread.clock
        self._machine_name: str = thread.process.machine.name
        self._request = log.arrive(self._clock.now)

    def done(self) -> None:
        self._end(Status.COMPLETED)

    def fail(self) -> None:
        self._end(Status.FAILED)

    def reject(self) -> None:
        self._end(Status.REJECTED)

    def __enter__(self) -> "Request":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # A thread that is stopped from outside leaves its request in flight.
        is_open = self._request.id in self._log.in_flight
        if is_open and (error is None or isinstance(error, Exception)):
            self._end(Status.FAILED if error else Status.COMPLETED)

    def _end(self, status: Status) -> None:
        if self._request.id not in self._log.in_flight:
            raise RuntimeError(f"This request of {self._log.name!r} has already ended.")
        marks_ps: list[float] = [self._request.arrival_ps, self._clock.now]
        self._log.finish((self._request,), self._machine_name, status, marks_ps)


class Bed:
    """The simulated host. Times are text with a unit, such as "5 ms", or numbers of seconds.

    Python's own blocking calls (time.sleep, threading, queue) would stop the whole simulator.
    """

    def __init__(self, simulation: Simulation, name: str = "requests") -> None:
        self._simulation = simulation
        self._name = name
        self._made: dict[str, int] = {}
        self._generators: dict[str, np.random.Generator] = {}

    @property
    def now(self) -> float:
        """The simulated time, in seconds."""
        return self._simulation.clock.now / units.SECOND

    @property
    def env(self) -> simpy.Environment:
        """The SimPy environment. Its unit of time is that of `ticks`."""
        return self._simulation.clock

    @property
    def environ(self) -> MutableMapping[str, str]:
        """The variables of the calling thread's process. Python's os.environ plays no part."""
        return current_thread().process.env

    @property
    def last_failure(self) -> FailedCall | None:
        """The latest API call that failed, with its `function`, `status` and `reason`."""
        return self._simulation.recorder.last_failure

    def ticks(self, duration: str | float) -> int:
        """A time in whole picoseconds."""
        return units.ticks(duration)

    def sleep(self, duration: str | float) -> None:
        thread = current_thread()
        thread.sleep_until(thread.clock.now + units.ticks(duration), "its sleep to end")

    def work(
        self, duration: str | float = 0, *, cycles: float = 0, flops: float = 0, bytes: float = 0
    ) -> None:
        """Hold a host core for a time, plus `cycles` and `flops`, while it moves `bytes`."""
        if min(cycles, flops, bytes) < 0:
            raise InputError("The cycles, flops and bytes of some work cannot be negative.")
        thread = current_thread()
        machine = thread.process.machine
        time_ps = units.ticks(duration) + machine.cpu.compute_ps(cycles, flops)
        if machine.health.slowdown != 1:
            time_ps = round(time_ps * machine.health.slowdown)
        machine.cpu.work(thread, time_ps, bytes)

    def spawn(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> HostThread:
        """Start a thread in the caller's process. It first runs when the caller next waits."""
        return self._start(current_thread().process, partial(function, *args, **kwargs))

    def spawn_process(
        self,
        function: Callable[..., object],
        /,
        *args: Any,
        env: Mapping[str, object] | None = None,
        **kwargs: Any,
    ) -> HostThread:
        """Start a process with just the variables in `env`. It ends when `function` returns."""
        process = HostProcess(self._number("process"), current_thread().process.machine, env)
        return self._start(process, partial(function, *args, **kwargs))

    def join(self, target: HostThread | simpy.Event, timeout: str | float | None = None) -> Any:
        """Wait for a thread or a SimPy event. Returns its value, or raises its exception."""
        timeout_ps = sync.timeout_ticks(timeout)
        if isinstance(target, HostThread):
            return target.join(timeout_ps)
        if not target.processed:
            target.defused = True
            target.callbacks.append((waiter := Waiter(current_thread())).wake)  # type: ignore[arg-type]
            if not waiter.wait("a SimPy event", timeout_ps):
                raise TimeoutError("The event has not happened.")
        if not target.ok and isinstance(target.value, BaseException):
            raise target.value
        return target.value

    def queue(self, maxsize: int = 0) -> sync.Queue[Any]:
        """A queue with blocking `put` and `get`."""
        return sync.Queue(self._number("queue"), maxsize)

    def lock(self) -> sync.Lock:
        return sync.Lock(self._number("lock"))

    def wait_readable(
        self, fds: Iterable[sync.Descriptor], timeout: str | float | None = None
    ) -> list[sync.Descriptor]:
        """Wait until some of these real descriptors can be read, and return those."""
        return sync.wait_readable(fds, sync.timeout_ticks(timeout))

    def request(self, name: str | None = None) -> Request:
        """Start measuring a request. Those of one name appear in the result as a workload."""
        return Request(self._log(self._name if name is None else str(name)), current_thread())

    def random(self, name: str = "") -> "np.random.Generator":
        """The random stream of that name. It depends only on the seed, the name and the machine."""
        if name not in self._generators:
            stream = f"{self._name}/{current_thread().process.machine.name}/{name}"
            self._generators[name] = self._simulation.streams.generator(stream)
        return self._generators[name]

    def set_outputs(
        self, model: Model | larodModel, function: Callable[[dict[str, Any]], Any] | None
    ) -> None:
        """Have a loaded model write `function(inputs)` in place of zeros.

        `inputs` maps names to NumPy arrays. Return the same for outputs, or just the first one.
        """
        if not isinstance(model, Model | larodModel):
            raise TypeError(f"set_outputs takes a loaded model, not {type(model).__name__}.")
        (model.model if isinstance(model, larodModel) else model).compute_outputs = function

    def refuse_power(self, duration: str | float, unit: str | None = None) -> None:
        """For a time, have larod refuse loads and jobs on a unit ("dlpu", "cpu"...), or on all."""
        machine = current_thread().process.machine
        runtime_fault("power", machine, unit or "", machine.clock.now + units.ticks(duration))()

    def set_kernel(
        self,
        name: str,
        function: Callable[..., Any] | None,
        *,
        ports: Mapping[int, Mapping[str, object]] | None = None,
        interval: float = 1,
        fifo_depth: int | None = None,
    ) -> None:
        """Have each run of an FPGA kernel call `function(*arguments)`, which returns its cycles.

        `ports` has settings by argument. A free-running kernel passes on a word every `interval`
        cycles. `fifo_depth` is that of the streams which the kernel writes.
        """
        model = kernel_model(function, ports, interval, fifo_depth)
        kernel_models(current_thread().process.machine)[name] = model

    def load_plugin(self, name: str, plugin: Any) -> None:
        """Load an XRM plugin, as an administrator would: an xrmPluginData, or its functions."""
        load_plugin(current_thread().process.machine, name, plugin)

    def _log(self, name: str) -> RequestLog:
        return self._simulation.recorder.request_log(name, STAGES, self._name)

    def _start(self, process: HostProcess, body: partial[object]) -> HostThread:
        check_plain(body.func)
        name = getattr(body.func, "__name__", "thread").strip("<>")
        return self._simulation.scheduler.spawn(process, name, body)

    def _number(self, kind: str) -> str:
        self._made[kind] = self._made.get(kind, 0) + 1
        return f"{kind} {self._made[kind]}"
