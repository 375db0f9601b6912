"""A plan names a fleet that keeps up, at the prices that the user pays."""

import math

import pytest

import cyclebed
from cyclebed import InputError
from cyclebed.devices import catalog
from cyclebed.reports.metrics import overload
from cyclebed.reports.pages import plan as page
from cyclebed.reports.summary import used
from cyclebed.scenario import load
from cyclebed.studies.capacity import Capacity
from cyclebed.studies.planning import loads
from cyclebed.workloads.distributions import CountSpread


def timed(service_time, rate, **keys):
    arrivals = {"kind": "poisson", "rate": rate}
    return {
        "kind": "inference",
        "model": {"service_time": service_time},
        "arrivals": arrivals,
        **keys,
    }


def scenario(duration="10 s", count=1, **workloads):
    machines = {"m": {"type": "inf2.xlarge", "count": count}}  # of two cores each
    return {"duration": duration, "machines": machines, "workloads": workloads}


def count_of(study, group="m"):
    return study.summary["best"]["machines"][group]["count"]


@pytest.mark.parametrize(
    ("rate", "overloaded"), [("790/s", False), ("800/s", True), ("810/s", True)]
)
def test_a_load_at_the_capacity_is_overloaded_however_short_the_run(rate, overloaded):
    summary = cyclebed.run(scenario("2 s", 20, w=timed("50 ms", rate))).summary
    assert summary["workloads"]["w"]["overloaded"] is overloaded


def test_slow_requests_need_more_cores_than_they_keep_busy():
    slow = timed("20 s", "2/s", slo={"mean": "30 s"})  # 40 cores
    assert count_of(cyclebed.plan(scenario("120 s", w=slow))) == 21


def test_the_most_load_is_below_the_capacity():
    study = cyclebed.plan(
        scenario("3 s", 2, w=timed("50 ms", "40/s", slo={"p50": "5 s"})), max_rate=True
    )
    assert 70 < study.summary["best"]["rate_per_s"] < 80


@pytest.mark.parametrize("keys", [{}, {"queue_limit": 20}])
def test_a_workload_without_an_slo_must_keep_up_too(keys):
    online, batch = timed("10 ms", "20/s", slo={"p99": "200 ms"}), timed("20 ms", "400/s", **keys)
    assert count_of(cyclebed.plan(scenario(online=online, batch=batch))) == 5  # 8.2 cores


def test_a_later_stage_without_an_slo_is_sized_and_no_group_is_shrunk_for_nothing():
    after = {"on": "back", "arrivals": {"kind": "after", "workload": "first"}}
    document = scenario(
        first=timed("10 ms", "300/s", on="m", slo={"p99": "50 ms"}),
        second=timed("50 ms", "") | after,
        apart=timed("1 ms", "10/s", on="other"),
    )
    document["machines"] |= {"back": {"type": "inf2.xlarge"}}
    document["machines"] |= {"other": {"type": "inf2.xlarge", "count": 3}}
    study = cyclebed.plan(document)
    assert (count_of(study, "back"), count_of(study, "other")) == (8, 3)  # 15 cores


def test_of_fleets_at_one_price_the_roomiest_wins_however_roomy():
    document = scenario("3 s", w=timed("10 ms", "20/s", slo={"p99": "100 ms"}))
    study = cyclebed.plan(document, vary={"model.service_time": ["10 ms", "2 ms", "5 ms"]})
    assert list(study.summary["best"]["set"].values()) == ["2 ms"]


def prices_by_type(document, **more):
    study = cyclebed.plan(document, vary={"type": ["inf2.xlarge", "trn1.2xlarge"]}, **more)
    return {x["machines"]["m"]["type"]: x["cost_per_hour"] for x in study.summary["candidates"]}


def test_a_price_belongs_to_one_type():
    document = scenario("1 s", w=timed("1 ms", "50/s", slo={"p50": "1 s"}))
    by_month = document | {"prices": {"trn1.2xlarge": "365/month"}}
    assert prices_by_type(by_month) == {"inf2.xlarge": 0.758, "trn1.2xlarge": 0.5}
    for key in ("machines.m.price", "machines.m.set.price", "prices.inf2.xlarge"):
        assert prices_by_type(document, set={key: "2/h"}) == {
            "inf2.xlarge": 2,
            "trn1.2xlarge": 1.34,
        }
    with pytest.raises(InputError, match=r"trn1\.2xlarge"):
        cyclebed.run(document | {"prices": {"trn1.2xlarg": "1/h"}})


def test_keys_that_are_paired_change_together():
    document = scenario("1 s", w=timed("1 ms", "50/s", slo={"p50": "1 s"}))
    study = cyclebed.plan(document, vary={"type:batch": [("inf2.xlarge", 1), ("trn1.2xlarge", 4)]})
    points = {tuple(each["set"].values()) for each in study.summary["candidates"]}
    assert points == {("inf2.xlarge", 1), ("trn1.2xlarge", 4)}
    with pytest.raises(InputError, match="one part for each"):
        cyclebed.plan(document, vary={"type:batch": ["inf2.xlarge"]})


def test_a_figure_can_be_changed_by_a_share():
    plain = catalog.load("inf2.xlarge")
    changed = catalog.load("inf2.xlarge", {"hbm.bandwidth": "+50%", "runtime.launch": "-10%"})
    assert changed["hbm.bandwidth"] == pytest.approx(1.5 * plain["hbm.bandwidth"])
    assert changed["runtime.launch"] == pytest.approx(0.9 * plain["runtime.launch"])
    result = cyclebed.run(scenario("1 s", w=timed("1 ms", "50/s")), set={"hbm.bandwidth": "+50%"})
    assert result.summary["scenario"]["machines"]["m"]["set"] == {"hbm.bandwidth": "+50%"}
    with pytest.raises(InputError, match="quantity"):
        catalog.load("inf2.xlarge", {"neuronlink.topology": "+5%"})


def test_a_distribution_is_cut_off_at_its_max():
    spread = CountSpread(mean=100, max=100)
    assert spread.quantile(0.99) == 100
    assert spread.average == pytest.approx(100 * (1 - 1 / math.e), rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_short_run_is_lengthened_until_it_cannot_pass_by_chance(seed):
    """By Erlang C, M/M/2 at 90% has a mean of 526 ms. Runs of 5 s from empty give far less."""
    workload = timed("100 ms", "18/s", slo={"mean": "450 ms"})
    workload["model"]["distribution"] = "exponential"
    assert count_of(cyclebed.plan(scenario("5 s", w=workload) | {"seed": seed})) == 2


def test_sessions_that_outlast_the_run_are_sized_by_erlang_b():
    """30 erlangs lose 9.6% on two cards of 16 streams, and 0.06% on three."""
    live = {"kind": "transcode", "input": "1080p30", "session": "1 h", "slo": {"rejected": "3%"}}
    live["arrivals"] = {"kind": "poisson", "rate": "30/h"}
    machines = {"m": {"type": "vt1.3xlarge"}}
    study = cyclebed.plan({"duration": "10 min", "machines": machines, "workloads": {"w": live}})
    assert count_of(study) == 3


def test_a_fleet_too_full_for_any_run_to_tell_is_not_chosen():
    """By Kingman, at 99% the p99 of the wait is 2.3 s. Short runs show a fraction of that."""
    study = cyclebed.plan(scenario(w=timed("20 ms", "99/s", slo={"p99": "1.5 s"})))
    assert count_of(study) == 2
    assert "safe side" in study.summary["warnings"][0]


def test_an_option_that_passes_a_size_limit_fails_alone(monkeypatch):
    monkeypatch.setenv("CYCLEBED_MAX_MACHINES", "5")
    document = scenario("1 s", w=timed("1 ms", "900/s", slo={"p50": "1 s"}))
    summary = cyclebed.plan(document, vary={"model.service_time": ["50 ms", "1 ms"]}).summary
    assert summary["best"]["cost_per_hour"] == 0.758
    assert "over the limit of 5 machines" in summary["candidates"][1]["why"]


def test_what_is_said_of_the_inputs_and_of_runners_up_is_passed_on(tmp_path):
    rows = ["timestamp", *(f"2026-01-01 00:00:{n:02}" for n in range(50)), "soon"]
    (log := tmp_path / "log.csv").write_text("\n".join(rows))
    chat = {"kind": "llm", "model": "gpt2", "input_tokens": 9, "output_tokens": 2}
    chat |= {"arrivals": {"kind": "trace", "file": str(log)}, "slo": {"p50": "9 s"}}
    document = {"machines": {"m": {"type": "inf2.xlarge"}}, "workloads": {"w": chat}}
    summary = cyclebed.plan(document, vary={"type:tp": [("inf2.xlarge", 1), ("inf2.24xlarge", 8)]})
    dropped, idle = summary.summary["warnings"]
    assert "rows of its trace were dropped" in dropped
    assert idle.startswith("For 1 x inf2.24xlarge with tp = 8: w: tp = 8 leaves 4")


def test_a_slower_machine_is_the_same_machine_on_a_faster_clock():
    def queue(service_time, duration):
        workload = timed(service_time, "120/s", slo={"p99": "50 ms"})
        return scenario(duration, w=workload)

    slow = cyclebed.run(queue("12.5 ms", "10 s")).summary["workloads"]["w"]["slo"]["p99"]
    keys = loads.scaled(load(queue("10 ms", "8 s")), 1, slower=1.25)
    fast = cyclebed.run(queue("10 ms", "8 s"), set=keys).summary["workloads"]["w"]["slo"]["p99"]
    assert used(fast) == pytest.approx(used(slow), rel=1e-6)


@pytest.mark.parametrize(("share", "machines"), [(0.8, 1), (0.99, 2)])
def test_safe_has_room_for_the_models_error(share, machines):
    keys = {"kind": "inference", "model": "resnet18", "slo": {"p99": "1 s"}}
    flood = keys | {"arrivals": {"kind": "closed", "clients": 4, "count": 100}}
    result = cyclebed.run(scenario(w=flood)).summary
    rate = f"{share * result['workloads']['w']['capacity_per_s']}/s"
    summary = cyclebed.plan(scenario("1 s", w=keys | {"arrivals": {"kind": "fixed", "rate": rate}}))
    safe = summary.summary["safe"]
    assert (count_of(summary), safe["machines"]["m"]["count"]) == (1, machines)
    assert safe["error"] == result["accuracy"][0]["median_error"] > 0.01


def test_no_fleet_is_safe_where_the_error_is_not_known():
    keys = {"kind": "inference", "model": "mobilenet_v2", "slo": {"p50": "1 s"}}
    document = scenario("1 s", w=keys | {"arrivals": {"kind": "fixed", "rate": "50/s"}})
    assert cyclebed.plan(document, set={"type": "teaching"}).summary["safe"] is None


def test_a_machine_that_is_down_for_good_adds_no_capacity():
    given = scenario("2 s", w=timed("10 ms", "404/s", slo={"p50": "2 s", "failed": "1%"}))
    given["faults"] = [{"kind": "down", "target": "m/0", "at": "1 s"}]
    study = cyclebed.plan(given)
    assert count_of(study) == 4
    assert study.summary["best"]["headroom"] < 600 / 404 - 1


def test_slower_machines_do_not_wait_longer_for_a_batch_or_have_more_clients():
    clients = {"kind": "profile", "values": "concurrent", "points": [["0 s", 1], ["1 s", 4]]}
    given = timed("1 ms", "1/s", arrivals=clients, max_wait="10 ms", slo={"p99": "20 ms"})
    assert loads.scaled(load(scenario(w=given)), 1, slower=2) == {
        "workloads.w.slo.p99": "0.01 s",
        "workloads.w.max_wait": "0.005 s",
    }


def test_more_machines_are_not_said_to_be_useless_where_none_were_tried():
    given = scenario("1 s", w=timed("10 ms", "500/s", slo={"p50": "1 s"}))
    said = " ".join(page.sentences(cyclebed.plan(given, vary={"count": [1, 2]}).summary))
    assert "does not size m" in said
    assert "do not help" not in said


def test_much_headroom_is_said_as_a_multiple():
    summary = cyclebed.plan(scenario(w=timed("10 ms", "2/s", slo={"p50": "11 ms"}))).summary
    assert "times the scenario's load" in page.sentences(summary)[0]


def test_a_later_stage_near_its_capacity_does_not_pass_on_a_short_run():
    """At 99.5% of two cores its p99 is over 2 s, though ten seconds show a tenth of that."""
    after = {"kind": "after", "workload": "front"}
    back = timed("10 ms", "", on="n", arrivals=after, slo={"p99": "1.5 s"})
    given = scenario(front=timed("1 ms", "199/s", on="m"), back=back)
    given["machines"]["n"] = given["machines"]["m"]
    assert count_of(cyclebed.plan(given), "n") == 2


def test_a_queue_is_watched_for_longer_where_no_capacity_is_known(monkeypatch):
    """Two machines are offered 101%, which two seconds do not show."""
    monkeypatch.setattr(Capacity, "per_s", lambda *args: None)
    monkeypatch.setattr(Capacity, "at_most_per_s", lambda *args: None)
    monkeypatch.setattr(overload, "_places_needed", lambda *args: 0)
    assert (
        count_of(cyclebed.plan(scenario("2 s", w=timed("10 ms", "404/s", slo={"p50": "5 s"})))) == 3
    )
