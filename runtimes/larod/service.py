"""The one service of a machine: its sessions, its models, and the way of a task to a lane."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

from cyclebed.devices.capacity import OutOfMemory
from cyclebed.devices.edge.backends import Backend
from cyclebed.devices.edge.images import Conversion
from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.devices.edge.network import Network
from cyclebed.devices.edge.steps import Step, merged
from cyclebed.devices.spec import Spec
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.lanes import DEFAULT_PRIORITY, Done, Lane, Task, hardware_failure
from cyclebed.runtimes.larod.ports import Port, ports_of
from cyclebed.sim.errors import InputError, suggest


class Session:
    is_open = True


@dataclass(eq=False)
class Model:
    """A network or a conversion, which the service holds from its load until it is deleted."""

    name: str
    program: Network | Conversion
    owner: Session
    access: c.larodAccess = c.LAROD_ACCESS_PRIVATE
    size_bytes: int = 0
    """Of its file."""
    content: object = None
    """What tells its file from others in the compiler's cache."""
    id: int = 0
    compute_outputs: Callable[[dict[str, Any]], Any] | None = None
    inputs: list[Port] = field(init=False)
    outputs: list[Port] = field(init=False)

    def __post_init__(self) -> None:
        self.inputs, self.outputs = ports_of(self.program)

    @property
    def backend(self) -> Backend:
        return self.program.backend

    def steps(self, spec: Spec) -> list[Step]:
        """Those of a job that crops nothing."""
        program = self.program
        if isinstance(program, Network):
            return program.steps
        return [program.step(program.source.whole, spec)]

    @property
    def stored_bytes(self) -> int:
        """What a real camera would read. The files of cyclebed.compile leave the weights out."""
        program = self.program
        return max(self.size_bytes, program.weight_bytes if isinstance(program, Network) else 0)

    @property
    def memory_bytes(self) -> int:
        program = self.program
        return sum(program.memory_bytes.values()) if isinstance(program, Network) else 0


class Service:
    def __init__(self, machine: EdgeMachine) -> None:
        self.machine = machine
        self.sessions: list[Session] = []
        self.models: dict[int, Model] = {}
        self._ids = count(1)
        self._lanes: dict[object, Lane] = {}
        self._compiled: dict[object, int] = {}
        """The sizes of the files in the compiler's cache, the one used last at the end."""
        self._no_power_until_ps: dict[str, int] = {}

    @cached_property
    def round_trip_ps(self) -> int:
        return self.machine.spec.whole("larod.round_trip")

    def connect(self) -> Session:
        self.sessions.append(session := Session())
        return session

    def disconnect(self, session: Session) -> None:
        session.is_open = False
        self.sessions.remove(session)
        for model in list(self.models.values()):
            if model.owner is session and model.access == c.LAROD_ACCESS_PRIVATE:
                self.delete(model)

    def refuse(self, refusal: Refusal, done: Done) -> None:
        """Answer a request that will not be run, after the usual round trip."""
        answered_ps = self.machine.cpu.cores.reserve(self.round_trip_ps)
        self.machine.clock.at(answered_ps, lambda: done(refusal))

    def keep(self, model: Model) -> None:
        """Hold a model that has been loaded."""
        self.check_open(model.owner)
        if model.id in self.models:
            return
        try:
            self.machine.cpu.memory.take(model.memory_bytes, f"The model {model.name}")
        except OutOfMemory as error:
            raise Refusal(c.LAROD_ERROR_LOAD_MODEL, str(error)) from None
        model.id = next(self._ids)
        self.models[model.id] = model
        if isinstance(model.program, Network):
            if model.program.cached_bytes:
                self.machine.npu_holds = [model] * self.machine.accelerators
            for warning in model.program.warnings:
                self.machine.recorder.warn(warning)

    def delete(self, model: Model) -> None:
        del self.models[model.id]
        self.machine.cpu.memory.give_back(model.memory_bytes)

    def check_access(self, model: Model, session: Session) -> None:
        if model.id not in self.models:
            reason = f"The model {model.name!r} (id {model.id}) has been deleted."
            raise Refusal(c.LAROD_ERROR_MODEL_NOT_FOUND, reason)
        if model.access == c.LAROD_ACCESS_PRIVATE and model.owner is not session:
            reason = f"The model {model.name!r} is private to another session."
            raise Refusal(c.LAROD_ERROR_PERMISSION, reason)

    def lane(self, backend: Backend, *, loads: bool = False) -> Lane:
        """Back ends on one piece of hardware share a lane. Those on the CPU each take a core."""
        key: object = backend if backend.unit == "cpu" else backend.unit
        if key == "gpu" and self.machine.spec.value("gpu.blocks_npu"):
            key = "npu"
        key = (backend, "loads") if loads else key
        if key not in self._lanes:
            width = self.machine.accelerators if key == "npu" else 1
            self._lanes[key] = Lane(self.machine, width)
        return self._lanes[key]

    def send(self, task: Task, lane: Lane) -> None:
        """Carry a task from its client to its lane."""
        machine = self.machine
        machine.clock.at(machine.take_core(self.round_trip_ps), partial(lane.add, task))

    def refuse_power(self, until_ps: int, unit: str | None) -> None:
        """Until then, no load or job is started on that unit, or on any."""
        units = sorted({self._power_unit(backend) for backend in self.machine.backends.values()})
        if unit not in (None, *units):
            raise InputError(f"There is no unit {unit!r} to power.{suggest(str(unit), units)}")
        for name in [unit] if unit else units:
            self._no_power_until_ps[name] = max(until_ps, self._no_power_until_ps.get(name, 0))

    @property
    def power_returns_ps(self) -> int:
        return max(self._no_power_until_ps.values())

    def check_open(self, session: Session) -> None:
        if not session.is_open:
            raise Refusal(c.LAROD_ERROR_CONNECTION, "The connection has been closed.")

    def check_turn(self, session: Session, backend: Backend) -> None:
        """What is asked before each load and job."""
        self.check_open(session)
        if self._no_power_until_ps:
            unit = self._power_unit(backend)
            if self.machine.clock.now < self._no_power_until_ps.get(unit, 0):
                reason = f"There is no power for the {unit} now. Try again later."
                raise Refusal(c.LAROD_ERROR_POWER_NOT_AVAILABLE, reason)

    def compiles(self, model: Model) -> bool:
        """Whether loading has to compile. Afterwards the result is in the cache, if it fits."""
        if not model.backend.compiles:
            return False
        spec, key = self.machine.spec, (model.backend, model.content)
        is_new = self._compiled.pop(key, None) is None
        if model.stored_bytes <= spec["larod.cache_size"]:
            self._compiled[key] = model.stored_bytes
        while (
            len(self._compiled) > spec["larod.cache_files"]
            or sum(self._compiled.values()) > spec["larod.cache_size"]
        ):
            del self._compiled[next(iter(self._compiled))]
        return is_new

    def _power_unit(self, backend: Backend) -> str:
        is_npu = backend.unit == "npu"
        return str(self.machine.spec.value("npu.name")) if is_npu else backend.unit


class Load(Task):
    """Reading a model and compiling it, on a CPU core. Jobs go on meanwhile."""

    def __init__(self, service: Service, model: Model, done: Done) -> None:
        super().__init__(model.owner, self._loaded)
        self._service, self._model, self._done = service, model, done
        service.send(self, service.lane(model.backend, loads=True))

    def start(self, copy: int) -> Sequence[Step]:
        service, model = self._service, self._model
        service.check_turn(model.owner, model.backend)
        if not isinstance(model.program, Network):
            return ()
        machine = service.machine
        time_ps = machine.spec["larod.load"] + model.stored_bytes * machine.cpu.copy_ps_per_byte
        if service.compiles(model):
            time_ps += model.program.graph.params * machine.spec["larod.compile"]
        return [Step("cpu", f"loading {model.name}", round(time_ps))]

    def _loaded(self, failure: Refusal | None) -> None:
        if not failure:
            try:
                self._service.keep(self._model)
            except Refusal as refusal:
                failure = refusal
        self._done(failure)


class _OnBackend(Task):
    def __init__(
        self, service: Service, session: Session, backend: Backend, done: Done, priority: int
    ) -> None:
        super().__init__(session, done, priority)
        machine = service.machine
        self._service, self._session = service, session
        self.lane, self.health = service.lane(backend), machine.health_of(backend.unit)
        name = f"{machine.name}/{backend.name}"
        self.meter = machine.recorder.meter(name, "backend", self.lane.width)


class Job(_OnBackend):
    """The steps of a model on its back end, with the service's own work on the tensors."""

    def __init__(
        self,
        service: Service,
        session: Session,
        model: Model,
        steps: Sequence[Step],
        done: Done,
        priority: int = DEFAULT_PRIORITY,
    ) -> None:
        super().__init__(service, session, model.backend, done, priority)
        machine, program, self._model = service.machine, model.program, model
        name = model.name if isinstance(program, Network) else "preprocessing"
        self._steps = self._contended_steps = [step for step in steps if step.time_ps]
        if machine.detail == "request":
            self._steps = merged(steps, name)
            self._contended_steps = merged(steps, name, apart="cpu")
        self._reload = program.reload if isinstance(program, Network) and program.uses_npu else None
        machine.expect(self.lane, self._steps, self.lane.width)

    @property
    def mean_ps(self) -> int:
        """For how long it holds its lane, if nothing is in its way."""
        return sum(step.time_ps for step in self._steps)

    def submit(self) -> None:
        self._service.send(self, self.lane)

    def start(self, copy: int) -> Sequence[Step]:
        service, model = self._service, self._model
        service.check_turn(self._session, model.backend)
        service.check_access(model, self._session)
        if self.health and self.health.is_down:
            raise hardware_failure()
        steps = self._contended_steps if service.machine.cores_contended else self._steps
        if self._reload and service.machine.npu_holds[copy] is not model:
            service.machine.npu_holds[copy] = model
            if self._reload.time_ps:
                return [self._reload, *steps]
        return steps


class Timing(NamedTuple):
    """A model that is known only by the time that the user has measured for it."""

    name: str
    backend: Backend
    times_ps: Iterator[int]
    mean_ps: int = 0


class TimedJob(_OnBackend):
    """It holds its back end for a measured time, which includes the service's own work."""

    def __init__(
        self,
        service: Service,
        session: Session,
        timing: Timing,
        done: Done,
        priority: int = DEFAULT_PRIORITY,
    ) -> None:
        super().__init__(service, session, timing.backend, done, priority)
        self._timing, self.mean_ps = timing, timing.mean_ps

    def submit(self) -> None:
        # By the clock, or refusals in a row would overflow the stack.
        clock = self._service.machine.clock
        clock.at(clock.now, partial(self.lane.add, self))

    def start(self, copy: int) -> Sequence[Step]:
        name, backend, times_ps, _ = self._timing
        self._service.check_turn(self._session, backend)
        if self.health and self.health.is_down:
            raise hardware_failure()
        if backend.unit == "npu":
            self._service.machine.npu_holds[copy] = None
        return [Step(backend.unit, name, next(times_ps))]
