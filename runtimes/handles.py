"""Opaque handles, and the table in which a runtime keeps, checks and frees those of a process."""

from enum import IntEnum
from typing import TypeVar

from cyclebed.runtimes.api import Refusal


class Handle:
    """What a C API gives out as an opaque pointer. One that has been freed is never reused."""

    what = "a handle"
    """How messages name it."""
    table: "HandleTable | None" = None
    """The table that accepts it, until it is freed."""

    def __repr__(self) -> str:
        return f"<{self.what}>"

    @property
    def is_freed(self) -> bool:
        return self.table is None

    def release(self) -> None:
        """Give back what it holds."""


H = TypeVar("H", bound=Handle)


class HandleTable:
    """The live handles of one runtime.

    None in place of a handle is refused with the status `null`, and a freed or foreign handle with
    `stale`. `freed` is the runtime's word for a handle's end, such as "destroyed".
    """

    def __init__(self, *, null: IntEnum, stale: IntEnum, freed: str) -> None:
        self._null, self._stale, self._freed = null, stale, freed
        self._kept: dict[Handle, None] = {}

    def keep(self, handle: H) -> H:
        handle.table, self._kept[handle] = self, None
        return handle

    def live(self, handle: H | None, name: str) -> H:
        """The handle given for the parameter `name`, if it can be used."""
        if handle is None:
            raise Refusal(self._null, f"{name} is None.")
        if handle.table is not self:
            why = f"has been {self._freed}" if handle.is_freed else "belongs to another process"
            raise Refusal(self._stale, f"{name} is {handle.what}, which {why}.")
        return handle

    def forget(self, handle: Handle) -> None:
        """Refuse the handle from now on. Releasing it is left to the caller."""
        handle.table = None
        self._kept.pop(handle, None)

    def free(self, handle: Handle) -> None:
        self.forget(handle)
        handle.release()

    def free_all(self) -> None:
        for handle in list(self._kept):
            self.free(handle)
