"""Random calls from three clients keep the daemon's books sound."""

from hypothesis import given, settings
from hypothesis import strategies as st

from cyclebed.runtimes import xrm
from tests.runtimes.test_xrm_helpers import (
    connect,
    daemon,
    fpgas,
    group_v2,
    hardware,
    list_v1,
    list_v2,
    v1,
    v2,
    virtual,
)


def books():
    return [
        (
            device.file,
            device.owner,
            dict(device.channel_counts),
            [(cu.used, dict(cu.channels), repr(cu.slices)) for cu in device.cus],
        )
        for device in daemon().allocator.devices
    ]


def check_sound():
    for cu in daemon().allocator.cus():
        channels = cu.channels.values()
        outside = sum(each.want.load for each in channels if each.want.pool_id not in cu.slices)
        assert outside + sum(part.size for part in cu.slices.values()) == cu.used <= 1_000_000
        assert cu.unit.reserved == cu.used / 1e6
        for pool_id, part in cu.slices.items():
            drawn = sum(each.want.load for each in channels if each.want.pool_id == pool_id)
            assert drawn == part.drawn <= part.size
        assert all(cu.device.owner in (None, each.client) for each in channels)


class Clients:
    """Each step makes one random call, and returns whether the call may have changed anything."""

    def __init__(self, random, first):
        self.random, self.pick = random, random.choice
        self.contexts, self.held, self.pools = [first, connect(), connect()], [], [0]
        options = [("zip:zip_1", virtual(0), 0, 60)] * 2, [("scale:scale_2", 0, 0, 35)]
        assert xrm.xrmUdfCuGroupDeclareV2(first, group_v2(*options), "g") == 0

    def pool(self):
        return self.pick([0, self.pick(self.pools[-3:])])

    def prop(self, make=v2):
        kernel = self.pick(["scale", "scale", "scale", "zip", "zip", "absent"])
        load = self.pick([5, 10, 25, 50, 100, 333_333 << 8, 70_001 << 8, 0])
        prop = make(kernel, load, devExcl=self.random.random() < 0.15, poolId=self.pool())
        if make is v2:
            prop.deviceInfo = self.pick([0, 0, 0, hardware(0), hardware(2), virtual(0), virtual(1)])
            prop.memoryInfo = self.pick([0, 0, 0, hardware(1)])
            prop.policyInfo = self.random.randrange(6)
        return prop

    def props(self, make=v2):
        return [self.prop(make) for _ in range(self.random.randint(1, 3))]

    def allocate(self, me):
        function, wanted, out = self.pick(
            [
                (xrm.xrmCuAllocV2, self.prop(), xrm.xrmCuResourceV2()),
                (xrm.xrmCuAlloc, self.prop(v1), xrm.xrmCuResource()),
                (xrm.xrmCuListAllocV2, list_v2(*self.props()), xrm.xrmCuListResourceV2()),
                (xrm.xrmCuListAlloc, list_v1(*self.props(v1), same=True), xrm.xrmCuListResource()),
                (
                    xrm.xrmCuGroupAllocV2,
                    xrm.xrmCuGroupPropertyV2("g", self.pool()),
                    xrm.xrmCuGroupResourceV2(),
                ),
            ]
        )
        if function(me, wanted, out):
            return False
        self.held += [(me, each) for each in getattr(out, "cuResources", [out])]
        return True

    def release(self, me):
        owner, resource = self.pick(self.held[-8:] or [(me, None)])
        return xrm.xrmCuRelease(self.pick([owner, owner, me]), resource)

    def reserve(self, me):
        wanted = xrm.xrmCuPoolPropertyV2(list_v2(*self.props()), self.random.randint(1, 2))
        if pool := xrm.xrmCuPoolReserveV2(me, wanted, xrm.xrmCuPoolResInforV2()):
            self.pools.append(pool)
        return pool

    def relinquish(self, me):
        return xrm.xrmCuPoolRelinquish(me, self.pool())

    def check(self, me):
        xrm.xrmCheckCuListAvailableNumV2(me, list_v2(*self.props()))
        xrm.xrmCheckCuPoolAvailableNum(me, xrm.xrmCuPoolProperty(list_v1(*self.props(v1)), 1))
        return False

    def load(self, me):
        return xrm.xrmLoadOneDevice(me, -1, self.pick(["a.xclbin", "missing.xclbin"])) >= 0

    def unload(self, me):
        return xrm.xrmUnloadOneDevice(me, self.random.randrange(4)) == 0

    def reconnect(self, me):
        self.contexts[self.contexts.index(me)] = connect()
        return xrm.xrmDestroyContext(me) == 0

    def step(self):
        often = [self.allocate] * 4 + [self.release, self.reserve]
        rarely = [self.relinquish, self.check, self.load, self.load, self.unload, self.reconnect]
        return self.pick(3 * often + rarely)(self.pick(self.contexts))


@settings(max_examples=30)
@given(st.randoms(use_true_random=True))
def test_no_cu_is_overbooked_failures_change_nothing_and_all_is_freed(random):
    with fpgas(3) as (_, first):
        clients = Clients(random, first)
        for _ in range(150):
            before = books()
            assert clients.step() or books() == before
            check_sound()
        for context in clients.contexts:
            assert xrm.xrmDestroyContext(context) == 0
        for _, owner, channel_counts, cus in books():
            assert (owner, channel_counts) == (None, {})
            assert all(cu == (0, {}, "{}") for cu in cus)
