import json
import math
from itertools import count

import pytest

import cyclebed
from cyclebed import InputError
from cyclebed.studies.planning.trial import attempt
from tests.workloads.queues import EXPONENTIAL, TEN_MS, closed, erlang_c_ms, poisson, scenario

ONE_CORE = {"cores": 0, "model": EXPONENTIAL}


def queue(rate, slo, machines=None, seconds=60, **more):
    return scenario(
        {"duration": f"{seconds} s"}, machines, **ONE_CORE | more, arrivals=poisson(rate), slo=slo
    )


@pytest.mark.parametrize(
    ("rate", "mean_ms", "seconds"), [(250, 13.5, 40), (1650, 12.8, 10), (40, 30, 100)]
)
def test_the_count_is_erlang_cs(rate, mean_ms, seconds):
    load = rate / 100
    servers = next(n for n in count(int(load) + 1) if erlang_c_ms(n, load) <= mean_ms)
    summary = cyclebed.plan(queue(rate, {"mean": f"{mean_ms} ms"}, seconds=seconds)).summary
    best = summary["best"]
    assert (best["machines"]["m"]["count"], best["whole_run"]) == (servers, True)
    assert best["cost_per_month"] == pytest.approx(servers * 0.758 * 730)
    assert best["cost_per_million_requests"] == pytest.approx(servers * 0.758 / (rate * 0.0036))
    if servers > 1:
        assert summary["next_cheaper"]["machines"]["m"]["count"] == servers - 1
    assert cyclebed.run(summary["scenario"]).summary["workloads"]["w"]["slo_met"]


def test_the_most_load_on_m_m_1_and_a_spare():
    given = queue(20, {"p90": "60 ms"}, {"count": 2}, seconds=300)
    best = cyclebed.plan(given, max_rate=True, spare=1).summary["best"]
    assert best["rate_per_s"] == pytest.approx(100 - math.log(10) / 0.06, rel=0.06)
    planned = cyclebed.plan(given, spare=2).summary["best"]
    assert planned["machines"]["m"]["count"] == 3
    assert 20 * (1 + planned["headroom"]) == pytest.approx(best["rate_per_s"], rel=0.03)


def test_a_machine_without_a_price_is_never_free_and_a_price_stays_with_its_type():
    types = ["trainium3", "trn1.2xlarge", "inf2.xlarge"]
    given = queue(150, {"p99": "50 ms"}, {"price": "2/h"}, seconds=10, model=TEN_MS)
    summary = cyclebed.plan(given, vary={"type": types}).summary
    ranked = [(x["machines"]["m"]["type"], x["cost_per_hour"]) for x in summary["candidates"]]
    assert [name for name, _ in ranked] == ["trn1.2xlarge", "inf2.xlarge", "trainium3"]
    assert (ranked[0][1] / ranked[1][1], ranked[2][1]) == (pytest.approx(1.34 / 2), None)
    assert "trainium3 has no known price" in summary["warnings"][0]


def test_each_stage_of_a_pipeline_is_sized():
    stage = {"kind": "inference", "cores": 0, "model": TEN_MS}
    given = {
        "duration": "5 s",
        "machines": {name: {"type": "inf2.xlarge"} for name in "ab"},
        "workloads": {
            "first": stage | {"on": "a", "arrivals": {"kind": "fixed", "rate": "250/s"}},
            "second": stage | {
                "on": "b",
                "arrivals": {"kind": "after", "workload": "first", "fan_out": 3},
                "slo": {"since": "first", "p99": "100 ms"},
            },
        },
    }  # fmt: skip
    machines = cyclebed.plan(given).summary["best"]["machines"]
    assert [machines[name]["count"] for name in "ab"] == [3, 8]


def test_a_fault_is_planned_for():
    given = queue(150, {"p99": "100 ms", "failed": "1%"}, seconds=20, model=TEN_MS)
    fault = {"at": "10 s", "target": "m/0", "kind": "down"}
    counts = [
        cyclebed.plan(given | {"faults": f}).summary["best"]["machines"]["m"]["count"]
        for f in ([], [fault])
    ]
    assert counts == [2, 3]


def test_streams_are_sized_as_erlang_b_says():
    streams = {
        "kind": "transcode", "input": "1080p60", "session": {"mean": "1 min"},
        "arrivals": poisson(0.25), "slo": {"rejected": "2%"},
    }  # fmt: skip
    given = {
        "duration": "30 min",
        "machines": {"m": {"type": "vt1.3xlarge"}},
        "workloads": {"w": streams},
    }
    # 15 erlangs lose 4.6% on 20 channels and 0.8% on 24. A machine has 8.
    assert cyclebed.plan(given).summary["best"]["machines"]["m"]["count"] == 3


def test_when_nothing_fits_the_command_says_what_binds(cli, tmp_path):
    (tmp_path / "s.json").write_text(
        json.dumps(queue(50, {"p99": "5 ms"}, seconds=5, model=TEN_MS))
    )
    done = cli("plan", "s.json", "--out", "out")
    assert done.status == 1
    assert "10 ms of that in execute" in " ".join(done.out.split())
    assert json.loads((tmp_path / "out/result.json").read_text())["best"] is None
    done = cli("plan", "s.json", "--set", "workloads.w.slo.p99=1 s", "--json")
    assert (done.status, json.loads(done.out)["best"]["cost_per_hour"]) == (0, 0.758)


@pytest.mark.parametrize(
    ("slo", "options", "message"),
    [
        ({}, {}, "no workload has an SLO"),
        ({"p99": "1 s"}, {"vary": {"type": ["inf2.xlarge", "inf2.xlrge"]}}, "Did you mean"),
        ({"p99": "1 s"}, {"max_rate": True, "spare": 1}, "leaves no machine"),
    ],
)
def test_bad_input_is_named(slo, options, message):
    with pytest.raises(InputError, match=message):
        cyclebed.plan(queue(1, slo), **options)


def test_explain_names_what_would_help_most():
    given = scenario(
        None, None, model="distilbert-base-uncased", seq_len=32, arrivals=poisson(1, 3)
    )
    changes = cyclebed.run(given, explain=True).summary["explain"]["changes"]
    dtype, dma = changes[:2]  # a short call waits for its weights, which FP8 halves
    assert (dtype["set"], dma["resource"]) == ({"dtype": "fp8"}, "DMA engines")
    assert 0.03 < dma["gain"] <= 1 - 1 / 1.2 < dtype["gain"] < 0.5
    assert {x["resource"]: x["gain"] for x in changes}["HBM bandwidth"] == 0


def count_of(given, **options):
    return cyclebed.plan(given, **options).summary["best"]["machines"]["m"]["count"]


def fixed(rate, **more):
    return {"kind": "fixed", "rate": f"{rate}/s", **more}


def even(seconds, arrivals, slo, machines=None, time="100 ms", **more):
    top = {"duration": f"{seconds} s"} if seconds else None
    model = {"service_time": time}
    return scenario(top, machines, model=model, arrivals=arrivals, slo=slo, **more)


def test_a_fleet_that_times_out_on_all_is_too_small_and_not_hopeless():
    """390 a second for 100 ms each keep 39 cores busy."""
    assert count_of(even(2, fixed(390), {"max": "101 ms"}, timeout="101 ms")) == 20
    assert not cyclebed.plan(even(2, fixed(50), {"max": "1 s"}, timeout="50 ms")).summary["best"]


def test_long_requests_need_what_littles_law_says():
    for arrivals, is_warned in (fixed(9.9), False), (fixed(9.9, count=49), True):
        summary = cyclebed.plan(even(5, arrivals, {"max": "2.01 s"}, time="2 s")).summary
        assert summary["best"]["machines"]["m"]["count"] == 10
        assert any("ten times as long" in text for text in summary["warnings"]) is is_warned


def test_the_stage_that_is_short_grows_although_another_waits_longer():
    stage = {"kind": "inference", "cores": 0, "model": TEN_MS}
    given = {
        "duration": "4 s",
        "machines": {name: {"type": "inf2.xlarge"} for name in "ab"},
        "workloads": {
            "first": stage | {"on": "a", "batch": 8, "max_wait": "100 ms", "arrivals": fixed(2)},
            "second": stage | {
                "on": "b",
                "arrivals": {"kind": "after", "workload": "first", "fan_out": 6},
                "slo": {"since": "first", "max": "131 ms"},
            },
        },
    }  # fmt: skip
    machines = cyclebed.plan(given).summary["best"]["machines"]
    assert [machines[name]["count"] for name in "ab"] == [1, 3]


def test_headroom_is_in_whole_clients():
    """Two cores serve two clients at once, and a third would wait."""
    best = cyclebed.plan(even(2, closed(2), {"max": "101 ms"})).summary["best"]
    assert best["headroom"] == 0


def test_more_load_lasts_as_long_as_the_scenarios():
    given = even(None, fixed(4, count=40), {"max": "101 ms"}) | {"warmup": "5 s"}
    best = cyclebed.plan(given, max_rate=True).summary["best"]
    assert best["rate_per_s"] == pytest.approx(20, rel=0.025)


def test_a_faster_trace_keeps_its_peak_out_of_the_warm_up(tmp_path):
    times_s = [*range(10), *(10 + n / 5 for n in range(10)), *range(12, 40)]
    (tmp_path / "log.csv").write_text("\n".join(["arrival_s", *map(str, times_s)]))
    arrivals = {"kind": "trace", "file": str(tmp_path / "log.csv")}
    given = even(40, arrivals, {"max": "101 ms"}) | {"warmup": "9 s"}
    best = cyclebed.plan(given, max_rate=True).summary["best"]
    assert best["load"] == pytest.approx(20 / 5, rel=0.025)
    assert best["rate_per_s"] == pytest.approx(best["load"] * 39 / 31, rel=0.03)


def test_what_cannot_be_planned_is_refused(tmp_path):
    slo = {"lost": "1%"}
    with pytest.raises(InputError, match="no request of w arrives after warmup"):
        cyclebed.plan(even(5, fixed(10, count=5), slo) | {"warmup": "2 s"})
    with pytest.raises(InputError, match="spare = 1 needs a group that the plan sizes"):
        cyclebed.plan(even(5, fixed(10), slo, {"autoscale": {"max": 3}}), spare=1)
    (tmp_path / "log.csv").write_text("arrival_s\n0\n1\n2\n")
    few = even(None, {"kind": "trace", "file": str(tmp_path / "log.csv")}, slo)
    with pytest.raises(InputError, match="too few requests to find a limit"):
        cyclebed.plan(few, max_rate=True)
    assert cyclebed.plan(few).summary["best"]["headroom"] is None


def test_one_replication_that_misses_does_not_settle_their_mean():
    given = queue(60, {"max": "1 h"}, seconds=1) | {"replications": 4}
    for seed in range(8):
        given["workloads"]["w"]["slo"] = {"p99.9": "1 h"}
        pooled = cyclebed.run(given | {"seed": seed}).summary["workloads"]["w"]["slo"]["p99.9"]
        given["workloads"]["w"]["slo"] = {"p99.9": f"{pooled['value_ms'] * 1.001:.3f} ms"}
        settings = cyclebed.scenario.load(given | {"seed": seed})
        assert attempt(settings, "", 0, True, False)["is_whole"]


def test_explain_judges_throughput_when_requests_time_out():
    given = even(3, fixed(40), {}, {"count": 1}, timeout="300 ms")
    assert cyclebed.run(given, explain=True).summary["explain"]["metric"] == "throughput of w"


@pytest.mark.parametrize(("share", "is_close"), [("35%", True), ("60%", False)])
def test_a_share_near_its_bound_is_too_close_to_call(share, is_close):
    """With no queue, two cores take two of each three requests that come 40 ms apart."""
    summary = cyclebed.plan(
        even(3, fixed(25, count=75), {"rejected": share}, queue_limit=0)
    ).summary
    assert summary["best"]["machines"]["m"]["count"] == 1
    assert any("too close to call" in text for text in summary["warnings"]) is is_close


def test_explain_ranks_no_change_that_only_reshuffles_a_busy_queue():
    """Ten microseconds of launch time are a thousandth of a call, and worth about 1% at most."""
    given = scenario(
        {"duration": "1 s", "seed": 3}, model="mobilenet_v2", batch=4, max_wait="1 ms",
        arrivals=poisson(3000), slo={"p99": "1 s"},
    )  # fmt: skip
    changes = cyclebed.run(given, explain=True).summary["explain"]["changes"]
    ranked = [each["beyond_noise"] for each in changes]
    assert ranked == sorted(ranked, reverse=True)
    assert {"batch", "workers_per_core", "dtype"} <= {each["resource"] for each in changes}


def test_explain_leaves_out_what_the_server_would_not_run():
    given = scenario(
        None, {"type": "trn1.32xlarge"}, kind="llm", model="gpt2", tp=2, cores="0-3",
        input_tokens=130, output_tokens=2, arrivals=poisson(1, 3),
    )  # fmt: skip
    changes = cyclebed.run(given, explain=True).summary["explain"]["changes"]
    assert [each["set"] for each in changes if each["resource"] == "tp"] == [{"tp": 1}]
    assert {"max_batch", "buckets"} <= {each["resource"] for each in changes}


def test_explain_ranks_no_gain_that_breaks_another_bound():
    short = {"duration": "25 s", "warmup": "5 s", "machines.fleet.type": "trn2.3xlarge", "tp": 4}
    short |= {
        "max_batch": 16,
        "workloads.chat.arrivals.rate": "3/s",
        "workloads.chat.slo": {"ttft_p90": "1 s", "tpot_p99": "25 ms"},
    }
    summary = cyclebed.run("llama-on-trn2", set=short, explain=True).summary
    own = summary["workloads"]["chat"]
    smaller = cyclebed.run("llama-on-trn2", set=short | {"max_batch": 8}).summary["workloads"][
        "chat"
    ]
    assert smaller["tpot_ms"]["p99"] < 0.9 * own["tpot_ms"]["p99"]
    assert (own["slo"]["ttft_p90"]["met"], smaller["slo"]["ttft_p90"]["met"]) == (True, False)
    assert "TPOT" in summary["explain"]["metric"]
    assert {"max_batch": 8} not in [each["set"] for each in summary["explain"]["changes"]]
