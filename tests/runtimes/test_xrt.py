"""XRT's calls: what they do to bytes, what they take in time, and how they fail."""

import errno
import json
from pathlib import Path

import numpy as np
import pytest

from cyclebed import Ref, Testbed
from cyclebed.devices.fpga.images import read_xclbin
from cyclebed.runtimes import xrt
from cyclebed.sim.errors import InputError
from cyclebed.sim.threads import current_thread

KIB, MIB, GIB = 2**10, 2**20, 2**30
TO, FROM = xrt.XCL_BO_SYNC_BO_TO_DEVICE, xrt.XCL_BO_SYNC_BO_FROM_DEVICE
COMPLETED = xrt.ERT_CMD_STATE_COMPLETED
CYCLES_PER_MS = 300_000
CUS = [
    {"kernelName": "vadd", "bank": [0, 0, 1]},
    {"kernelName": "idle", "count": 3},
    {"kernelName": "sum", "instanceName": "left", "bank": 0},
    {"kernelName": "sum", "instanceName": "right", "bank": 1},
    {"kernelName": "soft", "cuType": 2},
]


def describe(cus=CUS, memory="DDR", banks=4, file="design.json"):
    entries = [
        {"tag": f"{memory}[{index}]", "sizeKB": MIB, "baseAddr": index << 36}
        for index in range(banks)
    ]
    Path(file).write_text(json.dumps({"banks": entries, "cus": cus}))
    return file


def load(file="design.json", index=0):
    device = xrt.xrtDeviceOpen(index)
    assert xrt.xrtDeviceLoadXclbinFile(device, file) == 0
    return device


def open_kernel(device, name, how=xrt.xrtPLKernelOpen):
    xrt.xrtDeviceGetXclbinUUID(device, uuid := Ref())
    return how(device, uuid.value, name)


def timed(bed, function, *args):
    start = bed.now
    function(*args)
    return bed.now - start


def run_all(*calls):
    """Start each (kernel, *arguments), and wait for them all."""
    runs = [xrt.xrtKernelRun(*call) for call in calls]
    assert {xrt.xrtRunWait(run) for run in runs} == {COMPLETED}


def failed(bed, status, words):
    assert bed.last_failure.status == status
    assert words in bed.last_failure.reason
    return True


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def bed():
    with Testbed("alveo-u250", set={"devices": 2}) as bed:
        bed.set_kernel("idle", lambda cycles=0: cycles)
        yield bed


@pytest.fixture
def device(bed):
    return load(describe())


def test_a_vector_addition(bed, device):
    def vadd(a, b, total, length):
        a, b, total = (np.frombuffer(each, np.int32, length) for each in (a, b, total))
        total[:] = a + b
        return length

    bed.set_kernel("vadd", vadd)
    kernel, numbers = open_kernel(device, "vadd"), np.arange(1000, dtype=np.int32)
    assert [xrt.xrtKernelArgGroupId(kernel, index) for index in range(3)] == [0, 0, 1]
    a = xrt.xrtBOAllocUserPtr(device, numbers, 4000, 0, 0)
    b, total = xrt.xrtBOAlloc(device, 4000, 0, 0), xrt.xrtBOAlloc(device, 4000, 0, 1)
    assert xrt.xrtBOWrite(b, numbers * 2, 4000, 0) == 0
    assert xrt.xrtBOSync(a, TO, 4000, 0) == xrt.xrtBOSync(b, TO, 4000, 0) == 0
    run_all((kernel, a, b, total, np.int32(1000)))

    mapped = np.frombuffer(xrt.xrtBOMap(total), np.int32)
    assert not mapped.any()
    xrt.xrtBOSync(total, FROM, 8, 40)
    assert list(mapped[9:13]) == [0, 30, 33, 0]
    xrt.xrtBOSync(total, FROM, 4000, 0)
    assert xrt.xrtBORead(total, result := np.empty(999, np.int32), 3996, 4) == 0
    assert (result == 3 * numbers[1:]).all()
    assert bed.last_failure is None


def test_synced_bytes_arrive_when_the_copy_ends(bed, device):
    buffer = xrt.xrtBOAlloc(device, MIB, 0, 0)
    (mapped := xrt.xrtBOMap(buffer))[0] = 7
    copy = bed.spawn(xrt.xrtBOSync, buffer, FROM, MIB, 0)
    bed.sleep("50 us")
    assert mapped[0] == 7
    assert (bed.join(copy), mapped[0]) == (0, 0)


def test_host_copies_take_a_cores_time(bed, device):
    buffer = xrt.xrtBOAlloc(device, MIB, 0, 0)
    for copy in (xrt.xrtBOWrite, xrt.xrtBORead):
        assert timed(bed, copy, buffer, bytearray(MIB), MIB, 0) == pytest.approx(MIB / 8e9 + 1e-6)


def test_buffers_fill_their_own_bank_at_addresses_that_do_not_overlap(bed, device):
    sizes = [100, 8 * GIB, 8 * GIB - 4096]
    buffers = [xrt.xrtBOAlloc(device, size, 0, 1) for size in sizes]
    assert [xrt.xrtBOSize(each) for each in buffers] == sizes
    assert [xrt.xrtBOAddress(each) - (1 << 36) for each in buffers] == [0, 4096, 8 * GIB + 4096]
    assert xrt.xrtBOAlloc(device, MIB, 0, 1) is None
    assert failed(bed, "ENOMEM", "DDR[1]")
    assert xrt.xrtBOAlloc(device, MIB, 0, 0)
    xrt.xrtBOFree(buffers[1])
    assert xrt.xrtBOAddress(xrt.xrtBOAlloc(device, MIB, 0, 1)) == (1 << 36) + 4096


@pytest.mark.parametrize(
    ("size", "to_card", "from_card"),  # MB/s on a U200: Vitis_Accel_Examples, host_global_bandwidth
    [
        (64, 4.70, 4.92),
        (KIB, 68.5, 76.5),
        (4 * KIB, 295, 314),
        (16 * KIB, 1169, 1115),
        (MIB, 6620, 10072),
        (16 * MIB, 7234, 11456),
        (512 * MIB, 7452, 12129),
    ],
)
def test_dma_follows_the_published_curve(size, to_card, from_card):
    large = {"pcie.bandwidth": "7452 MB/s", "pcie.return_factor": 12129 / 7452}
    with Testbed("alveo-u250", set=large) as bed:
        buffer = xrt.xrtBOAlloc(load(describe()), size, 0, 0)
        rates = [size / 1e6 / timed(bed, xrt.xrtBOSync, buffer, way, size, 0) for way in (TO, FROM)]
    assert rates == pytest.approx([to_card, from_card], rel=0.15)


def test_a_launch_takes_the_documented_30_to_60_us(bed, device):
    assert 30e-6 < timed(bed, run_all, (open_kernel(device, "idle"),)) < 60e-6


@pytest.mark.parametrize(("card", "published"), [("alveo-u250", 359_184), ("alveo-u50", 482_479)])
def test_empty_runs_follow_each_other_at_the_published_rate(card, published):
    with Testbed(card) as bed:
        kernel = open_kernel(load(describe([{"kernelName": "idle"}])), "idle")
        rate = 2000 / timed(bed, run_all, *[(kernel,)] * 2000)
    assert rate == pytest.approx(published, rel=0.02)


@pytest.mark.parametrize(
    ("name", "ms"),
    [("idle", 20), ("idle:{idle_1, idle_3}", 30), ("idle:{idle_2}", 60), ("idle:idle_2", 60)],
)
def test_runs_spread_over_the_cus_that_were_opened(bed, device, name, ms):
    calls = [(open_kernel(device, name), 10 * CYCLES_PER_MS)] * 6
    assert timed(bed, run_all, *calls) == pytest.approx(ms / 1000, rel=0.01)


def test_two_processes_take_turns_on_one_cu(bed, device):
    def client():
        kernel = open_kernel(load(), "idle:idle_1")
        return [timed(bed, run_all, (kernel, 10 * CYCLES_PER_MS)) for _ in range(3)]

    first, second = (bed.join(each) for each in [bed.spawn_process(client) for _ in range(2)])
    assert first + second == pytest.approx([0.01] + [0.02] * 5, rel=0.01)


def test_a_run_goes_to_the_cu_that_reaches_its_buffer(bed, device):
    bed.set_kernel("sum", lambda _: 10 * CYCLES_PER_MS)
    kernel = open_kernel(device, "sum")
    left, right = ((kernel, xrt.xrtBOAlloc(device, 64, 0, bank)) for bank in (0, 1))
    assert timed(bed, run_all, left, right) == pytest.approx(0.01, rel=0.01)
    assert timed(bed, run_all, right, right) == pytest.approx(0.02, rel=0.01)


def hbm_gb_per_s(card, layout):
    """With one CU for each list of channels."""
    cus = [{"kernelName": "k", "instanceName": f"k{n}", "bank": b} for n, b in enumerate(layout)]
    with Testbed(card) as bed:
        device, size = load(describe(cus, "HBM", 32)), 64 * MIB
        kernel = open_kernel(device, "k")
        calls = [(kernel, *(xrt.xrtBOAlloc(device, size, 0, b) for b in each)) for each in layout]
        return sum(map(len, layout)) * size / 1e9 / timed(bed, run_all, *calls)


@pytest.mark.parametrize(
    ("card", "cus", "published"), [("alveo-u280", 8, 421.3), ("alveo-u50", 3, 158.3)]
)
def test_cus_on_separate_hbm_channels_scale_as_published(card, cus, published):
    layout = [list(range(4 * cu, 4 * cu + 4)) for cu in range(cus)]
    assert hbm_gb_per_s(card, layout) == pytest.approx(published, rel=0.03)


@pytest.mark.parametrize("cus", [1, 4])
def test_cus_on_one_channel_share_its_13_27_gb_per_s(cus):
    assert hbm_gb_per_s("alveo-u280", [[0]] * cus) == pytest.approx(13.27, rel=0.02)


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [
        (None, 64 * MIB / 16974e6),
        (np.int64(CYCLES_PER_MS), 64 * MIB / 16974e6),
        (50.0 * CYCLES_PER_MS, 0.05),
        ({"bytes": {0: GIB}}, GIB / 16974e6),
        ({"cycles": 3 * CYCLES_PER_MS, "bytes": {0: 0}}, 0.003),
    ],
)
def test_a_run_lasts_the_longer_of_its_cycles_and_its_traffic(bed, device, answer, seconds, caplog):
    bed.set_kernel("sum", lambda _: answer)
    call = (open_kernel(device, "sum"), xrt.xrtBOAlloc(device, 64 * MIB, 0, 0))
    assert timed(bed, run_all, call) == pytest.approx(seconds, abs=60e-6)
    assert not caplog.records


def test_a_kernel_without_a_function_gets_one_warning(bed, device, caplog):
    run_all(*[(open_kernel(device, "sum"), xrt.xrtBOAlloc(device, 64, 0, 0))] * 2)
    (record,) = caplog.records
    assert "set_kernel('sum'" in record.getMessage()


def test_a_real_design_runs_at_its_own_clock_and_port_width(shared_data):
    with Testbed("f1.2xlarge") as bed:
        device = load(shared_data / "xclbins" / "f1_fir_streaming.xclbin")
        mover, buffer = open_kernel(device, "krnl_mm2s"), xrt.xrtBOAlloc(device, 10**8, 0, 0)
        sink = open_kernel(device, "krnl_s2mm"), xrt.xrtBOAlloc(device, 10**8, 0, 2), None, 0
        seconds = timed(bed, run_all, (mover, buffer, None, 0), sink)
        # The writer sets the pace: its port rests for 4.19 cycles after each burst of 16.
        assert seconds == pytest.approx(10**8 / (4 * 250e6) * (16 + 4.19) / 16, rel=0.01)
        assert xrt.xrtKernelArgGroupId(mover, 1) == -errno.EINVAL  # a stream
        assert xrt.xrtKernelRun(open_kernel(device, "krnl_fir")) is None
        assert failed(bed, "EINVAL", "free-running")


def test_the_life_of_a_run(bed, device):
    run = xrt.xrtRunOpen(open_kernel(device, "idle"))
    assert xrt.xrtRunState(run) == xrt.ERT_CMD_STATE_NEW == 1
    assert xrt.xrtRunWait(run) == xrt.ERT_CMD_STATE_ABORT == 6
    assert xrt.xrtRunSetArg(run, 0, 5 * CYCLES_PER_MS) == 0
    for _ in range(2):
        assert [xrt.xrtRunStart(run), xrt.xrtRunStart(run)] == [0, -errno.EBUSY]
        assert xrt.xrtRunWaitFor(run, 4) == xrt.ERT_CMD_STATE_TIMEOUT == 8
        assert xrt.xrtRunState(run) == xrt.ERT_CMD_STATE_RUNNING == 3
        assert xrt.xrtRunWaitFor(run, 0) == xrt.xrtRunState(run) == COMPLETED == 4
    assert [xrt.xrtRunClose(run), xrt.xrtRunClose(run)] == [0, -errno.EINVAL]


@pytest.mark.parametrize(
    "answer",
    ["9", -1, True, float("nan"), 1e300, {"cycle": 1}, {"bytes": 8}, {"bytes": {1: 8}}, KeyError()],
)
def test_a_fault_in_a_kernels_function_reaches_the_caller_and_wedges_nothing(bed, device, answer):
    def function(_):
        if isinstance(answer, Exception):
            raise answer
        return answer

    run = xrt.xrtRunOpen(open_kernel(device, "sum"))
    xrt.xrtRunSetArg(run, 0, xrt.xrtBOAlloc(device, 64, 0, 0))
    bed.set_kernel("sum", function)
    with pytest.raises(KeyError if isinstance(answer, Exception) else InputError):
        xrt.xrtRunStart(run)
    bed.set_kernel("sum", lambda _: 1)
    assert (xrt.xrtRunStart(run), xrt.xrtRunWait(run)) == (0, COMPLETED)


def test_loading_takes_8_s_unless_the_image_is_there_and_others_wait_for_it(bed):
    loader = bed.spawn_process(load, describe())
    bed.sleep("1 s")
    assert xrt.xrtBOAlloc(xrt.xrtDeviceOpen(0), 64, 0, 0)
    assert bed.now == pytest.approx(8, abs=1e-4)
    bed.join(loader)
    assert timed(bed, load) < 1e-4


@pytest.mark.parametrize(
    ("hold", "release"),
    [
        (lambda device: open_kernel(device, "idle"), xrt.xrtKernelClose),
        (lambda device: xrt.xrtBOAlloc(device, 64, 0, 0), xrt.xrtBOFree),
    ],
)
def test_an_image_in_use_is_not_replaced(bed, device, hold, release):
    held, other = hold(device), describe(CUS[:1], file="other.json")
    assert xrt.xrtDeviceLoadXclbinFile(device, other) == -errno.EBUSY
    assert xrt.xrtDeviceLoadXclbinFile(device, "design.json") == 0
    assert release(held) == xrt.xrtDeviceLoadXclbinFile(device, other) == 0


def test_an_image_that_a_resource_manager_loaded_can_be_used(bed):
    fpga, image = current_thread().process.machine.devices[1], read_xclbin(describe())
    fpga.load(image)
    run_all((xrt.xrtPLKernelOpen(xrt.xrtDeviceOpen(1), image.uuid, "idle:idle_2"),))
    assert bed.now == pytest.approx(8, abs=1e-3)


def test_a_process_releases_all_when_it_ends_and_its_runs_finish(bed, device):
    def client():
        own = load()
        kernel = open_kernel(own, "idle", xrt.xrtPLKernelOpenExclusive)
        return xrt.xrtBOAlloc(own, 16 * GIB, 0, 0), xrt.xrtKernelRun(kernel, CYCLES_PER_MS)

    assert all(bed.join(bed.spawn_process(client)))
    assert xrt.xrtBOFree(xrt.xrtBOAlloc(device, 16 * GIB, 0, 0)) == 0
    assert xrt.xrtKernelClose(open_kernel(device, "idle")) == 0
    other = describe(CUS[:1], file="other.json")
    assert xrt.xrtDeviceLoadXclbinFile(device, other) == -errno.EBUSY
    bed.sleep("2 ms")
    assert xrt.xrtDeviceLoadXclbinFile(device, other) == 0


def test_an_exclusive_cu_is_closed_to_other_processes(bed, device):
    def can_open(name, how=xrt.xrtPLKernelOpen):
        return bed.join(bed.spawn_process(lambda: bool(open_kernel(load(), name, how))))

    assert open_kernel(device, "idle:idle_1", xrt.xrtPLKernelOpenExclusive)
    assert open_kernel(device, "idle:idle_2")
    assert not can_open("idle")
    assert failed(bed, "EBUSY", "idle:idle_1")
    assert can_open("idle:idle_2")
    exclusive = [can_open(f"idle:idle_{n}", xrt.xrtPLKernelOpenExclusive) for n in (1, 2, 3)]
    assert exclusive == [False, False, True]


def test_released_and_foreign_handles_fail_cleanly(bed, device):
    kernel, buffer = open_kernel(device, "sum"), xrt.xrtBOAlloc(device, 64, 0, 0)
    assert bed.join(bed.spawn_process(xrt.xrtBOFree, buffer)) == -errno.EINVAL
    assert xrt.xrtRunSetArg(run := xrt.xrtRunOpen(kernel), 0, buffer) == 0
    assert xrt.xrtBOFree(buffer) == 0
    assert xrt.xrtRunStart(run) == xrt.xrtBOSync(buffer, TO, 1, 0) == -errno.EINVAL
    assert (xrt.xrtBOSize(buffer), xrt.xrtBOMap(buffer)) == (0, None)
    assert xrt.xrtBOAddress(None) == 2**64 - 1
    assert xrt.xrtKernelClose(kernel) == xrt.xrtDeviceClose(device) == 0
    assert xrt.xrtRunOpen(kernel) is xrt.xrtBOAlloc(device, 64, 0, 0) is None
    assert xrt.xrtRunStart(run) == -errno.EINVAL
    assert failed(bed, "EINVAL", "kernel sum, which has been released")


def small(device, bank=0):
    return xrt.xrtBOAlloc(device, 8, 0, bank)


def run_sum(device, *arguments, name="sum"):
    return xrt.xrtKernelRun(open_kernel(device, name), *arguments)


NO_HANDLE = [
    ("ENODEV", "no device 2", lambda d: xrt.xrtDeviceOpen(2)),
    ("EINVAL", "No xclbin is loaded", lambda d: small(xrt.xrtDeviceOpen(1))),
    ("EINVAL", "xclbinId is 0000", lambda d: xrt.xrtPLKernelOpen(d, bytes(16), "vadd")),
    ("ENOENT", "Did you mean 'vadd'", lambda d: open_kernel(d, "vad")),
    ("ENOENT", "no CU 'idle_4'", lambda d: open_kernel(d, "idle:{idle_1,idle_4}")),
    ("EINVAL", "0 (DDR[0]), 1 (DDR[1])", lambda d: small(d, 2)),
    ("EINVAL", "grp is -22", lambda d: small(d, -22)),
    ("EINVAL", "at least 1", lambda d: xrt.xrtBOAlloc(d, 0, 0, 0)),
    ("EOPNOTSUPP", "0x20000000", lambda d: xrt.xrtBOAlloc(d, 8, 1 << 29, 0)),
    ("EINVAL", "userptr has 4", lambda d: xrt.xrtBOAllocUserPtr(d, bytearray(4), 8, 0, 0)),
    ("EINVAL", "to DDR[0], not to DDR[1]", lambda d: run_sum(d, small(d, 1), name="sum:left")),
    ("EINVAL", "argument 1 to no memory", lambda d: run_sum(d, small(d), small(d))),
    ("EINVAL", "needs a buffer as argument 0", lambda d: run_sum(d, 5)),
    ("EINVAL", "is on device 1", lambda d: run_sum(d, small(load(index=1)))),
    ("EINVAL", "is a soft kernel", lambda d: run_sum(d, name="soft")),
]
ERRNO = [
    ("ENOENT", "absent.xclbin", lambda d: xrt.xrtDeviceLoadXclbinFile(d, "absent.xclbin")),
    ("EINVAL", "not an xclbin", lambda d: xrt.xrtDeviceLoadXclbinFile(d, __file__)),
    ("EINVAL", "0 HBM banks", lambda d: xrt.xrtDeviceLoadXclbinFile(d, describe(memory="HBM"))),
    ("EINVAL", "not connected", lambda d: xrt.xrtKernelArgGroupId(open_kernel(d, "vadd"), 3)),
    ("EINVAL", "8 bytes at offset 1", lambda d: xrt.xrtBOSync(small(d), TO, 8, 1)),
    ("EINVAL", "dir is 5", lambda d: xrt.xrtBOSync(small(d), 5, 8, 0)),
    ("EINVAL", "offset -1", lambda d: xrt.xrtBORead(small(d), bytearray(8), 1, -1)),
    ("EINVAL", "src has 2", lambda d: xrt.xrtBOWrite(small(d), b"ab", 8, 0)),
    ("EINVAL", "not -1", lambda d: xrt.xrtRunSetArg(xrt.xrtRunOpen(open_kernel(d, "sum")), -1, 0)),
]


@pytest.mark.parametrize(("status", "words", "call"), NO_HANDLE)
def test_failures_that_give_no_handle(bed, device, status, words, call):
    assert call(device) is None
    assert failed(bed, status, words)


@pytest.mark.parametrize(("status", "words", "call"), ERRNO)
def test_failures_that_give_a_negative_errno(bed, device, status, words, call):
    assert call(device) == -getattr(errno, status)
    assert failed(bed, status, words)


def test_reading_into_bytes_is_a_type_error(bed, device):
    with pytest.raises(TypeError, match="writable"):
        xrt.xrtBORead(small(device), bytes(8), 8, 0)


def test_a_machine_without_an_fpga_has_no_device():
    with Testbed("inf2.xlarge") as bed:
        assert xrt.xrtDeviceOpen(0) is None
        assert failed(bed, "ENODEV", "inf2.xlarge has no FPGA")
