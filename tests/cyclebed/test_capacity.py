"""What a saturated fleet serves, and the verdicts that rest on it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cyclebed
from tests.workloads.queues import EXPONENTIAL, TEN_MS, closed, metrics, poisson, run, scenario

CHAT = {
    "kind": "llm",
    "model": "gpt2",
    "max_batch": 4,
    "input_tokens": {"p50": 50, "p99": 200},
    "output_tokens": {"p50": 20, "p99": 80},
}


def headroom(result):
    return next(each for each in result.summary["findings"] if each["kind"] == "headroom")


@settings(max_examples=15, deadline=None)
@given(st.integers(1, 5), st.integers(1, 8), st.integers(1, 50))
def test_it_is_the_places_over_the_time_of_a_batch(machines, batch, time_ms):
    keys = {"model": {"service_time": f"{time_ms} ms"}, "batch": batch, "arrivals": poisson(9, 40)}
    per_s = metrics(None, {"count": machines}, **keys)["capacity_per_s"]
    assert per_s == pytest.approx(2 * machines * batch * 1000 / time_ms)


def test_it_is_measured_for_longer_near_the_limit():
    per_s = metrics({"duration": "1 s"}, model=EXPONENTIAL, arrivals=poisson(199))["capacity_per_s"]
    assert per_s == pytest.approx(200, rel=3 / 60_000**0.5)


def test_that_of_one_chip_tells_what_a_flooded_server_of_many_serves():
    machines = {"type": "inf2.24xlarge"}
    light = run({"duration": "10 s"}, machines, **CHAT, arrivals=poisson(50))
    flooded = metrics({"duration": "12 s", "warmup": "2 s"}, machines, **CHAT, arrivals=closed(200))
    evidence = headroom(light)["evidence"]
    assert evidence["ceiling_per_s"] == pytest.approx(flooded["throughput_per_s"], rel=0.05)
    assert evidence["factor"] == pytest.approx(evidence["ceiling_per_s"] / 50)


def test_clients_that_think_leave_headroom_and_those_that_do_not_leave_none():
    """Four clients ask every 100 ms, of two cores that serve 200 a second."""
    thinking = run({"duration": "10 s"}, model=TEN_MS, arrivals=closed(4, think="90 ms"))
    assert headroom(thinking)["evidence"]["factor"] == pytest.approx(5, rel=0.01)
    eager = run({"duration": "2 s"}, model=TEN_MS, arrivals=closed(4))
    assert headroom(eager)["text"].startswith("No headroom")


@pytest.mark.parametrize(
    "keys", [{}, {"queue_limit": 10_000}, {"queue_limit": 2}, {"timeout": "1 h"}]
)
@pytest.mark.parametrize(("rate", "status"), [(150, 0), (202, 1)])
def test_check_fails_any_fleet_that_is_offered_more_than_it_serves(
    cli, tmp_path, keys, rate, status
):
    given = scenario({"duration": "2 s"}, model=TEN_MS, arrivals=poisson(rate), **keys)
    (tmp_path / "s.json").write_text(json.dumps(given))
    assert cli("run", "s.json", "--check", "--no-page").status == status


def test_an_slo_may_allow_the_excess_to_be_turned_away():
    keys = {"model": TEN_MS, "arrivals": poisson(210), "queue_limit": 5}
    assert metrics({"duration": "5 s"}, **keys, slo={"rejected": "20%"})["slo_met"]


def sharing(arrivals, others):
    """Two workloads on two cores, which serve 200 a second in all."""
    given = scenario({"duration": "2 s"}, model=TEN_MS, arrivals=arrivals)
    given["workloads"]["other"] = given["workloads"]["w"] | {"arrivals": others}
    return given


@pytest.mark.parametrize(("others_per_s", "per_s"), [(30, 170), (300, 100)])
def test_one_that_shares_cores_has_what_the_other_leaves_or_else_every_second_turn(
    others_per_s, per_s
):
    workloads = cyclebed.run(sharing(poisson(50), poisson(others_per_s))).summary["workloads"]
    assert workloads["w"]["capacity_per_s"] == pytest.approx(per_s)
    assert not workloads["w"]["overloaded"]
    flooded = cyclebed.run(sharing(closed(8), poisson(others_per_s))).summary["workloads"]
    assert flooded["w"]["throughput_per_s"] == pytest.approx(per_s, rel=0.05)
    assert flooded["other"]["capacity_per_s"] is None  # since the clients have no rate


@pytest.mark.parametrize("others", [poisson(101), {"kind": "after", "workload": "w"}])
def test_a_plan_does_not_fill_shared_cores_beyond_their_capacity(others):
    given = sharing(poisson(101), others)
    given["workloads"]["other"]["slo"] = {"p50": "5 s"}
    assert cyclebed.run(given).summary["workloads"]["other"]["overloaded"]
    assert cyclebed.plan(given).summary["best"]["machines"]["m"]["count"] == 2


def test_requests_that_are_too_long_do_not_excuse_a_load_beyond_the_capacity():
    """They may be lost, but are no excess that is turned away: the capacity counts them."""
    keys = CHAT | {"max_seq_len": 128, "slo": {"rejected": "50%"}}
    per_s = metrics({"duration": "1 s"}, **keys, arrivals=poisson(50))["capacity_per_s"]
    over = metrics({"duration": "2 s"}, **keys, arrivals=poisson(round(1.1 * per_s)))
    assert over["rejected"]
    assert not over["slo_met"]


def test_a_batch_that_is_not_full_takes_a_whole_turn_on_a_shared_core():
    given = sharing(poisson(50), {"kind": "fixed", "rate": "40/s"})
    given["workloads"]["other"]["batch"] = 8
    assert cyclebed.run(given).summary["workloads"]["w"]["capacity_per_s"] == pytest.approx(160)
