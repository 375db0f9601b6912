"""Plans of M/M/c queues near their boundaries, with runs of 10 s, against Erlang C.

    python -m benchmarks.plan_theory [PROBLEMS [FIRST_SEED]]

Exits with 1 if a plan names fewer machines than theory, or more than one more.
"""

import logging
import math
import random
import sys
import time
from collections import Counter

import cyclebed

CORES = 2  # of an inf2.xlarge


def mean_latency_s(rate: float, service_s: float, servers: int) -> float:
    load, blocked = rate * service_s, 1.0
    for n in range(1, servers + 1):  # Erlang B
        blocked = load * blocked / (n + load * blocked)
    waits = blocked / (1 - load / servers * (1 - blocked))
    return service_s * (1 + waits / (servers - load))


def excess(seed: int) -> int:
    """The bound lies up to 5% from the latency of a fleet that is 80 to 97% busy."""
    rng = random.Random(seed)
    machines, service_s = rng.randint(1, 10), rng.choice([0.005, 0.02, 0.05, 0.2])
    rate = rng.uniform(0.8, 0.97) * CORES * machines / service_s
    bound_s = mean_latency_s(rate, service_s, CORES * machines) * rng.uniform(0.95, 1.05)
    least = math.floor(rate * service_s / CORES) + 1
    theory = next(
        n for n in range(least, 99) if mean_latency_s(rate, service_s, CORES * n) <= bound_s
    )
    workload = {
        "kind": "inference",
        "model": {"service_time": f"{service_s} s", "distribution": "exponential"},
        "arrivals": {"kind": "poisson", "rate": f"{rate}/s"},
        "slo": {"mean": f"{bound_s} s"},
    }
    scenario = {"seed": seed, "duration": "10 s", "machines": {"m": {"type": "inf2.xlarge"}}}
    best = cyclebed.plan(scenario | {"workloads": {"w": workload}}).summary["best"]
    return int(best["machines"]["m"]["count"]) - theory


def main(problems: int = 100, first: int = 0) -> int:
    logging.disable(logging.WARNING)
    start_s = time.process_time()
    found = Counter(map(excess, range(first, first + problems)))
    print(f"Machines more than theory's, and how often: {dict(sorted(found.items()))}")
    print(f"{(time.process_time() - start_s) / problems:.1f} CPU s a plan")
    return int(not found.keys() <= {0, 1})


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
