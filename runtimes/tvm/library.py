"""What one process has of TVM's runtime, and what each of its threads has."""

import operator
import re
from collections.abc import Callable
from contextlib import ExitStack
from enum import IntEnum
from functools import partial
from typing import Any, TypeVar

from cyclebed.devices.machine import Machine
from cyclebed.runtimes.api import Api, Refusal
from cyclebed.sim.stateful import Stateful
from cyclebed.sim.threads import HostProcess, HostThread, current_thread

T = TypeVar("T")

API = Api(lambda process: int(process.machine.spec.whole("tvm.call")))

Status = IntEnum("Status", {"-1": -1})
"""The API has one failure, and no name for it."""


class ThreadLocals(Stateful):
    """A thread's last error, and whatever else TVM keeps for each thread."""

    def __init__(self, process: HostProcess) -> None:
        super().__init__()
        self.process = process
        self.machine: Machine = process.machine
        self.last_error = ""
        self.in_task = False
        """Whether it is running a task that was launched on a pool."""
        self.clean_up = ExitStack()
        """Closed when its thread ends."""

    def attach(self, thread: HostThread) -> None:
        """Be that thread's for as long as it lives."""
        by_thread = self.process.state(_by_thread)
        by_thread[thread] = self
        thread.on_exit(partial(by_thread.pop, thread))

    def refuse(self, reason: str) -> Refusal:
        """A failure to raise, whose reason becomes the last error."""
        self.last_error = reason
        return Refusal(Status(-1), reason)

    def given(self, value: T | None, name: str) -> T:
        if value is None:
            raise self.refuse(f"{name} is None.")
        return value

    def variable(self, name: str) -> int | None:
        """A variable of the process as C's atoi reads it, or None if it is not set."""
        if name not in self.process.env:
            return None
        text = str(self.process.env[name])
        if digits := re.match(r"\s*[-+]?\d+", text):
            return int(digits[0])
        self.machine.recorder.warn(f"{name} is {text!r}, which TVM reads as 0.")
        return 0


def _by_thread(process: HostProcess) -> dict[HostThread, ThreadLocals]:
    return {}


def thread_locals(process: HostProcess) -> ThreadLocals:
    """The context of every call."""
    thread = current_thread()
    local = process.state(_by_thread).get(thread)
    if local is None:
        local = ThreadLocals(process)
        local.attach(thread)
        thread.on_exit(local.clean_up.close)
    return local


def name_of(function: object) -> str:
    """What reports call a user's function."""
    while isinstance(function, partial):
        function = function.func
    name: str = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None)
    return f"lambda at line {code.co_firstlineno}" if code and name == "<lambda>" else name


def status_of(function: Callable[..., Any], *args: object) -> int:
    """Call a user's function that returns a status in C. Returning nothing is success."""
    returned = function(*args)
    try:
        return 0 if returned is None else operator.index(returned)
    except TypeError:
        kind = type(returned).__name__
        raise TypeError(f"{name_of(function)} must return an int status, not {kind}.") from None
