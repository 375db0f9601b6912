"""Each finding has a run that shows it, and a like one that does not."""

import pytest

import cyclebed
from cyclebed.reports import wording
from cyclebed.reports.findings import verdict
from cyclebed.reports.metrics.resources import by_kind
from tests.reports.runs import TEN_MS, blocking_calls, poisson, scenario

BRIEF = {"duration": "0.4 s", "warmup": "0.1 s"}
NETWORK = {"model": "mobilenet_v2"}


def found(result, kind):
    """The evidence of each finding of that kind, by its subject."""
    findings = result.summary["findings"]
    return {each["subject"]: each["evidence"] for each in findings if each["kind"] == kind}


def run(top=(), **workload):
    return cyclebed.run(scenario(top, **workload))


def banks(**changes):
    changes = {f"workloads.{w}.{k}": v for k, v in changes.items() for w in ("spread", "shared")}
    return cyclebed.run("hbm-bank-layout", set={"duration": "0.2 s", "warmup": "0.05 s"} | changes)


def test_a_queue_is_unstable_when_more_comes_than_is_served():
    evidence = found(run(model=TEN_MS, arrivals=poisson(300)), "overloaded")["w"]
    assert evidence["throughput_per_s"] == pytest.approx(200, rel=0.01)
    assert evidence["in_flight"] == pytest.approx(10 * (300 - 200), rel=0.15)
    assert not found(run(model=TEN_MS, arrivals=poisson(150)), "overloaded")


def test_cores_idle_for_lack_of_workers_by_what_more_workers_gain():
    crowd = {"kind": "closed", "clients": 16}
    one, three = (run(BRIEF, **NETWORK, arrivals=crowd, workers_per_core=n) for n in (1, 3))
    slow, fast = (each.summary["workloads"]["w"]["throughput_per_s"] for each in (one, three))
    assert found(one, "idle_cores")["w"]["idle_share"] == pytest.approx(1 - slow / fast, abs=0.02)
    assert not found(three, "idle_cores")
    assert not found(run(BRIEF, **NETWORK, arrivals=poisson(300)), "idle_cores")


def test_a_core_idles_for_lack_of_threads_unless_the_thread_has_nothing_to_send():
    assert list(found(blocking_calls(threads=1), "idle_cores")) == ["machine/0/chip0/core0"]
    assert not found(blocking_calls(threads=2), "idle_cores")
    assert not found(blocking_calls(threads=1, pause="2 ms"), "idle_cores")


def test_batches_leave_half_empty_when_too_few_come_within_the_wait():
    def batches(per_s):
        arrivals = {"kind": "fixed", "rate": f"{per_s}/s"}
        return run({"duration": "1 s"}, model=TEN_MS, batch=8, max_wait="9 ms", arrivals=arrivals)

    assert found(batches(200), "empty_batches")["w"]["mean_batch"] == 2
    assert not found(batches(800), "empty_batches")


def test_a_model_is_dma_bound_when_it_does_little_with_each_weight():
    def profile(macs):
        return cyclebed.profile({"macs": macs, "params": 2e7}, on="inf2.xlarge")

    (evidence,) = found(profile(2e7), "dma_bound").values()
    assert evidence["traffic_bytes"] == pytest.approx(2 * 2e7, rel=0.05)
    assert not found(profile(4e10), "dma_bound")


def test_a_saturated_channel_is_told_from_a_saturated_memory():
    result = banks()
    evidence = found(result, "saturated_memory")["one-channel"]
    assert (evidence["saturated"], evidence["in_use"], evidence["among"]) == (1, 1, 32)
    labels = map(wording.part, by_kind(result.summary["resources"])["one-channel"])
    assert "HBM bandwidth, 1 of 32 in use" in labels
    assert not found(banks(arrivals=poisson(100)), "saturated_memory")


def test_load_is_reserved_but_unused_when_few_jobs_come():
    evidence = found(banks(arrivals=poisson(100)), "unused_reservation")["own-channels"]
    assert evidence["reserved"] == 1
    assert evidence["busy"] < 0.1
    assert not found(banks(), "unused_reservation")


@pytest.mark.parametrize(
    "workload",
    [
        {"model": TEN_MS, "batch": 16},  # whose cores are always busy, with batches far from full
        {**NETWORK, "batch": 2, "cores": "0"},
        {**NETWORK, "workers_per_core": 3},
        {**NETWORK, "cores": "0"},
    ],
)
def test_headroom_foretells_the_throughput_of_a_flood(workload):
    light = run({"duration": "2 s"}, **workload, arrivals=poisson(600))
    flood = run(BRIEF, **workload, arrivals={"kind": "closed", "clients": 200})
    most_per_s = flood.summary["workloads"]["w"]["throughput_per_s"]
    assert found(light, "headroom")["fleet"]["ceiling_per_s"] == pytest.approx(most_per_s, rel=0.04)
    assert found(flood, "headroom")["fleet"]["factor"] == pytest.approx(1, rel=0.002)


def test_headroom_is_still_a_ceiling_where_the_copies_of_two_cores_collide():
    light = run({"duration": "2 s"}, **NETWORK, batch=2, arrivals=poisson(600))
    flood = run(BRIEF, **NETWORK, batch=2, arrivals={"kind": "closed", "clients": 200})
    most_per_s = flood.summary["workloads"]["w"]["throughput_per_s"]
    assert most_per_s < found(light, "headroom")["fleet"]["ceiling_per_s"] < 1.12 * most_per_s


@pytest.mark.parametrize(
    "workload",
    [
        {"arrivals": poisson(300)},
        {"arrivals": poisson(100), "slo": {"p99": "11 ms"}},
        {"arrivals": poisson(150), "timeout": "12 ms"},
    ],
)
def test_no_headroom_is_claimed_for_a_run_in_trouble(workload):
    summary = run(model=TEN_MS, **workload).summary
    assert verdict.answers(summary)["Headroom"][0].startswith("No headroom")


def test_headroom_is_that_of_the_peak():
    points = [["0 s", "20/s"], ["40 s", "20/s"], ["41 s", "160/s"], ["60 s", "160/s"]]
    result = run({"duration": "60 s"}, model=TEN_MS, arrivals={"kind": "profile", "points": points})
    assert found(result, "headroom")["fleet"]["factor"] == pytest.approx(200 / 160, rel=0.1)


def test_a_short_run_is_no_plain_pass():
    def tone(duration):
        result = run({"duration": duration}, model=TEN_MS, arrivals=poisson(50), slo={"p99": "1 s"})
        return verdict.headline(result.summary).tone

    assert (tone("2 s"), tone("40 s")) == ("warning", "good")
