"""Asking what is free and what is taken."""

from cyclebed.runtimes.xrm import filling, reading
from cyclebed.runtimes.xrm import structs as s
from cyclebed.runtimes.xrm.allocator import count_successes
from cyclebed.runtimes.xrm.constants import Status
from cyclebed.runtimes.xrm.library import API, Library, library
from cyclebed.runtimes.xrm.records import Client
from cyclebed.runtimes.xrm.status import SUCCESS, given, invalid, named, no_kernel
from cyclebed.runtimes.xrm.wants import Want


@API.function(library)
def xrmCheckCuAvailableNum(
    lib: Library, context: Client | None, cuProp: s.xrmCuProperty | None
) -> int:
    """How many times in a row xrmCuAlloc would succeed."""
    return _available(lib, context, reading.one(cuProp))


@API.function(library)
def xrmCheckCuAvailableNumV2(
    lib: Library, context: Client | None, cuProp: s.xrmCuPropertyV2 | None
) -> int:
    """How many times in a row xrmCuAllocV2 would succeed."""
    return _available(lib, context, reading.one(cuProp))


def _available(lib: Library, context: Client | None, want: Want) -> int:
    client = lib.ask(context)
    return count_successes(lambda: [lib.daemon.allocator.allocate_one(client, want)])


@API.function(library)
def xrmCheckCuListAvailableNum(
    lib: Library, context: Client | None, cuListProp: s.xrmCuListProperty | None
) -> int:
    """How many times in a row xrmCuListAlloc would succeed."""
    return _lists_available(lib, context, reading.several(cuListProp))


@API.function(library)
def xrmCheckCuListAvailableNumV2(
    lib: Library, context: Client | None, cuListProp: s.xrmCuListPropertyV2 | None
) -> int:
    """How many times in a row xrmCuListAllocV2 would succeed."""
    return _lists_available(lib, context, reading.several(cuListProp))


def _lists_available(lib: Library, context: Client | None, wants: list[Want]) -> int:
    client = lib.ask(context)
    return count_successes(lambda: lib.daemon.allocator.allocate(client, wants))


@API.function(library)
def xrmCuCheckStatus(
    lib: Library, context: Client | None, cuRes: s.xrmCuResource | None, cuStat: s.xrmCuStat | None
) -> Status:
    """The load of the whole CU, of all clients and pools, in millionths shifted left by 8."""
    resource, out = given(cuRes, "cuRes"), given(cuStat, "cuStat")
    _check_service_id(resource.allocServiceId)
    lib.ask(context)
    used = lib.daemon.allocator.cu(resource.deviceId, resource.cuId).used
    out.isBusy, out.usedLoad = used > 0, filling.fine_load(used)
    return SUCCESS


@API.function(library, on_failure=0)
def xrmCuGetMaxCapacity(
    lib: Library, context: Client | None, cuProp: s.xrmCuProperty | None
) -> int:
    """What the xclbin gives as the capacity of the first loaded CU of that name or alias."""
    prop = given(cuProp, "cuProp")
    named(prop.kernelName or prop.kernelAlias, "kernelName, like kernelAlias,")
    lib.ask(context)
    capacities = set()
    for want in Want(kernel=prop.kernelName), Want(alias=prop.kernelAlias):
        if want.names:
            cus = [cu for device in lib.daemon.allocator.devices for cu in device.matching(want)]
            if not cus:
                raise no_kernel(f"No loaded CU matches {want.names}.")
            capacities.add(cus[0].info.max_capacity)
    if len(capacities) > 1:
        raise invalid("kernelName and kernelAlias lead to CUs of different capacities.")
    return capacities.pop()


@API.function(library)
def xrmAllocationQuery(
    lib: Library,
    context: Client | None,
    allocQuery: s.xrmAllocationQueryInfo | None,
    cuListRes: s.xrmCuListResource | None,
) -> Status:
    """List the open channels, of any client, that one call allocated."""
    return _query(lib, context, given(allocQuery, "allocQuery"), given(cuListRes, "cuListRes"))


@API.function(library)
def xrmAllocationQueryV2(
    lib: Library,
    context: Client | None,
    allocQuery: s.xrmAllocationQueryInfoV2 | None,
    cuListRes: s.xrmCuListResourceV2 | None,
) -> Status:
    """As xrmAllocationQuery, with room for 64 channels."""
    return _query(lib, context, given(allocQuery, "allocQuery"), given(cuListRes, "cuListRes"))


def _query(
    lib: Library, context: Client | None, query: s.xrmAllocationQueryInfo, out: s.CuResources
) -> Status:
    _check_service_id(query.allocServiceId)
    lib.ask(context)
    channels = [
        channel
        for cu in lib.daemon.allocator.cus()
        if cu.channels and cu.matches(query.kernelName, query.kernelAlias)
        for _, channel in sorted(cu.channels.items())
        if channel.service_id == query.allocServiceId
    ]
    return filling.several(out, channels)


def _check_service_id(service_id: int) -> None:
    if not service_id:
        raise invalid("allocServiceId is 0, which no allocation has.")
