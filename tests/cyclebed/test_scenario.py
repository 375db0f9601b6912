import json
import tomllib

import pytest

import cyclebed
from cyclebed import InputError, scenario

GOOD = """
duration = "1 s"

[machines.fleet]
type = "inf2.xlarge"
set = { "dma.engine_bandwidth" = "25 GB/s" }

[workloads.ranker]
kind = "inference"
on = "fleet"
model = "resnet18"
max_wait = "500 µs"
arrivals = { kind = "poisson", rate = "100/s" }
slo = { p99.9 = "20 ms" }
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "study.toml").write_text(GOOD, encoding="utf-8")
    return tmp_path / "study.toml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "max_wait",
            "maxwait",
            "workloads.ranker.maxwait: there is no such key. Did you mean 'max_wait'?",
        ),
        (
            "rate =",
            "rte =",
            "workloads.ranker.arrivals.rte: there is no such key. Did you mean 'rate'?",
        ),
        ("duration", "Duraton", "Duraton: there is no such key. Did you mean 'duration'?"),
        ('"500 µs"', "2", 'workloads.ranker.max_wait: 2 has no unit. Write it like "2 ms".'),
        ('"100/s"', '"100"', "workloads.ranker.arrivals.rate: '100' has no unit"),
        ('"100/s"', '"0/s"', "must be more than 0"),
        ('"20 ms"', "20", "workloads.ranker.slo: p99.9: 20 has no unit"),
        ("p99.9", "tail", "'tail' is no bound on this kind"),
        (
            '"inf2.xlarge"',
            '"inf2.xlarg"',
            "machines.fleet: There is no machine 'inf2.xlarg'. Did you mean 'inf2.xlarge'?",
        ),
        (
            "dma.engine_bandwidth",
            "dma.bandwidth",
            "dma.bandwidth: there is no such figure. Did you mean",
        ),
        (
            '"resnet18"',
            '"resnet19"',
            "workloads.ranker.model: There is no built-in model or file 'resnet19'",
        ),
        ('"resnet18"', '"absent.onnx"', "absent.onnx: no such file"),
        ('"resnet18"', '{ servicetime = "1 ms" }', "model.servicetime: there is no such key"),
        ('"inference"', '"infrence"', "there is no kind 'infrence'. Did you mean 'inference'?"),
        ('on = "fleet"', 'on = "flet"', "Did you mean 'fleet'?"),
        ('on = "fleet"', "batch = 0", "workloads.ranker.batch: 0 must be at least 1."),
        ('on = "fleet"', 'batch = "8"', "expected a whole number, without quotes"),
        ('on = "fleet"', 'cores = "0-2"', "There is no logical core 2: they run from 0 to 1."),
        ('on = "fleet"', "tp = 2", "tp must be 1"),
        ('duration = "1 s"', "", "would never end"),
        ('duration = "1 s"', 'duration = "1 s"\nwarmup = "1 s"', "leaves nothing"),
        ('duration = "1 s"', "format = 2", "format = 2 is unknown"),
        ('"1 s"', "1 s", "line 2"),
    ],
)
def test_a_fault_gets_one_line_with_the_file_the_key_and_the_mend(file, old, new, message):
    file.write_text(GOOD.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError) as raised:
        cyclebed.run(file)
    (line,) = str(raised.value).splitlines()
    assert line.startswith(str(file))
    assert message in line


def test_all_faults_are_reported_at_once(file):
    file.write_text(GOOD.replace("max_wait", "wait").replace('"1 s"', "1"), encoding="utf-8")
    with pytest.raises(InputError, match=r"duration: 1 has no unit.*\n.*ranker\.wait"):
        scenario.load(file)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(file, encoding):
    plain = scenario.load(file)
    file.write_bytes(GOOD.replace("\n", "\r\n").encode(encoding))
    assert scenario.load(file) == plain


def test_json_and_dicts_are_the_same_scenario(file):
    document = tomllib.loads(GOOD) | {"name": "study"}
    file.with_suffix(".json").write_text(json.dumps(document))
    assert (
        scenario.load(file) == scenario.load(file.with_suffix(".json")) == scenario.load(document)
    )


def test_set_reaches_any_key(file):
    changes = {
        "machines.fleet.set.dma.engine_bandwidth": "30 GB/s",
        "machines.fleet.set.tensor.clock": "2 GHz",
        "workloads.ranker.arrivals.rate": "5/s",
        "seed": 7,
    }
    changed = scenario.load(file, changes)
    assert changed.machines["fleet"].set == {
        "dma.engine_bandwidth": "30 GB/s",
        "tensor.clock": "2 GHz",
    }
    assert (changed.workloads["ranker"].arrivals.rate, changed.seed) == ("5/s", 7)
    with pytest.raises(InputError, match="Did you mean 'fleet'"):
        scenario.load(file, {"machines.flet.count": 2})
    with pytest.raises(InputError, match=r"machines\.GROUP\.set"):
        scenario.load(file, {"tensor.clok": "2 GHz"})
    short = scenario.load(file, {"tensor.clock": "2 GHz"})
    assert short.machines["fleet"].set["tensor.clock"] == "2 GHz"


def test_paths_are_relative_to_the_file(file, monkeypatch, tmp_path_factory):
    (file.parent / "mine.toml").write_text('extends = "inf2.xlarge"\nprice = "2/h"')
    (file.parent / "net.csv").write_text("Layer, M, N, K,\nfc, 8, 64, 32,\n")
    file.write_text(
        GOOD.replace("inf2.xlarge", "mine.toml").replace("resnet18", "net.csv"), encoding="utf-8"
    )
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    summary = cyclebed.run(file).summary
    assert summary["cost"]["per_hour"] == 2
    assert cyclebed.run(summary["scenario"]).summary == summary


def test_an_override_that_the_run_never_used_is_reported(file):
    assert not cyclebed.run(file).summary["warnings"]
    timed = cyclebed.run(file, set={"workloads.ranker.model": {"service_time": "1 ms"}})
    (warning,) = timed.summary["warnings"]
    assert "dma.engine_bandwidth is set, but this run never used it" in warning
