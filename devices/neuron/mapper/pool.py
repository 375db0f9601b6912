"""Handing out on-chip memory in program order, so that it is never overfull in time either."""

from collections import deque

from cyclebed.devices.neuron.program import Buffer, Marks, Space, merge_marks
from cyclebed.sim.errors import InputError


class Pool:
    """A part of SBUF. Sizes are bytes in each partition.

    The room that has been free for longest is handed out first, and its new buffer waits for the
    last use of the old one. That is all there is to double-buffering and prefetch: a DMA queue
    runs ahead of the engines for as long as it finds room.
    """

    def __init__(self, partition_bytes: int) -> None:
        self.capacity = self.free = partition_bytes
        self._rooms: deque[tuple[int, Marks]] = deque([(partition_bytes, {})])

    def take(self, partition_bytes: int) -> Buffer:
        if partition_bytes > self.free:
            raise InputError("its smallest tiles do not fit in SBUF. Raise sbuf.capacity.")
        self.free -= partition_bytes
        rooms, wanted = self._rooms, partition_bytes
        vacated: Marks = {}
        while wanted > 0:
            size, marks = rooms.popleft()
            merge_marks(vacated, marks)
            wanted -= size
            if wanted < 0:
                rooms.appendleft((-wanted, marks))
        return Buffer(Space.SBUF, partition_bytes, vacated)

    def give_back(self, buffer: Buffer) -> None:
        marks = dict(buffer.read)
        merge_marks(marks, buffer.written)
        self._rooms.append((buffer.partition_bytes, marks))
        self.free += buffer.partition_bytes


class Banks:
    """PSUM's banks, used in turn."""

    def __init__(self, count: int, partition_bytes: int) -> None:
        self.count = count
        self._free = deque(Buffer(Space.PSUM, partition_bytes) for _ in range(count))

    def take(self) -> Buffer:
        return self._free.popleft()

    def give_back(self, bank: Buffer) -> None:
        self._free.append(bank)
