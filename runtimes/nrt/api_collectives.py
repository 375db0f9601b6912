"""API functions that make communicators, and collectives that the host starts."""

from cyclebed.devices.neuron.multicore.algorithms import Collective
from cyclebed.runtimes.nrt import reduction
from cyclebed.runtimes.nrt.api_async import schedule
from cyclebed.runtimes.nrt.collectives import Buffers, Context, OnTensors, Operation
from cyclebed.runtimes.nrt.communicator import Rank
from cyclebed.runtimes.nrt.constants import (
    NRT_STATUS,
    nrt_cc_op_type_t,
    nrt_dtype_t,
    nrt_op_type_t,
    nrta_xu_t,
)
from cyclebed.runtimes.nrt.handles import Region
from cyclebed.runtimes.nrt.runtime import API, Runtime, running
from cyclebed.runtimes.nrt.status import SUCCESS, given, invalid
from cyclebed.runtimes.nrt.structs import nrt_cc_comm_t, nrt_tensor_list_t
from cyclebed.sim.ref import Ref

_COLLECTIVES = {
    nrt_cc_op_type_t.NRT_CC_ALLGATHER: Collective.ALL_GATHER,
    nrt_cc_op_type_t.NRT_CC_ALLREDUCE: Collective.ALL_REDUCE,
    nrt_cc_op_type_t.NRT_CC_REDUCESCATTER: Collective.REDUCE_SCATTER,
}


@API.function(running)
def nrt_build_global_comm(
    runtime: Runtime, vnc: int, g_device_id: int, g_device_count: int
) -> NRT_STATUS:
    """Make a core one rank of the global communicator. It does not wait for the others."""
    runtime.join(runtime.vnc(vnc), g_device_id, g_device_count)
    return SUCCESS


nrt_cc_global_comm_init = API.alias("nrt_cc_global_comm_init", nrt_build_global_comm)


@API.function(running)
def nrta_cc_prepare(
    runtime: Runtime,
    comm: nrt_cc_comm_t | None,
    input: nrt_tensor_list_t | None,
    output: nrt_tensor_list_t | None,
    dtype: nrt_dtype_t,
    op: nrt_op_type_t,
    cc_op: nrt_cc_op_type_t,
    cc_ctx: Ref[Context] | None,
) -> NRT_STATUS:
    """Check one rank's part in a collective. Lists of one length pair up, and others are joined."""
    cc_ctx, (rank, group) = given(cc_ctx, "cc_ctx"), _place(runtime, given(comm, "comm"))
    inputs = _regions(runtime, rank, given(input, "input"), "input")
    outputs = _regions(runtime, rank, given(output, "output"), "output")
    buffers = [Buffers(inputs, outputs)]
    if len(inputs) == len(outputs):
        buffers = [Buffers([a], [b]) for a, b in zip(inputs, outputs, strict=True)]
    operation = _operation(cc_op, dtype, op, buffers)
    _check_sizes(operation, len(group))
    cc_ctx.value = runtime.keep(Context(OnTensors(runtime, rank, group, operation)))
    return SUCCESS


@API.function(running)
def nrta_cc_schedule(
    runtime: Runtime,
    cc_ctx: Context | Ref[Context] | None,
    queue: int,
    ret: Ref[NRT_STATUS] | None,
    req_sequence: Ref[int] | None,
) -> NRT_STATUS:
    """Queue a prepared collective, which uses up its context. That may be given in its `Ref`."""
    context = runtime.live(cc_ctx.value if isinstance(cc_ctx, Ref) else cc_ctx, "cc_ctx")
    unit = context.request.rank.vnc.unit(nrta_xu_t.NRTA_XU_COLLECTIVES, queue)
    status = schedule(runtime, unit, context.request, ret, req_sequence)
    runtime.free(context)
    return status


def _place(runtime: Runtime, comm: nrt_cc_comm_t) -> tuple[Rank, list[int]]:
    """The caller's rank, and the device ids of its group."""
    rank = runtime.ranks.get(runtime.vnc(comm.vnc))
    if rank is None:
        raise invalid(f"Core {comm.vnc} has no communicator. Call nrt_cc_global_comm_init first.")
    count = rank.communicator.count
    if (comm.ctx_device_id, comm.ctx_device_count) != (rank.device_id, count):
        raise invalid(
            f"comm says device {comm.ctx_device_id} of {comm.ctx_device_count}, but core "
            f"{comm.vnc} joined as {rank.device_id} of {count}."
        )
    listed = [] if comm.replica_group is None else [int(each) for each in comm.replica_group]
    group = (listed or list(range(count)))[: max(comm.rank_n, 0)]
    if len(set(group).intersection(range(count))) != comm.rank_n:
        raise invalid(
            f"replica_group is {listed}, but must have rank_n = {comm.rank_n} different device "
            f"ids under {count}."
        )
    if not 0 <= comm.rank < len(group) or group[comm.rank] != rank.device_id:
        raise invalid(
            f"rank is {comm.rank}, which is not device {rank.device_id}'s place in {group}."
        )
    return rank, group


def _regions(runtime: Runtime, rank: Rank, given: nrt_tensor_list_t, name: str) -> list[Region]:
    if not 1 <= given.num_tensors <= len(given.tensors):
        raise invalid(f"{name} has {len(given.tensors)} tensors, and says {given.num_tensors}.")
    tensors = [runtime.live(each, f"An {name}") for each in given.tensors[: given.num_tensors]]
    regions = [tensor.region(0, tensor.size) for tensor in tensors]
    for region in regions:
        if region.vnc is None or region.vnc.core.stack is not rank.vnc.core.stack:
            raise invalid(f"The {name}, {region.tensor.what}, is not on core {rank.vnc.index}.")
    return regions


def _operation(
    cc_op: nrt_cc_op_type_t, dtype: nrt_dtype_t, op: nrt_op_type_t, buffers: list[Buffers]
) -> Operation:
    if cc_op not in _COLLECTIVES:
        raise invalid(f"cc_op is {cc_op}, which is no collective.")
    if not dtype or dtype not in list(nrt_dtype_t):
        raise invalid(f"dtype is {dtype}, which is no type.")
    collective, dtype = _COLLECTIVES[cc_op], nrt_dtype_t(dtype)
    if collective is Collective.ALL_GATHER:
        return Operation(collective, dtype, None, buffers)
    if op not in reduction.OPERATIONS:
        raise invalid(f"op is {op}, but must be NRT_OP_ADD, NRT_OP_MAX or NRT_OP_MIN.")
    if reduction.is_fp8(dtype):
        raise invalid(f"{dtype.name} can be gathered, but reducing it is not modelled.")
    return Operation(collective, dtype, nrt_op_type_t(op), buffers)


def _check_sizes(operation: Operation, ranks: int) -> None:
    collective, item_bytes = operation.collective, reduction.stored_as(operation.dtype).itemsize
    for each in operation.buffers:
        taken, made = each.sizes
        whole_in = taken * (ranks if collective is Collective.ALL_GATHER else 1)
        whole_out = made * (ranks if collective is Collective.REDUCE_SCATTER else 1)
        if whole_in != whole_out or taken % item_bytes or made % item_bytes:
            raise invalid(
                f"The {collective} of {taken} bytes of {operation.dtype.name} among {ranks} ranks "
                f"cannot give {made} bytes."
            )
