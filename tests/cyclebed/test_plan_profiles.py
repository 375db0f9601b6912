"""A long profile is sized from its hardest stretches, and costed over the whole."""

import pytest

import cyclebed
from cyclebed.studies.planning import run_length
from tests.workloads.queues import TEN_MS, scenario


def profile(*points, **keys):
    return {"kind": "profile", "points": [list(each) for each in points], **keys}


def planned(arrivals, slo="100 ms", top=None, machines=None):
    """A machine serves 200 a second."""
    given = scenario(top, machines, model=TEN_MS, arrivals=arrivals, slo={"p99": slo})
    return cyclebed.plan(given).summary


def count_of(summary):
    return summary["best"]["machines"]["m"]["count"]


def test_a_week_too_large_to_run_is_sized_for_its_peak_and_costed_by_its_mean():
    summary = planned(profile(("0 h", "2000/s"), ("84 h", "2900/s"), ("168 h", 0), ("169 h", 0)))
    best, mean_per_s = summary["best"], (2000 + 2900) * 84 / 170
    assert count_of(summary) == 15
    assert [each["start_s"] for each in summary["stretches"]] == [84 * 3600]
    assert best["rate_per_s"] == pytest.approx(mean_per_s)
    assert best["cost_per_million_requests"] == pytest.approx(15 * 0.758 / mean_per_s / 0.0036)


def test_speed_does_not_hide_a_peak():
    """At this speed the peak lasts a second, and a queue of 20 is all that it leaves."""
    day = profile(("0 h", "50/s"), ("9 h", "220/s"), ("10 h", "50/s"), ("23 h", "50/s"), speed=3600)
    assert count_of(planned(day, slo="1 s")) == 2


def test_a_duration_that_ends_before_the_peak_is_mentioned_and_does_not_count():
    day = profile(("0 h", "50/s"), ("9 h", "900/s"), ("18 h", "50/s"))
    summary = planned(day, top={"duration": "5 s"})
    assert count_of(summary) == 5
    assert "before the profile's peak" in summary["warnings"][0]
    assert "before the peak" in cyclebed.run(summary["scenario"]).summary["warnings"][0]


@pytest.mark.parametrize(("slo", "machines"), [("100 ms", 3), ("4 s", 1)])
def test_a_spike_needs_machines_only_if_no_queue_may_absorb_it(slo, machines):
    """It brings 300 more than one machine serves, which takes 1.5 s to clear."""
    spike = profile(("0 s", "50/s"), ("1 h", "500/s"), ("3601 s", "50/s"), ("2 h", "50/s"))
    summary = planned(spike, slo)
    assert count_of(summary) == machines
    assert "spike" in summary["stretches"][-1]["what"]


def test_peaks_at_different_times_do_not_add_up():
    by_day, by_night = (
        profile(("0 h", a), ("12 h", b)) for a, b in (("20/s", "300/s"), ("300/s", 0))
    )
    given = scenario(model=TEN_MS, arrivals=by_day, slo={"p99": "200 ms"})
    given["workloads"]["night"] = given["workloads"]["w"] | {"arrivals": by_night}
    assert count_of(cyclebed.plan(given).summary) == 2


def test_an_autoscalers_cost_from_its_rule_is_near_that_of_the_whole_day(monkeypatch):
    whole = cyclebed.run("daily-peak-autoscaling").summary["cost"]["per_hour"]
    monkeypatch.setattr(run_length, "BUDGET", 1000)
    summary = cyclebed.plan("daily-peak-autoscaling").summary
    assert [each["what"].split()[1] for each in summary["stretches"]] == ["peak", "rise"]
    assert summary["best"]["cost_per_hour"] == pytest.approx(whole, rel=0.1)


def test_a_rise_that_outruns_the_autoscaler_fails(monkeypatch):
    monkeypatch.setattr(run_length, "BUDGET", 1000)
    step = profile(("0 h", "100/s"), ("1 h", "250/s"))
    rule = {"max": 4, "interval": "5 s", "startup": "10 s"}
    assert not planned(step, machines={"autoscale": rule})["best"]
    assert planned(step, machines={"autoscale": rule | {"min": 2}})["best"]


def test_a_window_of_points_is_sized_for_its_own_peak():
    day = profile(("0 h", "50/s"), ("9 h", "900/s"), ("18 h", "50/s"), window="1 h to 3 h")
    assert count_of(planned(day)) == 1


@pytest.mark.parametrize(
    ("levels", "slo", "machines"), [((480, 500), "5 s", 3), ((410, 402), "2 s", 2)]
)
def test_a_spike_is_run_from_its_start_to_its_end(levels, slo, machines):
    """Two machines serve 400 a second. The first leaves them 8 s of work, and the other 1 s."""
    first, last = (f"{level}/s" for level in levels)
    spike = profile(("0 s", "5/s"), ("600 s", first), ("632 s", last), ("640 s", "5/s"))
    summary = planned(spike, slo)
    assert count_of(summary) == machines
    assert summary["stretches"][-1]["start_s"] < 600 < 640 < summary["stretches"][-1]["end_s"]


def test_clients_that_come_and_go_are_costed_by_their_mean_rate():
    """One client asks 100 times a second, and four keep both cores busy."""
    best = planned(profile(("0 h", 1), ("12 h", 4), values="concurrent"))["best"]
    assert best["rate_per_s"] == pytest.approx((100 + 200) / 2, rel=0.01)


def test_a_level_top_is_one_peak():
    day = profile(("0 h", "50/s"), ("9 h", "900/s"), ("18 h", "50/s"), between="linear")
    assert len(planned(day, slo="1 s")["stretches"]) == 1
