"""Paths that a program has built in, and the files that stand for them."""

import ctypes
import os
from collections.abc import Mapping
from typing import NamedTuple

from cyclebed.runtimes.native.processes import Thread


class _Call(NamedTuple):
    """The places of a system call's arguments."""

    path: int
    flags: int | None = None
    """If it opens the file."""
    answer: int | None = None
    answer_bytes: int = 144


CALLS = {
    2: _Call(0, flags=1),  # open
    257: _Call(1, flags=2),  # openat
    4: _Call(0, answer=1),  # stat
    6: _Call(0, answer=1),  # lstat
    262: _Call(1, answer=2),  # newfstatat
    332: _Call(1, answer=4, answer_bytes=256),  # statx
    21: _Call(0),  # access
    269: _Call(1),  # faccessat
    439: _Call(1),  # faccessat2
}


class Paths:
    def __init__(self, stand_ins: Mapping[str, str]) -> None:
        self._stand_ins: list[tuple[str, str]] = []
        self.add(stand_ins)

    def add(self, stand_ins: Mapping[str, str]) -> None:
        """Each is of a file, or of a folder with all that is in it."""
        self._stand_ins += ((fixed.rstrip("/"), ours) for fixed, ours in stand_ins.items())
        self._stand_ins.sort(key=lambda pair: -len(pair[0]))

    def mapped(self, path: str) -> str:
        for fixed, ours in self._stand_ins:
            if f"{path}/".startswith(f"{fixed}/"):
                return ours + path.removeprefix(fixed)
        return path

    def answer(self, thread: Thread, *words: int) -> int | None:
        """Make a call of `CALLS` from here, if its path has a stand-in."""
        number, call = thread.notice.number, CALLS[thread.notice.number]
        path = thread.memory.text(words[call.path]) if words[call.path] else ""
        if (ours := self.mapped(path)) == path:
            return None
        answer = ctypes.create_string_buffer(call.answer_bytes)
        arguments: list[object] = [ctypes.c_ulong(word) for word in words]
        arguments[call.path] = os.fsencode(ours)
        if call.answer is not None:
            arguments[call.answer] = answer
        result: int = ctypes.CDLL(None, use_errno=True).syscall(number, *arguments)
        if result < 0:
            return -ctypes.get_errno()
        if call.answer is not None:
            thread.memory.write(words[call.answer], answer.raw)
        if call.flags is None:
            return result
        theirs = thread.process.supervisor.listener.give(thread.notice, result, words[call.flags])
        os.close(result)
        return theirs
