"""A replica: one loaded copy of a model or a kernel, which a fault takes down."""

from collections.abc import Callable, Iterable, Sequence

from simpy import Event, Process
from simpy.events import ProcessGenerator

from cyclebed.devices.health import Health
from cyclebed.devices.machine import Machine
from cyclebed.sim.clock import Action
from cyclebed.workloads.serving.station import Worker


class Replica:
    """It serves through its `workers`, and fails with any of its `parts`, or else its machine.

    `failure` is the reason that its requests then fail for. `load` is a generator of SimPy events
    that takes the time of bringing it up, on a cold start and after every failure.
    """

    def __init__(
        self,
        machine: Machine,
        workers: Sequence[Worker],
        parts: Sequence[Health] = (),
        failure: str = "machine down",
        load: Callable[[], Iterable[Event]] = tuple,
    ) -> None:
        self.machine, self.workers, self.failure = machine, workers, failure
        self._parts, self._load = parts or [machine.health], load
        self.is_loaded = self.is_open = False
        self.is_wanted = True
        """False while its machine is drained or switched off. It then does not load."""
        self._loading: Process | None = None
        self._loads_under_way = 0
        """A count, since a load that a fault has made useless still runs to its end."""

    def start(self, *, cold: bool, on_ready: Action, on_failure: Action) -> None:
        """`on_ready` is called at the end of each load."""
        self._on_ready, self._on_failure = on_ready, on_failure
        for part in self._parts:
            part.watchers.append(self._health_changed)
        self.is_loaded = not cold
        self.load_if_needed()

    @property
    def is_down(self) -> bool:
        return any(part.is_down for part in self._parts)

    @property
    def is_working(self) -> bool:
        return bool(self._loads_under_way) or any(worker.is_working for worker in self.workers)

    def load_if_needed(self) -> None:
        if self.is_wanted and not (self.is_loaded or self._loading or self.is_down):
            self._loads_under_way += 1
            self._loading = self.machine.clock.process(self._come_up())

    def _come_up(self) -> ProcessGenerator:
        yield from self._load()
        self._loads_under_way -= 1
        if self._loading is self.machine.clock.active_process:
            self.is_loaded, self._loading = True, None
            self._on_ready()

    def _health_changed(self) -> None:
        self.is_loaded, self._loading = False, None
        if self.is_down:
            self._on_failure()
        self.load_if_needed()
