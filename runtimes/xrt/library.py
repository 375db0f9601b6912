"""XRT's state in one process: the table of its handles."""

from cyclebed.devices.machine import Machine
from cyclebed.runtimes.api import Api, ArgumentChecks
from cyclebed.runtimes.handles import HandleTable
from cyclebed.runtimes.xrt.constants import Errno
from cyclebed.sim.threads import HostProcess


class Library(HandleTable):
    def __init__(self, process: HostProcess) -> None:
        super().__init__(null=Errno.EINVAL, stale=Errno.EINVAL, freed="released")
        self.machine: Machine = process.machine
        process.on_exit(self.free_all)


def library(process: HostProcess) -> Library:
    """The context of every call."""
    return process.state(Library)


_checks = ArgumentChecks(Errno.EINVAL)
invalid, given, host_bytes = _checks.invalid, _checks.given, _checks.host_bytes

API = Api()
