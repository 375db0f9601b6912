"""XRM's client library in one process: its contexts, and its requests to the daemon."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.runtimes.api import Api, Refusal, runtime_call_ps
from cyclebed.runtimes.handles import HandleTable
from cyclebed.runtimes.xrm.constants import XRM_ERROR_INVALID, Status
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.runtimes.xrm.records import Channel, Client
from cyclebed.runtimes.xrm.status import connect_fail, failed, no_kernel
from cyclebed.runtimes.xrm.wants import Want, in_words
from cyclebed.sim.threads import HostProcess, Waiter, current_thread

_DAEMON = "the XRM daemon"


class Library(HandleTable):
    def __init__(self, process: HostProcess) -> None:
        super().__init__(null=XRM_ERROR_INVALID, stale=XRM_ERROR_INVALID, freed="destroyed")
        self.process = process
        self.machine: FpgaMachine = process.machine
        process.on_exit(self.free_all)

    @cached_property
    def daemon(self) -> Daemon:
        if not isinstance(self.process.machine, FpgaMachine):
            raise failed(f"{self.machine.spec.name} has no FPGA, and so no XRM daemon.")
        return self.machine.state(Daemon)

    def connect(self) -> Client:
        self.daemon.wait_turn(current_thread(), _DAEMON)
        if self.daemon.health.is_down:
            raise connect_fail("The XRM daemon is not running.")
        client = self.daemon.connect()
        client.disconnect = self.daemon.disconnect
        return self.keep(client)

    def ask(self, context: Client | None, what: str = _DAEMON) -> Client:
        """Wait until the daemon has served a request. What the caller does next is its decision."""
        if context and context.table is self:
            self.daemon.wait_turn(current_thread(), what)
        context = self.live(context, "context")  # another thread may have destroyed it meanwhile
        if context.is_lost:
            raise connect_fail("The XRM daemon has stopped since this context was created.")
        return context

    @contextmanager
    def loading(self, file: str) -> Iterator[None]:
        """Hold back an answer, good or bad, until any xclbin load made for it has ended."""
        try:
            yield
        finally:
            if self.daemon.ready_ps > self.machine.clock.now:
                current_thread().sleep_until(self.daemon.ready_ps, f"{file} to be loaded")

    def allocate_blocking(
        self, client: Client, options: Callable[[], Sequence[Sequence[Want]]], interval_ps: int
    ) -> list[Channel]:
        """Try until one of the lists fits. `options` is asked anew, as a group may change."""
        allocator, thread, clock = self.daemon.allocator, current_thread(), self.machine.clock
        what = ", or else ".join(map(in_words, options()))
        if not any(map(allocator.has_cus_for, options())):
            raise no_kernel(f"Waiting would not help: what is loaded could never give {what}.")
        while True:
            thread.sleep_until(self.machine.cpu.cores.reserve(runtime_call_ps(self.process)), what)
            self.ask(client, what)
            try:
                channels = allocator.allocate_any(client, options())
            except Refusal as refusal:
                if refusal.status is not Status.XRM_ERROR_NO_KERNEL:
                    raise
                if clock.peek() == math.inf and not thread.scheduler.descriptor_checks:
                    Waiter(thread).wait(what)  # nothing can change any more: show the deadlock
                thread.sleep_until(clock.now + interval_ps, what)
            else:
                # The real library sleeps after every attempt, the last included.
                thread.sleep_until(clock.now + interval_ps, "its last interval to pass")
                return channels


def library(process: HostProcess) -> Library:
    return process.state(Library)


API = Api()
