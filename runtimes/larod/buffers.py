"""The real descriptors that the service holds for a session."""

import os
import tempfile
from contextlib import suppress

from cyclebed.devices.capacity import Capacity

DESCRIPTORS = range(2**31)


class Tracked:
    """A tensor that the service remembers. It keeps a descriptor of its own for it."""

    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)
        self.is_open = True
        self.is_mapped = False

    def close(self) -> None:
        self.is_open = False
        os.close(self.fd)


class Allocated(Tracked):
    """A buffer of the service's making, which it tracks too."""

    def __init__(self, memory: Capacity, size_bytes: int, name: str) -> None:
        memory.check(size_bytes, f"The tensor {name}")
        self.client_fd = _anonymous_file()
        os.ftruncate(self.client_fd, size_bytes)
        super().__init__(self.client_fd)
        memory.take(size_bytes, name)
        self._memory, self._size_bytes = memory, size_bytes

    def close(self) -> None:
        self._memory.give_back(self._size_bytes)
        with suppress(OSError):  # the client may have closed it, and even reused its number
            if os.path.sameopenfile(self.client_fd, self.fd):
                os.close(self.client_fd)
        super().close()


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("larod-tensor")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
