"""What a page tells its reader: what was run, one verdict, its cause, and what to do."""

import html
import json
import re
import shlex

import pytest

import cyclebed
from cyclebed import scenario as scenarios
from cyclebed.reports import conditions, wording
from cyclebed.reports import html as pages
from cyclebed.reports.findings import verdict
from cyclebed.reports.pages import compare, plan, render_study, sweep
from cyclebed.reports.plots import style
from cyclebed.reports.views.serve_command import left_out, serve_command
from tests.reports.runs import HOSTILE, TEN_MS, poisson, scenario

P99 = {"p99": "100 ms"}


def words(page):
    page = re.sub(r"(?s)<(script|style|title)\b.*?</\1>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def page_of(result):
    return words(pages.render(result.summary, None))


def texts(summary):
    return {each["kind"]: each["text"] for each in summary["findings"]}


def labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def chat(rate, **keys):
    table = {"kind": "llm", "model": "gpt2", "input_tokens": 100, "output_tokens": 50, "tp": 2}
    table |= {"arrivals": poisson(rate), "slo": {"ttft_p90": "1 s"}} | keys
    return scenario() | {"workloads": {"w": table}}


def test_a_page_starts_with_what_was_run_and_money_has_its_sign():
    made = scenario(model=TEN_MS, batch=2, max_wait="1 ms", arrivals=poisson(100), slo=P99)
    page = page_of(cyclebed.run(made, set={"machines.fleet.price": "2/h"}))
    ran = (
        "A model of service_time = 10 ms on 1 x inf2.xlarge, with batch = 2, max_wait = 1 ms. "
        "Poisson arrivals at 100/s."
    )
    assert page.index(ran) < page.index("SLO met") < page.index("Next")
    assert "$2.00 an hour, or $1,460 a month" in page
    assert not re.search(r"(?<![$\d.,])[\d.,]+ (an hour|a month)", page)


def test_several_scenarios_are_told_as_one():
    def at(count):
        made = scenario(model="resnet18", arrivals=poisson(5))
        return scenarios.load(made, {"machines.fleet.count": count}).resolved()

    assert "on 1 or 2 x" in conditions.of(at(1), at(2))["w"]
    assert "on 1 to 9 x" in conditions.of(*map(at, range(1, 10)))["w"]


def test_full_batches_are_blamed_and_the_late_tail_has_one_value():
    result = cyclebed.run(chat(40, max_batch=2))
    summary, page = result.summary, page_of(result)
    assert verdict.next_step(summary).startswith("Every batch of w is full")
    assert "Raise max_batch above 2" in page
    assert texts(summary)["bottleneck"] == "What holds w up is its max_batch."
    assert "It can take at most" in texts(summary)["headroom"]
    workload = summary["workloads"]["w"]
    judged, of_completed = workload["slo"]["ttft_p90"]["value_ms"], workload["ttft_ms"]["p90"]
    assert wording.time_ms(judged) != wording.time_ms(of_completed)
    assert next(wording.timings(workload))[1]["p90"] == judged
    assert f" {wording.time_ms(of_completed)} " not in page


def test_a_cache_that_fills_before_the_batch_is_blamed():
    keys = {"server": "ideal", "max_batch": 16, "max_seq_len": 256, "cache_blocks": 10}
    found = texts(cyclebed.run(chat(60, **keys, block_tokens=32)).summary)
    assert "full_batches" not in found
    assert found["full_cache"].startswith("The KV cache of w fills before its batches do")


def test_stalls_sampling_and_padding_are_found_and_add_up():
    keys = {"max_batch": 32, "input_tokens": 600, "output_tokens": 10, "max_seq_len": 1024}
    busy = cyclebed.run(chat(30, **keys, server="ideal")).summary
    decode, gaps_ms = (busy["workloads"]["w"][key] for key in ("decode", "itl_ms"))
    assert decode["stalled_share"] == pytest.approx(1 - gaps_ms["p50"] / gaps_ms["mean"], abs=0.1)
    assert {"prefill_stalls", "padding"} <= texts(busy).keys()
    on_cpu, on_device = (
        cyclebed.run(chat(1, max_batch=8, server="tgi", sampling=x, max_seq_len=256)).summary
        for x in ("cpu", "device")
    )
    slow, fast = (each["workloads"]["w"] for each in (on_cpu, on_device))
    saved = 1 - fast["itl_ms"]["mean"] / slow["itl_ms"]["mean"]
    assert slow["decode"]["sampling_share"] == pytest.approx(saved, abs=0.03)
    assert texts(on_cpu).keys() - texts(on_device).keys() == {"host_sampling"}
    assert "padded to 8" in texts(on_cpu)["empty_batches"]


@pytest.mark.parametrize("slo", [{"p95": "30 ms"}, {"p50": "20 ms", "p99": "60 ms"}])
def test_each_bound_is_shown_with_its_own_statistic(slo):
    result = cyclebed.run(scenario(model=TEN_MS, arrivals=poisson(120), slo=slo))
    tiles, bounds = verdict.key_figures(result.summary), result.summary["workloads"]["w"]["slo"]
    for name, written in slo.items():
        assert tiles[f"{name}, against {written}"] == wording.time_ms(bounds[name]["value_ms"])
    drawn = labels(result.figures()["w: latency over time"])
    assert set(drawn) == {"p50", *slo, *(f"{name} bound" for name in slo)}


@pytest.mark.parametrize(("rate", "held"), [(100, True), (300, False)])
def test_a_fault_has_its_peak_its_verdict_and_its_recovery(rate, held):
    fault = {"at": "4.3 s", "target": "fleet/1", "kind": "down", "duration": "2 s"}
    arrivals = {"kind": "fixed", "rate": f"{rate}/s"}
    made = scenario(
        {"faults": [fault]}, model=TEN_MS, arrivals=arrivals, slo=P99, retries=1, backoff="1 ms"
    )
    summary = cyclebed.run(made, set={"machines.fleet.count": 2}).summary
    workload = summary["workloads"]["w"]
    (effect,) = workload["faults"]
    assert effect["slo_held"] is held
    if held:
        assert effect["recovery_s"] < 0.3
        return
    # 100 a second pile up for 2 s, and then drain at 400 - 300 a second.
    assert effect["recovery_s"] == pytest.approx(2, abs=0.3)
    assert effect["peak"]["value_ms"] == pytest.approx(1000 * 4 / 3 * 100 / 200, rel=0.1)
    assert 4.3 <= workload["worst_interval"]["start_s"] == effect["peak"]["start_s"]
    assert "During that, w missed its SLO" in next(wording.faults(summary))


def test_a_total_outage_is_judged_by_what_came_before_it_and_apart_from_the_next():
    short = {"at": "3 s", "target": "fleet", "kind": "slow", "factor": 1.1, "duration": "0.5 s"}
    outage = {"at": "3.6 s", "target": "fleet", "kind": "down", "duration": "1 s"}
    arrivals, slo = {"kind": "fixed", "rate": "150/s"}, {"p50": "5 s", **P99}
    made = scenario(
        {"faults": [short, outage]}, model=TEN_MS, arrivals=arrivals, slo=slo, retries=1
    )
    first, second = cyclebed.run(made).summary["workloads"]["w"]["faults"]
    assert (first["slo_held"], first["peak"]["value_ms"]) == (True, pytest.approx(11))
    assert (second["slo_held"], second["peak"]["statistic"]) == (False, "p99")
    assert second["recovery_s"] == pytest.approx(150 / (200 - 150), abs=0.4)


def test_requests_that_a_fault_kills_count_against_it_and_no_setting_is_blamed():
    fault = {"at": "4 s", "target": "fleet/1", "kind": "down", "duration": "0.1 s"}
    made = chat(10, max_batch=8, output_tokens=200)
    summary = cyclebed.run(made, set={"count": 2, "faults": [fault]}).summary
    assert summary["workloads"]["w"]["faults"][0]["slo_held"] is False
    assert "--spare" in verdict.next_step(summary)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"sampling": "cpu", "server": "tgi", "max_batch": 16}, "Sampling on the host"),
        ({"batching": "static", "max_batch": 2}, "Each batch of w lasts"),
        ({"max_batch": 32, "slo": {"tpot_p50": "1 ms"}}, "The tokens of w come too slowly"),
    ],
)
def test_the_next_step_is_about_what_was_missed(keys, advice):
    rate = 1 if "slo" in keys else 60
    assert verdict.next_step(cyclebed.run(chat(rate, **keys)).summary).startswith(advice)


def test_a_comparison_does_not_recommend_what_cannot_be_deployed():
    runs = cyclebed.run(chat(2)), cyclebed.run(chat(2, server="tgi", kv_dtype="fp8"))
    tone, text = compare.headline(cyclebed.compare(*runs).summary)
    assert (tone, text.endswith("does not deploy.")) == ("bad", True)


def test_the_busiest_of_pinned_cores_sets_the_headroom():
    table = {"kind": "inference", "model": TEN_MS}
    own = {
        f"at {n}": table | {"cores": core, "arrivals": poisson(n)}
        for core, n in enumerate((15, 50))
    }
    findings = cyclebed.run(scenario() | {"workloads": own}).summary["findings"]
    (headroom,) = (each for each in findings if each["kind"] == "headroom")
    assert headroom["evidence"]["factor"] == pytest.approx(100 / 50, rel=0.1)


def test_a_short_job_is_said_to_wait_behind_a_long_one():
    summary = cyclebed.run("camera-two-apps", set={"duration": "3 s"}).summary
    assert verdict.next_step(summary).startswith(
        "The classifier waits behind the detector's 53.4 ms job"
    )
    assert "dlpu" not in " ".join(texts(summary).values())


def test_a_plan_with_a_spare_lists_and_draws_the_fleet_that_fails():
    study = cyclebed.plan(scenario(model=TEN_MS, arrivals=poisson(300), slo=P99), spare=1, jobs=1)
    page = words(render_study(study.summary))
    assert "2 x inf2.xlarge $1.52 $1,107 With one lost: fails." in page
    assert "2 x inf2.xlarge fails with one lost" in page  # in the plot
    assert re.search(
        "What to deploy w machine inf2.xlarge count 3 model .* workers_per_core 1", page
    )
    assert plan.headline(study.summary).tone == "good"


def test_a_plan_for_an_llm_gives_its_command_and_is_amber_without_headroom():
    summary = cyclebed.plan(chat(5, max_batch=4), jobs=1).summary
    page = words(render_study(summary))
    assert "vllm serve gpt2 --tensor-parallel-size 2 --max-num-seqs 4 --max-model-len 256" in page
    assert ("Best, and safe too" in page, plan.headline(summary).tone) == (True, "good")
    summary["safe"]["machines"] = {"fleet": {"type": "inf2.xlarge", "count": 2}}
    assert re.search("Best Fleet 1 x .* Safe Fleet 2 x", words(render_study(summary)))
    summary["best"]["headroom"] = summary["safe"]["error"] / 2
    assert plan.headline(summary).tone == "warning"
    assert "exceeds the headroom" in plan.next_step(summary)


def test_a_servers_command_has_its_buckets_and_quotes_its_model():
    table = {"model": "/my models/a;b/config.json", "tp": 8, "max_batch": 4, "buckets": [512]}
    summary = {"server": "nxdi", "max_seq_len": 2048, "prefix_cache": True}
    command = shlex.split(serve_command(table, summary))
    assert command[2] == "/my models/a;b"
    assert json.loads(command[-1])["override_neuron_config"]["context_encoding_buckets"] == [
        512,
        2048,
    ]
    assert serve_command(table, summary | {"server": "ideal"}) is None
    assert left_out(table | {"weight_dtype": "fp8", "retries": 0}, "nxdi") == ["weight_dtype"]


def test_streams_are_counted_for_each_ladder_and_in_a_plan():
    table = {"kind": "transcode", "input": "1080p60", "session": "20 s", "slo": {"rejected": "1%"}}
    table["arrivals"] = {"kind": "closed", "clients": 4}
    made = {
        "duration": "100 s",
        "machines": {"m": {"type": "vt1.6xlarge"}},
        "workloads": {"w": table},
    }
    fits = "8 streams fit a card, and 16 the fleet"  # AMD's rating
    assert fits in page_of(cyclebed.run(made))
    summary = cyclebed.plan(made, max_rate=True, jobs=1).summary
    assert re.search(r"holds 1[56] streams at once", plan.headline(summary).text)
    assert fits in words(render_study(summary))


def test_a_comparison_leads_with_the_slos_and_then_the_throughput(tmp_path):
    for name, count in ("small", 1), ("large", 2):
        made = scenario(model=TEN_MS, arrivals=poisson(300), slo=P99)
        cyclebed.run(made, set={"machines.fleet.count": count}).save(tmp_path / name, page=False)
    summary = cyclebed.compare(tmp_path / "small", tmp_path / "large").summary
    assert compare.headline(summary).text == "small misses its SLO, and large meets its SLO."
    gain = re.search(r"beyond the noise in throughput \+(\d+)%", compare.details(summary)[0])
    assert int(gain[1]) == pytest.approx(50, abs=5)


def test_a_sweep_names_the_one_point_at_which_both_workloads_meet_their_slos():
    table = {"kind": "inference", "model": TEN_MS, "arrivals": poisson(300), "slo": P99}
    made = {"duration": "5 s", "machines": {name: {"type": "inf2.xlarge"} for name in "ab"}}
    made["workloads"] = {f"on {name}": table | {"on": name} for name in "ab"}
    summary = cyclebed.sweep(made, vary={"a.count": [1, 2], "b.count": [1, 2]}, jobs=1).summary
    assert summary["best"] == 3
    assert (
        "1 of 4 points. The cheapest is a.count = 2, b.count = 2, at $3.03"
        in sweep.headline(summary).text
    )
    marks = [cells[""] for cells in sweep.table_of(summary, sweep.rows_of(summary, "on a"))]
    assert marks[2:] == ["SLO met, but another workload fails", "SLO met, best"]
    with style.style():
        for figure in filter(None, sweep.figures(summary).values()):
            assert "bound 100 ms" in [text.get_text() for text in figure.axes[0].texts]


def test_a_sweep_of_an_llm_weighs_the_cost_of_a_token():
    summary = cyclebed.sweep(chat(2), vary={"max_batch": [2, 4]}, jobs=1).summary
    assert summary["frontiers"]["w"]["cost"] == "cost_per_million_tokens"
    assert sweep.headline(summary).text.endswith("a million tokens.")


def test_the_sliders_take_little_room_for_each_point(tmp_path):
    """Beside them, the plots and the table of 200 points take about half a megabyte."""
    made = chat(40, tp=4, max_batch=4) | {"duration": "1 s", "name": HOSTILE}
    cyclebed.sweep(
        made,
        vary={"seed": [1, 2]},
        set={"machines.fleet.type": "trn2.48xlarge"},
        jobs=1,
        out=tmp_path,
    )
    assert (tmp_path / "report.json").stat().st_size / 2 * 200 < 10**6
