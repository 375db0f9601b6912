"""The rate of xrmCuAlloc and xrmCuRelease pairs, on one device with 16 CUs.

    python -m benchmarks.xrm_speed

The rate is also given against bare SimPy timeouts, measured in the same run, which carries over to
other computers. Exits with 1 if the target is missed.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import bare_timeouts, seconds_each
from cyclebed import Testbed
from cyclebed.runtimes import xrm

PAIRS = 20_000
LEAST_PAIRS_PER_S = 40_000  # ten times the real daemon


def seconds_per_pair(xclbin: Path) -> float:
    with Testbed("generic-fpga", set={"devices": 1}, detail="request") as bed:
        context = xrm.xrmCreateContext(xrm.XRM_API_VERSION_1)
        xrm.xrmLoadOneDevice(context, 0, str(xclbin))
        wanted, resource = xrm.xrmCuProperty("vadd", requestLoad=25), xrm.xrmCuResource()

        def pairs() -> None:
            for _ in range(PAIRS):
                xrm.xrmCuAlloc(context, wanted, resource)
                xrm.xrmCuRelease(context, resource)

        pair_s = seconds_each(pairs, PAIRS)
        assert bed.last_failure is None
        return pair_s


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        xclbin = Path(folder, "vadd.xclbin")
        xclbin.write_text(json.dumps({"cus": [{"kernelName": "vadd", "count": 16}]}))
        pair_s, timeout_s = seconds_per_pair(xclbin), seconds_each(bare_timeouts)
    met = 1 / pair_s >= LEAST_PAIRS_PER_S
    print(f"One bare SimPy timeout: {timeout_s * 1e6:.2f} us")
    print(
        f"xrmCuAlloc + xrmCuRelease: {1 / pair_s:,.0f} pairs a CPU second = "
        f"1/{pair_s / timeout_s:.1f} of the rate of timeouts  {'ok' if met else 'MISSED'}"
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
