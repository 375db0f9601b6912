"""What one process has of XRT: the handles that it holds."""

from typing import TypeVar

from cyclebed.devices.machine import Machine
from cyclebed.runtimes.api import Api, Refusal
from cyclebed.runtimes.xrt.constants import Errno
from cyclebed.sim.threads import HostProcess


class Handle:
    """Opaque to callers, and never reused."""

    what: str
    """How messages name it."""

    def release(self) -> None:
        """Give back what it holds."""

    def __repr__(self) -> str:
        return f"<XRT handle: {self.what}>"


H = TypeVar("H", bound=Handle)


class Library:
    def __init__(self, process: HostProcess) -> None:
        self.machine: Machine = process.machine
        self._handles: dict[Handle, None] = {}
        process.on_exit(self._close_all)

    def keep(self, handle: H) -> H:
        self._handles[handle] = None
        return handle

    def live(self, handle: H | None, name: str) -> H:
        """The handle given as `name`, if it can be used."""
        if handle is None:
            raise invalid(f"{name} is None.")
        if handle not in self._handles:
            raise invalid(
                f"{name} is {handle.what}, which has been released or belongs to another process."
            )
        return handle

    def close(self, handle: Handle | None, name: str) -> None:
        handle = self.live(handle, name)
        del self._handles[handle]
        handle.release()

    def _close_all(self) -> None:
        while self._handles:
            self._handles.popitem()[0].release()


def library(process: HostProcess) -> Library:
    """The context of every call."""
    return process.state(Library)


def invalid(reason: str) -> Refusal:
    return Refusal(Errno.EINVAL, reason)


API = Api(lambda process: int(process.machine.spec.whole("runtime.call")))
