"""API functions for the last error, one-time set-up and a process's tables of symbols."""

from collections.abc import Callable
from typing import Any

from cyclebed.runtimes.tvm.library import API, ThreadLocals, status_of, thread_locals
from cyclebed.runtimes.tvm.modules import SystemLibrary
from cyclebed.sim.errors import suggest
from cyclebed.sim.ref import Ref
from cyclebed.sim.threads import HostProcess

_ENV_C_APIS = (
    "PyErr_CheckSignals",
    "Py_IncRef",
    "Py_DecRef",
    "PyGILState_Ensure",
    "PyGILState_Release",
)


@API.function(thread_locals)
def TVMAPISetLastError(local: ThreadLocals, msg: str) -> None:
    """Replace the calling thread's last error."""
    local.last_error = msg


@API.function(thread_locals)
def TVMGetLastError(local: ThreadLocals) -> str:
    """The calling thread's last error. Neither reading it nor a later success clears it."""
    return local.last_error


@API.function(thread_locals, on_failure=-1)
def TVMBackendRunOnce(
    local: ThreadLocals,
    handle: Ref[Any] | None,
    f: Callable[[Any], int | None] | None,
    cdata: object,
    nbytes: int,
) -> int:
    """Return `f(cdata)` if the handle is empty, and else 0. The handle is filled before f runs."""
    handle, f = local.given(handle, "handle"), local.given(f, "f")
    if handle.value:
        return 0
    handle.value = 1
    return status_of(f, cdata)


@API.function(thread_locals, on_failure=-1)
def TVMBackendRegisterSystemLibSymbol(local: ThreadLocals, name: str | None, ptr: object) -> int:
    """Add a symbol for `system_lib` to find, or replace it."""
    _register(local, local.process.state(SystemLibrary).symbols, local.given(name, "name"), ptr)
    return 0


@API.function(thread_locals, on_failure=-1)
def TVMBackendRegisterEnvCAPI(local: ThreadLocals, name: str | None, ptr: object) -> int:
    """Register one of five functions of Python's C API. The simulator never calls them."""
    name = local.given(name, "name")
    if name not in _ENV_C_APIS:
        raise local.refuse(f"TVM has no use for {name!r}.{suggest(name, _ENV_C_APIS)}")
    _register(local, local.process.state(_env_c_apis), name, ptr)
    return 0


def _env_c_apis(process: HostProcess) -> dict[str, object]:
    return {}


def _register(local: ThreadLocals, table: dict[str, object], name: str, ptr: object) -> None:
    old = table.get(name, ptr)
    # An address or a bound method is equal to itself without being the same object.
    if old is not ptr and not ((callable(ptr) or isinstance(ptr, int)) and old == ptr):
        local.machine.recorder.warn(f"{name} was registered with TVM again, at another address.")
    table[name] = ptr
