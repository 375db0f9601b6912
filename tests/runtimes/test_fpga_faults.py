"""What host code sees of a device that fails, and of a daemon that restarts."""

import json
from functools import partial

import pytest

from cyclebed import Ref, Testbed
from cyclebed.runtimes import xrm, xrt
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.sim.threads import current_thread

EIO, TO_DEVICE = -5, xrt.XCL_BO_SYNC_BO_TO_DEVICE
WHOLE = xrm.xrmCuProperty("k", requestLoad=100)


@pytest.fixture
def design(tmp_path):
    described = {
        "banks": [{"tag": "DDR[0]", "sizeKB": 2**20}],
        "cus": [{"kernelName": "k", "bank": 0}],
    }
    (file := tmp_path / "k.json").write_text(json.dumps(described))
    return str(file)


def machine():
    return current_thread().process.machine


def soon(bed, action):
    bed.env.after(bed.ticks("1 ms"), action)


def open_kernel(design, size):
    device, uuid = xrt.xrtDeviceOpen(0), Ref()
    xrt.xrtDeviceLoadXclbinFile(device, design)
    xrt.xrtDeviceGetXclbinUUID(device, uuid)
    return xrt.xrtPLKernelOpen(device, uuid.value, "k"), xrt.xrtBOAlloc(device, size, 0, 0)


def test_runs_end_in_error_until_the_device_has_been_reconfigured(design):
    with Testbed("alveo-u250") as bed:
        bed.set_kernel("k", lambda _: 3e6)
        kernel, buffer = open_kernel(design, 4096)
        runs, health = (
            [xrt.xrtKernelRun(kernel, buffer) for _ in range(2)],
            machine().devices[0].health,
        )
        start = bed.now
        soon(bed, health.fail)
        assert [xrt.xrtRunWait(run) for run in runs] == [xrt.ERT_CMD_STATE_ERROR] * 2
        assert bed.now - start == pytest.approx(0.001, rel=0.01)
        assert xrt.xrtKernelRun(kernel, buffer) is None
        health.recover()
        bed.sleep("7.9 s")
        assert xrt.xrtRunStart(runs[0]) == EIO
        assert xrt.xrtRunState(runs[0]) == xrt.ERT_CMD_STATE_ERROR
        bed.sleep("0.1 s")
        assert xrt.xrtRunStart(runs[0]) == 0
        assert xrt.xrtRunWait(runs[0]) == xrt.ERT_CMD_STATE_COMPLETED


def test_a_copy_fails_with_its_device_whose_memory_is_wiped(design):
    with Testbed("alveo-u250") as bed:
        _, buffer = open_kernel(design, 10**8)
        xrt.xrtBOWrite(buffer, b"data", 4, 0)
        xrt.xrtBOSync(buffer, TO_DEVICE, 4, 0)
        soon(bed, (health := machine().devices[0].health).fail)
        assert xrt.xrtBOSync(buffer, TO_DEVICE, 10**8, 0) == EIO
        health.recover()
        bed.sleep("8 s")
        assert xrt.xrtBOSync(buffer, xrt.XCL_BO_SYNC_BO_FROM_DEVICE, 4, 0) == 0
        xrt.xrtBORead(buffer, found := bytearray(b"...."), 4, 0)
        assert found == bytes(4)


def test_xrm_hands_out_nothing_on_a_device_that_is_down(design):
    with Testbed("generic-fpga", set={"devices": 2}):
        context, taken = xrm.xrmCreateContext(1), xrm.xrmCuResource()
        xrm.xrmLoadOneDevice(context, 0, design)
        machine().devices[0].health.fail()
        assert xrm.xrmCuAlloc(context, WHOLE, taken) == xrm.XRM_ERROR_NO_KERNEL
        assert xrm.xrmCuAllocFromDev(context, 0, WHOLE, taken) == xrm.XRM_ERROR_NO_DEV
        assert xrm.xrmLoadOneDevice(context, 0, design) == xrm.XRM_ERROR
        assert xrm.xrmCuAllocWithLoad(context, WHOLE, design, taken) == 0
        assert taken.deviceId == 1


def test_a_restart_ends_contexts_and_blocking_calls_and_frees_their_cus(design):
    with Testbed("generic-fpga", set={"devices": 1}) as bed:
        old, taken = xrm.xrmCreateContext(1), xrm.xrmCuResource()
        xrm.xrmCuAllocWithLoad(old, WHOLE, design, taken)
        soon(bed, partial(machine().state(Daemon).restart, bed.env.now + bed.ticks("1 s")))
        assert xrm.xrmCuBlockingAlloc(old, WHOLE, 1000, xrm.xrmCuResource()) == -21
        assert xrm.xrmCreateContext(1) is None
        bed.sleep("1 s")
        assert not xrm.xrmIsDaemonRunning(old)
        assert not xrm.xrmCuRelease(old, taken)
        assert xrm.xrmCuAlloc(xrm.xrmCreateContext(1), WHOLE, taken) == 0
