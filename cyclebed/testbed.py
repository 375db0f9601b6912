"""`Testbed`: one simulated machine, with the caller's `with` block as its first host thread."""

from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Literal, Self, get_args

from cyclebed.devices import catalog
from cyclebed.devices.machine import Detail
from cyclebed.outcome import about
from cyclebed.reports.result import Result
from cyclebed.sim.errors import Deadlock, InputError, suggest
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.sync import timeout_ticks
from cyclebed.sim.threads import HostProcess
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.host import Bed


class Testbed(Bed):
    """A machine on which the runtimes' functions work, in simulated time.

    `machine` is a catalog name or a machine file, and `set` overrides its figures. `env` holds the
    first process's variables. Passing `time_limit`, in simulated time, raises `Deadlock`.

    Leaving the block stops all other threads, and raises any exception that nobody joined.
    """

    __test__ = False  # not a test class, though pytest would take it for one by its name

    def __init__(
        self,
        machine: str | Path,
        *,
        set: Mapping[str, object] | None = None,
        seed: int = 0,
        detail: Literal["tile", "request"] = "tile",
        time_limit: str | float | None = None,
        env: Mapping[str, object] | None = None,
    ) -> None:
        if detail not in get_args(Detail):
            raise InputError(
                f"There is no detail {detail!r}.{suggest(str(detail), get_args(Detail))}"
            )
        super().__init__(Simulation(seed))
        overrides = dict(catalog.flatten(set or {}))
        self._group = Group(
            "machine", catalog.load(machine, overrides), 1, self._simulation, detail
        )
        self._process = HostProcess("the first process", self._group.machines[0], env)
        self._time_limit_ps = timeout_ticks(time_limit)
        self._entered = False
        self._scenario = {
            "name": f"Testbed on {self._group.spec.name}",
            "seed": seed,
            "detail": detail,
            "machines": {"machine": {"type": str(machine), "count": 1, "set": overrides}},
        }

    def __enter__(self) -> Self:
        if self._entered:
            raise RuntimeError("A Testbed can be entered only once. Make a new one.")
        self._entered = True
        self._simulation.scheduler.adopt_caller(self._process, self._time_limit_ps)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        scheduler = self._simulation.scheduler
        interrupted = scheduler.interrupted() if kind is KeyboardInterrupt else None
        scheduler.shut_down()
        if interrupted:
            raise interrupted from error
        # A thread that died is the likely cause of a deadlock, so its exception comes first.
        if scheduler.unjoined and (error is None or kind is Deadlock):
            raise next(iter(scheduler.unjoined.values()))

    def result(self) -> Result:
        """What has been recorded so far."""
        subjects = {"host code": (self._group, "script")}
        basis = about(self._simulation, [self._group], self._scenario, subjects)
        return Result(self._simulation.recorder, basis)
