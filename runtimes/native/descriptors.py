"""The simulator's copies of a process's descriptors."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress


class Descriptors:
    """Each of the program's numbers always has the same one here, which is /dev/null once it is
    closed. So a runtime that has kept a number can never reach a file of the simulator's."""

    def __init__(self, pid: int, fetch: Callable[[int], int | None]) -> None:
        self._pid, self._fetch = pid, fetch
        self._ours: dict[int, int] = {}
        self._open: set[int] = set()

    def copy_of(self, theirs: int) -> int | None:
        """None if it is not open."""
        if theirs not in self._open:
            if theirs < 0 or (fetched := self._fetch(theirs)) is None:
                return None
            self._put(theirs, fetched)
            self._open.add(theirs)
        return self._ours[theirs]

    def original_of(self, ours: int) -> int | None:
        return next((theirs for theirs, each in self._ours.items() if each == ours), None)

    def forget(self, first: int, last: int) -> None:
        """The program closes these. A copy would keep a pipe from ending."""
        for theirs in [each for each in self._open if first <= each <= last]:
            self._open.remove(theirs)
            self._put(theirs, os.open(os.devnull, os.O_RDWR))

    def is_always_ready(self, theirs: int) -> bool:
        """As a file is. One that is not open is answered at once too."""
        try:
            mode = os.stat(self._path(theirs)).st_mode  # noqa: PTH116, since this is a hot path
        except OSError:
            return True
        # An eventfd may pass for a file, but it has no path.
        return (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) and self.name(theirs).startswith("/")

    def is_inherited(self, theirs: int) -> bool:
        """Whether it is one of the simulator's own three, and so leads to the outside world."""
        for ours in range(3):
            with suppress(OSError):
                if os.path.samestat(os.stat(self._path(theirs)), os.fstat(ours)):  # noqa: PTH116
                    return True
        return False

    def name(self, theirs: int) -> str:
        try:
            return os.readlink(self._path(theirs))  # noqa: PTH115
        except OSError:
            return "closed"

    def close(self) -> None:
        self._open.clear()
        while self._ours:
            os.close(self._ours.popitem()[1])

    def _path(self, theirs: int) -> str:
        return f"/proc/{self._pid}/fd/{theirs}"

    def _put(self, theirs: int, new: int) -> None:
        if (ours := self._ours.setdefault(theirs, new)) != new:
            os.dup2(new, ours, inheritable=False)
            os.close(new)
