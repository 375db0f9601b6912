"""API functions that copy bytes, and block until that is done."""

from collections.abc import Callable, Sequence

from cyclebed.runtimes.api import Buffer
from cyclebed.runtimes.nrt import copies
from cyclebed.runtimes.nrt.constants import NRT_STATUS
from cyclebed.runtimes.nrt.handles import Region, Tensor
from cyclebed.runtimes.nrt.runtime import API, Runtime, running
from cyclebed.runtimes.nrt.status import SUCCESS, given, invalid
from cyclebed.runtimes.nrt.structs import nrt_tensor_batch_t


@API.function(running)
def nrt_tensor_write(
    runtime: Runtime, tensor: Tensor | None, buf: Buffer, offset: int, size: int
) -> NRT_STATUS:
    """Copy `size` bytes from a buffer into a tensor, at `offset` in the tensor."""
    copy = copies.write(runtime, [(runtime.region(tensor, "tensor", offset, size), buf)])
    return copy.run(runtime)


@API.function(running)
def nrt_tensor_read(
    runtime: Runtime, tensor: Tensor | None, buf: Buffer, offset: int, size: int
) -> NRT_STATUS:
    """Copy `size` bytes from `offset` in a tensor into a writable buffer."""
    copy = copies.read(runtime, [(runtime.region(tensor, "tensor", offset, size), buf)])
    return copy.run(runtime)


@API.function(running)
def nrt_tensor_copy(
    runtime: Runtime,
    src: Tensor | None,
    src_offset: int,
    dst: Tensor | None,
    dst_offset: int,
    size: int,
) -> NRT_STATUS:
    """Copy between tensors. Two device tensors must be on the same core."""
    source = runtime.region(src, "src", src_offset, size)
    copy = copies.between(runtime, source, runtime.region(dst, "dst", dst_offset, size))
    return copy.run(runtime)


@API.function(running)
def nrt_tensor_memset(
    runtime: Runtime, tensor: Tensor | None, offset: int, value: int, size: int
) -> NRT_STATUS:
    """Set a range of a tensor to one byte."""
    return copies.fill(runtime, runtime.region(tensor, "tensor", offset, size), value).run(runtime)


@API.function(running)
def nrt_tensor_write_batch(
    runtime: Runtime, batches: Sequence[nrt_tensor_batch_t] | None, num_batches: int, unsafe: bool
) -> NRT_STATUS:
    """Several writes, with one transfer for each tensor. If any is wrong, none is made."""
    return _run_batches(runtime, batches, num_batches, copies.write)


@API.function(running)
def nrt_tensor_read_batch(
    runtime: Runtime, batches: Sequence[nrt_tensor_batch_t] | None, num_batches: int, unsafe: bool
) -> NRT_STATUS:
    """Several reads, with one transfer for each tensor. If any is wrong, none is made."""
    return _run_batches(runtime, batches, num_batches, copies.read)


def _run_batches(
    runtime: Runtime,
    batches: Sequence[nrt_tensor_batch_t] | None,
    num_batches: int,
    make: Callable[[Runtime, list[tuple[Region, object]]], copies.Copy],
) -> NRT_STATUS:
    batches, checked = given(batches, "batches"), []
    if not 0 <= num_batches <= len(batches):
        raise invalid(f"num_batches is {num_batches}, but the list has {len(batches)}.")
    for batch in batches[:num_batches]:
        if not 0 <= batch.num_ops <= len(batch.ops):
            raise invalid(f"num_ops is {batch.num_ops}, but the batch has {len(batch.ops)}.")
        tensor = runtime.live(batch.tensor, "A batch's tensor")
        if ops := batch.ops[: batch.num_ops]:
            checked.append(
                make(runtime, [(tensor.region(op.offset, op.size), op.buffer) for op in ops])
            )
    for copy in checked:
        copy.run(runtime)
    return SUCCESS
