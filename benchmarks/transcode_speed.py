"""CPU time at `request` detail: an hour of a full vt1.24xlarge, and a stream in a large fleet.

    python -m benchmarks.transcode_speed

Exits with 1 if a target is missed.
"""

import sys
import time

import cyclebed
from benchmarks.speed import bare_timeouts, seconds_each

MOST_S = 10
MOST_RATIO, STREAMS = 2.5, 30_000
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


def seconds_per_stream(machines: int, placement: str) -> float:
    """At 90% load, with the set-up and the result included."""
    live = {
        "kind": "transcode",
        "input": "1080p60",
        "session": {"mean": "10 min"},
        "placement": placement,
        "arrivals": {"kind": "poisson", "rate": f"{0.72 * machines}/min", "count": STREAMS},
    }
    fleet = {"type": "vt1.3xlarge", "count": machines}
    start = time.process_time()
    cyclebed.run({"machines": {"fleet": fleet}, "workloads": {"live": live}})
    return (time.process_time() - start) / STREAMS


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
    for placement in ("first-fit", "least-used"):
        few_s, many_s = (seconds_per_stream(machines, placement) for machines in (10, 1000))
        met.append(many_s / few_s <= MOST_RATIO)
        print(
            f"A stream, {placement}: {few_s * 1e6:.0f} us on 10 machines, {many_s * 1e6:.0f} us on "
            f"1,000 = {many_s / few_s:.2f} times  {'ok' if met[-1] else 'MISSED'}"
        )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
