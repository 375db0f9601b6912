"""Short ways to run one queue, and what theory says of it."""

import math

import cyclebed

TEN_MS = {"service_time": "10 ms"}
EXPONENTIAL = TEN_MS | {"distribution": "exponential"}


def scenario(top=None, machines=None, **workload):
    return {
        "machines": {"m": {"type": "inf2.xlarge", **(machines or {})}},
        "workloads": {"w": {"kind": "inference", **workload}},
        **(top or {}),
    }


def run(*args, **workload):
    return cyclebed.run(scenario(*args, **workload))


def metrics(*args, **workload):
    return run(*args, **workload).summary["workloads"]["w"]


def poisson(rate, count=None):
    return {"kind": "poisson", "rate": f"{rate}/s"} | ({"count": count} if count else {})


def closed(clients, **more):
    return {"kind": "closed", "clients": clients, **more}


def erlang_c(servers, load):
    """The share of requests that wait."""
    all_busy = load**servers / math.factorial(servers) * servers / (servers - load)
    return all_busy / (all_busy + sum(load**n / math.factorial(n) for n in range(servers)))


def erlang_c_ms(servers, load):
    """The mean latency, where service takes 10 ms."""
    return 10 + 10 * erlang_c(servers, load) / (servers - load)
