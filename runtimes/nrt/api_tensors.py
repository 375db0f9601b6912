"""API functions that make, describe and group tensors."""

from typing import Any

from cyclebed.devices.capacity import OutOfMemory
from cyclebed.runtimes.api import Buffer, Refusal
from cyclebed.runtimes.nrt.constants import NRT_STATUS, nrt_tensor_placement_t
from cyclebed.runtimes.nrt.handles import Allocation, Tensor, TensorSet
from cyclebed.runtimes.nrt.runtime import API, Runtime, running
from cyclebed.runtimes.nrt.status import SUCCESS, given, host_storage, invalid
from cyclebed.runtimes.nrt.structs import nrt_tensor_device_allocation_info_t
from cyclebed.sim.errors import suggest
from cyclebed.sim.ref import Ref
from cyclebed.sim.threads import Waiter, current_thread
from cyclebed.sim.units import US, format_size


@API.function(running)
def nrt_tensor_allocate(
    runtime: Runtime,
    tensor_placement: nrt_tensor_placement_t,
    vnc: int,
    size: int,
    name: str | None,
    tensor: Ref[Tensor] | None,
) -> NRT_STATUS:
    """Make a tensor of zeros, in a core's HBM or in host memory."""
    tensor, core = given(tensor, "tensor"), None
    if size < 1:
        raise invalid(f"size is {size}, but must be at least 1. See nrt_tensor_allocate_empty.")
    match tensor_placement:
        case nrt_tensor_placement_t.NRT_TENSOR_PLACEMENT_DEVICE:
            core = runtime.vnc(vnc)
        case nrt_tensor_placement_t.NRT_TENSOR_PLACEMENT_HOST:
            if size > (limit := runtime.machine.spec["runtime.host_tensor_limit"]):
                reason = f"A HOST tensor holds at most {format_size(limit)}, not {size} bytes."
                raise Refusal(NRT_STATUS.NRT_RESOURCE, reason)
        case nrt_tensor_placement_t.NRT_TENSOR_PLACEMENT_VIRTUAL:
            pass
        case _:
            raise invalid(f"{tensor_placement} is not a tensor placement.")
    try:
        tensor.value = runtime.allocate(size, name, core)
    except OutOfMemory as error:
        raise Refusal(NRT_STATUS.NRT_RESOURCE, str(error)) from None
    return SUCCESS


@API.function(running)
def nrt_tensor_allocate_empty(
    runtime: Runtime, name: str | None, tensor: Ref[Tensor] | None
) -> NRT_STATUS:
    """Make a tensor that has no storage yet."""
    tensor = given(tensor, "tensor")
    tensor.value = runtime.keep(Tensor(name))
    return SUCCESS


@API.function(running)
def nrt_tensor_allocate_slice(
    runtime: Runtime,
    tensor_source: Tensor | None,
    offset: int,
    size: int,
    name: str | None,
    tensor_slice: Ref[Tensor] | None,
) -> NRT_STATUS:
    """Make a view of part of a tensor. The memory lives as long as either does."""
    source = runtime.live(tensor_source, "tensor_source")
    tensor_slice = given(tensor_slice, "tensor_slice")
    region, view = source.region(offset, size), Tensor(name)
    assert source.allocation
    view.attach(source.allocation, region.start, size)
    tensor_slice.value = runtime.keep(view)
    return SUCCESS


@API.function(running)
def nrt_tensor_attach_buffer(
    runtime: Runtime, tensor: Tensor | None, buffer: Buffer, size: int
) -> NRT_STATUS:
    """Make a tensor use the caller's own buffer, in host memory, and free what it had."""
    tensor = runtime.live(tensor, "tensor")
    tensor.attach(Allocation(host_storage(buffer, "buffer", size, writable=True)), 0, size)
    return SUCCESS


@API.function(running, on_failure=None)
def nrt_tensor_free(runtime: Runtime, tensor: Ref[Tensor] | None) -> None:
    """Free the tensor in a Ref, and clear the Ref. An empty one is left alone."""
    if tensor:
        _free(runtime, tensor, "tensor")


@API.function(running, on_failure=0)
def nrt_tensor_get_size(runtime: Runtime, tensor: Tensor | None) -> int:
    """Its size in bytes, or 0 for a bad handle."""
    return runtime.live(tensor, "tensor").size


@API.function(running, on_failure=None)
def nrt_tensor_get_va(runtime: Runtime, tensor: Tensor | None) -> memoryview | None:
    """The tensor's bytes, writable in place at no cost in time, or None if it has none."""
    tensor = runtime.live(tensor, "tensor")
    if tensor.allocation is None:
        return None
    return tensor.allocation.storage.expose()[tensor.offset : tensor.offset + tensor.size]


@API.function(running)
def nrt_tensor_get_device_allocation_info(
    runtime: Runtime, tensor: Tensor | None, alloc_info: nrt_tensor_device_allocation_info_t | None
) -> NRT_STATUS:
    """Where a device tensor is: its address, its size and its stack on the chip."""
    tensor, info = runtime.live(tensor, "tensor"), given(alloc_info, "alloc_info")
    if tensor.allocation is None or tensor.allocation.vnc is None:
        raise invalid(f"{tensor.what} is not in device memory.")
    info.physical_address, info.size = tensor.allocation.address + tensor.offset, tensor.size
    info.hbm_index = tensor.allocation.vnc.core.stack.index
    return SUCCESS


@API.function(running)
def nrt_tensor_check_output_completion(
    runtime: Runtime, output_tensor: Tensor | None, timeout: int, expected_completion_count: int
) -> NRT_STATUS:
    """Wait until that many executions have written a tensor. `timeout` is in us; below 0, none."""
    tensor, clock = runtime.live(output_tensor, "output_tensor"), runtime.machine.clock
    deadline_ps = clock.now + timeout * US
    while tensor.completions < expected_completion_count:
        progress = f"{tensor.completions} of {expected_completion_count} completions"
        tensor.watchers.append(waiter := Waiter(current_thread()))
        left_ps = None if timeout < 0 else deadline_ps - clock.now
        if not waiter.wait(f"{tensor.what}, which has {progress}", left_ps):
            reason = f"After {timeout} us, {tensor.what} has {progress}."
            raise Refusal(NRT_STATUS.NRT_TIMEOUT, reason)
        if tensor.completions < expected_completion_count:  # it may have been freed meanwhile
            running(current_thread().process).live(tensor, "output_tensor")
    return SUCCESS


@API.function(running)
def nrt_tensor_reset_output_completion(
    runtime: Runtime, output_tensor: Tensor | None
) -> NRT_STATUS:
    """Count the executions that write a tensor from 0 again."""
    runtime.live(output_tensor, "output_tensor").completions = 0
    return SUCCESS


@API.function(running)
def nrt_allocate_tensor_set(runtime: Runtime, result: Ref[TensorSet] | None) -> NRT_STATUS:
    """Make an empty map from names to tensors."""
    result = given(result, "result")
    result.value = runtime.keep(TensorSet())
    return SUCCESS


@API.function(running, on_failure=None)
def nrt_destroy_tensor_set(runtime: Runtime, tensor_set: Ref[TensorSet] | TensorSet | None) -> None:
    """Free a set, but not its tensors. A Ref is cleared."""
    _free(runtime, tensor_set if isinstance(tensor_set, Ref) else Ref(tensor_set), "tensor_set")


@API.function(running)
def nrt_add_tensor_to_tensor_set(
    runtime: Runtime, tensor_set: TensorSet | None, tensor_name: str | None, tensor: Tensor | None
) -> NRT_STATUS:
    """Put a tensor in a set, in place of any other of that name."""
    tensors = runtime.live(tensor_set, "tensor_set").tensors
    tensors[given(tensor_name, "tensor_name")] = runtime.live(tensor, "tensor")
    return SUCCESS


@API.function(running)
def nrt_get_tensor_from_tensor_set(
    runtime: Runtime,
    tensor_set: TensorSet | None,
    tensor_name: str | None,
    tensor: Ref[Tensor] | None,
) -> NRT_STATUS:
    """Look up a tensor by its name in a set."""
    tensors = runtime.live(tensor_set, "tensor_set").tensors
    name = given(tensor_name, "tensor_name")
    if name not in tensors:
        raise invalid(f"The set has no tensor {name!r}.{suggest(name, tensors)}")
    given(tensor, "tensor").value = tensors[name]
    return SUCCESS


def _free(runtime: Runtime, holder: Ref[Any], name: str) -> None:
    if holder.value is not None:
        runtime.free(runtime.live(holder.value, name))
        holder.value = None
