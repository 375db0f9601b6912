"""The files of a result."""

import json
import re
from itertools import pairwise
from xml.etree import ElementTree

import pandas as pd
import pytest

import cyclebed
from cyclebed import InputError, Testbed

SHORT = {"duration": "0.3 s", "warmup": "0.1 s"}


@pytest.fixture(scope="module")
def result():
    return cyclebed.run("bert-on-inf2", set=SHORT)


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("saved"), trace=True)


def test_the_summary_has_what_the_format_promises(saved):
    summary = json.loads((saved / "result.json").read_text())
    ranker = summary["workloads"]["ranker"]
    assert (summary["format"], summary["simulated_s"], summary["cost"]["per_hour"]) == (
        1,
        0.3,
        2 * 0.758,
    )
    assert list(ranker["latency_ms"]) == ["mean", "p50", "p90", "p99", "max"]
    assert ranker["slo_met"] is True
    assert 0 < summary["resources"]["fleet/0/chip0/core0/tensor"]["utilization"] < 1
    assert "pcie.bandwidth" in [figure["key"] for figure in summary["assumptions"]]
    assert "cpu.clock" not in [figure["key"] for figure in summary["assumptions"]]


def test_the_tables_agree_with_the_summary(result, saved):
    requests, ranker = pd.read_csv(saved / "requests.csv"), result.summary["workloads"]["ranker"]
    assert (
        ",".join(requests.columns[:8])
        == "workload,id,machine,arrival_s,start_s,end_s,status,latency_ms"
    )
    assert requests.status.value_counts().to_dict() == {
        k: ranker[k] for k in ("completed", "in_flight")
    }
    assert requests.latency_ms.mean() == pytest.approx(ranker["latency_ms"]["mean"])
    assert (requests.latency_ms <= ranker["latency_ms"]["p90"] + 1e-9).sum() >= 0.9 * ranker[
        "completed"
    ]
    pd.testing.assert_frame_equal(
        pd.read_csv(saved / "utilization.csv"), result.utilization, check_dtype=False
    )


def test_the_saved_scenario_gives_the_same_bytes_again(saved, tmp_path):
    scenario = json.loads((saved / "result.json").read_text())["scenario"]
    (tmp_path / "again.json").write_text(json.dumps(scenario))
    again = cyclebed.run(tmp_path / "again.json").save(tmp_path / "again", trace=True)
    for file in saved.iterdir():
        assert (again / file.name).read_bytes() == file.read_bytes(), file.name


def test_the_report_stands_alone_and_has_its_plots(saved):
    page = (saved / "report.html").read_text(encoding="utf-8")
    plots = [ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", page, re.DOTALL)]
    assert len(plots) == 7
    for label in (
        "SLO met",
        "copy out",
        "GpSimd engine",
        "DMA engines",
        "HBM bandwidth",
        "Timeline",
    ):
        assert label in page
    assert not re.search(r"""(src|href)=["'](?!data:|#)""", page)


def test_no_two_bars_of_a_trace_overlap_on_one_track(saved):
    events = json.loads((saved / "trace.json").read_text())["traceEvents"]
    tracks = {
        event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"
    }
    assert {"chip0/core0", "chip0/core0/tensor", "chip0/core1/dma queue 0", "chip0/pcie_in"} <= set(
        tracks.values()
    )
    for before, after in pairwise(event for event in events if event["ph"] == "X"):
        assert before["tid"] != after["tid"] or before["ts"] + before["dur"] <= after["ts"] + 1e-6


def test_names_stay_text(tmp_path):
    name = "<script>$x^$ & </svg>"
    with Testbed("inf2.xlarge") as bed, bed.request(name):
        bed.work("1 ms")
    page = (bed.result().save(tmp_path) / "report.html").read_text(encoding="utf-8")
    assert name not in page
    assert "$x^$" in page
    assert pd.read_csv(tmp_path / "requests.csv").workload[0] == name


def test_a_run_in_which_nothing_happened_can_be_saved(tmp_path):
    with Testbed("trn2u.48xlarge") as bed:
        pass
    assert (
        json.loads((bed.result().save(tmp_path) / "result.json").read_text())["cost"]["per_hour"]
        is None
    )
    assert bed.result().requests.empty


def test_saving_replaces_only_our_own_files(result, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    result.save(tmp_path, trace=True)
    result.save(tmp_path)
    names = sorted(file.name for file in tmp_path.iterdir())
    assert names == [
        "notes.txt",
        "report.html",
        "report.json",
        "requests.csv",
        "result.json",
        "utilization.csv",
    ]

    (tmp_path / "requests.csv").write_text("time,tokens\n1,2")
    (tmp_path / "result.json").unlink()
    with pytest.raises(InputError, match=r"requests\.csv was not written by cyclebed"):
        result.save(tmp_path)
    assert not (tmp_path / "result.json").exists()
    with pytest.raises(InputError, match="is a file"):
        result.save(tmp_path / "notes.txt" / "inside")
