"""Routing, limits, retries, faults and autoscaling, against queueing theory."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError
from tests.workloads.queues import EXPONENTIAL, TEN_MS, erlang_c_ms, metrics, poisson, run

FOUR = {"count": 2}  # cores
ROUTINGS = ["shared-queue", "least-loaded", "power-of-two", "round-robin", "random"]


def test_each_routing_waits_as_its_theory_says():
    mean_ms = [
        metrics(None, FOUR, model=EXPONENTIAL, routing=each, arrivals=poisson(240, 40_000))[
            "latency_ms"
        ]["mean"]
        for each in ROUTINGS
    ]
    assert mean_ms == sorted(mean_ms)
    root = 0.5  # of E4/M/1: sigma = A(mu (1 - sigma))
    for _ in range(100):
        root = (240 / (240 + 100 * (1 - root))) ** 4
    assert mean_ms[0] == pytest.approx(erlang_c_ms(4, 2.4), rel=0.03)
    assert mean_ms[3:] == pytest.approx([10 / (1 - root), 10 / (1 - 0.6)], rel=0.06)


def test_two_choices_among_many_follow_mitzenmachers_formula():
    w = metrics(
        None,
        {"count": 50},
        model=EXPONENTIAL,
        routing="power-of-two",
        arrivals=poisson(7000, 50_000),
    )
    expected_ms = 10 * sum(0.7 ** (2**i - 2) for i in range(1, 9))
    assert w["latency_ms"]["mean"] == pytest.approx(expected_ms, rel=0.04)


@pytest.mark.parametrize("limit", [0, 3])
def test_a_bounded_queue_rejects_as_m_m_1_k(limit):
    w = metrics(
        model=EXPONENTIAL,
        cores=0,
        queue_limit=limit,
        arrivals=poisson(120, 30_000),
        slo={"p99": "1 s"},
    )
    states = 1.2 ** np.arange(limit + 2)
    assert w["rejected"] / w["offered"] == pytest.approx(states[-1] / states.sum(), rel=0.04)
    assert w["reasons"] == {"queue full": w["rejected"]}
    assert (w["slo"]["p99"]["met"], w["slo"]["lost"]["met"], w["slo_met"]) == (True, False, False)


def test_a_bound_on_one_share_leaves_the_other_at_its_default():
    w = metrics(model=TEN_MS, queue_limit=0, arrivals=poisson(20, 2000), slo={"rejected": "5%"})
    assert {name: bound["bound_share"] for name, bound in w["slo"].items()} == {
        "rejected": 0.05,
        "failed": 0.001,
    }
    assert w["slo_met"]


def test_a_request_that_times_out_leaves_its_queue_but_not_its_core():
    at_once = {"kind": "fixed", "rate": "1M/s", "count": 5}
    result = run(model=TEN_MS, cores=0, timeout="25 ms", arrivals=at_once)
    assert list(result.requests.status) == ["completed"] * 2 + ["failed"] * 3
    assert list(result.requests.latency_ms[2:]) == pytest.approx([25] * 3)
    assert result.summary["simulated_s"] == pytest.approx(0.03)  # the third was served for nothing


def test_retries_back_off_and_count_once():
    fault = {"at": "0 s", "target": "m", "kind": "down"}
    result = run(
        {"faults": [fault]},
        model=TEN_MS,
        timeout="1 s",
        retries=3,
        backoff="1 s",
        arrivals=poisson(10, 400),
    )
    w = result.summary["workloads"]["w"]
    assert (w["offered"], w["failed"], w["retries"], w["timeouts"]) == (400, 400, 1200, 1600)
    assert result.requests.latency_ms.mean() == pytest.approx(4000 + 1000 + 2000 + 4000, rel=0.02)


def test_killing_one_of_four_shows_a_spike_and_a_recovery():
    fault = {"at": "10 s", "target": "m/1", "kind": "down", "duration": "10 s"}
    result = run(
        {"duration": "30 s", "faults": [fault]},
        {"count": 4},
        model=EXPONENTIAL,
        arrivals=poisson(560),
    )
    rows = result.requests
    before, during, after = (
        rows[rows.arrival_s.between(a, b)] for a, b in ((0, 10), (11, 20), (22, 30))
    )
    assert during.queue_ms.mean() > 5 * max(before.queue_ms.mean(), after.queue_ms.mean())
    assert "m/1" in set(after.machine) - set(during[during.end_s < 20].machine)
    w = result.summary["workloads"]["w"]
    assert 10 <= w["worst_interval"]["start_s"] < 20
    assert set(rows[rows.status == "failed"].end_s) <= {10.0}


@pytest.mark.parametrize(
    ("machine", "target", "reason"),
    [
        ("inf2.xlarge", "m/0/chip0/core1", "NRT_EXEC_HW_ERR_NC_UE"),
        ("trn2.48xlarge", "m/0/chip0/core1", "NRT_EXEC_HW_ERR_NC_UE"),
        ("axis-q1656", "m/0/npu", "LAROD_ERROR_JOB"),
    ],
)
def test_running_work_fails_with_the_apis_status_and_the_copy_comes_back(machine, target, reason):
    fault = {"at": "1 ms", "target": target, "kind": "down", "duration": "10 ms"}
    arrivals = {"kind": "closed", "clients": 2, "count": 400}
    cores = "0" if machine.startswith("axis") else "0-1"
    result = run(
        {"faults": [fault]}, {"type": machine}, model="resnet50", cores=cores, arrivals=arrivals
    )
    w = result.summary["workloads"]["w"]
    assert (w["reasons"], w["completed"]) == ({reason: 1}, 399)


def test_a_script_sees_the_hardware_error_until_it_starts_the_runtime_again(tmp_path):
    (tmp_path / "app.py").write_text(
        "from cyclebed.runtimes import nrt\n"
        "from tests.runtimes.session import Loaded, init\n"
        "def main(bed):\n"
        "    init()\n"
        "    model = Loaded('resnet18')\n"
        "    while model.execute() == nrt.NRT_SUCCESS:\n"
        "        pass\n"
        "    bed.sleep(2)\n"
        "    model.execute()\n"
    )
    scenario = {
        "machines": {"m": {"type": "inf2.xlarge"}},
        "workloads": {"w": {"kind": "script", "file": str(tmp_path / "app.py")}},
        "faults": [{"at": "0.2 s", "target": "m/0/chip0", "kind": "down", "duration": "1 s"}],
    }
    statuses = [call["status"] for call in cyclebed.run(scenario).summary["failed_calls"]]
    assert statuses == ["NRT_EXEC_HW_ERR_NC_UE", "NRT_EXEC_UNIT_UNRECOVERABLE"]


@pytest.mark.parametrize("machine", ["inf2.xlarge", "trn2.48xlarge", "coral-usb"])
def test_a_slow_fault_stretches_what_starts_during_it(machine):
    fault = {"at": "1 s", "target": "m", "kind": "slow", "factor": 3, "duration": "1 s"}
    arrivals = {"kind": "fixed", "rate": "1/s", "count": 3}
    execute_ms = run(
        {"faults": [fault]}, {"type": machine}, model="resnet18", arrivals=arrivals
    ).requests.execute_ms
    assert list(execute_ms / execute_ms[0]) == pytest.approx([1, 3, 1], rel=0.05)


FAULTS = st.fixed_dictionaries(
    {
        "at": st.integers(0, 900).map("{} ms".format),
        "duration": st.integers(1, 400).map("{} ms".format),
        "target": st.sampled_from(["m", "m/0", "m/1/chip0/core0"]),
        "kind": st.just("down"),
    }
)


@settings(max_examples=40)
@given(
    st.lists(FAULTS, max_size=4),
    st.sampled_from(ROUTINGS),
    st.sampled_from([TEN_MS, "mobilenet_v1"]),
    st.fixed_dictionaries(
        {},
        optional={
            "batch": st.just(2),
            "workers_per_core": st.just(2),
            "queue_limit": st.integers(0, 5),
            "timeout": st.just("15 ms"),
            "retries": st.just(2),
        },
    ),
    st.booleans(),
)
def test_no_request_is_lost_or_left_behind(faults, routing, model, options, scales):
    autoscale = {"max": 3, "interval": "90 ms", "startup": "20 ms", "cooldown": "0 s"}
    machines = FOUR | ({"autoscale": autoscale} if scales else {})
    result = run(
        {"faults": faults},
        machines,
        model=model,
        routing=routing,
        arrivals=poisson(300, 300),
        **options,
    )
    w = result.summary["workloads"]["w"]
    assert (w["offered"], w["in_flight"]) == (300, 0)
    assert w["completed"] + w["rejected"] + w["failed"] == len(result.requests) == 300
    assert (result.requests.filter(like="_ms") >= 0).all().all()
    assert result.utilization.utilization.max() <= 1 + 1e-6


def test_the_autoscaler_follows_the_load_and_pays_for_the_time_used():
    autoscale = {
        "max": 20,
        "target": "50%",
        "interval": "10 s",
        "startup": "20 s",
        "cooldown": "0 s",
    }
    points = [["0 s", "1.5/s"], ["500 s", "7.5/s"], ["1000 s", "1.5/s"]]
    result = run(
        None,
        {"count": 2, "price": "1/h", "autoscale": autoscale},
        model={"service_time": "1 s"},
        arrivals={"kind": "profile", "points": points},
    )
    fleet, rows = result.summary["machines"]["m"], result.requests
    # By Little's law 1.5 and 7.5 requests are at work: 2 and 8 machines, at 50% of two cores.
    assert fleet["mean_count"] == pytest.approx((2 + 8 + 2) / 3, rel=0.25)
    assert result.summary["cost"]["per_hour"] == fleet["mean_count"]
    assert rows[rows.arrival_s.between(505, 525)].queue_ms.mean() > 1000  # while machines start
    assert rows[rows.arrival_s.between(700, 1000)].queue_ms.mean() < 50
    assert rows[rows.arrival_s > 1400].machine.nunique() <= 4
    assert math.isclose(result.summary["simulated_s"], 1500, abs_tol=25)


def test_requests_are_padded_to_buckets_and_never_shortened():
    lengths = {"values": [20, 100, 600], "weights": [5, 4, 1]}
    rows = run(
        model="distilbert-base-uncased",
        seq_len=lengths,
        buckets=[32, 256],
        arrivals=poisson(10, 500),
    ).requests
    assert set(zip(rows.seq_len, rows.bucket, rows.status, strict=True)) == {
        (20, 32, "completed"), (100, 256, "completed"), (600, 0, "rejected"),
    }  # fmt: skip
    alone = cyclebed.profile("distilbert-base-uncased", on="inf2.xlarge", seq_len=256).summary
    assert rows[rows.bucket == 256].latency_ms.min() == pytest.approx(alone["latency_ms"])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"target": "n/0"}, "there is no group 'n'"),
        ({"target": "m/1"}, "They run from 0 to 0"),
        ({"target": "m/0/core1"}, "Did you mean 'chip0/core1'"),
        ({"kind": "slow"}, "takes a factor"),
        ({"kind": "xrm-restart", "duration": "1 s"}, "inf2.xlarge has no XRM daemon"),
    ],
)
def test_a_bad_fault_is_named(fault, message):
    with pytest.raises(InputError, match=message):
        run(
            {"faults": [{"at": "1 s", "target": "m", "kind": "down"} | fault]},
            model=TEN_MS,
            arrivals=poisson(1, 1),
        )
