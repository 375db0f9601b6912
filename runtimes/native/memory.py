"""The memory of a program's process."""

import os
import struct
from contextlib import suppress
from typing import Any

from cyclebed.runtimes.native.abi import POINTER
from cyclebed.sim.errors import InputError
from cyclebed.sim.storage import Storage

_PAGE = 4096
_LONGEST_TEXT = 1 << 20


class BadPointer(InputError):
    def __init__(self, address: int, what: str = "") -> None:
        super().__init__(f"{what or 'A pointer'} is {address:#x}, where the program has no memory.")
        self.address = address


class Memory:
    def __init__(self, pid: int) -> None:
        self._path, self._file = f"/proc/{pid}/mem", -1

    def read(self, address: int, size: int) -> bytes:
        for _ in range(2):
            with suppress(OSError, OverflowError):
                if len(data := os.pread(self._file, size, address)) == size:
                    return data
            self._open()
        raise BadPointer(address)

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        for _ in range(2):
            with suppress(OSError, OverflowError):
                if os.pwrite(self._file, data, address) == len(data):
                    return
            self._open()
        raise BadPointer(address)

    def unpack(self, layout: struct.Struct, address: int) -> tuple[Any, ...]:
        return layout.unpack(self.read(address, layout.size))

    def pointer(self, address: int) -> int:
        return int(self.unpack(POINTER, address)[0])

    def text(self, address: int) -> str:
        """It is read page by page, since the next may not be there."""
        data = b""
        while b"\0" not in data and len(data) < _LONGEST_TEXT:
            data += self.read(at := address + len(data), _PAGE - at % _PAGE)
        return os.fsdecode(data.partition(b"\0")[0])

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
        self._file = -1

    def _open(self) -> None:
        """An `exec` gives the process other memory."""
        self.close()
        with suppress(OSError):
            self._file = os.open(self._path, os.O_RDWR)


class Buffer(Storage):
    """Bytes that stay in the program, and cross only when they are used. `what` names them."""

    def __init__(self, memory: Memory, address: int, what: str) -> None:
        super().__init__(0, memoryview(b""))
        self.address, self._memory, self._what = address, memory, what

    def read(self, offset: int, size: int) -> memoryview:
        try:
            return memoryview(self._memory.read(self.address + offset, size))
        except BadPointer:
            raise self._too_short(offset + size) from None

    def write(self, offset: int, data: memoryview) -> None:
        try:
            self._memory.write(self.address + offset, data)
        except BadPointer:
            raise self._too_short(offset + len(data)) from None

    def _too_short(self, size_bytes: int) -> InputError:
        return InputError(
            f"{self._what} is {self.address:#x}, where the program does not have {size_bytes:,} "
            "bytes of memory."
        )
