"""The system calls for signals, timers and clocks. They are written as those in `waits` are."""

import ctypes
import errno
import os
import re
import signal
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from cyclebed.runtimes.native import protocol
from cyclebed.runtimes.native.processes import SIGNALLED, Process, Thread
from cyclebed.runtimes.native.waits import TIMESPEC, as_timespec, duration_ps, signed, until_ps
from cyclebed.sim.errors import InputError
from cyclebed.sim.threads import Waiter, current_thread
from cyclebed.sim.units import NS, SECOND, US

_MASK = struct.Struct("<Q")
_TGKILL, _ABSOLUTE, _REAL_TIME = 234, 1, 0
_DATES, _CPU_TIMES = (0, 5, 11), (2, 3)  # of the clocks


class Timer:
    def __init__(self, process: Process, fire: Callable[[], object]) -> None:
        self._clock, self._fire = process.host.machine.clock, fire
        self._timer: int | None = None
        self._due_ps = self._interval_ps = 0
        process.on_end.append(partial(self.set, None, 0))

    @property
    def left_ps(self) -> int:
        return 0 if self._timer is None else max(self._due_ps - int(self._clock.now), 1)

    def set(self, delay_ps: int | None, interval_ps: int) -> None:
        if self._timer is not None:
            self._clock.cancel(self._timer)
        self._timer, self._interval_ps = None, interval_ps
        if delay_ps is not None:
            self._due_ps = self._clock.now + max(delay_ps, 0)
            self._timer = self._clock.at(self._due_ps, self._expire)

    def tell(self, thread: Thread, address: int, unit_ps: int) -> None:
        if address:
            times = (as_timespec(each, unit_ps) for each in (self._interval_ps, self.left_ps))
            thread.memory.write(address, b"".join(times))

    def _expire(self) -> None:
        self._timer = None
        self.set(self._interval_ps or None, self._interval_ps)
        self._fire()


def kill(thread: Thread, pid: int, number: int, *_: int) -> int | None:
    processes, pid, number = thread.process.supervisor.processes, signed(pid), signed(number)
    targets = list(processes.values()) if pid <= 0 else [processes[pid]] if pid in processes else []
    if not (targets and 0 < number <= signal.SIGRTMAX):
        return None
    for each in targets:
        each.signal(number)
    return 0


def tgkill(thread: Thread, pid: int, tid: int, number: int, *_: int) -> int | None:
    target = thread.process.supervisor.threads.get(signed(tid))
    if not target or target is thread or not 0 < signed(number) <= signal.SIGRTMAX:
        return None
    ctypes.CDLL(None).syscall(_TGKILL, signed(pid), target.tid, signed(number))
    target.process.notice_signals(signed(number))
    if signed(number) < signal.SIGRTMIN and signed(number) >= 32:  # glibc's own, which cancel
        target.interrupt()
    return 0


def pause(thread: Thread, *_: int) -> int:
    thread.wait(Waiter(current_thread()), "a signal", None)
    return -errno.EINTR


def rt_sigsuspend(thread: Thread, mask: int, *_: int) -> int | None:
    let_in = ~thread.memory.unpack(_MASK, mask)[0] & thread.signal_masks()["SigCgt"]
    return _await_signal(thread, let_in, None)


def rt_sigtimedwait(thread: Thread, mask: int, info: int, timeout: int, *_: int) -> int | None:
    return _await_signal(thread, thread.memory.unpack(_MASK, mask)[0], duration_ps(thread, timeout))


def alarm(thread: Thread, seconds: int, *_: int) -> int:
    timer = thread.process.state(_alarm)
    left_s = -(-timer.left_ps // SECOND)
    timer.set(signed(seconds) * SECOND or None, 0)
    return left_s


def setitimer(thread: Thread, which: int, new: int, old: int, *_: int) -> int | None:
    if signed(which) != _REAL_TIME:
        return None
    (timer := thread.process.state(_alarm)).tell(thread, old, US)
    delay_ps = new and duration_ps(thread, new + TIMESPEC.size, US)
    timer.set(delay_ps or None, duration_ps(thread, new, US) or 0)
    return 0


def timer_create(thread: Thread, *_: int) -> int:
    raise InputError("timer_create is not simulated. timerfd_create, setitimer and alarm are.")


def timerfd_create(thread: Thread, clock: int, flags: int, *_: int) -> int:
    """An eventfd reads as a timerfd does, and can be made to count simulated time."""
    process, scheduler = thread.process, current_thread().scheduler
    ours = os.eventfd(0, os.EFD_CLOEXEC | (flags & os.O_NONBLOCK))
    theirs = process.supervisor.listener.give(thread.notice, ours, flags)

    def fire() -> None:
        os.eventfd_write(ours, 1)
        process.supervisor.note_change()
        scheduler.check_descriptors()

    timers = process.state(_timers)
    if earlier := timers.pop(theirs, None):  # the program has closed that one
        earlier[1].set(None, 0)
        os.close(earlier[0])
    timers[theirs] = ours, Timer(process, fire)
    return theirs


def timerfd_settime(
    thread: Thread, descriptor: int, flags: int, new: int, old: int, *_: int
) -> int:
    if not (found := _timer_of(thread, descriptor)):
        return -errno.EINVAL
    ours, timer = found
    timer.tell(thread, old, NS)
    if int(_fact(f"/proc/self/fdinfo/{ours}", "eventfd-count"), 16):
        os.eventfd_read(ours)
    delay_ps = duration_ps(thread, new + TIMESPEC.size) or None
    timer.set(
        until_ps(thread, delay_ps) if flags & _ABSOLUTE else delay_ps, duration_ps(thread, new) or 0
    )
    return 0


def timerfd_gettime(thread: Thread, descriptor: int, current: int, *_: int) -> int:
    if not (found := _timer_of(thread, descriptor)):
        return -errno.EINVAL
    found[1].tell(thread, current, NS)
    return 0


def clock_gettime(thread: Thread, clock: int, address: int, *_: int) -> int:
    """core.c answers all but the CPU's clocks, which here run as the others do."""
    thread.work(protocol.CLOCK_READ_NS * NS)
    start_s = protocol.EPOCH_S if signed(clock) in _DATES else protocol.UPTIME_S
    is_cpu_time = signed(clock) in _CPU_TIMES or signed(clock) < 0
    thread.memory.write(
        address, as_timespec(thread.clock.now + (0 if is_cpu_time else start_s * SECOND))
    )
    thread.is_polling = thread.has_read_clock = True
    return 0


def _alarm(process: Process) -> Timer:
    return Timer(process, partial(process.signal, signal.SIGALRM))


def _timers(process: Process) -> dict[int, tuple[int, Timer]]:
    """By the number that each was given in the program: its eventfd here, and its timer."""
    timers: dict[int, tuple[int, Timer]] = {}

    def close() -> None:
        for ours, _ in timers.values():
            os.close(ours)

    process.on_end.append(close)
    return timers


def _timer_of(thread: Thread, descriptor: int) -> tuple[int, Timer] | None:
    """The program may have duplicated it."""
    wanted = _fact(f"/proc/{thread.process.pid}/fdinfo/{signed(descriptor)}", "eventfd-id")
    timers = thread.process.state(_timers).values()
    return next(
        (x for x in timers if _fact(f"/proc/self/fdinfo/{x[0]}", "eventfd-id") == wanted), None
    )


def _fact(file: str, key: str) -> str:
    with suppress(OSError):
        if found := re.search(rf"{key}:\s*(\w+)", Path(file).read_text()):
            return found[1]
    return ""


def _await_signal(thread: Thread, wanted: int, timeout_ps: int | None) -> int | None:
    def has_come() -> bool:
        masks = thread.signal_masks()
        return bool((masks["SigPnd"] | masks["ShdPnd"]) & wanted)

    if has_come():
        return None
    thread.awaited_signals = wanted
    outcome = thread.wait(Waiter(current_thread()), "a signal", timeout_ps)
    thread.awaited_signals = 0
    return None if has_come() else -(errno.EINTR if outcome is SIGNALLED else errno.EAGAIN)
