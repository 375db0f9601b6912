"""Intervals, samples and verdicts that can be trusted."""

import math

import numpy as np
import pytest
from scipy import stats

from cyclebed.reports.metrics import confidence
from cyclebed.sim import rows
from tests.workloads.queues import EXPONENTIAL, TEN_MS, closed, erlang_c_ms, metrics, poisson, run

FINITE_SOURCE_MS = 22.427  # five clients that think for 40 ms, by mean value analysis


def test_students_t_is_scipys_in_the_table_and_beyond():
    for freedom in [*range(1, 40), 2.5]:
        assert confidence.student(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=1e-8)


def covers(interval, truth):
    return interval[0] <= truth <= (interval[1] or math.inf)


def m_m_1_latencies(seed, count, load):
    """By Lindley's recursion, in units of the service time."""
    generator = np.random.default_rng(seed)
    service, gaps = generator.exponential(1, count), generator.exponential(1 / load, count)
    walk = np.append(0, np.cumsum(service[:-1] - gaps[1:]))
    return walk - np.minimum.accumulate(walk) + service


@pytest.mark.parametrize(
    ("name", "truth", "count"),
    [
        ("mean", 1 / 0.3, 2000),
        ("mean", 1 / 0.3, 20_000),
        ("p50", math.log(2) / 0.3, 5000),
        ("p99", math.log(100) / 0.3, 30_000),
    ],
)
def test_intervals_cover_the_truth_at_70_percent_load(name, truth, count):
    samples = (m_m_1_latencies(seed, count, 0.7) for seed in range(300))
    intervals = [confidence.interval(name, x, rows.statistic(name, x)) for x in samples]
    assert 0.9 <= np.mean([covers(each, truth) for each in intervals]) < 0.995


def test_so_do_those_of_whole_runs():
    runs = (
        metrics({"seed": seed}, model=EXPONENTIAL, arrivals=poisson(140, 3000))
        for seed in range(50)
    )
    assert np.mean([covers(w["latency_ci_ms"]["mean"], erlang_c_ms(2, 1.4)) for w in runs]) >= 0.9


@pytest.mark.parametrize("replications", [1, 5])
@pytest.mark.parametrize(
    ("workload", "truth_ms"),
    [
        ({"model": EXPONENTIAL, "arrivals": poisson(140, 8000)}, erlang_c_ms(2, 1.4)),
        ({"model": TEN_MS, "cores": 0, "arrivals": poisson(70, 8000)}, 10 + 10 * 0.7 / (2 * 0.3)),
        (
            {
                "model": EXPONENTIAL,
                "cores": 0,
                "arrivals": closed(5, think={"mean": "40 ms"}, count=8000),
            },
            FINITE_SOURCE_MS,
        ),
    ],
    ids=["M/M/2", "M/D/1", "closed"],
)
def test_theory_lies_within_the_interval(workload, truth_ms, replications):
    result = run({"replications": replications, "seed": 1}, **workload)
    w = result.summary["workloads"]["w"]
    assert covers(w["latency_ci_ms"]["mean"], truth_ms)
    assert np.ptp(w["latency_ci_ms"]["mean"]) < 0.35 * truth_ms
    assert w["offered"] == w["completed"] == len(result.requests) == 8000 * replications
    assert sum(w["breakdown_ms"].values()) == pytest.approx(w["latency_ms"]["mean"])


def test_a_sample_keeps_the_counts_and_the_percentiles(monkeypatch):
    workload = {
        "model": EXPONENTIAL,
        "queue_limit": 8,
        "arrivals": poisson(170, 30_000),
        "slo": {"p99.9": "1 s"},
    }
    whole = metrics(**workload)
    monkeypatch.setattr(rows, "MOST_ROWS", 5000)
    result = run(**workload)
    sampled = result.summary["workloads"]["w"]
    assert (sampled["rows_one_in"], set(result.requests.one_in)) == (8, {8})
    assert len(result.requests) == pytest.approx(30_000 / 8, rel=0.01)
    for key in ("offered", "completed", "rejected", "throughput_per_s", "breakdown_ms"):
        assert sampled[key] == pytest.approx(whole[key])
    assert sampled["latency_ms"] == pytest.approx(whole["latency_ms"], rel=0.003)
    assert sampled["slo"]["p99.9"]["value_ms"] == pytest.approx(
        whole["slo"]["p99.9"]["value_ms"], rel=0.003
    )


def test_too_few_samples_for_a_percentile_is_said():
    w = metrics(model=EXPONENTIAL, arrivals=poisson(100, 300), slo={"p99": "1 s"})
    assert w["few_samples"] == ["p99"]
    assert w["latency_ci_ms"]["p99"][1] is None


@pytest.mark.parametrize(
    "arrivals", [poisson(300), {"kind": "profile", "points": [[0, "50/s"], ["1 s", "400/s"]]}]
)
def test_an_overloaded_run_does_not_pass_on_its_early_requests(arrivals):
    w = metrics({"duration": "3 s"}, model=TEN_MS, arrivals=arrivals, slo={"p50": "10 s"})
    assert (w["slo"]["p50"]["met"], w["overloaded"], w["slo_met"]) == (True, True, False)


def test_requests_that_nothing_will_ever_serve_miss_the_slo():
    top = {"faults": [{"at": "1 s", "target": "m", "kind": "down"}]}
    w = metrics(
        top,
        model=TEN_MS,
        arrivals={"kind": "fixed", "rate": "0.9/s", "count": 3},
        slo={"p50": "9 s"},
    )
    assert (w["completed"], w["in_flight"], w["slo_met"]) == (1, 2, False)


def test_replications_add_counts_and_average_shares():
    w = metrics(
        {"replications": 3},
        model=TEN_MS,
        queue_limit=0,
        arrivals=poisson(100, 500),
        slo={"rejected": "50%"},
    )
    assert w["reasons"] == {"queue full": w["rejected"]}
    low, high = w["slo"]["rejected"].pop("ci_share")
    assert low < w["slo"]["rejected"]["value_share"] < high
    assert w["slo"]["rejected"] == {
        "bound_share": 0.5,
        "value_share": pytest.approx(w["rejected"] / 1500),
        "met": True,
    }


def test_the_interval_of_throughput_holds_the_rate_and_is_as_wide_as_poisson_says():
    keys = {"model": {"service_time": "1 ms"}, "arrivals": poisson(400)}
    runs = [run({"duration": "5 s", "seed": seed}, **keys) for seed in range(20)]
    ends = [each.summary["workloads"]["w"]["throughput_ci_per_s"] for each in runs]
    assert sum(low <= 400 <= high for low, high in ends) >= 17
    widths = [(high - low) / 2 for low, high in ends]
    assert sum(widths) / 20 == pytest.approx(2.09 * (400 / 5) ** 0.5, rel=0.2)


def test_replications_of_a_trace_keep_the_interval_of_one_run(tmp_path):
    times_s = np.cumsum(np.random.default_rng(1).exponential(1 / 150, 3000))
    (log := tmp_path / "log.csv").write_text("\n".join(["arrival_s", *map(str, times_s)]))
    keys = {"model": {"service_time": "10 ms"}, "arrivals": {"kind": "trace", "file": str(log)}}
    one, three = (
        run({"replications": n}, **keys, slo={"p90": "1 s"}).summary["workloads"]["w"]
        for n in (1, 3)
    )
    assert one["latency_ci_ms"]["mean"][0] < one["latency_ci_ms"]["mean"][1]
    for key in ("latency_ci_ms", "throughput_ci_per_s", "slo"):
        assert three[key] == one[key]
