"""A group of like machines, on which workloads are placed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cyclebed.devices.families import build_machine
from cyclebed.devices.figures import Spec
from cyclebed.devices.machine import Detail
from cyclebed.runtimes.api import Refusal
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation


class Group:
    def __init__(self, name: str, spec: Spec, count: int, simulation: Simulation, detail: Detail):
        self.name = name
        self.spec = spec
        self.machines = [
            build_machine(f"{name}/{index}", spec, simulation.recorder, detail)
            for index in range(count)
        ]
        self.price_per_hour = spec.price_per_hour
        """For one machine."""
        self.servers: dict[object, Any] = {}
        """What the built-in workloads on it share, such as the runtime of a core."""

    def describe(self) -> Mapping[str, object]:
        return {
            "type": self.spec.name,
            "count": len(self.machines),
            "price_per_hour": self.price_per_hour,
        }


@contextmanager
def as_input_error() -> Iterator[None]:
    """What a runtime refuses while a workload is set up is a fault in the scenario."""
    try:
        yield
    except Refusal as refusal:
        raise InputError(refusal.reason) from None
