"""Allocating single CUs and lists, and releasing."""

from cyclebed.runtimes.xrm import filling, reading, search
from cyclebed.runtimes.xrm import structs as s
from cyclebed.runtimes.xrm.constants import Status
from cyclebed.runtimes.xrm.library import API, Library, library
from cyclebed.runtimes.xrm.records import Client
from cyclebed.runtimes.xrm.status import counted, failed, given, named
from cyclebed.runtimes.xrm.wants import Want


@API.function(library)
def xrmCuAlloc(
    lib: Library,
    context: Client | None,
    cuProp: s.xrmCuProperty | None,
    cuRes: s.xrmCuResource | None,
) -> Status:
    """Open a channel on the first CU that is in use and has room, or else on the first idle one."""
    return _allocate(lib, context, reading.one(cuProp), cuRes)


@API.function(library)
def xrmCuAllocV2(
    lib: Library,
    context: Client | None,
    cuProp: s.xrmCuPropertyV2 | None,
    cuRes: s.xrmCuResourceV2 | None,
) -> Status:
    """As xrmCuAlloc, with a choice of device, memory bank and policy."""
    return _allocate(lib, context, reading.one(cuProp), cuRes)


@API.function(library)
def xrmCuAllocFromDev(
    lib: Library,
    context: Client | None,
    deviceId: int,
    cuProp: s.xrmCuProperty | None,
    cuRes: s.xrmCuResource | None,
) -> Status:
    """As xrmCuAlloc, on one device."""
    return _allocate(lib, context, reading.one(cuProp, deviceId), cuRes)


@API.function(library)
def xrmCuAllocLeastUsedFromDev(
    lib: Library,
    context: Client | None,
    deviceId: int,
    cuProp: s.xrmCuProperty | None,
    cuRes: s.xrmCuResource | None,
) -> Status:
    """Open a channel on the device's first idle CU, or else on its least loaded."""
    return _allocate(lib, context, reading.one(cuProp, deviceId), cuRes, search.least_used)


@API.function(library)
def xrmCuListAlloc(
    lib: Library,
    context: Client | None,
    cuListProp: s.xrmCuListProperty | None,
    cuListRes: s.xrmCuListResource | None,
) -> Status:
    """Open a channel for each entry, or none at all."""
    return _allocate_list(lib, context, reading.several(cuListProp), cuListRes)


@API.function(library)
def xrmCuListAllocV2(
    lib: Library,
    context: Client | None,
    cuListProp: s.xrmCuListPropertyV2 | None,
    cuListRes: s.xrmCuListResourceV2 | None,
) -> Status:
    """As xrmCuListAlloc, with constraints for each entry. Policies are ignored."""
    return _allocate_list(lib, context, reading.several(cuListProp), cuListRes)


@API.function(library)
def xrmCuAllocWithLoad(
    lib: Library,
    context: Client | None,
    cuProp: s.xrmCuProperty | None,
    xclbinFileName: str | None,
    cuRes: s.xrmCuResource | None,
) -> Status:
    """As xrmCuAlloc. If that finds nothing, load the file on any device and look there."""
    want, out = reading.one(cuProp), given(cuRes, "cuRes")
    file = named(xclbinFileName, "xclbinFileName")
    client = lib.ask(context)
    with lib.loading(file):
        channel = lib.daemon.loader.allocate(client, want, file)
    return filling.one(out, channel)


@API.function(library)
def xrmCuAllocLeastUsedWithLoad(
    lib: Library,
    context: Client | None,
    cuProp: s.xrmCuProperty | None,
    xclbinFileName: str | None,
    cuRes: s.xrmCuResource | None,
) -> Status:
    """Spread channels over devices with this file, loading one more before sharing a CU."""
    want, out = reading.one(cuProp), given(cuRes, "cuRes")
    file = named(xclbinFileName, "xclbinFileName")
    client = lib.ask(context)
    with lib.loading(file):
        channel = lib.daemon.loader.allocate_least_used(client, want, file)
    return filling.one(out, channel)


@API.function(library)
def xrmLoadAndAllCuAlloc(
    lib: Library,
    context: Client | None,
    xclbinFileName: str | None,
    cuListRes: s.xrmCuListResource | None,
) -> Status:
    """Load the file on any device, and take the whole of each of its first 16 CUs."""
    file, out = named(xclbinFileName, "xclbinFileName"), given(cuListRes, "cuListRes")
    client = lib.ask(context)
    with lib.loading(file):
        channels = lib.daemon.loader.allocate_all(client, file)
    return filling.several(out, channels)


@API.function(library)
def xrmCuBlockingAlloc(
    lib: Library,
    context: Client | None,
    cuProp: s.xrmCuProperty | None,
    interval: int,
    cuRes: s.xrmCuResource | None,
) -> Status:
    """Repeat xrmCuAlloc, `interval` microseconds apart, until it succeeds."""
    want, out = reading.one(cuProp), given(cuRes, "cuRes")
    interval_ps = reading.interval_ps(interval)
    channels = lib.allocate_blocking(lib.ask(context), lambda: [[want]], interval_ps)
    return filling.one(out, channels[0])


@API.function(library)
def xrmCuListBlockingAlloc(
    lib: Library,
    context: Client | None,
    cuListProp: s.xrmCuListProperty | None,
    interval: int,
    cuListRes: s.xrmCuListResource | None,
) -> Status:
    """Repeat xrmCuListAlloc, `interval` microseconds apart, until it succeeds."""
    wants, out = reading.several(cuListProp), given(cuListRes, "cuListRes")
    interval_ps = reading.interval_ps(interval)
    channels = lib.allocate_blocking(lib.ask(context), lambda: [wants], interval_ps)
    return filling.several(out, channels)


@API.function(library, on_failure=False)
def xrmCuRelease(lib: Library, context: Client | None, cuRes: s.xrmCuResource | None) -> bool:
    """Close a channel that this context opened."""
    resource = given(cuRes, "cuRes")
    _release(lib, lib.ask(context), resource)
    return True


@API.function(library, on_failure=False)
def xrmCuListRelease(lib: Library, context: Client | None, cuListRes: s.CuResources | None) -> bool:
    """Close channels in order, as far as the first that cannot be closed."""
    return _release_all(lib, context, given(cuListRes, "cuListRes"))


@API.function(library, on_failure=False)
def xrmCuGroupRelease(
    lib: Library, context: Client | None, cuGroupRes: s.CuResources | None
) -> bool:
    """Close channels in order, as far as the first that cannot be closed."""
    return _release_all(lib, context, given(cuGroupRes, "cuGroupRes"))


xrmCuReleaseV2 = API.alias("xrmCuReleaseV2", xrmCuRelease)
xrmCuListReleaseV2 = API.alias("xrmCuListReleaseV2", xrmCuListRelease)
xrmCuGroupReleaseV2 = API.alias("xrmCuGroupReleaseV2", xrmCuGroupRelease)


def _allocate(
    lib: Library,
    context: Client | None,
    want: Want,
    cuRes: s.xrmCuResource | None,
    rule: search.Rule = search.by_policy,
) -> Status:
    out, client = given(cuRes, "cuRes"), lib.ask(context)
    return filling.one(out, lib.daemon.allocator.allocate_one(client, want, rule))


def _allocate_list(
    lib: Library, context: Client | None, wants: list[Want], cuListRes: s.CuResources | None
) -> Status:
    out, client = given(cuListRes, "cuListRes"), lib.ask(context)
    return filling.several(out, lib.daemon.allocator.allocate(client, wants))


def _release_all(lib: Library, context: Client | None, held: s.CuResources) -> bool:
    resources = counted(held.cuResources, held.cuNum, "cuNum")
    client = lib.ask(context)
    for resource in resources:
        _release(lib, client, resource)
    return True


def _release(lib: Library, client: Client, resource: s.xrmCuResource) -> None:
    reading.load(resource.channelLoad, "channelLoad")
    cu = lib.daemon.allocator.cu(resource.deviceId, resource.cuId)
    channel = cu.channels.get(resource.channelId)
    if channel is None or channel.service_id != resource.allocServiceId:
        why = "has been released, or was not allocated under this allocServiceId"
    elif channel.client is not client:
        why = "belongs to another context"
    elif channel.want.pool_id != resource.poolId:
        why = f"has the poolId {channel.want.pool_id}, not {resource.poolId}"
    else:
        return channel.close()
    raise failed(
        f"Channel {resource.channelId} of CU {resource.cuId} on device {resource.deviceId} {why}."
    )
