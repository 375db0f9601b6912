"""CPU time of an hour of a full vt1.24xlarge, at `request` detail.

    python -m benchmarks.transcode_speed

Exits with 1 if the target is missed.
"""

import sys
import time

import cyclebed
from benchmarks.speed import bare_timeouts, seconds_each

MOST_S = 10
JOBS_A_FRAME = 5  # a decode, a scale, one encode at 60 frames a second and four at 30

SCENARIO = {
    "duration": "1 h",
    "machines": {"fleet": {"type": "vt1.24xlarge"}},
    "workloads": {
        "live": {
            "kind": "transcode",
            "input": "1080p60",
            "outputs": ["720p60", "720p30", "480p30", "360p30", "160p30"],
            "arrivals": {"kind": "closed", "clients": 64},
        }
    },
}


def main() -> int:
    timeout_s, met = seconds_each(bare_timeouts), []
    for session in ("10 min", "30 s"):
        start = time.process_time()
        result = cyclebed.run(SCENARIO, set={"workloads.live.session": {"mean": session}})
        cpu_s = time.process_time() - start
        jobs = JOBS_A_FRAME * result.summary["workloads"]["live"]["frames"]
        met.append(cpu_s < MOST_S)
        print(
            f"Sessions of {session}: {jobs / 1e6:.0f} M CU jobs in {cpu_s:.2f} s = "
            f"{cpu_s / timeout_s / 1e6:.1f} M timeouts  {'ok' if met[-1] else 'MISSED'}"
        )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
