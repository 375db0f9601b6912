"""A kernel that TVM has compiled, run for real on the simulated launch, barrier and workspaces.

Its library calls back through function pointers, which are filled here. No exception may unwind
C frames: a callback keeps it and reports a failure, and it is raised once the C code has returned.
"""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from ctypes import CFUNCTYPE, c_int, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cyclebed.runtimes.tvm import ffi
from cyclebed.runtimes.tvm.api_parallel import TVMBackendParallelBarrier, TVMBackendParallelLaunch
from cyclebed.runtimes.tvm.api_workspace import TVMBackendAllocWorkspace, TVMBackendFreeWorkspace
from cyclebed.runtimes.tvm.library import thread_locals
from cyclebed.runtimes.tvm.structs import TVMParallelGroupEnv
from cyclebed.runtimes.tvm.workspace import address_of
from cyclebed.sim.errors import InputError
from cyclebed.sim.threads import current_thread

TaskCost = Callable[[int, int, int], object]
"""(task_id, num_task, phase)"""

_Lambda = CFUNCTYPE(c_int, c_int, c_void_p, c_void_p)


class _GroupEnv(ctypes.Structure):
    _fields_ = (("sync_handle", c_void_p), ("num_task", ctypes.c_int32))


class CompiledKernel:
    """The function `name` of a shared library that TVM has compiled for this computer.

    Nothing tells the simulator what compiled code costs, so `task_cost(task_id, num_task, phase)`
    says it, with `bed.work`. It is called as each task starts, and again after each barrier.
    `phase` counts those stretches from 0, through all the launches of one call.
    """

    def __init__(self, path: str | Path, name: str, task_cost: TaskCost) -> None:
        if not callable(task_cost):
            raise TypeError(f"task_cost must be callable, not {type(task_cost).__name__}.")
        self._name = name
        self._task_cost = task_cost
        library = ffi.open_library(Path(path).expanduser())
        try:
            self._entry = ffi.Entry((ffi.ENTRY_PREFIX + name, library))
        except AttributeError:
            raise InputError(
                f"{path}: it exports no {ffi.ENTRY_PREFIX}{name}. The name is the function's "
                "global_symbol, and libraries from TVM 0.20 or earlier cannot be loaded."
            ) from None
        for slot, callback in _SLOTS.items():
            with suppress(ValueError):  # a library has slots only for what it calls
                c_void_p.in_dll(library, slot).value = ctypes.cast(callback, c_void_p).value

    def __call__(self, *args: object) -> int:
        """Run it on NumPy arrays and numbers. Returns 0, or -1 and sets the last error."""
        thread = current_thread()
        recorder = thread.process.machine.recorder
        visit = _Visit(self._name, self._task_cost)
        if visit.run(ffi.call, self._entry, args):
            reason = thread_locals(thread.process).last_error
            recorder.call_failed(self._name, "-1", reason, thread.name)
            return -1
        if not visit.phase:
            recorder.warn(f"{self._name} launched no tasks, so its work took no simulated time.")
        return 0


@dataclass
class _Visit:
    """One thread's stay in compiled code: a whole call, or one task of it."""

    kernel: str
    task_cost: TaskCost
    phase: int = 0
    """The next one."""
    penv: TVMParallelGroupEnv | None = None
    workspaces: dict[int, memoryview] = field(default_factory=dict)
    """By address. Being here keeps their memory alive, even if the thread is stopped."""
    refused: bool = False
    raised: BaseException | None = None

    def run(self, function: Callable[..., int], *args: object) -> int:
        token = _VISIT.set(self)
        try:
            status = function(*args)
        finally:
            _VISIT.reset(token)
        error = ffi.take_error() if status else ""
        if self.raised:
            raise self.raised
        if status and not self.refused:  # else the call that failed has given the reason
            local = thread_locals(current_thread().process)
            local.last_error = error or f"{self.kernel} returned {status}."
        return status

    def spend_phase(self, task_id: int) -> None:
        assert self.penv
        self.task_cost(task_id, self.penv.num_task, self.phase)
        self.phase += 1


_VISIT = ContextVar[_Visit]("visit")  # each host thread has a context of its own
_SLOTS: dict[str, Any] = {}


def _slot(name: str, result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], None]:
    """Have a function, which also takes the thread's visit, stand for that one of the API."""
    failure = None if result is c_void_p else -1

    def declare(function: Callable[..., Any]) -> None:
        def callback(*args: object) -> object:
            visit = _VISIT.get()
            if visit.raised:
                return failure
            try:
                returned = function(visit, *args)
            except BaseException as error:
                visit.raised, returned = error, failure
            visit.refused |= returned == failure
            return returned

        _SLOTS[f"__{name}"] = CFUNCTYPE(result, *parameters)(callback)

    return declare


@_slot("TVMBackendParallelLaunch", c_int, _Lambda, c_void_p, c_int)
def _launch(visit: _Visit, flambda: Callable[..., int], cdata: int | None, num_task: int) -> int:
    first_phase = visit.phase

    def task(task_id: int, penv: TVMParallelGroupEnv, cdata: int | None) -> int:
        own = _Visit(visit.kernel, visit.task_cost, first_phase, penv, visit.workspaces)
        own.spend_phase(task_id)
        status = own.run(flambda, task_id, ctypes.byref(_GroupEnv(None, penv.num_task)), cdata)
        visit.phase = own.phase
        return status

    task.__name__ = visit.kernel
    return TVMBackendParallelLaunch(task, cdata, num_task)


@_slot("TVMBackendParallelBarrier", c_int, c_int, c_void_p)
def _barrier(visit: _Visit, task_id: int, penv: int) -> int:
    status = TVMBackendParallelBarrier(task_id, visit.penv)
    if not status:
        visit.spend_phase(task_id)
    return status


@_slot("TVMBackendAllocWorkspace", c_void_p, c_int, c_int, c_uint64, c_int, c_int)
def _allocate(visit: _Visit, *args: int) -> int | None:
    workspace = TVMBackendAllocWorkspace(*args)
    if workspace is None:
        return None
    visit.workspaces[address := address_of(workspace)] = workspace
    return address


@_slot("TVMBackendFreeWorkspace", c_int, c_int, c_int, c_void_p)
def _free(visit: _Visit, device_type: int, device_id: int, address: int) -> int:
    return TVMBackendFreeWorkspace(device_type, device_id, visit.workspaces.get(address, b"stray"))
