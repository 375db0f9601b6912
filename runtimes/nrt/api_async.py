"""The asynchronous API: calls that queue work and return, and ways to learn that it has ended."""

import os
from functools import partial

from cyclebed.runtimes.api import Buffer, Refusal
from cyclebed.runtimes.nrt import copies
from cyclebed.runtimes.nrt.collectives import execution
from cyclebed.runtimes.nrt.constants import (
    NRT_STATUS,
    NRTA_SEQ_GET_SEQ_NUM,
    NRTA_SEQ_GET_XU_ID,
    nrta_xu_t,
)
from cyclebed.runtimes.nrt.handles import Model, Tensor, TensorSet
from cyclebed.runtimes.nrt.queues import ExecutionUnit, Request
from cyclebed.runtimes.nrt.runtime import API, Runtime, running, started
from cyclebed.runtimes.nrt.status import SUCCESS, given, invalid
from cyclebed.sim.clock import Action
from cyclebed.sim.ref import Ref
from cyclebed.sim.sync import signal_descriptor
from cyclebed.sim.threads import current_thread


@API.function(running)
def nrta_execute_schedule(
    runtime: Runtime,
    model: Model | None,
    input: TensorSet | None,
    output: TensorSet | None,
    queue: int,
    ret: Ref[NRT_STATUS] | None,
    req_sequence: Ref[int] | None,
) -> NRT_STATUS:
    """Queue an execution. `req_sequence` is filled now, and `ret` when the execution ends."""
    model = runtime.live(model, "model")
    unit = model.vnc.unit(nrta_xu_t.NRTA_XU_COMPUTE, queue)
    return schedule(runtime, unit, execution(runtime, model, input, output), ret, req_sequence)


@API.function(running)
def nrta_tensor_write(
    runtime: Runtime,
    tensor: Tensor | None,
    buf: Buffer,
    offset: int,
    size: int,
    queue: int,
    ret: Ref[NRT_STATUS] | None,
    req_sequence: Ref[int] | None,
    lnc_idx: int = -1,
) -> NRT_STATUS:
    """Queue a write. Leave `buf` as it is until the write has ended.

    In all three copies C has `lnc_idx` before `queue`. Here it is last, and best given by name.
    """
    copy = copies.write(runtime, [(runtime.region(tensor, "tensor", offset, size), buf)])
    return schedule(
        runtime, _tensor_unit(runtime, copy, lnc_idx, queue), copy, ret, req_sequence, tensor
    )


@API.function(running)
def nrta_tensor_read(
    runtime: Runtime,
    buf: Buffer,
    tensor: Tensor | None,
    offset: int,
    size: int,
    queue: int,
    ret: Ref[NRT_STATUS] | None,
    req_sequence: Ref[int] | None,
    lnc_idx: int = -1,
) -> NRT_STATUS:
    """Queue a read. The buffer comes first here, unlike in nrt_tensor_read."""
    copy = copies.read(runtime, [(runtime.region(tensor, "tensor", offset, size), buf)])
    return schedule(runtime, _tensor_unit(runtime, copy, lnc_idx, queue), copy, ret, req_sequence)


@API.function(running)
def nrta_tensor_copy(
    runtime: Runtime,
    src: Tensor | None,
    src_offset: int,
    dst: Tensor | None,
    dst_offset: int,
    size: int,
    queue: int,
    ret: Ref[NRT_STATUS] | None,
    req_sequence: Ref[int] | None,
    lnc_idx: int = -1,
) -> NRT_STATUS:
    """Queue a copy between tensors of one core."""
    source = runtime.region(src, "src", src_offset, size)
    copy = copies.between(runtime, source, runtime.region(dst, "dst", dst_offset, size))
    return schedule(
        runtime, _tensor_unit(runtime, copy, lnc_idx, queue), copy, ret, req_sequence, dst
    )


@API.function(started)
def nrta_is_completed(runtime: Runtime, seq: int, is_completed: Ref[bool] | None) -> NRT_STATUS:
    """Whether a request has ended, well or badly."""
    given(is_completed, "is_completed").value = seq <= _unit_of(runtime, seq).completed
    return SUCCESS


@API.function(started)
def nrta_get_sequence(
    runtime: Runtime, lnc: int, xu: nrta_xu_t, queue: int, seq: Ref[int] | None
) -> NRT_STATUS:
    """The id of a unit's last completed request. Before the first, its number is 0."""
    given(seq, "seq").value = runtime.vnc(lnc).unit(xu, queue).completed
    return SUCCESS


@API.function(started)
def nrta_event_register_seq_id_completion(runtime: Runtime, seq: int, fd: int) -> NRT_STATUS:
    """Signal a descriptor once, when a request ends or now if it has. A negative one removes."""
    unit, event = _unit_of(runtime, seq), _event(fd)
    if event is None:
        unit.on_sequence.pop(seq, None)
    elif seq <= unit.completed:
        event()
    else:
        unit.on_sequence[seq] = event
    return SUCCESS


@API.function(started)
def nrta_event_register_xu_completion(
    runtime: Runtime, lnc: int, xu: nrta_xu_t, queue: int, fd: int
) -> NRT_STATUS:
    """Signal a descriptor each time a unit ends a request. A negative one removes."""
    runtime.vnc(lnc).unit(xu, queue).on_each = _event(fd)
    return SUCCESS


def schedule(
    runtime: Runtime,
    unit: ExecutionUnit,
    request: Request,
    ret: Ref[NRT_STATUS] | None,
    req_sequence: Ref[int] | None,
    target: Tensor | None = None,
) -> NRT_STATUS:
    req_sequence, thread = given(req_sequence, "req_sequence"), current_thread()
    function = thread.in_call

    def done(failure: Refusal | None) -> None:
        if target:
            target.pending_writes -= 1
        if failure:
            runtime.machine.recorder.call_failed(
                function, failure.status.name, failure.reason, thread.name
            )
        if ret:
            ret.value = NRT_STATUS(failure.status) if failure else SUCCESS

    request.done = done
    unit.check_room()
    req_sequence.value = unit.submit(request)
    if target:
        target.pending_writes += 1
    return SUCCESS


def _tensor_unit(runtime: Runtime, copy: copies.Copy, lnc_idx: int, queue: int) -> ExecutionUnit:
    """Host tensors belong to no core, and use the queues of the first unless told."""
    vnc = runtime.vnc(lnc_idx) if lnc_idx >= 0 else copy.vnc or runtime.vncs[0]
    return vnc.unit(nrta_xu_t.NRTA_XU_TENSOR_OP, queue)


def _unit_of(runtime: Runtime, seq: int) -> ExecutionUnit:
    index, units = NRTA_SEQ_GET_XU_ID(seq) - 1, runtime.units
    if 0 <= index < len(units) and seq <= units[index].issued and NRTA_SEQ_GET_SEQ_NUM(seq):
        return units[index]
    raise invalid(f"No request of this process has had the sequence id {seq:#x}.")


def _event(fd: int) -> Action | None:
    if fd < 0:
        return None
    try:
        os.fstat(fd)
    except (OSError, OverflowError):
        raise invalid(f"{fd} is not an open file descriptor.") from None
    return partial(signal_descriptor, current_thread().scheduler, fd)
