"""What host threads wait on: queues, locks and file descriptors."""

import os
import queue
import select
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from cyclebed.sim.threads import HostThread, Scheduler, Waiter, current_thread
from cyclebed.sim.units import ticks

T = TypeVar("T")


class HasFileno(Protocol):
    def fileno(self) -> int: ...


Descriptor = TypeVar("Descriptor", bound=int | HasFileno)


def timeout_ticks(timeout: str | float | None) -> int | None:
    return None if timeout is None else ticks(timeout)


class Queue(Generic[T]):
    """A first-in, first-out queue between host threads. A `maxsize` of 0 means no limit."""

    def __init__(self, name: str, maxsize: int = 0) -> None:
        self._name = name
        self._maxsize = maxsize
        self._items: deque[T] = deque()
        self._getters: deque[Waiter] = deque()
        self._putters: deque[tuple[Waiter, T]] = deque()

    def put(self, item: T, timeout: str | float | None = None) -> None:
        """Add an item, waiting for room. Raises `queue.Full` after the timeout."""
        while self._getters:
            if self._getters.popleft().wake(item):
                return
        if not self._maxsize or len(self._items) < self._maxsize:
            self._items.append(item)
            return
        waiter = Waiter(current_thread())
        self._putters.append((waiter, item))
        if not waiter.wait(f"room in {self._name}", timeout_ticks(timeout)):
            raise queue.Full

    def get(self, timeout: str | float | None = None) -> T:
        """Take the oldest item, waiting for one. Raises `queue.Empty` after the timeout."""
        if not self._items:
            waiter = Waiter(current_thread())
            self._getters.append(waiter)
            if not waiter.wait(f"an item in {self._name}", timeout_ticks(timeout)):
                raise queue.Empty
            item: T = waiter.value
            return item
        while self._putters:
            waiter, item = self._putters.popleft()
            if waiter.wake():
                self._items.append(item)
                break
        return self._items.popleft()

    def qsize(self) -> int:
        return len(self._items)

    def empty(self) -> bool:
        return not self._items


class Lock:
    """A lock that host threads get in the order in which they ask. Also a context manager."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._holder: HostThread | None = None
        self._line: deque[tuple[Waiter, HostThread]] = deque()

    def acquire(self, timeout: str | float | None = None) -> bool:
        """Take the lock, or return False after the timeout."""
        thread = current_thread()
        if self._holder is None:
            self._holder = thread
            return True
        waiter = Waiter(thread)
        self._line.append((waiter, thread))
        return waiter.wait(self._describe, timeout_ticks(timeout))

    def release(self) -> None:
        if self._holder is None:
            raise RuntimeError(f"{self._name} is not held, so it cannot be released.")
        self._holder = None
        while self._line and self._holder is None:
            waiter, thread = self._line.popleft()
            if waiter.wake():
                self._holder = thread

    def locked(self) -> bool:
        return self._holder is not None

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _describe(self) -> str:
        return f"{self._name}, held by {self._holder.name if self._holder else 'nobody'}"


def wait_readable(descriptors: Iterable[Descriptor], timeout_ps: int | None) -> list[Descriptor]:
    """Wait until some real descriptors can be read, and return those: none after the timeout."""
    watched = list(descriptors)
    thread = current_thread()
    waiter = Waiter(thread)

    def readable() -> list[Descriptor]:
        return [each for each in watched if _is_ready(each, select.POLLIN)]

    def check() -> None:
        if readable():
            waiter.wake()

    check()
    thread.scheduler.descriptor_checks.append(check)
    try:
        waiter.wait(f"one of the descriptors {watched} to be readable", timeout_ps)
    finally:
        thread.scheduler.descriptor_checks.remove(check)
    return readable()


def signal_descriptor(scheduler: Scheduler, descriptor: int) -> None:
    """Add 1 to an eventfd (a pipe gets the same 8 bytes), and wake threads that watch it."""
    with suppress(OSError):  # as in C, a descriptor that has been closed hears nothing
        if _is_ready(descriptor, select.POLLOUT):  # a full pipe would stop the simulator
            os.write(descriptor, (1).to_bytes(8, "little"))
    scheduler.check_descriptors()


def _is_ready(descriptor: int | HasFileno, event: int) -> bool:
    poll = select.poll()  # select.select cannot take descriptors above 1023
    poll.register(descriptor, event)
    return bool(poll.poll(0))
