"""The four bundled matrix products at full size: their times against AWS's, and their CPU time.

    python -m benchmarks.kernel_speed

Each CPU time is also given as a number of bare SimPy timeouts, measured in the same run, which
carries over to other computers. Exits with 1 if a target is missed.
"""

import sys

from benchmarks.speed import bare_timeouts, command, seconds_each
from cyclebed.devices import catalog
from cyclebed.kernels import device_time_ps
from cyclebed.sim.units import MS

MACHINE = "trn1.32xlarge"
# Published by AWS in github.com/aws-neuron/aws-neuron-sdk, (c) Amazon, CC BY-SA 4.0:
# cca37847:general/nki/tutorials/matrix_multiplication.rst
MEASURED_MS = {"tiled": 51.8, "hoisted": 42.96, "blocked": 22.07, "fully_blocked": 6.97}
MOST_ERROR, MOST_CPU_S = 0.35, 10


def main() -> int:
    timeout_s, met = seconds_each(bare_timeouts), []
    print(f"One bare SimPy timeout: {timeout_s * 1e6:.2f} us\n")
    for name, measured_ms in MEASURED_MS.items():
        kernel = f"matmul_kernels.py:{name}"
        time_ms = device_time_ps(kernel, catalog.load(MACHINE)) / MS
        cpu_s, megabytes = command("profile", kernel, "--on", MACHINE)
        met.append(abs(time_ms / measured_ms - 1) <= MOST_ERROR and cpu_s < MOST_CPU_S)
        print(
            f"{name:14}{time_ms:6.2f} ms = {time_ms / measured_ms:.2f} of measured. Profile: "
            f"{cpu_s:4.1f} s = {cpu_s / timeout_s / 1e6:.1f} M timeouts, {megabytes:3.0f} MB  "
            f"{'ok' if met[-1] else 'MISSED'}"
        )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
