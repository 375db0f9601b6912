"""User-defined groups."""

from cyclebed.runtimes.xrm import filling, reading
from cyclebed.runtimes.xrm import structs as s
from cyclebed.runtimes.xrm.allocator import count_successes
from cyclebed.runtimes.xrm.constants import Status
from cyclebed.runtimes.xrm.library import API, Library, library
from cyclebed.runtimes.xrm.records import Client
from cyclebed.runtimes.xrm.status import SUCCESS, given, named, no_kernel


@API.function(library)
def xrmUdfCuGroupDeclare(
    lib: Library,
    context: Client | None,
    udfCuGroupProp: s.xrmUdfCuGroupProperty | None,
    udfCuGroupName: str | None,
) -> Status:
    """Name a choice between lists of CUs, for all clients."""
    options, name = reading.options(udfCuGroupProp), named(udfCuGroupName, "udfCuGroupName")
    lib.ask(context)
    lib.daemon.groups.declare(name, options)
    return SUCCESS


@API.function(library)
def xrmUdfCuGroupUndeclare(
    lib: Library, context: Client | None, udfCuGroupName: str | None
) -> Status:
    """Forget a group. Channels that were opened through it stay."""
    name = named(udfCuGroupName, "udfCuGroupName")
    lib.ask(context)
    lib.daemon.groups.undeclare(name)
    return SUCCESS


@API.function(library)
def xrmCuGroupAlloc(
    lib: Library,
    context: Client | None,
    cuGroupProp: s.xrmCuGroupProperty | None,
    cuGroupRes: s.xrmCuGroupResource | None,
) -> Status:
    """Allocate the first of the group's lists that fits."""
    group, out = reading.group(cuGroupProp), given(cuGroupRes, "cuGroupRes")
    client = lib.ask(context)
    options = lib.daemon.groups.options(*group)
    return filling.several(out, lib.daemon.allocator.allocate_any(client, options))


@API.function(library)
def xrmCheckCuGroupAvailableNum(
    lib: Library, context: Client | None, cuGroupProp: s.xrmCuGroupProperty | None
) -> int:
    """How many times in a row the group could be allocated."""
    group = reading.group(cuGroupProp)
    client = lib.ask(context)
    options = lib.daemon.groups.options(*group)
    return count_successes(lambda: lib.daemon.allocator.allocate_any(client, options))


@API.function(library)
def xrmCuGroupBlockingAlloc(
    lib: Library,
    context: Client | None,
    cuGroupProp: s.xrmCuGroupProperty | None,
    interval: int,
    cuGroupRes: s.xrmCuGroupResource | None,
) -> Status:
    """Repeat xrmCuGroupAlloc, `interval` microseconds apart, until it succeeds."""
    (name, pool_id), out = reading.group(cuGroupProp), given(cuGroupRes, "cuGroupRes")
    interval_ps = reading.interval_ps(interval)
    client, groups = lib.ask(context), lib.daemon.groups
    if name not in groups:
        raise no_kernel(f"There is no group {name!r} to wait for.")
    channels = lib.allocate_blocking(client, lambda: groups.options(name, pool_id), interval_ps)
    return filling.several(out, channels)


@API.function(library)
def xrmUdfCuGroupDeclareV2(
    lib: Library,
    context: Client | None,
    udfCuGroupProp: s.xrmUdfCuGroupPropertyV2 | None,
    udfCuGroupName: str | None,
) -> Status:
    """As xrmUdfCuGroupDeclare, for the groups of V2, which have names of their own."""
    options, name = reading.options(udfCuGroupProp), named(udfCuGroupName, "udfCuGroupName")
    lib.ask(context)
    lib.daemon.groups_v2.declare(name, options)
    return SUCCESS


@API.function(library)
def xrmUdfCuGroupUndeclareV2(
    lib: Library, context: Client | None, udfCuGroupName: str | None
) -> Status:
    """As xrmUdfCuGroupUndeclare, for a group of V2."""
    name = named(udfCuGroupName, "udfCuGroupName")
    lib.ask(context)
    lib.daemon.groups_v2.undeclare(name)
    return SUCCESS


@API.function(library)
def xrmCuGroupAllocV2(
    lib: Library,
    context: Client | None,
    cuGroupProp: s.xrmCuGroupPropertyV2 | None,
    cuGroupRes: s.xrmCuGroupResourceV2 | None,
) -> Status:
    """As xrmCuGroupAlloc, for a group of V2."""
    group, out = reading.group(cuGroupProp), given(cuGroupRes, "cuGroupRes")
    client = lib.ask(context)
    options = lib.daemon.groups_v2.options(*group)
    return filling.several(out, lib.daemon.allocator.allocate_any(client, options))


@API.function(library)
def xrmCheckCuGroupAvailableNumV2(
    lib: Library, context: Client | None, cuGroupProp: s.xrmCuGroupPropertyV2 | None
) -> int:
    """As xrmCheckCuGroupAvailableNum, for a group of V2."""
    group = reading.group(cuGroupProp)
    client = lib.ask(context)
    options = lib.daemon.groups_v2.options(*group)
    return count_successes(lambda: lib.daemon.allocator.allocate_any(client, options))
