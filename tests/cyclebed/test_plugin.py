"""The plugin in the manual is installed, and every command works on it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "adding-a-device.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"(?s)Save this as `(\S+)`:\s+```\w+\n(.*?)```", PAGE))
SCAN_MS = 768e6 / 200e9 * 1000  # a million vectors of 768 bytes, at the card's bandwidth


def cyclebed(home, *arguments):
    env = os.environ | {"PYTHONPATH": str(home / "site"), "COLUMNS": "200"}
    line = [sys.executable, "-m", "cyclebed", *arguments]
    return subprocess.run(line, cwd=home, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("plugin")
    for name, text in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text, encoding="utf-8")
    install = "install --no-index --no-build-isolation --target site ./toy"
    subprocess.run([sys.executable, "-m", "pip", *install.split()], cwd=home, check=True)
    return home


def test_the_commands_of_the_manual(home):
    assert sum(text.count("\n") for name, text in FILES.items() if name.startswith("toy/")) < 150
    printed = ""
    for line in re.search(r"(?s)```sh\n(.*?)```", PAGE)[1].splitlines():
        done = cyclebed(home, *shlex.split(line)[1:])
        assert (done.returncode, [x for x in done.stderr.splitlines() if "warning" in x]) == (0, [])
        printed += done.stdout
    profile, run, plan, sweep = (
        json.loads((home / name / "result.json").read_bytes())
        for name in ("profile", "run", "plan", "sweep")
    )

    assert profile["fits"]
    computing_ms = profile["macs"] / 4096e9 * 1000
    assert computing_ms < profile["breakdown_ms"]["execute"] < computing_ms + 102e6 / 200e6
    assert "the error is not known" in profile["accuracy"][0]["text"]

    find = run["workloads"]["find"]
    load = 200 * SCAN_MS / 1000  # M/D/1, by Pollaczek and Khinchine
    assert find["latency_ms"]["mean"] == pytest.approx(
        SCAN_MS * (1 + load / 2 / (1 - load)), rel=0.2
    )
    assert run["resources"]["cards/0/dram"]["utilization"] == pytest.approx(load, rel=0.05)
    assert find["vectors_asked"] == find["offered"] * 1_000_000  # of both replications
    asked = f"{find['vectors_asked']:,} asked for"
    assert asked in printed
    assert asked in (home / "run" / "report.html").read_text(encoding="utf-8")

    assert (find["slo_met"], plan["best"]["machines"]["cards"]["count"]) == (False, 2)
    slow, fast = sweep["rows"]
    assert fast["latency_p50_ms"] < slow["latency_p50_ms"] / 2
    assert fast["vectors_asked"] == fast["offered"] * 1_000_000


def test_faults_a_cold_start_and_inference_come_with_it(home):
    fault = {"at": "1 s", "target": "m/0", "kind": "down", "duration": "0.5 s"}
    workload = {"kind": "inference", "model": "resnet18", "timeout": "0.1 s"}
    scenario = {
        "duration": "2 s",
        "cold_start": True,
        "machines": {"m": {"type": "toy-card"}},
        "workloads": {"w": workload | {"arrivals": {"kind": "fixed", "rate": "20/s"}}},
        "faults": [fault],
    }
    (home / "faulty.json").write_text(json.dumps(scenario))
    w = json.loads(cyclebed(home, "run", "faulty.json", "--json").stdout)["workloads"]["w"]
    assert (w["reasons"], w["completed"]) == ({"timeout": 9}, 31)


def test_a_kind_on_the_wrong_machine_and_a_broken_plugin_are_named(home, tmp_path):
    (info := tmp_path / "site" / "broken-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[cyclebed.plugins]\nbroken = no_such_module\n")
    done = cyclebed(tmp_path, "machines")
    assert (done.returncode, "The plugin broken (no_such_module) is left out" in done.stderr) == (
        0,
        True,
    )
    done = cyclebed(home, "run", "search.toml", "--set", "machines.cards.type=inf2.xlarge")
    assert (done.returncode, "inf2.xlarge has no toy card" in done.stderr) == (2, True)


def test_a_malformed_entry_is_left_out_and_stops_nothing(tmp_path):
    (info := tmp_path / "site" / "odd-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: odd\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[cyclebed.plugins]\nodd = odd\n")
    (tmp_path / "site" / "odd.py").write_text(
        "from cyclebed.plugin import RoutedWorkload\n"
        "from pydantic import create_model\n"
        "from typing import Literal\n"
        "KINDS = {'fir': RoutedWorkload, 'iir': create_model('Iir', kind=(Literal['iir'], ...))}\n"
        "FAMILIES, BACKENDS = {'dsp': int}, [int]\n"
    )
    done = cyclebed(tmp_path, "profile", "resnet18", "--on", "inf2.xlarge")
    assert (done.returncode, done.stderr.count("is left out")) == (0, 4)


def test_a_slow_fault_slows_the_scan(home):
    scenario = {
        "duration": "1 s",
        "machines": {"m": {"type": "toy-card"}},
        "workloads": {
            "w": {"kind": "search", "vectors": 10**6, "arrivals": {"kind": "closed", "clients": 1}}
        },
        "faults": [{"at": "0 s", "target": "m", "kind": "slow", "factor": 3}],
    }
    (home / "slow.json").write_text(json.dumps(scenario))
    w = json.loads(cyclebed(home, "run", "slow.json", "--json").stdout)["workloads"]["w"]
    assert w["latency_ms"]["p50"] == pytest.approx(3 * SCAN_MS, rel=0.01)


def test_explain_says_when_it_has_nothing_to_vary(home):
    done = cyclebed(home, "run", "search.toml", "--explain", "--out", "explained")
    page = (home / "explained" / "report.html").read_text(encoding="utf-8")
    assert all("no figure that --explain varies" in text for text in (done.stdout, page))


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("self.end_stage()\n        for", "for", "2 stages were ended"),
        ("self.end_stage()", "self.end_stage(); self.end_stage()", "5 stages were ended"),
        ('spec["card.clock"]', 'spec["card.clok"]', "Did you mean 'card.clock'?"),
        ('{"toy": CardBackend}', "{}", "its family, toy, has no backend"),
    ],
)
def test_a_mistake_in_a_plugin_is_named(home, tmp_path, right, wrong, message):
    shutil.copytree(home / "site", tmp_path / "site", ignore=shutil.ignore_patterns("*.pyc"))
    source = FILES["toy/cyclebed_toy/__init__.py"].replace(right, wrong)
    (tmp_path / "site" / "cyclebed_toy" / "__init__.py").write_text(source, encoding="utf-8")
    done = cyclebed(tmp_path, "profile", "resnet18", "--on", "toy-card")
    assert done.returncode == 2
    assert message in done.stderr
