"""An hour of a camera with three applications at 30 frames a second, against bare SimPy."""

import time

import cyclebed
from benchmarks.speed import bare_timeouts, seconds_each

MODELS = ("mobilenet_v2", "mobilenet_v1", "ssd_mobilenet_v2")
SCENARIO = {
    "duration": "1 h",
    "machines": {"camera": {"type": "axis-q1728"}},
    "workloads": {
        model: {"kind": "camera", "model": model, "fps": 30, "resolution": "640x360"}
        for model in MODELS
    },
}


def main() -> None:
    start = time.process_time()
    workloads = cyclebed.run(SCENARIO).summary["workloads"].values()
    seconds = time.process_time() - start
    frames = sum(workload["completed"] for workload in workloads)
    print(
        f"{frames:,} frames in {seconds:.1f} CPU s (target: 15): "
        f"each costs {seconds / frames / seconds_each(bare_timeouts):.0f} SimPy timeouts"
    )


if __name__ == "__main__":
    main()
