"""Requests a CPU second, beside a plain SimPy queue; and how cost grows with a fleet and a run."""

import json
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import simpy

import cyclebed
from benchmarks.speed import CALLS, command, seconds_each

FEW = 100
TIMED = {"model": {"service_time": "10 ms", "distribution": "exponential"}}
BERT = {"model": "bert-base-uncased", "seq_len": 128}
SEARCH = {
    "duration": "10 s",
    "seed": 1,
    "machines": {"fleet": {"type": "inf2.xlarge", "count": 4}},
    "workloads": {
        "ranker": BERT
        | {
            "kind": "inference",
            "batch": 8,
            "max_wait": "2 ms",
            "arrivals": {"kind": "poisson", "rate": "6000/s"},
            "slo": {"p99": "20 ms"},
        }
    },
}


def plain_simpy() -> None:
    """An M/M/4 queue, with a process for each request and a Resource."""
    env, rng, latencies = simpy.Environment(), random.Random(1), []
    servers = simpy.Resource(env, 4)

    def request() -> Iterator[simpy.Event]:
        start = env.now
        with servers.request() as turn:
            yield turn
            yield env.timeout(rng.expovariate(100))
        latencies.append(env.now - start)

    def source() -> Iterator[simpy.Event]:
        for _ in range(CALLS):
            yield env.timeout(rng.expovariate(280))
            env.process(request())

    env.process(source())
    env.run()


def scenario(machines: int, per_s: float, requests: int, **workload: Any) -> dict[str, Any]:
    arrivals = {"kind": "poisson", "rate": f"{per_s * machines}/s", "count": requests}
    return {
        "machines": {"fleet": {"type": "inf2.xlarge", "count": machines}},
        "workloads": {"w": {"kind": "inference", "arrivals": arrivals, **workload}},
    }


def ours(machines: int, per_s: float, requests: int, **workload: Any) -> float:
    """Seconds for each request, with setting up and statistics, but with the model mapped."""
    cyclebed.run(scenario(1, per_s, FEW, **workload))
    start = time.process_time()
    cyclebed.run(scenario(machines, per_s, requests, **workload))
    return (time.process_time() - start) / requests


def through_the_command(settings: dict[str, Any], *arguments: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "scenario.json")).write_text(json.dumps(settings))
        return command(arguments[0], str(file), *arguments[1:], "--out", f"{folder}/out")


def beyond_start_up(machines: int, per_s: float, requests: int, **workload: Any) -> float:
    """Seconds for each request of a whole `run`, with its report, less those of a tiny one."""
    start_up, whole = (
        through_the_command(scenario(machines, per_s, count, **workload), "run")[0]
        for count in (FEW, FEW + requests)
    )
    return (whole - start_up) / requests


def main() -> int:
    missed = False
    for title, target, arguments, workload in [
        ("M/M/4", 2.5, (2, 140, 2_000_000), TIMED),
        ("BERT, batch 8", 2.2, (4, 1500, 2_000_000), BERT | {"batch": 8, "max_wait": "2 ms"}),
        ("BERT, batch 1", 1.2, (4, 1400, 1_000_000), BERT),
    ]:
        plain, each = seconds_each(plain_simpy), beyond_start_up(*arguments, **workload)
        missed |= plain / each < target
        print(
            f"{title}: {1 / each:,.0f} requests a CPU second, {plain / each:.2f} times plain "
            f"SimPy's {1 / plain:,.0f} (target: {target})"
        )
    for routing in ("shared-queue", "least-loaded", "power-of-two"):
        few, many = (ours(count, 1400, 300_000, **BERT, routing=routing) for count in (10, 1000))
        missed |= many / few > 2.5
        print(f"1,000 machines against 10, {routing}: {many / few:.2f} a request (target: 2.5)")
    if "--quick" not in sys.argv:
        for title, per_s in (("at 70% load", 140), ("overloaded", 400)):
            large = scenario(2, per_s, 10_000_000, **TIMED, queue_limit=1000)
            seconds, megabytes = through_the_command(large, "run")
            missed |= megabytes > 500
            print(f"10 M requests {title}: {seconds:.0f} CPU s, {megabytes:.0f} MB (target: 500)")
        types = "machines.fleet.type=inf2.xlarge,inf2.8xlarge,trn1.2xlarge"
        varied = "--vary", types, "--vary", "workloads.ranker.batch=1,4,8,16"
        seconds, _ = through_the_command(SEARCH, "plan", *varied)
        missed |= seconds > 20
        print(f"A plan over 3 types and 4 batch sizes: {seconds:.1f} CPU s (target: 20)")
    return missed


if __name__ == "__main__":
    sys.exit(main())
