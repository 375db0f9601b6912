"""Time, processes, structs and the hardware under XRM. A call is 1 us, and a request 124 us."""

import copy
import json
from pathlib import Path

import pytest

from cyclebed import Testbed
from cyclebed.devices.fpga.images import read_xclbin
from cyclebed.runtimes import xrm
from cyclebed.runtimes.xrm.wants import Want
from cyclebed.sim.errors import Deadlock
from tests.runtimes.test_xrm_helpers import (
    alloc,
    connect,
    daemon,
    fpgas,
    group_v1,
    list_v1,
    percents,
    reserve,
    v1,
    v2,
)

LOAD_US = 8_000_000


def stopwatch(bed):
    start = bed.env.now
    return lambda: (bed.env.now - start) / bed.ticks("1 us")


def test_one_client_makes_4000_pairs_a_second():
    with fpgas() as (bed, me):
        elapsed_us = stopwatch(bed)
        assert xrm.xrmCuRelease(me, alloc(me, "zip", 10))
        assert elapsed_us() == 1e6 / 4000


def test_a_load_stalls_those_in_line_and_those_who_come_later():
    with fpgas(loaded=0) as (bed, me):
        elapsed_us = stopwatch(bed)

        def after(delay, function, *args):
            bed.sleep(delay)
            function(me, *args)
            return elapsed_us()

        threads = [
            bed.spawn(after, 0, xrm.xrmLoadOneDevice, 0, "a.xclbin"),
            bed.spawn(after, "10 us", xrm.xrmIsDaemonRunning),
            bed.spawn(after, "1 s", xrm.xrmLoadOneDevice, 1, "a.xclbin"),
            bed.spawn(after, "2 s", xrm.xrmIsDaemonRunning),
        ]
        ends = [125 + LOAD_US, 249 + LOAD_US, 373 + 2 * LOAD_US, 497 + 2 * LOAD_US]
        assert list(map(bed.join, threads)) == ends


def test_requests_without_threads_are_served_in_order_and_stalled_too():
    with fpgas(loaded=0) as (bed, _):
        elapsed_us, served, xrmd = stopwatch(bed), [], daemon()
        xrmd.request(lambda: xrmd.load(0, "a.xclbin"))
        xrmd.request(
            lambda: served.append((elapsed_us(), xrmd.load(1, "b.xclbin", instantly=True)))
        )
        xrmd.request(lambda: served.append(elapsed_us()))
        bed.sleep("9 s")
        assert served == [(248 + LOAD_US, 1), 372 + LOAD_US]
        (channel,) = xrmd.allocator.allocate(xrmd.connect(), [Want("add", load=250_000)])
        assert (channel.cu.device.id, channel.cu.unit.reserved) == (1, 0.25)


@pytest.mark.parametrize("device", [0, -1])
def test_loading_the_same_xclbin_again_costs_only_the_call(device):
    with fpgas(1) as (bed, me):
        elapsed_us = stopwatch(bed)
        assert (xrm.xrmLoadOneDevice(me, device, "a.xclbin"), elapsed_us()) == (0, 125)


def test_a_load_on_demand_takes_its_time_even_if_the_kernel_is_not_in_it():
    with fpgas(loaded=0) as (bed, me):
        elapsed_us = stopwatch(bed)
        assert xrm.xrmCuAllocWithLoad(me, v1("add", 1), "a.xclbin", xrm.xrmCuResource()) == -4
        assert elapsed_us() == 125 + LOAD_US


def test_a_file_that_has_changed_is_read_again():
    with fpgas(1) as (_, me):
        Path("a.xclbin").write_text(json.dumps({"cus": [{"kernelName": "new"}]}))
        assert xrm.xrmLoadOneDevice(me, -1, "a.xclbin") == 0
        assert alloc(me, "new", 1).cuName == "new:new_1"


def test_an_xclbin_for_another_card_is_refused_with_the_reason(tmp_path):
    design = {"banks": [{"tag": "HBM[0]", "sizeKB": 1}], "cus": [{"kernelName": "k", "bank": 0}]}
    (file := tmp_path / "hbm.xclbin").write_text(json.dumps(design))
    with Testbed("alveo-u250") as bed:
        assert xrm.xrmLoadOneDevice(connect(), 0, str(file)) == xrm.XRM_ERROR
        assert "HBM[0]" in bed.last_failure.reason
        assert percents() == [[]]


def test_a_device_that_something_else_holds_keeps_its_image():
    with fpgas(loaded=0) as (bed, me):
        device = daemon().allocator.devices[0].hardware
        device.load(read_xclbin("a.xclbin"), instantly=True)
        device.holders.add("a buffer")
        assert xrm.xrmLoadOneDevice(me, 0, "b.xclbin") == xrm.XRM_ERROR
        assert [xrm.xrmLoadOneDevice(me, -1, "b.xclbin") for _ in "12"] == [1, 1]
        elapsed_us = stopwatch(bed)
        assert (xrm.xrmLoadOneDevice(me, 0, "a.xclbin"), elapsed_us()) == (0, 125)
        assert xrm.xrmUnloadOneDevice(me, 0) == xrm.xrmDisableOneDevice(me, 0) == -33
        device.holders.remove("a buffer")
        assert xrm.xrmUnloadOneDevice(me, 0) == 0
        assert (device.image, device.holders) == (None, set())


BLOCKING = {
    "one": lambda me, us: xrm.xrmCuBlockingAlloc(me, v1("zip", 100), us, xrm.xrmCuResource()),
    "list": lambda me, us: xrm.xrmCuListBlockingAlloc(
        me, list_v1(v1("scale", 5), v1("zip", 100), same=True), us, xrm.xrmCuListResource()
    ),
    "group": lambda me, us: xrm.xrmCuGroupBlockingAlloc(
        me, xrm.xrmCuGroupProperty("g"), us, xrm.xrmCuGroupResource()
    ),
}


@pytest.mark.parametrize("form", BLOCKING)
def test_a_blocking_call_succeeds_at_its_first_attempt_after_the_release(form):
    with fpgas(1) as (bed, me):
        xrm.xrmUdfCuGroupDeclare(me, group_v1(["absent:absent_1"], ["zip:zip_1"]), "g")
        held, elapsed_us = alloc(me, "zip", 100), stopwatch(bed)
        waiter = bed.spawn(BLOCKING[form], me, 10_000)
        bed.sleep("25 ms")
        xrm.xrmCuRelease(me, held)
        assert bed.join(waiter) == 0
        # One call to see that the CU exists, then attempts at about 0, 10, 20 and 30 ms.
        assert elapsed_us() == 125 + 4 * (125 + 10_000)


def test_spinning_lets_time_pass_even_if_the_daemon_takes_none():
    with fpgas(1, set={"xrm.request": "0 us"}) as (bed, me):
        held, waiter = alloc(me, "zip", 100), bed.spawn(BLOCKING["one"], me, 0)
        bed.sleep("1 ms")
        xrm.xrmCuRelease(me, held)
        assert bed.join(waiter) == 0


@pytest.mark.parametrize(("waiters", "limit"), [(1, None), (2, "9 s")])
def test_an_endless_wait_is_reported_with_what_is_wanted(waiters, limit):
    with fpgas(1, time_limit=limit) as (bed, me):
        alloc(me, "zip", 1)
        threads = [bed.spawn(BLOCKING["one"], me, 100_000) for _ in range(waiters)]
        with pytest.raises(Deadlock, match="in xrmCuBlockingAlloc for 100% of 'zip'"):
            bed.join(threads[0])


def test_a_process_that_dies_gives_back_its_channels_pools_and_devices():
    def client():
        context = connect()
        reserve(context, v2("scale", 40))
        alloc(context, "zip", 100, devExcl=True)
        assert percents() == [[40, 0, 100]]
        raise OSError

    with fpgas(1) as (bed, me):
        with pytest.raises(OSError):  # noqa: PT011
            bed.join(bed.spawn_process(client))
        assert xrm.xrmCheckCuAvailableNum(me, v1("scale", 100)) == 2
        assert percents() == [[0, 0, 0]]


def test_a_context_is_invalid_once_destroyed_and_in_another_process():
    with fpgas() as (bed, me):
        assert bed.join(bed.spawn_process(alloc, me, "zip", 1)) == xrm.XRM_ERROR_INVALID
        destroyer, late = bed.spawn(xrm.xrmDestroyContext, me), bed.spawn(alloc, me, "zip", 1)
        assert (bed.join(destroyer), bed.join(late)) == (0, xrm.XRM_ERROR_INVALID)
        assert (xrm.xrmDestroyContext(me), xrm.xrmIsDaemonRunning(me)) == (-2, False)


def test_there_is_no_daemon_without_an_fpga():
    with Testbed("inf2.xlarge") as bed:
        assert connect() is None
        assert "no FPGA" in bed.last_failure.reason
        assert alloc(None, "zip", 1) == xrm.XRM_ERROR_INVALID


def test_a_cu_has_1000_channels_and_1000_reservations():
    with fpgas(1) as (_, me):
        millionth = v1("zip", 1 << 8)
        assert xrm.xrmCheckCuAvailableNum(me, millionth) == 1000
        pool = xrm.xrmCuPoolProperty(list_v1(millionth), 1)
        assert xrm.xrmCheckCuPoolAvailableNum(me, pool) == 1000


def test_a_u30_device_has_32_soft_decoders_from_cu_6():
    with Testbed("vt1.3xlarge"):
        me = connect()
        assert [xrm.xrmLoadOneDevice(me, -1, "transcode.xclbin") for _ in "12"] == [0, 1]
        taken = [alloc(me, "kernel_vcu_decoder", 100) for _ in range(64)]
        assert [(r.deviceId, r.cuId) for r in taken] == [
            (device, cu) for device in (0, 1) for cu in range(6, 38)
        ]
        assert {r.cuType for r in taken} == {xrm.XRM_CU_SOFTKERNEL}
        assert alloc(me, "kernel_vcu_decoder", 100) == xrm.XRM_ERROR_NO_KERNEL


def test_an_array_reaches_its_c_length_from_a_short_list():
    prop = xrm.xrmCuListProperty([v1("zip", 1)])
    prop.cuProps[15].kernelName = "last"
    prop = copy.deepcopy(prop)
    assert [prop.cuProps[i].kernelName for i in (0, 1, 15)] == ["zip", "", "last"]
    with pytest.raises(IndexError):
        prop.cuProps[16]
    with pytest.raises(AttributeError, match="cuNumber"):
        prop.cuNumber = 1


def test_the_headers_names_are_exported():
    structs = """AllocationQueryInfo CuGroupProperty CuGroupResource CuListProperty CuListResource
        CuPoolProperty CuPoolResource CuProperty CuResource UdfCuGroupProperty UdfCuListProperty
        UdfCuProperty"""
    others = """CuListResInforV2 CuPoolResInforV2 CuResInforV2 CuStat DeviceIdListPropertyV2
        DeviceListResInforV2 PluginData PluginFuncParam ReservationQueryInfoV2"""
    names = [name + v for name in structs.split() for v in ("", "V2")] + others.split()
    for name in names:
        assert getattr(xrm, f"xrm{name}")() == getattr(xrm, f"xrm{name}")()
    names += ["Context", "CuType", "LogLevelType", "PluginFuncType", "ApiVersionType"]
    assert {f"xrm{name}" for name in names} <= set(xrm.__all__)
    assert all(hasattr(xrm, name) for name in xrm.__all__)
    assert xrm.XRM_POLICY_INFO_CONSTRAINT_TYPE_MOST_USED_FIRST == 1
    assert xrm.XRM_POLICY_INFO_CONSTRAINT_TYPE_CU_LEAST_USED_FIRST == 2
    assert (xrm.XRM_LOAD_GRANULARIY_1000000_MASK, xrm.XRM_LOG_DEBUG) == (0xFFFFF, 7)


@pytest.mark.parametrize("field", ["requestLoad", "poolId", "deviceInfo"])
def test_a_struct_field_that_is_no_integer_is_named(field):
    prop = xrm.xrmCuPropertyV2(**{"kernelName": "zip", "requestLoad": 50, field: 50.0})
    with Testbed("generic-fpga"), pytest.raises(TypeError, match=f"{field} .* must be int"):
        xrm.xrmCuAllocV2(xrm.xrmCreateContext(1), prop, xrm.xrmCuResourceV2())
