"""What the real daemon gets wrong, in the order of the table in docs/xrm.md."""

import pytest

from cyclebed.runtimes import xrm
from tests.runtimes.test_xrm_helpers import (
    DEVICE_LEAST,
    DEVICE_MOST,
    LEAST,
    MOST,
    alloc,
    connect,
    fpgas,
    group_v1,
    group_v2,
    hardware,
    list_v1,
    percents,
    place,
    reserve,
    v1,
    v2,
    virtual,
)

FREE = [[0, 0, 0], [0, 0, 0]]


@pytest.fixture
def me():
    """A context on two devices, each with the CUs scale, scale and zip."""
    with fpgas() as (_, context):
        yield context


def test_a_memory_constraint_picks_the_cu_on_that_bank(me):
    places = [place(alloc(me, "scale", 100, memoryInfo=hardware(1))) for _ in range(2)]
    assert places == [(0, 1), (1, 1)]
    assert alloc(me, "scale", 1, memoryInfo=hardware(1)) == xrm.XRM_ERROR_NO_KERNEL
    assert xrm.xrmCheckCuAvailableNumV2(me, v2("scale", 50, memoryInfo=hardware(0))) == 4


def test_a_v2_group_takes_its_first_option_that_fits(me):
    apart = [("zip:zip_1", virtual(7), 0, 100), ("zip:zip_1", virtual(3), 0, 100)]
    wrong_bank = [("scale:scale_1", 0, hardware(1), 10)]
    pinned = [("scale:scale_2", hardware(1), hardware(1), 60)]
    assert xrm.xrmUdfCuGroupDeclareV2(me, group_v2(apart, wrong_bank, pinned), "g") == 0
    group, out = xrm.xrmCuGroupPropertyV2("g"), xrm.xrmCuGroupResourceV2()
    assert xrm.xrmCheckCuGroupAvailableNumV2(me, group) == 2
    assert xrm.xrmCheckCuGroupAvailableNum(me, xrm.xrmCuGroupProperty("g")) == -2
    for expected in [(0, 2), (1, 2)], [(1, 1)]:
        assert xrm.xrmCuGroupAllocV2(me, group, out) == 0
        assert list(map(place, out.cuResources[: out.cuNum])) == expected
    assert xrm.xrmCuGroupAllocV2(me, group, out) == xrm.XRM_ERROR_NO_KERNEL
    assert xrm.xrmCuGroupReleaseV2(me, out)
    assert percents() == [[0, 0, 100], [0, 0, 100]]


def test_a_v2_group_draws_on_its_pool(me):
    pool = reserve(me, v2("zip", 40, deviceInfo=hardware(1)))
    xrm.xrmUdfCuGroupDeclareV2(me, group_v2([("zip:zip_1", 0, 0, 20)]), "g")
    assert xrm.xrmCheckCuGroupAvailableNumV2(me, xrm.xrmCuGroupPropertyV2("g", pool)) == 2


@pytest.mark.parametrize("policy", [MOST, LEAST])
def test_a_channel_chosen_by_policy_blocks_exclusivity_and_is_recycled(me, policy):
    other = connect()
    alloc(other, "scale", 10, policyInfo=policy)
    assert alloc(me, "zip", 10, devExcl=True, deviceInfo=hardware(0)) == xrm.XRM_ERROR_NO_DEV
    xrm.xrmDestroyContext(other)
    assert percents() == FREE


def test_devices_are_ranked_by_their_true_load_after_a_context_has_gone(me):
    alloc(me, "zip", 50)
    xrm.xrmDestroyContext(connect())
    assert alloc(me, "scale", 10, policyInfo=DEVICE_LEAST).deviceId == 1
    assert alloc(me, "scale", 10, policyInfo=DEVICE_MOST).deviceId == 0


def test_a_failed_search_does_not_hinder_anothers_exclusivity(me):
    assert alloc(me, "absent", 10, policyInfo=DEVICE_MOST) == -4
    assert xrm.xrmCuAllocLeastUsedFromDev(me, 0, v1("absent", 10), xrm.xrmCuResource()) == -4
    assert alloc(connect(), "zip", 10, devExcl=True).deviceId == 0


def test_a_failed_exclusive_request_leaves_the_device_shared(me):
    alloc(me, "zip", 60)
    assert alloc(me, "zip", 60, devExcl=True, deviceInfo=hardware(0)) == -4
    wanted = list_v1(v1("zip", 10, devExcl=True), v1("absent", 10))
    assert xrm.xrmCuListAlloc(me, wanted, xrm.xrmCuListResource()) == -4
    assert alloc(connect(), "scale", 10).deviceId == 0


def test_policies_in_a_pool_compare_what_is_drawn(me):
    pool = reserve(me, v2("scale", 50), v2("scale", 90))
    assert place(alloc(me, "scale", 20, poolId=pool)) == (0, 0)
    assert place(alloc(me, "scale", 5, poolId=pool, policyInfo=LEAST)) == (0, 1)
    assert place(alloc(me, "scale", 5, poolId=pool, policyInfo=MOST)) == (0, 0)


def test_least_used_can_draw_on_a_fully_reserved_cu(me):
    wanted = v1("zip", 50, poolId=reserve(me, v2("zip", 100)))
    results = [xrm.xrmCuAllocLeastUsedFromDev(me, 0, wanted, xrm.xrmCuResource()) for _ in "123"]
    assert results == [0, 0, -4]


def test_all_cus_of_a_load_are_recycled_after_one_was_released(me):
    other, out = connect(), xrm.xrmCuListResource()
    assert xrm.xrmLoadAndAllCuAlloc(other, "a.xclbin", out) == 0
    assert xrm.xrmCuRelease(other, out.cuResources[0])
    xrm.xrmDestroyContext(other)
    assert percents() == FREE


def test_a_release_with_a_bad_load_is_refused(me):
    resource = alloc(me, "zip", 30)
    resource.channelLoad = 101
    assert xrm.xrmCuReleaseV2(me, resource) is False
    assert percents()[0] == [0, 0, 30]


def test_a_bad_reservation_gives_0(me):
    assert xrm.xrmCuPoolReserve(me, None) == xrm.xrmCuPoolReserve(me, xrm.xrmCuPoolProperty()) == 0
    assert reserve(me, v2("zip", 1), copies=9) == reserve(None, v2("zip", 1)) == 0


def test_a_pool_keeps_its_first_copy_when_the_second_moves_on(me):
    wanted = xrm.xrmCuPoolProperty(list_v1(v1("scale", 30), v1("zip", 60), same=True), 2)
    assert xrm.xrmCuPoolReserve(me, wanted) == 1
    assert percents() == [[30, 0, 60], [30, 0, 60]]


def test_a_reservation_with_a_virtual_index_tries_the_next_device(me):
    alloc(me, "zip", 100)
    assert reserve(me, v2("scale", 30, deviceInfo=virtual(0)), v2("zip", 30, deviceInfo=virtual(0)))
    assert percents() == [[0, 0, 100], [30, 0, 30]]


def test_anothers_exclusive_device_cannot_be_reserved(me):
    alloc(connect(), "zip", 10, devExcl=True)
    assert reserve(me, v2("scale", 10, deviceInfo=hardware(0))) == 0


def test_a_refused_relinquish_frees_nothing(me):
    pool = reserve(me, v2("scale", 40), v2("zip", 40))
    alloc(me, "zip", 10, poolId=pool)
    assert xrm.xrmCuPoolRelinquish(me, pool) is False
    assert percents()[0] == [40, 0, 40]


def test_loading_a_missing_file_anywhere_unloads_nothing(me):
    assert xrm.xrmLoadOneDevice(me, -1, "missing.xclbin") == xrm.XRM_ERROR
    assert percents() == FREE


@pytest.mark.parametrize("function", [xrm.xrmCuAllocWithLoad, xrm.xrmCuAllocLeastUsedWithLoad])
def test_loading_on_demand_draws_on_the_pool(me, function):
    pool, out = reserve(me, v2("zip", 100, deviceInfo=hardware(1))), xrm.xrmCuResource()
    assert function(me, v1("zip", 30, poolId=pool), "a.xclbin", out) == 0
    assert (place(out), out.poolId, percents()[0]) == ((1, 2), pool, [0, 0, 0])


def test_a_reservation_query_lists_up_to_128_cus():
    with fpgas(3, loaded=0) as (_, me):
        for device in range(3):
            xrm.xrmLoadOneDevice(me, device, "b.xclbin")
        out = xrm.xrmCuPoolResource()
        for count, status in (2, 0), (3, xrm.XRM_ERROR):
            devices = xrm.xrmDeviceIdListPropertyV2([0, 1, 2], count)
            wanted = xrm.xrmCuPoolPropertyV2(deviceIdListProp=devices)
            pool = xrm.xrmCuPoolReserveV2(me, wanted, xrm.xrmCuPoolResInforV2())
            assert (xrm.xrmReservationQuery(me, pool, out), out.cuNum) == (status, 120)
            assert xrm.xrmCuPoolRelinquish(me, pool)


def test_an_allocation_query_gives_64_bit_values(me):
    resource, out = alloc(me, "scale", 10, memoryInfo=hardware(1)), xrm.xrmCuListResourceV2()
    xrm.xrmAllocationQueryV2(me, xrm.xrmAllocationQueryInfoV2(resource.allocServiceId), out)
    assert out.cuResources == [resource]
    assert (resource.membankSize, resource.membankBaseAddr) == (1 << 33, 1 << 40)


def test_blocking_calls_do_not_wait_for_what_cannot_come(me):
    for second, status in (v1("absent", 10), -4), (v1("zip", 0), -2):
        wanted = list_v1(v1("zip", 10), second)
        assert xrm.xrmCuListBlockingAlloc(me, wanted, 0, xrm.xrmCuListResource()) == status
    xrm.xrmUdfCuGroupDeclare(me, group_v1(["zip:zip_1", "absent:absent_1"]), "g")
    group, out = xrm.xrmCuGroupProperty("g"), xrm.xrmCuGroupResource()
    assert xrm.xrmCuGroupBlockingAlloc(me, group, 0, out) == -4


def test_counts_and_ids_past_their_limits_are_refused(me):
    for declare, group, most in (
        (xrm.xrmUdfCuGroupDeclare, group_v1(["zip:zip_1"]), 32),
        (xrm.xrmUdfCuGroupDeclareV2, group_v2([("zip:zip_1", 0, 0, 1)]), 64),
    ):
        assert [declare(me, group, f"g{n}") for n in range(most + 1)] == [0] * most + [-2]
    xrm.xrmUdfCuGroupUndeclare(me, "g0")
    assert xrm.xrmUdfCuGroupDeclare(me, group_v1(["zip:zip_1"] * 17), "long") == -2
    for device, cu in (2, 0), (0, 3):
        past = xrm.xrmCuResource(deviceId=device, cuId=cu, allocServiceId=1, channelLoad=1)
        assert xrm.xrmCuRelease(me, past) is False
        assert xrm.xrmCuCheckStatus(me, past, xrm.xrmCuStat()) == -2
    wanted = xrm.xrmCuPoolPropertyV2(deviceIdListProp=xrm.xrmDeviceIdListPropertyV2([2], 1))
    assert xrm.xrmCuPoolReserveV2(me, wanted, xrm.xrmCuPoolResInforV2()) == 0


def test_devices_are_present_before_any_is_loaded():
    with fpgas(loaded=0) as (_, me):
        assert alloc(me, "zip", 10, deviceInfo=hardware(1)) == xrm.XRM_ERROR_NO_DEV
        assert alloc(me, "zip", 10, deviceInfo=hardware(2)) == xrm.XRM_ERROR_INVALID
