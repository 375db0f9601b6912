"""A core's program: instructions on buffers, in one stream for each engine and DMA queue.

Streams run in order, and meet on semaphores that count finished instructions. The waits follow
from buffer use alone: an instruction waits for earlier writes to what it reads, and for earlier
reads of what it writes. Two writes with no read between them fill different parts of a buffer,
and do not wait for each other.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from cyclebed.devices.neuron.instructions import (
    Dma,
    GpSimd,
    Matmul,
    Scalar,
    Transpose,
    Vector,
    Work,
)

ENGINES = ("tensor", "vector", "scalar", "gpsimd")
TENSOR, VECTOR, SCALAR, GPSIMD, FIRST_DMA_QUEUE = range(5)

Marks = dict[int, int]
"""For some streams, how many of their instructions must have finished."""


def merge_marks(into: Marks, marks: Marks) -> None:
    for stream, count in marks.items():
        if into.get(stream, 0) < count:
            into[stream] = count


class Space(Enum):
    HBM = "HBM"
    SBUF = "SBUF"
    PSUM = "PSUM"


class Buffer:
    """Room in one memory. `vacated` marks the last use of whatever had that room before."""

    __slots__ = ("partition_bytes", "read", "space", "written")

    def __init__(
        self, space: Space, partition_bytes: int = 0, vacated: Marks | None = None
    ) -> None:
        self.space = space
        self.partition_bytes = partition_bytes
        self.written: Marks = {}
        self.read: Marks = vacated or {}


class Instruction(NamedTuple):
    work: Work
    reads: Sequence[Buffer]
    writes: Buffer
    waits: tuple[tuple[int, int], ...]
    """(stream, count) for each other stream that it waits for."""
    dependent: bool
    """Whether it reads what the instruction just before it on its engine wrote."""
    label: int


class Program:
    def __init__(self) -> None:
        self.streams: defaultdict[int, list[Instruction]] = defaultdict(list)
        self.label = 0
        """Put on each new instruction, to say which part of the source it came from."""
        self._awaited: defaultdict[int, Marks] = defaultdict(dict)

    def __len__(self) -> int:
        return sum(map(len, self.streams.values()))

    def dma(self, work: Dma, reads: Sequence[Buffer], writes: Buffer, queue: int) -> None:
        self._emit(FIRST_DMA_QUEUE + queue, work, reads, writes)

    def matmul(self, work: Matmul | Transpose, reads: Sequence[Buffer], writes: Buffer) -> None:
        self._emit(TENSOR, work, reads, writes)

    def vector(self, work: Vector, reads: Sequence[Buffer], writes: Buffer) -> None:
        self._emit(VECTOR, work, reads, writes)

    def scalar(self, work: Scalar, reads: Sequence[Buffer], writes: Buffer) -> None:
        self._emit(SCALAR, work, reads, writes)

    def gpsimd(self, work: GpSimd, reads: Sequence[Buffer], writes: Buffer) -> None:
        self._emit(GPSIMD, work, reads, writes)

    def overwrite(
        self, stream: int, work: Work, reads: Sequence[Buffer], writes: Sequence[Buffer]
    ) -> None:
        """An instruction that replaces all of `writes`, and so waits for earlier writes too."""
        room = Buffer(writes[0].space)
        for buffer in writes:
            merge_marks(room.read, buffer.read)
            merge_marks(room.read, buffer.written)
        self._emit(stream, work, reads, room)
        for buffer in writes:
            buffer.written, buffer.read = dict(room.written), {}

    def _emit(self, stream: int, work: Work, reads: Sequence[Buffer], writes: Buffer) -> None:
        instructions, awaited = self.streams[stream], self._awaited[stream]
        number = len(instructions) + 1
        needs: Marks = {}
        for buffer in reads:
            merge_marks(needs, buffer.written)
        dependent = needs.get(stream) == number - 1
        merge_marks(needs, writes.read)
        needs.pop(stream, None)
        # A stream runs in order, so what an earlier instruction waited for has happened.
        waits = tuple(need for need in needs.items() if awaited.get(need[0], 0) < need[1])
        awaited.update(waits)
        for buffer in reads:
            buffer.read[stream] = number
        writes.written[stream] = number
        instructions.append(Instruction(work, reads, writes, waits, dependent, self.label))
