"""Clients each take a quarter of a CU from XRM, and then send it jobs through XRT."""

from pathlib import Path

from cyclebed import Testbed
from cyclebed.runtimes import xrm, xrt

JOB_BYTES = 16 << 20


def main(bed: Testbed, xclbin: str, policy: str, clients: int = 8) -> None:
    bed.set_kernel("scan", lambda data: len(data) // 64)  # cycles, at 64 bytes in each
    context = xrm.xrmCreateContext(xrm.XRM_API_VERSION_1)
    xrm.xrmLoadOneDevice(context, 0, str(Path(__file__).with_name(xclbin)))
    policy_info = getattr(xrm, f"XRM_POLICY_INFO_CONSTRAINT_TYPE_{policy}")
    for process in [bed.spawn_process(client, bed, policy_info) for _ in range(clients)]:
        bed.join(process)


def client(bed: Testbed, policy_info: int) -> None:
    context, cu = xrm.xrmCreateContext(xrm.XRM_API_VERSION_1), xrm.xrmCuResourceV2()
    wanted = xrm.xrmCuPropertyV2(kernelName="scan", requestLoad=25, policyInfo=policy_info)
    xrm.xrmCuAllocV2(context, wanted, cu)

    device = xrt.xrtDeviceOpen(cu.deviceId)
    kernel = xrt.xrtPLKernelOpen(device, cu.uuid, cu.cuName)
    data = xrt.xrtBOAlloc(device, JOB_BYTES, 0, cu.membankId)
    xrt.xrtBOSync(data, xrt.XCL_BO_SYNC_BO_TO_DEVICE, JOB_BYTES, 0)
    while True:  # until the run ends, which releases all that the process holds
        bed.sleep(bed.random("pauses").exponential(0.004))
        with bed.request():
            run = xrt.xrtKernelRun(kernel, data)
            xrt.xrtRunWait(run)
            xrt.xrtRunClose(run)
