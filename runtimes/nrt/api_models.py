"""API functions that load, describe and run models."""

from cyclebed.devices.artifact import UnknownFormat
from cyclebed.devices.capacity import OutOfMemory
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.multicore import rank_executable
from cyclebed.devices.neuron.multicore.rank_executable import RankExecutable
from cyclebed.models import graph
from cyclebed.runtimes.api import Buffer, Refusal
from cyclebed.runtimes.nrt.collectives import execution
from cyclebed.runtimes.nrt.constants import NRT_STATUS, nrt_dtype_t, nrt_tensor_usage_t
from cyclebed.runtimes.nrt.executions import Execute
from cyclebed.runtimes.nrt.handles import Model, TensorSet
from cyclebed.runtimes.nrt.runtime import API, Library, Runtime, library, running
from cyclebed.runtimes.nrt.status import SUCCESS, given, host_storage, invalid
from cyclebed.runtimes.nrt.structs import nrt_tensor_info_array_t, nrt_tensor_info_t
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.ref import Ref
from cyclebed.sim.threads import current_thread

_DTYPE_NAMES = {
    "fp32": "FLOAT32", "fp16": "FLOAT16", "bf16": "BFLOAT16", "fp8": "FP8_E4", "bool": "UINT8",
    "fp64": "UNKNOWN",
}  # fmt: skip


@API.function(running)
def nrt_load(
    runtime: Runtime,
    neff_bytes: Buffer,
    size: int,
    vnc: int,
    vnc_count: int,
    model: Ref[Model] | None,
) -> NRT_STATUS:
    """Load what `cyclebed.compile` gave. A `vnc` of -1 takes the core with the fewest models."""
    model, data = given(model, "model"), _contents(neff_bytes, size)
    model.value = _load(runtime, data, vnc, vnc_count, None)
    return SUCCESS


@API.function(running)
def nrt_load_collectives(
    runtime: Runtime,
    neff_bytes: Buffer,
    size: int,
    vnc: int,
    vnc_count: int,
    ctx_device_id: int,
    ctx_device_count: int,
    model: Ref[Model] | None,
) -> NRT_STATUS:
    """Load one rank of a model, and join the communicator. Each run of `tp` ids is one copy."""
    model, data = given(model, "model"), _contents(neff_bytes, size)
    model.value = _load(runtime, data, vnc, vnc_count, (ctx_device_id, ctx_device_count))
    return SUCCESS


def _contents(neff_bytes: Buffer, size: int) -> bytes:
    if size > (most := limits.TEXT_BYTES.most):
        raise invalid(f"size is {size}, and no compiled model has more than {most} bytes.")
    return bytes(host_storage(neff_bytes, "neff_bytes", size).read(0, size))


def _load(
    runtime: Runtime, data: bytes, vnc: int, vnc_count: int, place: tuple[int, int] | None
) -> Model:
    if vnc_count > len(runtime.vncs):
        reason = f"vnc_count is {vnc_count}, but this process has {len(runtime.vncs)} cores."
        raise Refusal(NRT_STATUS.NRT_LOAD_NOT_ENOUGH_NC, reason)
    if vnc_count not in (-1, 1):
        raise invalid(
            f"vnc_count is {vnc_count}, but it is deprecated: pass -1, and load each copy."
        )
    target = min(runtime.vncs, key=lambda each: each.models) if vnc == -1 else runtime.vnc(vnc)
    validates_hash, machine = runtime.env.validates_hash, runtime.machine
    try:
        if data not in machine.executables:
            machine.executables[data] = rank_executable.load(data, machine.spec)
        _check_ranks(machine.executables[data], place[1] if place else 1)
        if place:
            runtime.join(target, *place)
        loaded = runtime.load(machine.executables[data], target)
    except OutOfMemory as error:
        raise Refusal(NRT_STATUS.NRT_RESOURCE, str(error)) from None
    except UnknownFormat as error:
        raise Refusal(NRT_STATUS.NRT_UNSUPPORTED_NEFF_VERSION, str(error)) from None
    except InputError as error:
        raise invalid(str(error)) from None

    thread, start_ps = current_thread(), machine.clock.now
    runtime.wait_for(loaded.upload, "the weights to be copied")
    if validates_hash:
        elapsed_ps = machine.clock.now - start_ps
        machine.cpu.work(thread, round(elapsed_ps * machine.spec["runtime.hash_overhead"]))
    return loaded


def _check_ranks(executable: Executable, count: int) -> None:
    if isinstance(executable, RankExecutable) and count % (tp := executable.sharded.tp):
        raise invalid(
            f"{executable.graph.name} was compiled with tp={tp}. Load each rank with "
            f"nrt_load_collectives, and a ctx_device_count that is a multiple of {tp}."
        )


@API.function(running)
def nrt_unload(runtime: Runtime, model: Model | None) -> NRT_STATUS:
    """Free a model's memory, once the work queued on its core has ended."""
    model = runtime.live(model, "model")
    runtime.forget(model)
    try:
        model.vnc.compute.drain()
    finally:
        model.release()
    return SUCCESS


@API.function(running)
def nrt_execute(
    runtime: Runtime, model: Model | None, input_set: TensorSet | None, output_set: TensorSet | None
) -> NRT_STATUS:
    """Run a model, and block until it ends. Calls from several threads queue on its core."""
    model = runtime.live(model, "model")
    return model.vnc.compute.run(execution(runtime, model, input_set, output_set))


@API.function(running)
def nrt_execute_repeat(
    runtime: Runtime,
    model: Model | None,
    input_set: TensorSet | None,
    output_set: TensorSet | None,
    repeat_count: int,
) -> NRT_STATUS:
    """Run a model that many times with one launch, each run on the outputs of the last."""
    model = runtime.live(model, "model")
    if isinstance(model.executable, RankExecutable):
        raise invalid(f"{model.what} is a decoder, whose outputs cannot be fed back as they are.")
    if repeat_count < 1:
        raise invalid(f"repeat_count is {repeat_count}, but must be at least 1.")
    return model.vnc.compute.run(Execute(runtime, model, input_set, output_set, repeat_count))


@API.function(running)
def nrt_get_model_vnc_count(
    runtime: Runtime, model: Model | None, vnc_count: Ref[int] | None
) -> NRT_STATUS:
    """The logical cores that a model uses."""
    runtime.live(model, "model")
    given(vnc_count, "vnc_count").value = 1
    return SUCCESS


nrt_get_model_nc_count = API.alias("nrt_get_model_nc_count", nrt_get_model_vnc_count)


@API.function(running)
def nrt_get_model_tensor_info(
    runtime: Runtime, model: Model | None, tensor_info: Ref[nrt_tensor_info_array_t] | None
) -> NRT_STATUS:
    """The name, size, type and shape of each input and output."""
    network = runtime.live(model, "model").executable.graph
    infos = [
        *(_info(tensor, nrt_tensor_usage_t.NRT_TENSOR_USAGE_INPUT) for tensor in network.inputs),
        *(_info(tensor, nrt_tensor_usage_t.NRT_TENSOR_USAGE_OUTPUT) for tensor in network.outputs),
    ]
    given(tensor_info, "tensor_info").value = nrt_tensor_info_array_t(len(infos), infos)
    return SUCCESS


@API.function(library)
def nrt_free_model_tensor_info(
    state: Library, tensor_info: nrt_tensor_info_array_t | None
) -> NRT_STATUS:
    """Nothing is held for it, so this only checks its argument."""
    given(tensor_info, "tensor_info")
    return SUCCESS


def _info(tensor: graph.Tensor, usage: nrt_tensor_usage_t) -> nrt_tensor_info_t:
    dtype = nrt_dtype_t[f"NRT_DTYPE_{_DTYPE_NAMES.get(tensor.dtype, tensor.dtype.upper())}"]
    shape = list(tensor.shape)
    return nrt_tensor_info_t(tensor.name, usage, tensor.size_bytes, dtype, shape, len(shape))
