"""The kernel's seccomp notifications, by which a system call waits for the simulator's answer."""

import fcntl
import os
import struct
from contextlib import suppress
from typing import NamedTuple

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_NOTICE, _ANSWER, _ADDITION = map(struct.Struct, ("<QI4xi12x6Q", "<QqiI", "<QIIII"))
_GO_ON = _WAKE_ON_THIS_CORE = 1


class Notice(NamedTuple):
    """Of a system call that waits."""

    id: int
    tid: int
    number: int
    arguments: list[int]


class Listener:
    """A thread may be killed at any time, and its notice is then void."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        with suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THIS_CORE)

    def receive(self) -> Notice | None:
        data = bytearray(_NOTICE.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, data)
        except FileNotFoundError:
            return None
        id, tid, number, *arguments = _NOTICE.unpack(data)
        return Notice(id, tid, number, arguments)

    def answer(self, notice: Notice, result: int | None) -> None:
        """With its result, or minus an errno. None lets the real call go on."""
        fields = (0, 0, _GO_ON) if result is None else (max(result, 0), min(result, 0), 0)
        with suppress(FileNotFoundError):
            fcntl.ioctl(self.descriptor, _SEND, _ANSWER.pack(notice.id, *fields))

    def give(self, notice: Notice, descriptor: int, flags: int = 0) -> int:
        """Copy a descriptor into its process. Returns the number there, or minus an errno."""
        addition = _ADDITION.pack(notice.id, 0, descriptor, 0, flags & os.O_CLOEXEC)
        try:
            return int(fcntl.ioctl(self.descriptor, _ADD_DESCRIPTOR, bytearray(addition)))
        except OSError as error:
            return -(error.errno or 1)
