"""Reserving pools, and asking about them."""

from cyclebed.runtimes.xrm import filling, reading
from cyclebed.runtimes.xrm import structs as s
from cyclebed.runtimes.xrm.constants import Status
from cyclebed.runtimes.xrm.library import API, Library, library
from cyclebed.runtimes.xrm.records import Client
from cyclebed.runtimes.xrm.status import given


@API.function(library, on_failure=0)
def xrmCuPoolReserve(
    lib: Library, context: Client | None, cuPoolProp: s.xrmCuPoolProperty | None
) -> int:
    """Set load aside, all of it or none. Returns the pool's id, or 0."""
    wanted = reading.pool(cuPoolProp)
    client = lib.ask(context)
    return lib.daemon.pools.reserve(client, wanted).id


@API.function(library, on_failure=0)
def xrmCuPoolReserveV2(
    lib: Library,
    context: Client | None,
    cuPoolProp: s.xrmCuPoolPropertyV2 | None,
    cuPoolResInfor: s.xrmCuPoolResInforV2 | None,
) -> int:
    """As xrmCuPoolReserve, and says which devices the pool is on."""
    wanted, out = reading.pool(cuPoolProp), given(cuPoolResInfor, "cuPoolResInfor")
    client = lib.ask(context)
    pool = lib.daemon.pools.reserve(client, wanted)
    filling.pool_devices(out, pool, wanted.device_ids)
    return pool.id


@API.function(library, on_failure=False)
def xrmCuPoolRelinquish(lib: Library, context: Client | None, poolId: int) -> bool:
    """Give back any client's pool, unless a channel is drawn from it."""
    lib.ask(context)
    lib.daemon.pools.relinquish(poolId)
    return True


xrmCuPoolRelinquishV2 = API.alias("xrmCuPoolRelinquishV2", xrmCuPoolRelinquish)


@API.function(library)
def xrmCheckCuPoolAvailableNum(
    lib: Library, context: Client | None, cuPoolProp: s.xrmCuPoolProperty | None
) -> int:
    """How many times in a row xrmCuPoolReserve would succeed."""
    wanted = reading.pool(cuPoolProp)
    client = lib.ask(context)
    return lib.daemon.pools.count(client, wanted)


@API.function(library)
def xrmCheckCuPoolAvailableNumV2(
    lib: Library, context: Client | None, cuPoolProp: s.xrmCuPoolPropertyV2 | None
) -> int:
    """How many times in a row xrmCuPoolReserveV2 would succeed."""
    wanted = reading.pool(cuPoolProp)
    client = lib.ask(context)
    return lib.daemon.pools.count(client, wanted)


@API.function(library)
def xrmReservationQuery(
    lib: Library, context: Client | None, poolId: int, cuPoolRes: s.xrmCuPoolResource | None
) -> Status:
    """List the CUs of which the pool has a slice."""
    out = given(cuPoolRes, "cuPoolRes")
    lib.ask(context)
    return filling.slices(out, lib.daemon.pools.cus(poolId), poolId)


@API.function(library)
def xrmReservationQueryV2(
    lib: Library,
    context: Client | None,
    reserveQueryInfo: s.xrmReservationQueryInfoV2 | None,
    cuPoolRes: s.xrmCuPoolResourceV2 | None,
) -> Status:
    """As xrmReservationQuery, for the CUs of one name or alias if that is given."""
    query, out = given(reserveQueryInfo, "reserveQueryInfo"), given(cuPoolRes, "cuPoolRes")
    lib.ask(context)
    cus = lib.daemon.pools.cus(query.poolId)
    matching = [cu for cu in cus if cu.matches(query.kernelName, query.kernelAlias)]
    return filling.slices(out, matching, query.poolId)
