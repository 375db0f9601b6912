"""The global functions of a process, which start as the two that concern the thread pool."""

from typing import Any

from cyclebed.runtimes.tvm.library import ThreadLocals, thread_locals
from cyclebed.runtimes.tvm.pool import ThreadPool
from cyclebed.runtimes.tvm.structs import TVMFunctionHandle, TVMValue, kTVMArgInt
from cyclebed.sim.ref import Ref
from cyclebed.sim.threads import HostProcess, current_thread

_BIG, _LITTLE, _LISTED = 1, -1, (-2, -3)


def global_functions(process: HostProcess) -> dict[str, TVMFunctionHandle]:
    return {"runtime.config_threadpool": config_threadpool, "runtime.NumThreads": num_threads}


def config_threadpool(
    args: list[TVMValue],
    type_codes: list[int],
    num_args: int,
    out_ret_value: TVMValue,
    out_ret_tcode: Ref[int],
    resource_handle: Any,
) -> int:
    """(mode, nthreads, and perhaps a list of CPUs): choose the calling thread's workers."""
    local = thread_locals(current_thread().process)
    if list(type_codes[: min(num_args, 2)]) != [kTVMArgInt, kTVMArgInt]:
        return _fail(local, "it takes two integers, mode and nthreads, and perhaps a list of CPUs.")
    mode, nthreads = args[0].v_int64, args[1].v_int64
    cpus = (args[2].v_handle or ()) if num_args > 2 else ()
    if mode == _LITTLE:
        return _fail(local, "all cores of this machine are equal, so none is little.")
    if mode in _LISTED and not cpus:
        return _fail(local, f"mode {mode} needs a list of CPUs.")
    if nthreads < 0:
        return _fail(local, f"nthreads is {nthreads}, which is negative.")
    cores = local.machine.spec.whole("cpu.cores")
    if strays := [cpu for cpu in cpus if str(cpu) not in map(str, range(cores))]:
        return _fail(local, f"there is no CPU {strays[0]!r}: they run from 0 to {cores - 1}.")

    local.state(ThreadPool).listed_cpus = len(cpus)
    pool = _started_pool(local)
    wanted = nthreads or (cores if mode == _BIG else pool.max_concurrency())
    pool.in_use = min(wanted, len(pool.workers))
    return 0


def num_threads(
    args: list[TVMValue],
    type_codes: list[int],
    num_args: int,
    out_ret_value: TVMValue,
    out_ret_tcode: Ref[int],
    resource_handle: Any,
) -> int:
    """The workers in use by the calling thread."""
    out_ret_value.v_int64 = _started_pool(thread_locals(current_thread().process)).in_use
    out_ret_tcode.value = kTVMArgInt
    return 0


def _started_pool(local: ThreadLocals) -> ThreadPool:
    pool = local.state(ThreadPool)
    if not pool.workers:
        pool.start(pool.max_concurrency())
    return pool


def _fail(local: ThreadLocals, reason: str) -> int:
    local.last_error = f"runtime.config_threadpool: {reason}"
    return -1
