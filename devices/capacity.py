"""The bytes in use in a memory of fixed size."""

from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import Occupancy
from cyclebed.sim.units import format_size


class OutOfMemory(InputError):
    """Something does not fit. The message gives what was asked for and what is free."""


class Capacity:
    """Counts bytes only: fragmentation is not modelled."""

    def __init__(self, name: str, record: Occupancy) -> None:
        self.name = name
        self.limit_bytes = record.limit_bytes
        self.used_bytes = 0
        self._record = record

    def check(self, size_bytes: int, what: str) -> None:
        free_bytes = self.limit_bytes - self.used_bytes
        if size_bytes > free_bytes:
            raise OutOfMemory(
                f"{what} needs {format_size(size_bytes)} of {self.name}, which has "
                f"{format_size(free_bytes)} free of {format_size(self.limit_bytes)}."
            )

    def take(self, size_bytes: int, what: str) -> None:
        self.check(size_bytes, what)
        self.used_bytes += size_bytes
        self._record.set(self.used_bytes)

    def give_back(self, size_bytes: int) -> None:
        self.used_bytes -= size_bytes
        self._record.set(self.used_bytes)
