"""A workload is overloaded when more comes than it can serve, and only then."""

import pytest

import cyclebed
from tests.workloads.queues import EXPONENTIAL, TEN_MS, closed, metrics, poisson, run

TEN_S = {"service_time": "10 s"}


def test_long_requests_that_never_wait_are_no_overload():
    """50 are in service at a time, on 80 cores."""
    result = run(
        {"duration": "20 s"}, {"count": 40}, model=TEN_S, arrivals=poisson(5), slo={"p50": "11 s"}
    )
    w, rows = result.summary["workloads"]["w"], result.requests
    assert (w["overloaded"], w["slo_met"]) == (False, True)
    assert (rows.start_s == rows.arrival_s).all()
    assert "ten times as long" in result.summary["warnings"][0]


def test_nor_are_they_in_a_pipeline():
    stage = {"kind": "inference", "model": TEN_S}
    after = {"arrivals": {"kind": "after", "workload": "a"}, "slo": {"since": "a", "p50": "21 s"}}
    given = {
        "duration": "30 s",
        "machines": {name: {"type": "inf2.xlarge", "count": 30} for name in "ab"},
        "workloads": {
            "a": stage | {"on": "a", "arrivals": poisson(3)},
            "b": stage | {"on": "b"} | after,
        },
    }
    assert cyclebed.run(given).summary["workloads"]["b"]["slo_met"]


@pytest.mark.parametrize(
    "keys",
    [
        {"arrivals": {"kind": "bursty", "rate": "140/s", "burstiness": 6}},
        {"arrivals": closed(400, think={"mean": "0.3 s"})},
        {"arrivals": poisson(400), "queue_limit": 150},
    ],
)
def test_a_backlog_with_a_bound_does_not_grow(keys):
    for seed in range(6):
        top = {"duration": "6 s", "seed": seed}
        assert not metrics(top, model=EXPONENTIAL, **keys)["overloaded"]


def test_overload_that_starts_late_is_seen():
    fault = {"at": "4 s", "target": "m", "kind": "slow", "factor": 8}
    for seed in range(6):
        top = {"duration": "5 s", "seed": seed, "faults": [fault]}
        w = metrics(top, model=TEN_MS, arrivals=poisson(150), slo={"p50": "1 s"})
        assert (w["overloaded"], w["slo_met"]) == (True, False)


def test_many_replications_of_a_stable_queue_are_stable():
    top = {"duration": "1 s", "replications": 40}
    w = metrics(top, model=EXPONENTIAL, arrivals=poisson(190), slo={"max": "1 s"})
    assert not w["overloaded"]
    assert w["slo"]["max"]["value_ms"] == w["latency_ms"]["max"]
