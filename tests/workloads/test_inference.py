"""The inference workload, against queueing theory and against host code on the API."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from cyclebed import InputError, Testbed
from tests.runtimes.session import Loaded, init
from tests.workloads.queues import EXPONENTIAL, TEN_MS, closed, metrics, poisson, run


def test_m_m_2_waits_as_erlang_c_says():
    result = run(model=EXPONENTIAL, arrivals=poisson(120, 60_000)).summary
    load = 0.6
    assert result["workloads"]["w"]["latency_ms"]["mean"] == pytest.approx(
        10 / (1 - load**2), rel=0.04
    )
    assert result["resources"]["m/0/chip0/core1"]["utilization"] == pytest.approx(load, rel=0.02)


def test_m_d_1_waits_as_pollaczek_and_khinchine_say():
    w = metrics(model=TEN_MS, cores="0", arrivals=poisson(60, 60_000))
    assert w["breakdown_ms"]["queue"] == pytest.approx(10 * 0.6 / (2 * 0.4), rel=0.05)
    assert w["breakdown_ms"]["execute"] == pytest.approx(10)


def test_a_closed_loop_has_the_throughput_of_mean_value_analysis():
    queued = 0
    for clients in range(1, 6):
        response_ms = 10 * (1 + queued)
        per_ms = clients / (response_ms + 40)
        queued = per_ms * response_ms
    arrivals = closed(5, think={"mean": "40 ms"}, count=40_000)
    w = metrics(model=EXPONENTIAL, cores=0, arrivals=arrivals)
    assert w["throughput_per_s"] == pytest.approx(1000 * per_ms, rel=0.02)
    assert w["latency_ms"]["mean"] == pytest.approx(response_ms, rel=0.03)


def test_a_batch_leaves_when_full_or_when_its_oldest_has_waited():
    every_ms = {"kind": "fixed", "rate": "1000/s", "count": 6}
    requests = run(model=TEN_MS, batch=4, max_wait="5 ms", arrivals=every_ms).requests
    assert list(requests.start_s) == [0.003] * 4 + [0.009] * 2
    assert list(requests.latency_ms) == [13, 12, 11, 10, 15, 14]


def test_requests_of_one_instant_share_a_batch_without_any_wait():
    assert metrics(model=TEN_MS, batch=8, arrivals=closed(5, count=50))["mean_batch"] == 5


def test_overload_misses_the_slo_though_all_that_finished_were_in_time():
    top = {"duration": "10 s", "warmup": "1 s"}
    result = run(top, model=TEN_MS, arrivals=poisson(400), slo={"p99": "1 min"}).summary
    w = result["workloads"]["w"]
    assert w["throughput_per_s"] == pytest.approx(200, rel=0.01)
    assert (w["overloaded"], w["slo_met"]) == (True, False)
    assert result["findings"][0]["kind"] == "overloaded"


def test_requests_stuck_past_the_bound_count_against_it():
    w = metrics(
        {"duration": "1 s"}, model={"service_time": "2 s"}, arrivals=closed(1), slo={"max": "0.5 s"}
    )
    assert (w["completed"], w["latency_ms"]["p99"], w["slo_met"]) == (0, None, False)


def test_a_worker_takes_as_long_as_a_thread_on_the_api():
    with Testbed("inf2.xlarge") as bed:
        init()
        model = Loaded("distilbert-base-uncased")
        with bed.request("w"):
            model.call()
    by_hand_ms = bed.result().summary["workloads"]["w"]["latency_ms"]["mean"]
    w = metrics(model="distilbert-base-uncased", arrivals=closed(1, count=1))
    assert w["latency_ms"]["mean"] == pytest.approx(by_hand_ms, rel=1e-6)


def test_a_second_worker_hides_the_copies():
    def at(workers):
        arrivals = closed(2 * workers, count=400)
        return metrics(model="resnet18", workers_per_core=workers, arrivals=arrivals)

    one, two = at(1), at(2)
    assert one["throughput_per_s"] == pytest.approx(2000 / one["latency_ms"]["mean"], rel=0.01)
    assert two["throughput_per_s"] == pytest.approx(2000 / two["breakdown_ms"]["execute"], rel=0.01)


def test_workloads_on_one_core_take_turns():
    each = {"kind": "inference", "model": TEN_MS, "cores": "1", "arrivals": closed(1, count=100)}
    scenario = {"machines": {"m": {"type": "inf2.xlarge"}}, "workloads": {"a": each, "b": each}}
    summary = cyclebed.run(scenario).summary
    assert summary["simulated_s"] == 2
    assert summary["workloads"]["a"]["latency_ms"]["p50"] == 20


def test_a_cold_start_delays_the_first_requests():
    def first_ms(cold):
        return run(
            {"cold_start": cold}, model="resnet18", arrivals=closed(1, count=1)
        ).requests.queue_ms[0]

    assert first_ms(False) == 0
    assert first_ms(True) > 10 + 23e6 / 16e9 * 1000  # the load's own time, and the weights' on PCIe


def test_what_if_runs_see_the_same_arrivals():
    runs = [
        run({"seed": 3}, {"count": n}, model=EXPONENTIAL, arrivals=poisson(100, 50)) for n in (1, 4)
    ]
    assert list(runs[0].requests.arrival_s) == list(runs[1].requests.arrival_s)


def test_requests_that_time_out_are_counted_as_failed():
    machines = {"set": {"runtime.exec_timeout": "100 us"}}
    w = metrics(None, machines, model="resnet18", arrivals=poisson(100, 5), slo={"p50": "1 s"})
    assert (w["failed"], w["completed"], w["slo_met"]) == (5, 0, False)


def test_a_model_too_large_for_hbm_is_refused_with_both_sizes():
    with pytest.raises(InputError, match=r"workloads\.w: .*vgg16 needs 264 MiB .* free of 128 MiB"):
        run(None, {"set": {"hbm.capacity": "256 MiB"}}, model="vgg16", arrivals=closed(1, count=1))


@settings(max_examples=25)
@given(
    model=st.sampled_from([EXPONENTIAL, "resnet18"]),
    batch=st.integers(1, 3),
    workers=st.integers(1, 3),
    wait_ms=st.integers(0, 5),
    arrivals=st.one_of(
        st.builds(poisson, st.integers(100, 9000)), st.builds(closed, st.integers(1, 9))
    ),
    warmup_ms=st.integers(0, 50),
)
def test_every_request_and_every_millisecond_is_accounted_for(
    model, batch, workers, wait_ms, arrivals, warmup_ms
):
    result = run(
        {"duration": "0.2 s", "warmup": f"{warmup_ms} ms"},
        model=model,
        batch=batch,
        workers_per_core=workers,
        max_wait=f"{wait_ms} ms",
        arrivals=arrivals,
    )
    w, requests = result.summary["workloads"]["w"], result.requests
    assert (
        w["offered"]
        == len(requests)
        == sum(w[k] for k in ("completed", "rejected", "failed", "in_flight"))
    )
    assert sum(w["breakdown_ms"].values()) == pytest.approx(w["latency_ms"]["mean"] or 0)
    assert (requests.filter(like="_ms").fillna(0) >= 0).all().all()
    assert result.utilization.utilization.between(0, 1).all()


@pytest.mark.parametrize("think", ["20 s", {"mean": "20 s"}])
def test_thinking_clients_do_not_all_start_at_once(think):
    w = metrics({"duration": "40 s"}, model=TEN_MS, arrivals=closed(1000, think=think))
    assert w["latency_ms"]["p99"] < 30


@pytest.mark.parametrize(
    ("top", "arrivals", "overloaded"),
    [
        (None, poisson(400, 400), True),
        ({"duration": "10 s"}, {"kind": "fixed", "rate": "208/s"}, True),
        ({"duration": "10 s"}, {"kind": "fixed", "rate": "200/s"}, True),
        ({"duration": "10 s"}, {"kind": "fixed", "rate": "199/s"}, False),
        ({"duration": "10 s"}, poisson(180), False),
        ({"duration": "365 d"}, {"kind": "fixed", "rate": "1/d"}, False),
    ],
)
def test_overload_is_a_rate_at_or_above_capacity(top, arrivals, overloaded):
    assert metrics(top, model=TEN_MS, arrivals=arrivals)["overloaded"] is overloaded
