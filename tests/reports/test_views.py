"""Each kind is shown through its view, also a plugin's kind and one on a plugin's machines."""

import io
import json
import re
import shutil
from pathlib import Path
from typing import ClassVar

import pytest
from rich.console import Console

import cyclebed
from cyclebed.cli.delivery import show
from cyclebed.reports.analysis import replications
from cyclebed.reports.profile import Profile
from cyclebed.reports.views import VIEWS, View, view_of
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.requests import Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import MS
from cyclebed.studies import sweep
from cyclebed.studies.executors import child
from tests.cyclebed.conftest import cli as cli
from tests.reports import kinds
from tests.reports.runs import poisson, scenario

STORED = Path(__file__).parents[1] / "cyclebed" / "stored" / "format1"
SERVED = scenario(
    {"duration": "0.5 s"}, model="mobilenet_v2", arrivals=poisson(400), slo={"p99": "1 s"}
)


class ScanView(View):
    POOLING: ClassVar = {"pages": sum, "largest_mb": max}

    def details(self):
        return {"pages": f"{self['pages']:,} scanned"}


@pytest.fixture
def foreign(monkeypatch):
    """Every run then has the kind `scan`, and stages and resources that reports do not know."""
    make_meter, make_log = Recorder.meter, Recorder.request_log

    def meter(recorder, name, kind, *more, **named):
        return make_meter(recorder, name, f"odd_{kind}", *more, **named)

    def request_log(recorder, name, stages, *more, **named):
        log = make_log(recorder, name, [f"step{n}" for n in range(len(stages))], *more, **named)
        log.kind = "scan"
        log.summaries.append(lambda: {"pages": 1500, "largest_mb": 2, "warm_up_ms": 0.5})
        return log

    def run_here(jobs, _):
        yield from ((number, child.perform(job)) for number, job in jobs.items())

    monkeypatch.setattr(Recorder, "meter", meter)
    monkeypatch.setattr(Recorder, "request_log", request_log)
    monkeypatch.setattr(sweep, "run_locally", run_here)


@pytest.fixture
def scans(foreign, monkeypatch):
    monkeypatch.setitem(VIEWS._entries, "scan", ScanView)


def shown(result, folder):
    """What the terminal prints, and the page."""
    show(Console(file=(text := io.StringIO()), width=200), result.summary)
    return text.getvalue(), (result.save(folder) / "report.html").read_text(encoding="utf-8")


def test_a_views_details_show_in_the_terminal_and_on_the_page(scans, tmp_path):
    text, page = shown(cyclebed.run(SERVED, set={"replications": 2}), tmp_path)
    assert re.search(r"pages +3,000 scanned", text)
    assert "Pages: 3,000 scanned." in page


def test_a_views_metrics_are_columns_of_a_sweep_and_a_comparison(scans):
    table = cyclebed.sweep(SERVED, vary={"seed": [1, 2]}).table
    assert table[["kind", "pages"]].to_numpy().tolist() == [["scan", 1500]] * 2
    runs = [cyclebed.run(SERVED, set={"replications": count}) for count in (1, 2)]
    assert cyclebed.compare(*runs).table.query("metric == 'pages'").value.tolist() == [1500, 3000]


def test_a_view_may_bring_its_own_template(scans, monkeypatch, tmp_path):
    (template := tmp_path / "scan.jinja").write_text("<h2>{{ name }}: {{ workload.pages }}</h2>")
    monkeypatch.setattr(ScanView, "TEMPLATE", template)
    assert "<h2>w: 1500</h2>" in shown(cyclebed.run(SERVED), tmp_path / "out")[1]


def test_metrics_pool_as_their_view_says_and_else_by_their_mean(scans):
    summaries = [cyclebed.run(SERVED).summary for _ in range(2)]
    for summary, x in zip(summaries, (1, 3), strict=True):
        own = {"pages": x, "largest_mb": x, "ink": x, "breakdown_ms": {"pages": x}}
        summary["workloads"]["w"] |= own
    whole = replications.pooled(summaries)["workloads"]["w"]
    assert (whole["pages"], whole["largest_mb"], whole["ink"]) == (4, 3, 2)
    assert whole["breakdown_ms"] == {"pages": 2}


def test_a_bound_on_the_share_rejected_is_not_added_up_as_the_count_is():
    workload = cyclebed.run(kinds.TRANSCODE, set={"replications": 3}).summary["workloads"]["w"]
    assert workload["slo"]["rejected"]["bound_share"] == 0.5
    assert sum(workload["rejected_by_resource"].values()) == workload["rejected"] > 0
    assert workload["ladders"]["HD"]["admitted"] == workload["admitted"]


def test_a_kind_without_a_view_on_unknown_hardware_has_every_report(foreign, tmp_path):
    result = cyclebed.run(SERVED, explain=True)
    assert type(view_of(result.summary["workloads"]["w"])) is View
    for each in shown(result, tmp_path):
        assert all(word in each for word in ("odd_tensor", "step4", "could take at most"))
    plan = cyclebed.plan(SERVED, set={"workloads.w.arrivals.rate": "6000/s"})
    assert plan.summary["best"]["machines"]["fleet"]["count"] > 1
    for study in (
        plan,
        cyclebed.sweep(SERVED, vary={"seed": [1, 2]}),
        cyclebed.compare(result, result),
    ):
        assert all(shown(study, tmp_path))


def test_without_a_critical_path_the_bottleneck_is_the_longest_stage(tmp_path):
    known = cyclebed.profile({"macs": 1e6, "params": 1e6}, on="inf2.xlarge").summary
    simulation = Simulation(1)
    recorder = simulation.recorder
    recorder.meter("machine/0/laser", "laser").add(MS, 4 * MS, 3 * MS)
    recorder.memory("machine/0/loop", "delay_line", 1000).change(10)
    log = recorder.request_log("call", ("feed", "shine"))
    request = log.arrive(0)
    simulation.scheduler.run(4 * MS)
    log.finish([request], "machine/0", Status.COMPLETED, [MS, 4 * MS])
    bare = {"critical_path_ms": {}, "operators": [], "memory_breakdown_bytes": {}}
    profile = Profile(recorder, known | bare)

    assert profile.summary["bottleneck"] == "shine"
    text, page = shown(profile, tmp_path)
    assert "The bottleneck is the shine stage: 75%" in text
    assert all("<td" in table for table in re.findall("<table.*?</table>", page, re.DOTALL))
    assert all(shown(cyclebed.compare(profile, profile), tmp_path))


def test_requests_that_are_too_long_are_told_of_in_a_sentence(tmp_path):
    result = cyclebed.run(
        kinds.LLM,
        set={
            "workloads.w.max_seq_len": 1024,
            "workloads.w.input_tokens": {"p50": 200, "p99": 2000},
        },
    )
    count = result.summary["workloads"]["w"]["reasons"]["longer than 1024"]
    assert f"{count} requests were longer than 1,024 tokens" in shown(result, tmp_path)[0]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("llm", "KV cache"),
        ("camera", "of 120 fps"),
        ("transcode", "limit hit"),
        ("llm-sweep", "TPOT p99"),
        ("camera-sweep", "frames a second"),
        ("transcode-sweep", "admitted"),
    ],
)
def test_a_result_from_before_kinds_were_saved_is_shown_as_its_kind(cli, name, words):
    stored = Path(shutil.copytree(STORED / name, "saved"), "result.json").read_text(
        encoding="utf-8"
    )
    summary = json.loads(stored)
    assert not any("kind" in each for each in summary.get("rows") or summary["workloads"].values())
    assert words in " ".join(cli("report", "saved").out.split())
    assert cli("report", "saved", "--json").out == stored


def test_such_a_result_compares_in_the_metrics_of_its_kind():
    table = cyclebed.compare(STORED / "camera", cyclebed.run(kinds.CAMERA)).table
    assert table.query("metric == 'achieved_fps'").value.notna().tolist() == [True, True]


def test_the_streams_that_fit_are_shown_with_the_rating_that_they_pass(tmp_path):
    live = {"kind": "transcode", "input": "720p30", "session": "1 s"}
    live["arrivals"] = {"kind": "fixed", "rate": "1/s", "count": 1}
    result = cyclebed.run({"machines": {"m": {"type": "vt1.24xlarge"}}, "workloads": {"w": live}})
    for each in shown(result, tmp_path):
        assert "288" in each  # 8 cards of 36
        assert "36 fit a card, but plan for at most 32" in " ".join(each.split())
