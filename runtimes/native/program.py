"""One run of a program: its launch, the answer to each of its caught calls, and its end."""

import mmap
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from cyclebed.devices.machine import Machine
from cyclebed.runtimes.native import (
    abi,
    build,
    calls,
    cpus,
    paths,
    polling,
    protocol,
    signals,
    waits,
)
from cyclebed.runtimes.native.memory import BadPointer
from cyclebed.runtimes.native.processes import (
    ALL,
    ANNOUNCEMENT,
    Helpers,
    Process,
    Supervisor,
    Thread,
    fail,
    status_of,
)
from cyclebed.runtimes.native.seccomp import Listener
from cyclebed.sim.errors import InputError
from cyclebed.sim.threads import HostProcess, Scheduler, Waiter, current_thread

Handler = Callable[..., int | None]

_WAITS: dict[int, Handler] = {
    **dict.fromkeys((0, 19, 43, 288), waits.read),  # read, readv, accept, accept4
    **dict.fromkeys((232, 281), waits.epoll_wait),  # and epoll_pwait
    1: waits.write, 7: waits.poll, 23: waits.select_, 24: waits.sched_yield, 35: waits.nanosleep,
    45: waits.recvfrom, 47: waits.recvmsg, 61: waits.wait4, 202: waits.futex,
    230: waits.clock_nanosleep, 247: waits.waitid, 270: waits.pselect6, 271: waits.ppoll,
    441: waits.epoll_pwait2,
    34: signals.pause, 37: signals.alarm, 38: signals.setitimer, 62: signals.kill,
    128: signals.rt_sigtimedwait, 130: signals.rt_sigsuspend, 222: signals.timer_create,
    228: signals.clock_gettime, 234: signals.tgkill, 283: signals.timerfd_create,
    286: signals.timerfd_settime, 287: signals.timerfd_gettime,
    44: waits.sendto, 203: cpus.sched_setaffinity, 204: cpus.sched_getaffinity,
}  # fmt: skip
_CLOSES = {3: (0, 0), 33: (1, 1), 292: (1, 1), 436: (0, 1)}
"""close, dup2, dup3 and close_range: the arguments that have the first and the last to close."""
_CLONE, _EXIT = 56, 60
_BIRTHS = (_CLONE, 57, 58, 435)  # and fork, vfork, clone3
_THREAD, _SETTLS = 0x10000, 0x80000
_HELPERS, _ELF = struct.Struct("<5Q"), struct.Struct("<4sB13xH12xQ14xHH")
_X86_64, _INTERPRETER = 62, 3
_DEFAULTS = {
    "OMP_WAIT_POLICY": "passive",  # no other thread runs while one spins
    "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0",
}


class Program:
    """`invoke` makes its calls of the libraries. `stand_ins` are files for its built-in paths."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        folder: str,
        variables: Mapping[str, str],
        stand_ins: Mapping[str, str],
        invoke: calls.Invoke,
    ) -> None:
        self._name, self._folder, self._invoke = name, folder, invoke
        self._home = build.built()
        self._command = [_executable(command[0], folder), *command[1:]]
        self._variables = {**_DEFAULTS, **os.environ, **variables}
        libraries = (abi.of(each)["library"].get("lib_dir") for each in abi.LIBRARIES)
        ours = dict.fromkeys(filter(None, libraries), f"{self._home}/lib")
        self._paths = paths.Paths({**ours, **stand_ins})
        self._handlers = _WAITS | dict.fromkeys(paths.CALLS, self._paths.answer)
        self._resources = ExitStack()
        self.first: Process | None = None
        self.last_call = ""
        self.is_closed = False
        """Whether the run ended first."""
        self.status: int | None = None
        """As `subprocess` gives it, once the first process has ended."""

    def start(self, machine: Machine, scheduler: Scheduler) -> HostProcess:
        """It is launched when the clock first runs."""
        self._scheduler = scheduler
        host = HostProcess(f"{self._name} on {machine.name}", machine)
        scheduler.spawn(host, self._name, partial(self._launch, host))
        return host

    def close(self) -> None:
        """Leave no process behind."""
        self.is_closed = self.status is None
        with self._resources:
            for process in self._supervisor.processes.values() if self.first else ():
                process.end()

    def _launch(self, host: HostProcess) -> None:
        try:
            self._supervisor = self._supervise(host.machine)
        except InputError as error:
            host.machine.clock.after(0, partial(fail, error))
            return
        self.first = Process(self._supervisor, self._child.pid, host, None)
        self.first.on_end.append(self._finish)
        self._live(Thread(self.first, self.first.pid, self._serve))

    def _supervise(self, machine: Machine) -> Supervisor:
        keep = self._resources.enter_context
        # The path of a socket must be short, which that in TMPDIR need not be.
        run = Path(keep(tempfile.TemporaryDirectory(prefix="cyclebed-", dir="/tmp")))
        self._paths.add(cpus.stand_ins(machine, run))
        (run / "clock").write_bytes(bytes(mmap.PAGESIZE))
        with (run / "clock").open("r+b") as file:
            page = keep(mmap.mmap(file.fileno(), 0))
        mailbox = keep(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        mailbox.bind(str(run / "socket"))
        mailbox.setblocking(False)

        caught = [protocol.DOORBELL, *self._handlers, *_CLOSES, *_BIRTHS, ANNOUNCEMENT, _EXIT]
        line = [f"{self._home}/launch", str(run), *map(str, caught), "--", *self._command]
        sys.stdout.flush()
        self._child = subprocess.Popen(
            line,
            cwd=self._folder,
            env=self._environment(),
            stdout=_output(),
            start_new_session=True,
        )
        self._resources.callback(self._kill_all)
        while not select.select([mailbox], [], [], 0.05)[0]:
            if code := self._child.poll():
                reason = os.strerror(abs(code))
                raise InputError(
                    f"This kernel or sandbox refuses seccomp notification ({reason}), by which a "
                    "program's waits are caught. It needs Linux 5.19 or later."
                )
        (listener,) = socket.recv_fds(mailbox, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
        self._resources.callback(os.close, listener)
        return Supervisor(Listener(listener), mailbox, page)

    def _environment(self) -> dict[str, str]:
        """Ours are loaded first, and so take the place of a vendor's that is installed."""
        variables = {**self._variables, "XILINX_XRM": str(self._home)}
        first = {
            "LD_LIBRARY_PATH": f"{self._home}/lib",
            "LD_PRELOAD": ":".join([build.CORE, *map(build.soname, abi.LIBRARIES)]),
        }
        return variables | {
            k: ":".join(filter(None, [x, variables.get(k)])) for k, x in first.items()
        }

    def _kill_all(self) -> None:
        if self._child.returncode is None:  # until it is reaped, its group's number is not reused
            with suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self.status = self._child.wait()

    def _finish(self) -> None:
        for process in self._supervisor.processes.values():
            process.end()
        self._kill_all()

    def _live(self, thread: Thread) -> None:
        with self._supervisor.running(thread.process):
            if thread.notice.id:
                thread.answer(None)
            thread.run()

    def _serve(self, thread: Thread) -> bool:
        number, words = thread.notice.number, thread.notice.arguments
        start_ps, thread.is_polling = thread.clock.now, False
        goes_on, was_spinning = True, polling.is_spinning(thread)
        if number == protocol.DOORBELL:
            goes_on = self._ring(thread, words[0], words[2])
        elif handler := self._handlers.get(number):
            try:
                result = handler(thread, *words)
            except BadPointer:
                result = None  # the kernel says so
            if not thread.is_polling and thread.clock.now > start_ps:
                machine, what = thread.process.host.machine, handler.__name__.rstrip("_")
                track = f"{machine.name}/{current_thread().name}"
                machine.recorder.span(track, what, start_ps, thread.clock.now)
            thread.answer(result)
        elif number == _EXIT:
            goes_on = self._exit(thread)
        else:
            self._keep_books(thread, number, words)
        if not thread.is_polling:
            thread.gives_up_spinning |= was_spinning
            self._supervisor.note_change()
        return goes_on

    def _ring(self, thread: Thread, kind: int, frame: int) -> bool:
        if kind == protocol.CALL:
            calls.answer(thread, self._invoke, self._paths.mapped)
            self.last_call = thread.last_call
        elif kind == protocol.SPARE:
            thread.process.spares.append(thread)
        elif kind != protocol.RETURN:
            if kind == protocol.HELLO:
                thread.process.helpers = Helpers(*thread.memory.unpack(_HELPERS, frame))
            thread.is_polling = True
            thread.answer(protocol.DONE)
        return kind not in (protocol.RETURN, protocol.SPARE)

    def _keep_books(self, thread: Thread, number: int, words: list[int]) -> None:
        process, supervisor = thread.process, self._supervisor
        if number in _CLOSES:
            process.descriptors.forget(*(words[index] % 2**32 for index in _CLOSES[number]))
        elif number == ANNOUNCEMENT:  # of a new program in the same process
            process.descriptors.forget(0, ALL)
            process.has_courier = False
            supervisor.forget_courier(process)
        thread.answer(None)
        if number == _CLONE and words[0] & (_THREAD | _SETTLS) == _THREAD:
            process.has_courier = True
        elif number in _BIRTHS:
            supervisor.await_birth(process)
            while supervisor.newcomers:
                self._adopt(process)

    def _adopt(self, maker: Process) -> None:
        supervisor = self._supervisor
        notice = supervisor.newcomers.popleft()
        if not (status := status_of(notice.tid)):
            return
        process, name = supervisor.processes.get(int(status["Tgid"])), "thread"
        if not process or process.has_ended:
            name = f"process {len(supervisor.processes) + 1}"
            host = HostProcess(name, maker.host.machine, maker.host.env)
            process = Process(supervisor, notice.tid, host, maker)
            process.on_end.append(self._scheduler.check_descriptors)  # for those who wait for it
        (thread := Thread(process, notice.tid, self._serve)).notice = notice
        self._scheduler.spawn(process.host, name.partition(" ")[0], partial(self._live, thread))

    def _exit(self, thread: Thread) -> bool:
        """The kernel tells those who join it, unseen. So once it has gone, all such are woken."""
        thread.answer(None)
        del self._supervisor.threads[thread.tid]
        while status_of(thread.tid).get("State", "Z")[0] not in "ZX":
            time.sleep(0)
        waits.wake(thread, waits.SHARED)
        if not thread.process.threads:
            thread.process.end()
        elif thread.tid == thread.process.pid:  # a simulated process ends with its first thread
            Waiter(current_thread()).wait("its other threads to end")
        return False


def _output() -> int | None:
    """That of the caller, who may have put standard error in its place."""
    with suppress(OSError, ValueError):
        return sys.stdout.fileno()
    return None


def _executable(name: str, folder: str) -> str:
    file = Path(folder, name) if "/" in name else Path(shutil.which(name) or Path(folder, name))
    if not file.is_file():
        raise InputError(f"There is no program {name!r}.")
    if not os.access(file, os.X_OK):
        raise InputError(f"{name} is not executable. Compile it, or use chmod +x.")
    with file.open("rb") as stream:
        start = stream.read(1 << 16)
    if start.startswith(b"#!"):
        return str(file)
    magic, width, processor, table, entry_bytes, entries = _ELF.unpack_from(start.ljust(_ELF.size))
    kinds = [start[table + n * entry_bytes :][:4] for n in range(entries)]
    if magic != b"\x7fELF":
        raise InputError(f"{name} is neither a program nor a script that starts with #!.")
    if (width, processor) != (2, _X86_64):
        raise InputError(
            f"{name} is for another processor, such as a camera's. Compile it with cc."
        )
    if b"Go\0\0" in start[: mmap.PAGESIZE]:
        raise InputError(f"{name} is written in Go, whose threads and clock cannot be simulated.")
    if _INTERPRETER.to_bytes(4, "little") not in kinds:
        raise InputError(f"{name} is linked statically, so it cannot use the simulated libraries.")
    return str(file)
