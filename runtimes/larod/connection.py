"""A client's connection: its session, the tensors tracked for it, and its message thread."""

from collections import deque
from collections.abc import Callable
from functools import partial

from cyclebed.runtimes.api import Api, Refusal
from cyclebed.runtimes.handles import Handle, HandleTable
from cyclebed.runtimes.larod import constants as c
from cyclebed.runtimes.larod.buffers import Tracked
from cyclebed.runtimes.larod.errors import error_of, invalid, larodError, tell
from cyclebed.runtimes.larod.handles import CLIENT_HANDLES, larodDevice, larodModel
from cyclebed.runtimes.larod.lanes import Done
from cyclebed.runtimes.larod.service import Model, Service
from cyclebed.sim.clock import Action
from cyclebed.sim.threads import HostProcess, HostThread, Waiter, current_thread

MOST_TRACKED = 32

API = Api(tell=tell)


class larodConnection(Handle):
    what = "a connection"

    def __init__(self, service: Service, thread: HostThread) -> None:
        self.service = service
        self.process = thread.process
        self.session = service.connect()
        self.devices = {name: larodDevice(each) for name, each in service.machine.backends.items()}
        self.current = next(iter(self.devices.values()), None)
        """The device that version 1 loads models onto."""
        self.tracked: list[Tracked] = []
        self.scheduler = thread.scheduler
        self._callbacks: deque[Action] = deque()
        self._message_thread: HostThread | None = None

    def release(self) -> None:
        self.service.disconnect(self.session)
        for device in self.devices.values():
            CLIENT_HANDLES.free(device)
        while self.tracked:
            self.tracked.pop().close()
        self._callbacks.clear()

    def handle_of(self, model: Model) -> larodModel:
        return larodModel(model, self.devices[model.backend.name])

    def ask(self) -> Service:
        """Make the round trip of a call that the service answers at once."""
        self.service.machine.cpu.work(self._blockable(), self.service.round_trip_ps)
        if self.is_freed:
            raise Refusal(c.LAROD_ERROR_CONNECTION, "Another thread has closed the connection.")
        return self.service

    def wait_for(self, begin: Callable[[Done], object], what: str) -> None:
        """Begin a load or a job, and block until it is done."""
        waiter = Waiter(self._blockable())
        begin(waiter.wake)
        waiter.wait(what)
        if waiter.value:
            raise waiter.value

    def call_back(
        self,
        function: str,
        callback: Callable[[larodError | None], object],
        failure: Refusal | None,
    ) -> None:
        """Have the message thread report the end of an asynchronous call."""
        if self.is_freed:
            return
        if failure:
            recorder = self.service.machine.recorder
            recorder.call_failed(function, failure.status.name, failure.reason, "its callback")
        self._callbacks.append(partial(callback, error_of(failure) if failure else None))
        self._wake_message_thread()

    def _wake_message_thread(self) -> None:
        # It lives only while it has work, so that it is never mistaken for a deadlocked thread.
        if self._callbacks and self._message_thread is None and self.process.threads:
            self._message_thread = self.scheduler.spawn(self.process, "larod-messages", self._poll)

    def _poll(self) -> None:
        try:
            while self._callbacks:
                self._callbacks.popleft()()
        finally:
            self._message_thread = None
            self.service.machine.clock.after(0, self._wake_message_thread)

    def _blockable(self) -> HostThread:
        thread = current_thread()
        if thread is self._message_thread:
            raise invalid(
                f"{thread.in_call} waits for the service, but was called from a callback. The "
                "real library would hang, since the answer comes through the same thread. Use an "
                "asynchronous call, or hand the work to another thread."
            )
        return thread


def connections(process: HostProcess) -> HandleTable:
    """The table of a process's connections. Get it with `process.state(connections)`."""
    table = HandleTable(
        null=c.LAROD_ERROR_CONNECTION, stale=c.LAROD_ERROR_CONNECTION, freed="closed"
    )
    process.on_exit(table.free_all)
    return table


def connected(conn: larodConnection | None) -> larodConnection:
    process = current_thread().process
    if conn and conn.table and conn.process is process:  # spare the usual call a look-up
        return conn
    return process.state(connections).live(conn, "conn")
