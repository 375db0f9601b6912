"""A group of like machines, on which workloads are placed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar, cast

from cyclebed.devices.families import build_machine
from cyclebed.devices.machine import Detail, Machine
from cyclebed.devices.spec import Spec
from cyclebed.runtimes.api import Refusal
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation

M = TypeVar("M", bound=Machine)


class Tenant(Protocol):
    """A workload that can follow an autoscaler."""

    def demand(self) -> float:
        """How many machines its requests would fill now, those that wait included."""

    def use(self, machine: Machine) -> None: ...

    def drain(self, machine: Machine) -> None:
        """Give the machine no more work."""

    def is_using(self, machine: Machine) -> bool: ...


class Group:
    """`count` of its machines serve at first. `spare` more are there for an autoscaler."""

    def __init__(
        self,
        name: str,
        spec: Spec,
        count: int,
        simulation: Simulation,
        detail: Detail,
        spare: int = 0,
    ) -> None:
        self.name = name
        self.spec = spec
        self.machines = [
            build_machine(f"{name}/{index}", spec, simulation.recorder, detail)
            for index in range(count + spare)
        ]
        self.serving = dict.fromkeys(self.machines[:count])
        self.tenants: list[Tenant] = []
        self.others: Mapping[str, Group] = {}
        """All the groups of its scenario, by name."""
        self.is_shared = False
        """Whether more than one workload runs on it."""
        self.has_faults = False
        """Whether a fault is to hit any of its machines. It is known before time passes."""
        self.price_per_hour = spec.price_per_hour
        """For one machine."""
        self.servers: dict[object, Any] = {}
        """What the built-in workloads on it share, such as the runtime of a core."""
        self._count = self._peak = count
        self._recorder = simulation.recorder
        self._billed = simulation.recorder.level()
        self._billed.change(count)
        self._has_scaled = False

    def machines_of(self, family: type[M], needed: str) -> list[M]:
        """Its machines, for a workload that can run only on that class of them."""
        if not isinstance(self.machines[0], family):
            raise InputError(
                f"{self.spec.name} has no {needed}. `cyclebed machines` lists those that do."
            )
        return cast(list[M], self.machines)

    def use(self, machine: Machine) -> None:
        self.serving[machine] = None
        for tenant in self.tenants:
            tenant.use(machine)

    def drain(self, machine: Machine) -> None:
        del self.serving[machine]
        for tenant in self.tenants:
            tenant.drain(machine)

    def bill(self, machines: int) -> None:
        """Pay for that many more machines from now on, or fewer."""
        self._billed.change(machines)
        self._peak, self._has_scaled = max(self._peak, round(self._billed.value)), True
        self._recorder.series[f"machines in {self.name}"] = self._billed

    @property
    def mean_count(self) -> float:
        """Of the machines paid for, after the warm-up."""
        return self._billed.mean() if self._has_scaled else self._count

    def describe(self) -> Mapping[str, object]:
        return {
            "type": self.spec.name,
            "count": self._count,
            "mean_count": self.mean_count,
            "peak_count": self._peak,
            "price_per_hour": self.price_per_hour,
        }


@contextmanager
def as_input_error() -> Iterator[None]:
    """What a runtime refuses while a workload is set up is a mistake in the scenario."""
    try:
        yield
    except Refusal as refusal:
        raise InputError(refusal.reason) from None
