"""What the plots and the trace say, against what must be so."""

import json
from collections import Counter
from html import unescape

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cyclebed
from cyclebed import Ref, Testbed
from cyclebed.reports.findings import networks
from cyclebed.reports.plots import series
from cyclebed.runtimes import nrt
from tests.reports.runs import TEN_MS, blocking_calls, poisson, scenario


def test_queue_depth_obeys_littles_law_and_the_tail_is_spent_queueing():
    result = cyclebed.run(scenario({"duration": "30 s"}, model=TEN_MS, arrivals=poisson(160)))
    w, drawn = result.summary["workloads"]["w"], result._charts["workloads"]["w"]
    waiting = w["throughput_per_s"] * w["breakdown_ms"]["queue"] / 1000
    assert np.mean(drawn["depths"]["waiting"]) == pytest.approx(waiting, rel=0.01)
    assert np.mean(drawn["depths"]["being served"]) == pytest.approx(160 * 0.01, rel=0.03)
    median, slowest = drawn["stages_ms"]["median"], drawn["stages_ms"]["slowest"]
    assert sum(median.values()) == pytest.approx(w["latency_ms"]["p50"], rel=0.02)
    assert (median["execute"], slowest["execute"]) == (10, 10)
    assert slowest["queue"] + 10 > w["latency_ms"]["p99"]

    figure = result.figures()["w: queue depth"]
    assert list(figure.axes[0].lines[0].get_ydata()[:-1]) == drawn["depths"]["waiting"]


@pytest.mark.parametrize(("per_s", "waiting"), [(100, 0), (400, 200 * 0.975)])
def test_requests_in_flight_at_the_end_wait_only_if_the_cores_are_taken(per_s, waiting):
    arrivals = {"kind": "fixed", "rate": f"{per_s}/s"}
    result = cyclebed.run(scenario({"duration": "1.005 s"}, model=TEN_MS, arrivals=arrivals))
    depths = result._charts["workloads"]["w"]["depths"]
    assert depths["waiting"][-1] == pytest.approx(waiting, rel=0.02)


@given(st.lists(st.floats(0, 120), max_size=20))
def test_the_mean_count_is_the_area_under_the_steps(times):
    edges = np.linspace(0, 100, 11)
    means = series._mean_count(np.array(times), edges)
    assert 10 * means.sum() == pytest.approx(sum(max(100 - time, 0) for time in times), abs=1e-6)


def test_memory_over_time_follows_what_is_allocated():
    with Testbed("inf2.xlarge") as bed:
        nrt.nrt_init(nrt.NRT_FRAMEWORK_TYPE_NO_FW, "", "")
        bed.sleep("1 s")
        nrt.nrt_tensor_allocate(0, 0, 1 << 30, "x", tensor := Ref())
        bed.sleep("1 s")
        nrt.nrt_tensor_free(tensor)
        bed.sleep("1 s")
    (memory,) = bed.result()._charts["memories"]
    assert (memory["peak_bytes"], memory["limit_bytes"]) == (1 << 30, 16 << 30)
    used = memory["used_bytes"]
    assert [used[len(used) * n // 6] for n in (1, 3, 5)] == pytest.approx([0, 1 << 30, 0], rel=1e-4)


@pytest.mark.parametrize("on", ["inf2.xlarge", "axis-q1656"])
def test_no_operator_rises_above_the_roof(on):
    profile = cyclebed.profile("mobilenet_v2", on=on)
    roof = profile._charts["roof"]
    points = networks.roofline_points(profile.summary["operators"])
    shares = [y / min(2 * roof["macs_per_s"], x * roof["bytes_per_s"]) for x, y, _ in points]
    assert 0.5 < max(shares) <= 1.001


def test_a_trace_has_an_arrow_from_each_call_to_its_execution_and_counters(tmp_path):
    saved = blocking_calls(threads=2).save(tmp_path, trace=True)
    events = json.loads((saved / "trace.json").read_text())["traceEvents"]
    bars = [event for event in events if event["ph"] == "X"]

    def bound_to(end):
        (bar,) = (b for b in bars if b["tid"] == end["tid"] and 0 <= end["ts"] - b["ts"] < b["dur"])
        return end["ph"], bar["name"]

    ends = [event for event in events if event["ph"] in "sf"]
    assert Counter(map(bound_to, ends)) == {("s", "nrt_execute"): 24, ("f", "mobilenet_v2"): 24}
    assert set(Counter(end["id"] for end in ends).values()) == {2}
    counters = {(e["name"], *e["args"]) for e in events if e["ph"] == "C"}
    assert {("chip0/core0/tensor", "percent"), ("chip0/hbm0", "bytes used")} <= counters
    named = {event["pid"] for event in events if event["name"] == "process_name"}
    assert {event["pid"] for event in events} == named


def test_a_thousand_machines_make_a_small_page(tmp_path):
    made = scenario({"duration": "50 ms"}, model=TEN_MS, arrivals=poisson(100_000))
    page = cyclebed.run(made, set={"machines.fleet.count": 1000}).save(tmp_path) / "report.html"
    assert page.stat().st_size < 1e6
    assert page.read_text(encoding="utf-8").count('<i title="fleet/') == 1000


def test_a_notebook_shows_the_page_in_a_frame():
    profile = cyclebed.profile({"macs": 1e6, "params": 1e6}, on="inf2.xlarge")
    for shown in (profile, cyclebed.compare(profile, profile)):
        frame = shown._repr_html_()
        assert frame.count("<") == 2
        assert "<h1>" in unescape(frame)
