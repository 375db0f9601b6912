"""Bursts, profiles, traces and pipelines."""

import numpy as np
import pytest

import cyclebed
from cyclebed import InputError
from tests.workloads.queues import EXPONENTIAL, TEN_MS, metrics, poisson, run

QUICK = {"service_time": "1 us"}


def times_s(top=None, **arrivals):
    return run(top, model=QUICK, arrivals=arrivals).requests.arrival_s.to_numpy()


def test_bursty_gaps_have_the_rate_and_the_variation_asked_for():
    gaps = np.diff(times_s(kind="bursty", rate="100/s", burstiness=2, count=40_000))
    assert (gaps.mean(), gaps.std() / gaps.mean()) == pytest.approx((0.01, 2), rel=0.04)


@pytest.mark.parametrize(
    ("more", "counts"),
    [
        ({}, [1000, 0, 4000]),
        ({"between": "linear"}, [500, 2000, 4000]),
        ({"scale": 2}, [2000, 0, 8000]),
        ({"window": "busiest 10 s"}, [4000, 0, 0]),
        ({"window": "5 s to 25 s"}, [500, 2000, 0]),
        ({"speed": 3}, [5000 / 3, 0, 0]),
        ({"values": "count", "points": [[0, 1000], ["10 s", 0], ["20 s", 4000]]}, [1000, 0, 4000]),
    ],
)
def test_a_profile_brings_the_area_under_it(more, counts):
    profile = {"kind": "profile", "points": [["0 s", "100/s"], ["10 s", 0], ["20 s", "400/s"]]}
    found = np.histogram(times_s(**profile | more), [0, 10, 20, 30])[0]
    assert found == pytest.approx(counts, rel=0.12)


def test_a_concurrent_profile_is_a_closed_loop_of_that_many():
    arrivals = {
        "kind": "profile",
        "values": "concurrent",
        "points": [[0, 2], ["1 s", 6], ["2 s", 1]],
    }
    rows = run(None, {"count": 4}, model=TEN_MS, arrivals=arrivals).requests
    assert np.histogram(rows.arrival_s, [0, 1, 2, 3])[0] == pytest.approx([200, 600, 100], abs=6)


def test_a_trace_is_replayed_and_its_dropped_rows_are_reported(tmp_path):
    file = tmp_path / "log.csv"
    seconds = [0, 50, 51, 52, 53, 100]
    file.write_text("timestamp\n" + "".join(f"{1_700_000_000 + s}\n" for s in seconds) + "oops\n")
    trace = {"kind": "trace", "file": str(file)}
    assert list(times_s(**trace, speed=2)) == [s / 2 for s in seconds]
    assert list(times_s(**trace, window="busiest 5 s")) == [0, 1, 2, 3]
    summary = run({"duration": "60 s"}, model=QUICK, arrivals=trace).summary
    assert sum(summary["workloads"]["w"]["traffic"]["dropped"].values()) == 1
    assert ["dropped" in summary["warnings"][0], "rest is not run" in summary["warnings"][1]] == [
        True
    ] * 2


def pipeline(rerank=None, generate=None, first=None):
    def stage(ms, arrivals, **more):
        return {
            "kind": "inference",
            "model": {"service_time": f"{ms} ms"},
            "arrivals": arrivals,
            **more,
        }

    after = {"kind": "after", "workload": "embed", "fan_out": 5, "delay": "1 ms"}
    last = {"kind": "after", "workload": "rerank", "join": True}
    workloads = {
        "generate": stage(100, last, on="b", slo={"since": "embed", "p99": "150 ms"})
        | (generate or {}),
        "rerank": stage(10, after, on="a") | (rerank or {}),
        "embed": stage(2, first or {"kind": "fixed", "rate": "1/s", "count": 20}, on="a"),
    }
    machines = {name: {"type": "inf2.xlarge"} for name in "ab"}
    return cyclebed.run({"machines": machines, "workloads": workloads}).summary


def test_a_pipeline_is_judged_from_its_first_stage_over_the_slowest_child():
    summary = pipeline()
    workloads = summary["workloads"]
    assert [workloads[name]["offered"] for name in ("embed", "rerank", "generate")] == [20, 100, 20]
    # Five children on two cores take three rounds.
    assert workloads["generate"]["slo"]["p99"]["value_ms"] == 2 + 1 + 3 * 10 + 100
    assert workloads["generate"]["latency_ms"]["p99"] == 100
    assert summary["cost"]["per_million_requests"] == pytest.approx(
        2 * 0.758 / 3600 * 1e6, rel=0.06
    )


def test_without_a_join_each_child_starts_the_next_stage_and_a_warning_says_so():
    summary = pipeline(generate={"arrivals": {"kind": "after", "workload": "rerank"}})
    generate = summary["workloads"]["generate"]
    assert (generate["offered"], generate["end_to_end"]["completed"]) == (100, 20)
    assert generate["end_to_end"]["latency_ms"]["max"] == 2 + 1 + 10 + 3 * 100
    assert "join = true" in summary["warnings"][0]


def test_one_lost_child_loses_the_whole_request():
    generate = pipeline(rerank={"queue_limit": 2})["workloads"]["generate"]
    assert (generate["offered"], generate["end_to_end"]["rejected"], generate["slo_met"]) == (
        0,
        20,
        False,
    )


def test_a_varying_fan_out_keeps_its_mean():
    after = {"kind": "after", "workload": "embed", "fan_out": {"mean": 1.5}}
    workloads = pipeline({"arrivals": after}, first=poisson(2, 4000))["workloads"]
    assert workloads["rerank"]["offered"] == pytest.approx(6000, rel=0.05)
    assert workloads["generate"]["end_to_end"]["completed"] == 4000


def test_queues_in_tandem_add_up_as_jacksons_theorem_says():
    stage = {"kind": "inference", "model": EXPONENTIAL}
    workloads = {
        "a": stage | {"cores": 0, "arrivals": poisson(50, 30_000)},
        "b": stage
        | {"cores": 1, "arrivals": {"kind": "after", "workload": "a"}, "slo": {"since": "a"}},
    }
    summary = cyclebed.run(
        {"machines": {"m": {"type": "inf2.xlarge"}}, "workloads": workloads}
    ).summary
    assert summary["workloads"]["b"]["end_to_end"]["latency_ms"]["mean"] == pytest.approx(
        40, rel=0.04
    )


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"arrivals": {"kind": "after", "workload": "w"}}, "comes after itself"),
        ({"arrivals": {"kind": "after", "workload": "x"}}, "no workload 'x'"),
        ({"slo": {"since": "x"}}, "no stage before it"),
        ({"arrivals": {"kind": "bursty", "rate": "1/s", "burstiness": 0.3}}, "vLLM"),
        ({"arrivals": {"kind": "profile", "points": [["1 s", 5], ["2 s", 5]]}}, "has no unit"),
        ({"arrivals": {"kind": "profile", "points": [["1 s", "5/s"]]}}, "at least two"),
    ],
)
def test_bad_arrivals_are_named(more, message):
    with pytest.raises(InputError, match=message):
        metrics(**{"model": TEN_MS, "arrivals": poisson(1, 1)} | more)
