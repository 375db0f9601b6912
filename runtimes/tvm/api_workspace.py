"""API functions that hand out temporary memory."""

from cyclebed.devices.capacity import OutOfMemory
from cyclebed.runtimes.api import Buffer
from cyclebed.runtimes.tvm.library import API, ThreadLocals, thread_locals
from cyclebed.runtimes.tvm.structs import kDLCPU
from cyclebed.runtimes.tvm.workspace import WorkspacePool, WorkspacePools, address_of


@API.function(thread_locals, on_failure=None)
def TVMBackendAllocWorkspace(
    local: ThreadLocals,
    device_type: int,
    device_id: int,
    nbytes: int,
    dtype_code_hint: int,
    dtype_bits_hint: int,
) -> memoryview | None:
    """`nbytes` of writable, aligned memory from the calling thread's pool. Hints are ignored."""
    pool = _pool(local, device_type, device_id)
    if nbytes < 0:
        raise local.refuse(f"nbytes is {nbytes}, which is negative.")
    try:
        return pool.allocate(nbytes)
    except OutOfMemory as error:
        raise local.refuse(str(error)) from None


@API.function(thread_locals, on_failure=-1)
def TVMBackendFreeWorkspace(
    local: ThreadLocals, device_type: int, device_id: int, ptr: Buffer
) -> int:
    """Give a workspace back to the pool. `ptr` is any buffer that starts where it does."""
    if not _pool(local, device_type, device_id).free(address_of(local.given(ptr, "ptr"))):
        raise local.refuse(
            f"ptr is not a workspace that this thread holds on device {device_id}: it has been "
            "freed, or comes from another thread, another device or somewhere else."
        )
    return 0


def _pool(local: ThreadLocals, device_type: int, device_id: int) -> WorkspacePool:
    if device_type != kDLCPU:
        raise local.refuse(f"device_type is {device_type}. Only kDLCPU, which is 1, is simulated.")
    if device_id < 0:
        raise local.refuse(f"device_id is {device_id}, which is negative.")
    return local.state(WorkspacePools)[device_id]
