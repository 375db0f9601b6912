"""User-defined groups: named choices between lists of CUs, which outlive their contexts."""

from dataclasses import replace

from cyclebed.runtimes.xrm.status import invalid
from cyclebed.runtimes.xrm.wants import Want
from cyclebed.sim.errors import suggest

Options = list[list[Want]]


class Groups:
    """The groups of one version of the API."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._options: dict[str, Options] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._options

    def declare(self, name: str, options: Options) -> None:
        if name in self:
            raise invalid(f"The group {name!r} is declared already.")
        if len(self._options) == self._limit:
            raise invalid(f"{self._limit} groups are declared, which is the most there can be.")
        self._options[name] = options

    def undeclare(self, name: str) -> None:
        self._check(name)
        del self._options[name]

    def clear(self) -> None:
        self._options.clear()

    def options(self, name: str, pool_id: int = 0) -> Options:
        self._check(name)
        return [[replace(w, pool_id=pool_id) for w in wants] for wants in self._options[name]]

    def _check(self, name: str) -> None:
        if name not in self:
            raise invalid(f"There is no group {name!r}.{suggest(name, self._options)}")
