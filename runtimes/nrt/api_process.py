"""API functions that start and end the runtime, and ask about the machine."""

from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.nrt.constants import (
    NRT_MAJOR_VERSION,
    NRT_MINOR_VERSION,
    NRT_STATUS,
    nrt_framework_type_t,
    nrt_instance_family_t,
    nrt_instance_size_t,
)
from cyclebed.runtimes.nrt.runtime import API, Library, Runtime, library, running
from cyclebed.runtimes.nrt.status import SUCCESS, given, invalid
from cyclebed.runtimes.nrt.structs import nrt_instance_info_t, nrt_version_t, nrt_vnc_memory_stats_t
from cyclebed.sim.ref import Ref
from cyclebed.sim.threads import current_thread

_MEMORY_STATS_BYTES = 16  # two size_t
_STATUS_NAMES = {status.value: status.name for status in NRT_STATUS}


@API.function(library)
def nrt_init(
    state: Library, framework: nrt_framework_type_t, fw_version: str | None, fal_version: str | None
) -> NRT_STATUS:
    """Reserve cores for this process: all of them, unless its environment names fewer."""
    if not nrt_framework_type_t.NRT_FRAMEWORK_TYPE_INVALID < framework <= max(nrt_framework_type_t):
        raise invalid(f"{int(framework)} is not a framework type. Pass NRT_FRAMEWORK_TYPE_NO_FW.")
    if state.runtime:
        raise Refusal(NRT_STATUS.NRT_FAILURE, "This process has already called nrt_init.")
    machine = state.machine
    for warning in state.env.ignored():
        machine.recorder.warn(warning)
    state.runtime, state.closed = Runtime(machine, state.process.name, state.env), False
    machine.cpu.work(current_thread(), machine.spec.whole("runtime.init"))
    return SUCCESS


@API.function(library, on_failure=None)
def nrt_close(state: Library) -> None:
    """Let queued work finish, then release all memory and cores."""
    runtime = running(state.process)
    state.closed = True
    runtime.drain()
    state.shut_down()


@API.function(library)
def nrt_get_total_vnc_count(state: Library, vnc_count: Ref[int] | None) -> NRT_STATUS:
    """The machine's logical cores. Needs no nrt_init."""
    count = state.runtime.total_cores if state.runtime else state.env.total_cores
    given(vnc_count, "vnc_count").value = count
    return SUCCESS


@API.function(library)
def nrt_get_visible_vnc_count(state: Library, vnc_count: Ref[int] | None) -> NRT_STATUS:
    """The logical cores that this process has, or would ask for. Needs no nrt_init."""
    runtime, env = state.runtime, state.env
    count = len(runtime.vncs) if runtime else min(env.wanted_cores, env.total_cores)
    given(vnc_count, "vnc_count").value = count
    return SUCCESS


nrt_get_total_nc_count = API.alias("nrt_get_total_nc_count", nrt_get_total_vnc_count)
nrt_get_visible_nc_count = API.alias("nrt_get_visible_nc_count", nrt_get_visible_vnc_count)


@API.function(running)
def nrt_get_instance_info(
    runtime: Runtime, info: nrt_instance_info_t | None, instance_info_len: int
) -> NRT_STATUS:
    """Fill in the instance's family and size, and the architecture of its cores."""
    info, spec = given(info, "info"), runtime.machine.spec
    families, sizes = nrt_instance_family_t.__members__, nrt_instance_size_t.__members__
    family, size = spec.value("instance.family"), spec.value("instance.size")
    info.family = families.get(f"NRT_INSTANCE_{family}", families["NRT_INSTANCE_UNKNOWN"])
    info.size = sizes.get(f"NRT_INSTANCE_SIZE_{size}", sizes["NRT_INSTANCE_SIZE_UNKNOWN"])
    info.arch_name, info.device_revision = spec.value("chip.architecture"), ""
    return SUCCESS


@API.function(running)
def nrt_get_vnc_memory_stats(
    runtime: Runtime,
    vnc: int,
    stats: nrt_vnc_memory_stats_t | None,
    stats_size_in: int,
    stats_size_out: Ref[int] | None,
) -> NRT_STATUS:
    """The HBM that this core uses, and the size of its stack, which a neighbour may share."""
    stats, memory = given(stats, "stats"), runtime.vnc(vnc).memory
    stats.bytes_used, stats.bytes_limit = memory.used_bytes, memory.limit_bytes
    if stats_size_out:
        stats_size_out.value = _MEMORY_STATS_BYTES
    return SUCCESS


@API.function(running)
def nrt_host_device_id_get(
    runtime: Runtime, neuron_dev: int, host_device_id: Ref[int] | None
) -> NRT_STATUS:
    """A chip's number on the host, which is its own: no container renumbers it here."""
    if not 0 <= neuron_dev < (chips := len(runtime.machine.chips)):
        raise invalid(f"There is no device {neuron_dev}: the machine has 0 to {chips - 1}.")
    given(host_device_id, "host_device_id").value = neuron_dev
    return SUCCESS


@API.function(running)
def nrt_host_device_id_rid_map_get(
    runtime: Runtime, count: Ref[int] | None, host_did_to_rid_map: Ref[list[int]] | list[int] | None
) -> NRT_STATUS:
    """The number of chips, and each one's routing id, which is its number."""
    count, target = given(count, "count"), given(host_did_to_rid_map, "host_did_to_rid_map")
    ids = [chip.index for chip in runtime.machine.chips]
    count.value = len(ids)
    if isinstance(target, Ref):
        target.value = ids
    else:
        target[: len(ids)] = ids
    return SUCCESS


@API.function(library)
def nrt_get_version(state: Library, ver: nrt_version_t | None, size: int) -> NRT_STATUS:
    """The version of the API that is simulated."""
    ver = given(ver, "ver")
    ver.rt_major, ver.rt_minor, ver.rt_detail = NRT_MAJOR_VERSION, NRT_MINOR_VERSION, "cyclebed"
    return SUCCESS


def nrt_get_status_as_str(status: int) -> str:
    """The name of a status. Only a lookup, so it also works outside a testbed."""
    return _STATUS_NAMES.get(status, "UNKNOWN")
