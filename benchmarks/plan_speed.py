"""CPU seconds of plans with an empty cache, their processes included, and of `--help`."""

import sys

from benchmarks.fleet_speed import BERT, through_the_command
from benchmarks.speed import bare_timeouts, command, seconds_each

CHAT = {
    "duration": "60 s",
    "warmup": "10 s",
    "machines": {"fleet": {"type": "trn2.48xlarge"}},
    "workloads": {
        "chat": {
            "kind": "llm",
            "model": "llama-3.1-8b",
            "input_tokens": 1000,
            "output_tokens": 200,
            "arrivals": {"kind": "poisson", "rate": "40/s"},
            "slo": {"ttft_p99": "2 s", "tpot_p99": "50 ms"},
        }
    },
}
SIZE = (
    "size llama-3.1-8b --rate 40/s --input-tokens 1000 --output-tokens 200 "
    "--slo ttft_p99=2s,tpot_p99=50ms"
)
POINTS = [["0 h", "400/s"], ["6 h", "300/s"], ["13 h", "3000/s"], ["23 h", "500/s"]]
DAY = {
    "machines": {"fleet": {"type": "inf2.xlarge"}},
    "workloads": {
        "w": BERT
        | {
            "kind": "inference",
            "arrivals": {"kind": "profile", "between": "linear", "points": POINTS},
            "slo": {"p99": "20 ms"},
        }
    },
}


def main() -> int:
    timeout_s, missed = seconds_each(bare_timeouts), False
    grid = "--vary", "tp=1,2,4,8", "--vary", "max_batch=16,32,64"
    for title, most_s, (cpu_s, megabytes) in [
        ("Llama over 12 options", 22, through_the_command(CHAT, "plan", *grid)),
        ("size of the same load", 22, command(*SIZE.split())),
        ("A day that peaks at 3,000/s", 60, through_the_command(DAY, "plan")),
        ("--help", 0.5, command("--help")),
    ]:
        missed |= cpu_s > most_s
        print(
            f"{title:30}{cpu_s:5.1f} s = {cpu_s / timeout_s / 1e6:4.1f} M timeouts, "
            f"{megabytes:3.0f} MB  {'MISSED' if cpu_s > most_s else 'ok'}"
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
