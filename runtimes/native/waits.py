"""The system calls that wait, answered in simulated time.

Each takes its thread and its C arguments, and gives its result, minus an errno, or None to let the
real call go on, which will then not block.
"""

import ctypes
import errno
import os
import select
import socket
import stat
import struct
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cyclebed.runtimes.native import polling, protocol
from cyclebed.runtimes.native.processes import SIGNALLED, Thread
from cyclebed.sim.errors import InputError
from cyclebed.sim.threads import Reason, Waiter, current_thread
from cyclebed.sim.units import MS, NS, SECOND, US

TIMESPEC, _POLLFD, _WORD = map(struct.Struct, ("<qq", "<ihh", "<I"))
SHARED = "shared"
"""The key of futexes that other processes may have at other addresses. All are woken at once."""

_WAIT, _WAKE, _REQUEUE, _CMP_REQUEUE, _WAIT_BITSET, _WAKE_BITSET = 0, 1, 3, 4, 9, 10
_PRIVATE, _OPERATION, _ANY_BIT = 128, 127, 2**32 - 1
_ABSOLUTE = 1
_RESTART = 512  # the kernel then restarts the call or fails it, as the signal's handler asks
_OUTSIDE_PATIENCE_MS = 2000
_MOST_READ_BYTES = 1 << 20


def signed(word: int) -> int:
    """The upper half of a 32-bit argument is not defined."""
    return ctypes.c_int32(word).value


def duration_ps(thread: Thread, address: int, unit_ps: int = NS) -> int | None:
    """In a timespec, or with another unit in a timeval."""
    if not address:
        return None
    seconds, rest = thread.memory.unpack(TIMESPEC, address)
    return int(seconds * SECOND + rest * unit_ps)


def until_ps(thread: Thread, time_ps: int | None) -> int | None:
    """The time left until then, on whichever clock shows such times."""
    if time_ps is None:
        return None
    is_date = time_ps > protocol.EPOCH_S // 2 * SECOND
    start_s = protocol.EPOCH_S if is_date else protocol.UPTIME_S
    return int(time_ps - start_s * SECOND - thread.clock.now)


def as_timespec(time_ps: int, unit_ps: int = NS) -> bytes:
    return TIMESPEC.pack(time_ps // SECOND, time_ps % SECOND // unit_ps)


def nanosleep(thread: Thread, asked: int, left: int, *_: int) -> int:
    return clock_nanosleep(thread, 0, 0, asked, left)


def clock_nanosleep(thread: Thread, clock: int, flags: int, asked: int, left: int, *_: int) -> int:
    time_ps = duration_ps(thread, asked)
    time_ps = (until_ps(thread, time_ps) if flags & _ABSOLUTE else time_ps) or 0
    if time_ps <= 0:
        return sched_yield(thread)
    end_ps = thread.clock.now + time_ps
    if thread.wait(Waiter(current_thread()), "its sleep to end", time_ps) is not SIGNALLED:
        return 0
    if left and not flags & _ABSOLUTE:
        thread.memory.write(left, as_timespec(end_ps - thread.clock.now))
    return -errno.EINTR


def sched_yield(thread: Thread, *_: int) -> int:
    polling.in_vain(thread)
    return 0


def futex(
    thread: Thread, address: int, operation: int, value: int, timeout: int, other: int, bits: int
) -> int:
    supervisor, kind = thread.process.supervisor, operation & _OPERATION
    key = (thread.process.pid, address) if operation & _PRIVATE else SHARED
    bits = bits & _ANY_BIT if kind in (_WAIT_BITSET, _WAKE_BITSET) else _ANY_BIT
    if kind in (_WAKE, _WAKE_BITSET):
        return wake(thread, key, signed(value), bits)
    if kind in (_REQUEUE, _CMP_REQUEUE):  # a waiter must allow for waking too soon
        return wake(thread, key)
    if kind not in (_WAIT, _WAIT_BITSET):
        raise InputError(f"Futex operation {kind}, as for priority inheritance, is not simulated.")
    if thread.memory.unpack(_WORD, address)[0] != value & _ANY_BIT:
        return -errno.EAGAIN
    time_ps = duration_ps(thread, timeout)
    time_ps = until_ps(thread, time_ps) if kind == _WAIT_BITSET else time_ps
    supervisor.futexes[key].append(entry := (bits, Waiter(current_thread())))
    try:
        outcome = thread.wait(entry[1], "a lock, a condition or a thread", time_ps)
    finally:
        if entry in (line := supervisor.futexes[key]):
            line.remove(entry)
        if not line:
            del supervisor.futexes[key]
    if outcome is True:
        wake_up_ps = thread.process.host.machine.spec.whole("os.wake_up")
        current_thread().sleep_until(thread.clock.now + wake_up_ps)
        return 0
    if outcome is SIGNALLED:
        return -errno.EINTR
    if (time_ps or 0) <= 0:
        polling.in_vain(thread)
    return -errno.ETIMEDOUT


def wake(thread: Thread, key: object, most: int = _ANY_BIT, bits: int = _ANY_BIT) -> int:
    woken = 0
    for own_bits, waiter in list(thread.process.supervisor.futexes.get(key, ())):
        if own_bits & bits and (woken < most or key is SHARED):
            woken += waiter.wake()
    return woken


def read(thread: Thread, descriptor: int, *_: int) -> int | None:
    """Also for the calls that receive and accept."""
    return _until_ready(thread, signed(descriptor), select.POLLIN)


def recvfrom(
    thread: Thread, descriptor: int, data: int, size: int, flags: int, *_: int
) -> int | None:
    """All that is asked for at once is read from here, as its sender has turns."""
    theirs, descriptors, done = signed(descriptor), thread.process.descriptors, 0
    if failure := _until_ready(thread, theirs, select.POLLIN, flags & socket.MSG_DONTWAIT):
        return failure
    ours = descriptors.copy_of(theirs) if signed(flags) == socket.MSG_WAITALL else None
    if ours is None or _socket_type(ours) != socket.SOCK_STREAM:
        return None
    with suppress(OSError):
        while done < size and (part := os.read(ours, min(size - done, _MOST_READ_BYTES))):
            thread.memory.write(data + done, part)
            done += len(part)
            if done < size and _until_ready(thread, theirs, select.POLLIN):
                break
    return done or None


def recvmsg(thread: Thread, descriptor: int, message: int, flags: int, *_: int) -> int | None:
    return recvfrom(thread, descriptor, 0, 0, flags & socket.MSG_DONTWAIT)


def write(thread: Thread, descriptor: int, data: int, size: int, *_: int) -> int | None:
    """What might not fit into a pipe is written from here, as its reader makes room."""
    descriptors, theirs = thread.process.descriptors, signed(descriptor)
    if descriptors.is_always_ready(theirs) or descriptors.is_inherited(theirs):
        return None
    ours = descriptors.copy_of(theirs)
    if ours is None or not os.get_blocking(ours):
        return None
    if _socket_type(ours) not in (None, socket.SOCK_STREAM):  # a message must stay whole
        return _until_ready(thread, theirs, select.POLLOUT)
    for start in range(0, size, select.PIPE_BUF):
        if failure := _until_ready(thread, theirs, select.POLLOUT):
            return start or failure
        if size <= select.PIPE_BUF:
            return None
        try:
            os.write(ours, thread.memory.read(data + start, min(select.PIPE_BUF, size - start)))
        except OSError:
            return start or None
    return size or None


def sendto(
    thread: Thread, descriptor: int, data: int, size: int, flags: int, *_: int
) -> int | None:
    return None if flags & socket.MSG_DONTWAIT else write(thread, descriptor, data, size)


def poll(thread: Thread, entries: int, count: int, timeout_ms: int, *_: int) -> int | None:
    return _poll(thread, entries, count, _milliseconds(timeout_ms))


def ppoll(thread: Thread, entries: int, count: int, timeout: int, *_: int) -> int | None:
    return _poll(thread, entries, count, duration_ps(thread, timeout))


def select_(thread: Thread, count: int, *sets_and_timeout: int) -> int | None:
    return _select(thread, signed(count), sets_and_timeout[:3], sets_and_timeout[3], US)


def pselect6(thread: Thread, count: int, *sets_and_timeout: int) -> int | None:
    return _select(thread, signed(count), sets_and_timeout[:3], sets_and_timeout[3], NS)


def epoll_wait(
    thread: Thread, epoll: int, events: int, most: int, timeout_ms: int, *_: int
) -> int | None:
    return _watch(thread, {signed(epoll): select.POLLIN}, _milliseconds(timeout_ms))


def epoll_pwait2(
    thread: Thread, epoll: int, events: int, most: int, timeout: int, *_: int
) -> int | None:
    return _watch(thread, {signed(epoll): select.POLLIN}, duration_ps(thread, timeout))


def wait4(thread: Thread, pid: int, status: int, options: int, *_: int) -> int | None:
    def is_answered() -> bool:
        children = [
            each
            for each in thread.process.supervisor.processes.values()
            if each.parent is thread.process and (signed(pid) <= 0 or signed(pid) == each.pid)
        ]
        unreaped = [x for x in children if not x.has_ended or Path(f"/proc/{x.pid}").exists()]
        return not unreaped or any(each.has_ended for each in unreaped)

    if options & os.WNOHANG:
        if not is_answered():
            polling.in_vain(thread)
        return None
    while _until(thread, is_answered, "a child process to end", None) is SIGNALLED:
        if not is_answered():
            return _restarted(thread)
    return None


def waitid(thread: Thread, kind: int, pid: int, info: int, options: int, *_: int) -> int | None:
    return wait4(thread, pid if kind == os.P_PID else 0, 0, options)


def _socket_type(ours: int) -> int | None:
    """None if it is no socket."""
    if not stat.S_ISSOCK(os.fstat(ours).st_mode):
        return None
    with socket.socket(fileno=os.dup(ours)) as copy:
        return copy.type


def _milliseconds(timeout_ms: int) -> int | None:
    return None if signed(timeout_ms) < 0 else signed(timeout_ms) * MS


def _restarted(thread: Thread) -> int:
    """Only of the first thread is it sure that the kernel has chosen it for the signal."""
    return -(_RESTART if thread.tid == thread.process.pid else errno.EINTR)


def _poll(thread: Thread, address: int, count: int, timeout_ps: int | None) -> int | None:
    entries = list(_POLLFD.iter_unpack(thread.memory.read(address, _POLLFD.size * signed(count))))
    result = _watch(thread, _merged((x, events) for x, events, _ in entries if x >= 0), timeout_ps)
    if result == 0:
        thread.memory.write(address, b"".join(_POLLFD.pack(x, on, 0) for x, on, _ in entries))
    return result


def _select(
    thread: Thread, count: int, sets: Iterable[int], timeout: int, unit_ps: int
) -> int | None:
    size, memory = (count + 63) // 64 * 8, thread.memory
    kinds = dict(zip((select.POLLIN, select.POLLOUT, select.POLLPRI), sets, strict=True))
    masks = {on: int.from_bytes(memory.read(x, size), "little") for on, x in kinds.items() if x}
    wanted = _merged((n, on) for on, mask in masks.items() for n in range(count) if mask >> n & 1)
    start_ps, timeout_ps = thread.clock.now, duration_ps(thread, timeout, unit_ps)
    result = _watch(thread, wanted, timeout_ps)
    if timeout_ps is not None:
        memory.write(
            timeout, as_timespec(max(start_ps + timeout_ps - thread.clock.now, 0), unit_ps)
        )
    for address in filter(None, kinds.values()) if result == 0 else ():
        memory.write(address, bytes(size))
    return result


def _merged(pairs: Iterable[tuple[int, int]]) -> dict[int, int]:
    wanted: dict[int, int] = {}
    for descriptor, events in pairs:
        wanted[descriptor] = wanted.get(descriptor, 0) | events
    return wanted


def _until_ready(thread: Thread, theirs: int, event: int, will_not_wait: int = 0) -> int | None:
    descriptors = thread.process.descriptors
    if descriptors.is_always_ready(theirs) or (ours := descriptors.copy_of(theirs)) is None:
        return None
    result = _watch(
        thread, {theirs: event}, 0 if will_not_wait or not os.get_blocking(ours) else None
    )
    if result == 0:
        return -errno.EAGAIN
    return result and _restarted(thread)


def _watch(thread: Thread, wanted: Mapping[int, int], timeout_ps: int | None) -> int | None:
    """None once one of the descriptors is ready, and 0 after the timeout."""
    descriptors, watched = thread.process.descriptors, select.poll()
    for theirs, events in wanted.items():
        if (ours := descriptors.copy_of(theirs)) is None:
            return None
        watched.register(ours, events)
    if timeout_ps == 0:
        if not watched.poll(0):
            polling.in_vain(thread)
        return None if watched.poll(0) else 0
    if timeout_ps is None and len(wanted) == 1 and descriptors.is_inherited(*wanted):
        watched.poll(_OUTSIDE_PATIENCE_MS)  # input that is piped in takes no simulated time

    def what() -> str:
        names = {theirs: descriptors.name(theirs) for theirs in wanted}
        text = " or ".join(f"descriptor {theirs} ({name})" for theirs, name in names.items())
        if any(descriptors.is_inherited(x) or "socket" in names[x] for x in wanted):
            return f"{text}. Simulated time does not wait for the outside world"
        return text or "a signal"

    outcome = _until(thread, lambda: bool(watched.poll(0)), what, timeout_ps)
    return -errno.EINTR if outcome is SIGNALLED else None if outcome else 0


def _until(
    thread: Thread, holds: Callable[[], bool], what: Reason, timeout_ps: int | None
) -> object:
    """As `Thread.wait`. Another thread may run first, and undo what woke this one."""
    host = current_thread()
    end_ps = None if timeout_ps is None else thread.clock.now + timeout_ps
    while not holds():
        waiter = Waiter(host)
        host.scheduler.descriptor_checks.append(check := lambda w=waiter: holds() and w.wake())
        try:
            outcome = thread.wait(
                waiter, what, None if end_ps is None else end_ps - thread.clock.now
            )
        finally:
            host.scheduler.descriptor_checks.remove(check)
        if outcome is not True:
            return outcome
    return True
