"""Eight clients each ask for `first` percent of a CU, and eight more for `then`. None leaves."""

from pathlib import Path

from cyclebed import Testbed
from cyclebed.runtimes import xrm


def main(bed: Testbed, xclbin: str, first: int, then: int, policy: str = "NULL") -> None:
    context = xrm.xrmCreateContext(xrm.XRM_API_VERSION_1)
    xrm.xrmLoadOneDevice(context, 0, str(Path(__file__).with_name(xclbin)))
    policy_info = getattr(xrm, f"XRM_POLICY_INFO_CONSTRAINT_TYPE_{policy}")
    for load in [first] * 8 + [then] * 8:
        request = bed.request()
        wanted = xrm.xrmCuPropertyV2(kernelName="scan", requestLoad=load, policyInfo=policy_info)
        if xrm.xrmCheckCuAvailableNumV2(context, wanted) > 0:
            xrm.xrmCuAllocV2(context, wanted, xrm.xrmCuResourceV2())
            request.done()
        else:
            request.reject()
    bed.sleep("1 h")  # what a process holds is released when it ends
