"""Real bytes behind simulated buffers. Those never written cost no memory."""

import mmap
import sys

_CHUNK = 1 << 20
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0  # the mmap module lacks it before 3.13


def as_bytes(buffer: object) -> memoryview:
    """A flat view of any buffer. A strided one is copied, and so comes back read-only."""
    view = memoryview(buffer)  # type: ignore[arg-type]
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


class Storage:
    """A run of bytes that start as zeros, or else the caller's own `buffer`."""

    def __init__(self, size_bytes: int, buffer: memoryview | None = None) -> None:
        self.size_bytes = size_bytes
        self._view = buffer
        self._written: set[int] | None = set() if buffer is None else None
        """The chunks that may hold anything but zeros. None once others can write unseen."""

    def expose(self) -> memoryview:
        """All the bytes, writable, at an address that never changes."""
        self._written = None
        return self._bytes()

    def read(self, offset: int, size: int) -> memoryview:
        return self._bytes()[offset : offset + size]

    def write(self, offset: int, data: memoryview) -> None:
        end = offset + len(data)
        self._bytes()[offset:end] = data
        if self._written is not None:
            self._written.update(range(offset // _CHUNK, (end - 1) // _CHUNK + 1))

    def fill(self, offset: int, size: int, value: int) -> None:
        if value == 0 and self._view is None:
            return
        for start, length in _chunks(offset, size):
            if value or self._holds_data(start):
                self.write(start, memoryview(bytes([value]) * length))

    def copy_to(self, offset: int, target: "Storage", target_offset: int, size: int) -> None:
        chunks = _chunks(offset, size) if size else []
        if target is self and target_offset > offset:
            chunks.reverse()  # as memmove does, or an overlap would lose bytes before reading them
        for start, length in chunks:
            if self._holds_data(start):
                target.write(target_offset + start - offset, self.read(start, length))
            else:
                target.fill(target_offset + start - offset, length, 0)

    def _holds_data(self, offset: int) -> bool:
        return self._written is None or offset // _CHUNK in self._written

    def _bytes(self) -> memoryview:
        if self._view is None:
            self._view = memoryview(_zeros(self.size_bytes))
        return self._view


def _zeros(size_bytes: int) -> bytearray | mmap.mmap:
    if size_bytes <= mmap.PAGESIZE:
        return bytearray(size_bytes)
    if sys.platform == "win32":
        return mmap.mmap(-1, size_bytes)
    return mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)


def _chunks(offset: int, size: int) -> list[tuple[int, int]]:
    """The range as (start, length) pieces, none of which crosses from one chunk to the next."""
    end = offset + size
    starts = [offset, *range((offset // _CHUNK + 1) * _CHUNK, end, _CHUNK)]
    return [(start, stop - start) for start, stop in zip(starts, [*starts[1:], end], strict=True)]
