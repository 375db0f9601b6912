"""A program's real processes and threads. One thread runs at a time, until its next caught call."""

import mmap
import os
import select
import signal
import socket
import struct
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cyclebed.runtimes.native import protocol
from cyclebed.runtimes.native.descriptors import Descriptors
from cyclebed.runtimes.native.memory import Memory
from cyclebed.runtimes.native.seccomp import Listener, Notice
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.stateful import Stateful
from cyclebed.sim.threads import HostProcess, Reason, Waiter, current_thread
from cyclebed.sim.units import NS, format_time

ANNOUNCEMENT = 273
"""set_robust_list: the first call of every thread, before any of the program's own code."""
SIGNALLED = object()
"""What wakes a wait that a signal has cut short."""
ALL = 2**31

_TIME, _CALL_FIRST = struct.Struct("<qq"), struct.Struct("<4Q")
_BIRTH_S = 2
_HARMLESS = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_STOPS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class Ended(Exception):
    """The process of the thread that was running."""


class Helpers(NamedTuple):
    """Addresses in a process, as core.c tells them."""

    calloc: int = 0
    free: int = 0
    close: int = 0
    start_spare: int = 0
    environ: int = 0


class Supervisor(Stateful):
    """It hears the caught calls of all the processes of one program."""

    def __init__(self, listener: Listener, mailbox: socket.socket, page: mmap.mmap) -> None:
        super().__init__()
        self.listener, self.mailbox, self.page = listener, mailbox, page
        self.processes: dict[int, Process] = {}
        self.threads: dict[int, Thread] = {}
        self.newcomers: deque[Notice] = deque()
        """Threads that wait to begin."""
        self.futexes = defaultdict[object, deque[tuple[int, Waiter]]](deque)
        self.pollers: list[Waiter] = []
        self.changes = 0
        self._waiting: dict[int, Notice] = {}
        self._couriers: dict[int, Notice] = {}

    @contextmanager
    def running(self, process: "Process") -> Iterator[None]:
        """For a simulated thread that runs a real one of that process."""
        try:
            yield
        except Ended:
            process.end()
        except InputError as error:
            process.host.machine.clock.after(0, partial(fail, error))
            Waiter(current_thread()).wait("the run to end")

    def note_change(self) -> None:
        """Something has happened that a thread which polls might see."""
        self.changes += 1
        while self.pollers:
            self.pollers.pop().wake()

    def next_call(self, thread: "Thread") -> Notice:
        while thread.tid not in self._waiting:
            if not self._listen(thread.process, limits.SILENCE.most) and (why := thread.silence()):
                raise why
        return self._waiting.pop(thread.tid)

    def await_birth(self, parent: "Process") -> None:
        """Of a thread or a process. If making it has failed, none comes."""
        deadline_s = time.monotonic() + _BIRTH_S
        while not self.newcomers and (left_s := deadline_s - time.monotonic()) > 0:
            self._listen(parent, left_s)

    def fetch(self, process: "Process", theirs: int) -> int | None:
        """A copy of one of its descriptors."""
        if not process.has_courier:
            return None
        self.listener.answer(self._courier(process), theirs)
        del self._couriers[process.pid]
        self._courier(process)
        try:
            return socket.recv_fds(self.mailbox, 1, 1, socket.MSG_CMSG_CLOEXEC)[1][0]
        except BlockingIOError:
            return None

    def forget_courier(self, process: "Process") -> None:
        self._couriers.pop(process.pid, None)

    def _courier(self, process: "Process") -> Notice:
        while process.pid not in self._couriers:
            self._listen(process, None)
        return self._couriers[process.pid]

    def _listen(self, running: "Process", timeout_s: float | None) -> bool:
        """Take one notice. False if none came."""
        ready = running.events.poll(timeout_s and timeout_s * 1000)
        if any(each == running.pidfd for each, _ in ready):
            raise Ended
        if ready and ready[0][1] & select.POLLIN and (notice := self.listener.receive()):
            if notice.tid in self.threads:
                self._waiting[notice.tid] = notice
            elif notice.number == ANNOUNCEMENT:
                self.newcomers.append(notice)
            elif notice.number == protocol.DOORBELL and notice.arguments[0] == protocol.COURIER:
                self._couriers[notice.arguments[1]] = notice
            else:  # from a courier, or between a vfork and its exec
                self.listener.answer(notice, None)
        return bool(ready)


class Process(Stateful):
    def __init__(
        self, supervisor: Supervisor, pid: int, host: HostProcess, parent: "Process | None"
    ) -> None:
        super().__init__()
        self.supervisor, self.pid, self.host, self.parent = supervisor, pid, host, parent
        self.pidfd, self.events = os.pidfd_open(pid), select.poll()
        for each in (supervisor.listener.descriptor, self.pidfd):
            self.events.register(each, select.POLLIN)
        self.memory = Memory(pid)
        self.descriptors = Descriptors(pid, lambda theirs: supervisor.fetch(self, theirs))
        self.helpers: Helpers = parent.helpers if parent else Helpers()
        self.has_courier = self.has_ended = False
        self.spares: list[Thread] = []
        """Idle, until a library calls back."""
        self.outstanding = 0
        """Its asynchronous requests, whose ends a thread may poll for."""
        self.on_end: list[Callable[[], object]] = []
        supervisor.processes[pid] = self

    @property
    def threads(self) -> list["Thread"]:
        return [each for each in self.supervisor.threads.values() if each.process is self]

    def signal(self, number: int) -> None:
        if not self.has_ended and number not in _STOPS:
            signal.pidfd_send_signal(self.pidfd, number)
            self.notice_signals(number)

    def notice_signals(self, sent: int) -> None:
        """The kernel leaves a thread in its caught call, so its wait is cut short from here."""
        bit, masks = 1 << sent - 1, {each: each.signal_masks() for each in self.threads}
        is_fatal = sent not in _HARMLESS and any(
            not bit & (each["SigBlk"] | each["SigIgn"] | each["SigCgt"]) for each in masks.values()
        )
        if is_fatal:
            select.select([self.pidfd], [], [], _BIRTH_S)
        if select.select([self.pidfd], [], [], 0)[0]:
            self.host.machine.clock.after(0, self.end)
            return
        shared = max((each["ShdPnd"] for each in masks.values()), default=0)
        for thread, mask in masks.items():  # the first is offered a signal first, as by the kernel
            taken = mask["SigCgt"] & ~mask["SigBlk"] | thread.awaited_signals
            if (mask["SigPnd"] | shared) & taken:
                shared &= ~taken
                thread.interrupt()

    def end(self) -> None:
        if self.has_ended:
            return
        self.has_ended, supervisor = True, self.supervisor
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)
        select.select([self.pidfd], [], [])
        if self.parent:
            self._tell_of_crash()
        for thread in self.threads:
            del supervisor.threads[thread.tid]
        self.descriptors.close()
        for action in self.on_end:
            action()
        self.host.exit()
        self.memory.close()
        os.close(self.pidfd)
        supervisor.note_change()
        if self.parent and not self.parent.has_ended:
            self.parent.notice_signals(signal.SIGCHLD)

    def _tell_of_crash(self) -> None:
        """Its parent may say nothing, and the figures would pass for those of all the workers."""
        with suppress(OSError):
            status = int(Path(f"/proc/{self.pid}/stat").read_bytes().split()[-1])
            if (number := os.WTERMSIG(status)) in _CRASHES:
                machine, name = self.host.machine, signal.Signals(number).name
                when = format_time(machine.clock.now)
                machine.recorder.warn(f"A child, {self.host.name}, was ended by {name} at {when}.")


class Thread:
    """A real thread. Whichever simulated one is current answers its calls."""

    def __init__(self, process: Process, tid: int, serve: Callable[["Thread"], bool]) -> None:
        """`serve` answers one call. It returns False if the thread has then nothing to run."""
        self.process, self.tid, self._serve = process, tid, serve
        self.memory, self.clock = process.memory, process.host.machine.clock
        self.notice = Notice(0, tid, 0, [])
        self.awaited_signals = 0
        self.last_call = ""
        self.is_polling = False
        """Whether its last call changed nothing that another thread could see."""
        self.polls_in_vain = 0
        self.gives_up_spinning = False
        """Whether it has ever left a loop of polls before anything changed."""
        self.has_read_clock = self._is_signalled = False
        self._supervisor = process.supervisor
        self._waiter: Waiter | None = None
        self._supervisor.threads[tid] = self

    def run(self) -> None:
        while True:
            self.notice = self._supervisor.next_call(self)
            if owed_ns := _TIME.unpack_from(page := self._supervisor.page)[1]:
                _TIME.pack_into(page, 0, 0, 0)
                self.has_read_clock = True
                self.work(owed_ns * NS)
            if not self._serve(self):
                return

    def answer(self, result: int | None) -> None:
        _TIME.pack_into(self._supervisor.page, 0, self.clock.now // NS, 0)
        self._is_signalled = False
        self._supervisor.listener.answer(self.notice, result)

    def call(self, function: int, *arguments: int) -> int:
        """Have it run one of the program's functions. It must be waiting at the doorbell."""
        frame = self.notice.arguments[2]
        self.memory.write(frame, _CALL_FIRST.pack(function, *(*arguments, 0, 0, 0)[:3]))
        self.answer(protocol.CALL_FIRST)
        self.run()
        return self.memory.pointer(frame)

    def work(self, time_ps: int) -> None:
        current_thread().sleep_until(self.process.host.machine.cpu.cores.reserve(time_ps))

    def wait(self, waiter: Waiter, what: Reason, timeout_ps: int | None) -> object:
        """True if it was woken, False after the timeout, or `SIGNALLED`."""
        if self._is_signalled:
            waiter.wake(SIGNALLED)
        self._waiter = waiter
        try:
            is_woken = waiter.wait(what, None if timeout_ps is None else max(timeout_ps, 0))
        finally:
            self._waiter = None
        return SIGNALLED if waiter.value is SIGNALLED else is_woken

    def interrupt(self) -> None:
        self._is_signalled = True
        self._supervisor.note_change()
        if self._waiter:
            self._waiter.wake(SIGNALLED)

    def signal_masks(self) -> Mapping[str, int]:
        status = status_of(self.tid)
        keys = ("SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt")
        return {key: int(status.get(key, "0"), 16) for key in keys}

    def silence(self) -> InputError | None:
        """Why it has not come back, unless it only waits for its output to be taken."""
        fields = [""]
        with suppress(OSError):
            fields = Path(f"/proc/{self.tid}/syscall").read_text().split()
        if fields[0] == "1" and self.process.descriptors.is_inherited(int(fields[1], 16)):
            return None
        doing = (
            f"it waits in system call {fields[0]}, which is not simulated, perhaps for the outside "
            "world"
            if fields[0].isdecimal()
            else "it computes, or it loops on a variable. Such a loop needs a call in it, such as "
            "nrta_is_completed or sched_yield, for simulated time to pass"
        )
        after = f" after {self.last_call}" if self.last_call else ""
        return limits.SILENCE.error(
            f"At {format_time(self.clock.now)}{after}, {current_thread().name} was silent for",
            f"{doing[0].upper()}{doing[1:]}.",
        )


def fail(error: Exception) -> None:
    """From the clock, so that it ends the run, and not just a thread."""
    raise error


def status_of(tid: int) -> dict[str, str]:
    """Empty once it has gone."""
    try:
        lines = Path(f"/proc/{tid}/status").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
