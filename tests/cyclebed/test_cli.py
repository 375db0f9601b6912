import json
import subprocess
import sys
from pathlib import Path

import pytest

import cyclebed
from cyclebed import examples

QUICK = ("--set", "duration=0.2 s", "--set", "warmup=0.05s")


@pytest.mark.parametrize("name", examples.names())
def test_an_example_runs_from_a_copy(cli, name):
    assert cli("examples", name, "--out", "copy").status == 0
    assert cli("examples", name, "--out", "copy").status == 2
    done = cli("run", f"copy/{name}.toml", *(QUICK if "inf2" in name else ()))
    (folder,) = Path("runs").iterdir()
    is_faulty = "[[faults]]" in Path(f"copy/{name}.toml").read_text()
    assert done.status == 0
    assert all(is_faulty and "is down" in line for line in done.err.splitlines())
    assert f"Report: {folder / 'report.html'}" in done.out
    assert len(list(folder.iterdir())) == 5


def test_the_pipelined_example_is_the_faster(cli):
    workloads = json.loads(cli("run", "async-pipeline", *QUICK, "--json").out)["workloads"]
    assert (
        workloads["pipelined"]["throughput_per_s"]
        > 1.25 * workloads["synchronous"]["throughput_per_s"]
    )


@pytest.mark.parametrize(
    ("name", "worse", "better"),
    [
        ("hbm-bank-layout", "shared", "spread"),
        ("xrm-policies", "default-policy", "least-used-first"),
    ],
)
def test_the_fpga_examples_show_their_point(cli, name, worse, better):
    workloads = json.loads(cli("run", name, "--json").out)["workloads"]
    assert workloads[worse]["latency_ms"]["mean"] > 1.5 * workloads[better]["latency_ms"]["mean"]


def test_json_is_all_that_is_printed_even_if_a_script_prints(cli):
    Path("host.py").write_text("def main(bed): print('hello')")
    Path("s.toml").write_text(
        'machines.m.type = "inf2.xlarge"\nworkloads.w = { kind = "script", file = "host.py" }'
    )
    done = cli("run", "s.toml", "--json", "--out", "out")
    assert done.out == Path("out/result.json").read_text()
    assert "hello" in done.err


def test_check_exits_with_1_on_a_missed_slo(cli):
    missed = cli("run", "bert-on-inf2", *QUICK, "--set", "workloads.ranker.slo.p99=3 ms", "--check")
    assert (missed.status, "SLO missed" in missed.out) == (1, True)
    assert cli("run", "bert-on-inf2", *QUICK, "--check").status == 0


def test_profile_writes_files_only_when_asked(cli):
    assert "The bottleneck is" in cli("profile", "mobilenet_v2", "--on", "inf2.xlarge").out
    assert not list(Path().iterdir())
    cli("profile", "mobilenet_v2", "--on", "inf2.xlarge", "--trace")
    assert {"trace.json", "operators.csv", "report.html"} < {
        file.name for file in Path().glob("runs/*/*")
    }


@pytest.mark.parametrize(
    ("kind", "name"),
    [("examples", "bert-on-inf2"), ("machines", "trn1n.32xlarge"), ("models", "resnet152")],
)
def test_listings(cli, kind, name):
    assert name in cli(kind).out
    assert name in [row["name"] for row in json.loads(cli(kind, "--json").out)[kind]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run bert-on-inf", "Did you mean 'bert-on-inf2'"),
        ("run bert-on-inf2 --set seed", "write KEY=VALUE"),
        ("profile resnet50 --on inf3.xlarge", "no machine 'inf3.xlarge'"),
        ("profile resnet50 --on inf2.xlarge --batch 0", "batch: 0 must be at least 1"),
        ("profile resnet50 --on inf2.xlarge --dtype fp4", "no dtype 'fp4'"),
        ("profile resnet50 --on inf2.xlarge --set tensor.clock=2", '"2 GHz"'),
        ("profile resnet50 --on inf2.xlarge --shape input=big", "1x3x224x224"),
        ("profile resnet50", "Missing option '--on'"),
        ("machines trn4", "no machine 'trn4'"),
    ],
)
def test_bad_input_exits_with_2_and_a_message(cli, line, message):
    done = cli(*line.split())
    assert (done.status, done.out) == (2, "")
    assert message in done.err


def imported_by(*arguments):
    program = (
        "import atexit, sys; from cyclebed.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, check=True
    )
    return set(done.stderr.decode().split())


@pytest.mark.parametrize("line", ["--help", "plan --help", "--version"])
def test_help_imports_no_simulator(line):
    assert not imported_by(*line.split()) & {"numpy", "simpy", "cyclebed.devices"}


def test_a_run_without_a_page_imports_neither_matplotlib_nor_scipy(cli):
    line = "run", "bert-on-inf2", *QUICK, "--out", "out"
    cli(*line)
    whole = Path("out/result.json").read_bytes()
    assert not imported_by(*line, "--no-page") & {"matplotlib", "scipy"}
    assert {file.name for file in Path("out").iterdir()} == {
        "result.json",
        "requests.csv",
        "utilization.csv",
    }
    assert Path("out/result.json").read_bytes() == whole
    assert cli(*line, "--no-page").out.endswith("Results: out\n")
    assert cli("report", "out").out.endswith("report.html\n")


def test_the_package_lists_its_public_names_and_has_no_others():
    assert all(getattr(cyclebed, name).__name__.endswith(name) for name in cyclebed.__all__)
    assert set(cyclebed.__all__) <= set(dir(cyclebed))
    assert not hasattr(cyclebed, "simulate")


def test_a_profile_imports_none_of_the_slow_libraries():
    program = (
        "import sys, cyclebed.cli; cyclebed.profile('resnet18', on='inf2.xlarge').to_json();"
        "print(*sys.modules.keys() & {'pandas', 'matplotlib', 'onnx', 'huggingface_hub'})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
