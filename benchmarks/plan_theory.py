"""Plans near their boundaries, from runs of 10 s, against queueing theory and against long runs.

    python -m benchmarks.plan_theory [PROBLEMS [FIRST_SEED]]

Exits with 1 if a plan names fewer machines than theory, or more than one more, or if its fleet
misses the SLO in a run 20 times as long with another seed.
"""

import logging
import math
import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import optimize, stats

import cyclebed

CORES = 2  # of an inf2.xlarge

Theory = Callable[[float, int], float]
"""From the load in erlangs and the servers, a latency in service times."""


def erlang_c(load: float, servers: int) -> float:
    blocked = 1.0
    for n in range(1, servers + 1):
        blocked = load * blocked / (n + load * blocked)
    return blocked / (1 - load / servers * (1 - blocked))


def mmc_mean(load: float, servers: int) -> float:
    return 1 + erlang_c(load, servers) / (servers - load)


def mmc_p99(load: float, servers: int) -> float:
    waits, spare = erlang_c(load, servers), servers - load

    def beyond(t: float) -> float:  # a service, after an exponential wait or none
        both = (spare * math.exp(-t) - math.exp(-spare * t)) / (spare - 1)
        return (1 - waits) * math.exp(-t) + waits * both

    return float(optimize.brentq(lambda t: beyond(t) - 0.01, 0, 1e9))


def mdc_mean(load: float, servers: int) -> float:
    """Crommelin's series: the queue is the sum of E[(Poisson(n a) - n c)+] / n."""
    n = np.arange(1, 200_000)
    excess = load * stats.poisson.sf(n * servers - 1, n * load)
    excess -= servers * stats.poisson.sf(n * servers, n * load)
    return float(1 + excess.sum() / load)


QUEUES: list[tuple[Theory, str, dict[str, str]]] = [
    (mmc_mean, "mean", {"distribution": "exponential"}),
    (mdc_mean, "mean", {}),
    (mmc_p99, "p99", {"distribution": "exponential"}),
    (mdc_mean, "mean", {}),
]


def excess(seed: int) -> int:
    """The waiting that the bound allows is within 20% of that of a fleet 80 to 97% busy."""
    rng, (theory, statistic, model) = random.Random(seed), QUEUES[seed % len(QUEUES)]
    machines, service_s = rng.randint(1, 10), rng.choice([0.005, 0.02, 0.05, 0.2])
    load = rng.uniform(0.8, 0.97) * CORES * machines
    unqueued = theory(load, 20 * CORES * machines)
    bound = unqueued + (theory(load, CORES * machines) - unqueued) * rng.uniform(0.8, 1.2)
    least = math.floor(load / CORES) + 1
    right = next(n for n in range(least, 99) if theory(load, CORES * n) <= bound)
    workload = {
        "kind": "inference",
        "model": {"service_time": f"{service_s} s", **model},
        "arrivals": {"kind": "poisson", "rate": f"{load / service_s}/s"},
        "slo": {statistic: f"{bound * service_s} s"},
    }
    best = cyclebed.plan(scenario("inf2.xlarge", "10 s", seed, workload)).summary["best"]
    return int(best["machines"]["m"]["count"]) - right if best else 99


def scenario(machine: str, duration: str, seed: int, workload: dict[str, Any]) -> dict[str, Any]:
    machines = {"m": {"type": machine}}
    return {"seed": seed, "duration": duration, "machines": machines, "workloads": {"w": workload}}


def beyond_theory(seed: int) -> Iterator[dict[str, Any]]:
    rng = random.Random(seed)
    chat = {
        "kind": "llm",
        "model": "llama-3.1-8b",
        "tp": 2,
        "max_batch": rng.choice([4, 16]),
        "max_seq_len": 2048,
        "input_tokens": {"p50": 300, "p99": 1200, "max": 1500},
        "output_tokens": {"p50": 100, "p99": 400, "max": 500},
        "arrivals": {"kind": "poisson", "rate": f"{rng.uniform(5, 40)}/s"},
        "slo": {"ttft_p99": f"{rng.uniform(0.5, 4)} s", "tpot_p99": "60 ms"},
    }
    yield scenario("trn2.3xlarge", "60 s", seed, chat)
    live = {
        "kind": "transcode",
        "input": "1080p30",
        "session": {"mean": "10 min"},
        "arrivals": {"kind": "poisson", "rate": f"{rng.uniform(3, 12)}/min"},
        "slo": {"rejected": "2%"},
    }
    yield scenario("vt1.3xlarge", "2 h", seed, live)


def holds_for_long(given: dict[str, Any]) -> bool:
    chosen = cyclebed.plan(given).summary["scenario"]
    number, unit = given["duration"].split()
    keys = {"seed": given["seed"] + 1000, "duration": f"{20 * int(number)} {unit}"}
    return bool(cyclebed.run(chosen, set=keys).summary["workloads"]["w"]["slo_met"])


def main(problems: int = 100, first: int = 0) -> int:
    logging.disable(logging.WARNING)
    start_s = time.process_time()
    found = Counter(map(excess, range(first, first + problems)))
    print(f"Machines more than theory's, and how often: {dict(sorted(found.items()))}")
    print(f"{(time.process_time() - start_s) / problems:.1f} CPU s a plan", flush=True)
    seeds = range(first, first + problems // 10)
    held = [holds_for_long(each) for seed in seeds for each in beyond_theory(seed)]
    print(f"Plans of llm and transcode that hold 20 times as long: {sum(held)} of {len(held)}")
    return int(not (found.keys() <= {0, 1} and all(held)))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
