"""What was released still works. The files in `stored/` are added to, and never changed."""

import inspect
import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import typer

import cyclebed
from cyclebed import Testbed
from cyclebed.cli import app
from cyclebed.runtimes import larod, nrt
from tests.runtimes.camera import PRIVATE, camera
from tests.runtimes.session import Loaded, init, out

STORED = Path(__file__).with_name("stored")
FORMAT_1 = STORED / "format1"
MODULES = ["cyclebed", "cyclebed.tile", "cyclebed.plugin"] + [
    f"cyclebed.runtimes.{name}" for name in ("nrt", "xrm", "xrt", "larod", "tvm")
]


def test_a_scenario_with_its_machine_file_and_xclbin_description():
    summary = cyclebed.run(FORMAT_1 / "scenario.toml").summary
    assert summary["workloads"]["classify"]["slo_met"]
    assert summary["workloads"]["compress"]["completed"] > 10
    assert sum(each.get("kernel") == "gzip" for each in summary["resources"].values()) == 2


@pytest.mark.parametrize(
    "name", ["whole-inf2.xlarge", "whole-axis-q1656", "calibrate/inf2.xlarge-calibrated"]
)
def test_a_machine_file(name):
    summary = cyclebed.profile("resnet18", on=FORMAT_1 / f"{name}.toml").summary
    assert summary["fits"]
    assert 0.1 < summary["latency_ms"] < 100


def test_a_cards_machine_file():
    card = {"machines.card.type": str(FORMAT_1 / "whole-alveo-u280.toml")}
    summary = cyclebed.run(FORMAT_1 / "scenario.toml", set=card).summary
    assert summary["workloads"]["compress"]["completed"] > 10


def test_measurements():
    assert len(cyclebed.validate(FORMAT_1 / "measurements.csv").table) == 3


def test_a_compiled_decoder():
    neff = (FORMAT_1 / "decoder.neff").read_bytes()
    with Testbed("inf2.xlarge") as bed:
        init()
        ranks = [
            Loaded(out(nrt.nrt_load_collectives, neff, len(neff), i, -1, i, 2), i) for i in range(2)
        ]
        threads = [bed.spawn(rank.execute) for rank in ranks]
        assert [bed.join(thread) for thread in threads] == [nrt.NRT_SUCCESS] * 2


def test_a_model_compiled_for_a_camera():
    with camera() as cam:
        fd = cam.file((FORMAT_1 / "camera.larod").read_bytes())
        model = larod.larodLoadModel(cam.conn, fd, cam.device(), PRIVATE, "stored", None)
        assert larod.larodRunJob(cam.conn, cam.request(model))


@pytest.mark.parametrize(
    "kind", ["run", "profile", "plan", "sweep", "compare", "validate", "calibrate"]
)
def test_a_result(cli, kind):
    saved = Path(shutil.copytree(FORMAT_1 / kind, "saved"))
    done = cli("report", "saved", "--json")
    assert done.status == 0
    assert json.loads(done.out) == json.loads((saved / "result.json").read_bytes())
    page = (saved / "report.html").read_text(encoding="utf-8")
    assert "<table" in page
    assert "<svg" in page or kind not in ("run", "profile")


def test_a_result_runs_again_and_compares():
    again = cyclebed.run(FORMAT_1 / "run" / "result.json")
    assert again.summary["workloads"]["classify"]["slo_met"]
    assert len(cyclebed.compare(FORMAT_1 / "run", again).table)


def parameters(function):
    """Those that can be given by position are numbered, as their order is public too."""
    return [
        each.name if each.kind is each.KEYWORD_ONLY else f"{index}:{each.name}"
        for index, each in enumerate(inspect.signature(function).parameters.values())
    ]


def surface():
    """Each public name with its parameters, and each command with its flags."""
    found = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            found[f"{module.__name__}.{name}"] = (
                parameters(thing) if inspect.isfunction(thing) else []
            )
    found["cyclebed.Testbed"] = parameters(Testbed)
    for owner in (Testbed, cyclebed.Result, cyclebed.Profile, cyclebed.Study):
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            if not name.startswith("_"):
                found[f"cyclebed.{owner.__name__}.{name}"] = parameters(method)
    for name, command in typer.main.get_command(app).commands.items():
        found[name] = [flag for each in command.params for flag in each.opts if flag[0] == "-"]
    return found


def test_no_public_name_parameter_or_flag_is_gone():
    now = surface()
    for line in (STORED / "surface.txt").read_text(encoding="utf-8").splitlines():
        name, *released = line.split()
        assert set(released) <= set(now[name]), name
