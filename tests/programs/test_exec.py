"""The `exec` command and the `program` workload, and all that can go wrong with a program."""

import json
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cyclebed
from cyclebed import Deadlock, InputError
from cyclebed.runtimes.native import build
from tests.programs.building import SUPPORTED, command, compiled, run, scenario

pytestmark = SUPPORTED


def test_output_and_status_are_the_programs(neuron, neff, tmp_path):
    options = "--on", "inf2.xlarge", "--out", "run", "--trace"
    done = command(tmp_path, "exec", *options, "--", neuron, "hundred", neff)
    summary = json.loads((tmp_path / "run/result.json").read_text())
    latency_ms = summary["workloads"]["program"]["latency_ms"]["mean"]
    assert (done.returncode, float(done.stdout)) == (0, pytest.approx(100 * latency_ms, rel=0.01))
    assert summary["workloads"]["program"]["throughput_per_s"] == pytest.approx(
        1e3 / latency_ms, rel=0.02
    )
    assert f"Set-up took {summary['programs'][0]['setup_s'] * 1e3:.3g} ms" in done.stderr
    assert {"report.html", "trace.json"} <= {file.name for file in (tmp_path / "run").iterdir()}
    assert (
        command(tmp_path, "exec", "--on", "inf2.xlarge", "--", neuron, "status", neff).returncode
        == 7
    )


def test_two_batch_sizes_of_a_model_are_listed_apart(neuron, neff, tmp_path):
    (wide := tmp_path / "wide").write_bytes(cyclebed.compile("resnet18", on="inf2.xlarge", batch=2))
    logs = run(neuron, "each_model", neff, neff, wide, neff)["workloads"]
    assert {name: logs[name]["completed"] for name in logs} == {"app": 2, "app: resnet18": 1}


def test_a_request_a_second_is_a_throughput_of_one(neuron, neff):
    paced = run(neuron, "paced", neff)["workloads"]["app"]
    assert paced["throughput_per_s"] == pytest.approx(1, rel=0.001)


def test_a_crash_is_named_with_the_last_call(neuron, neff):
    summary = cyclebed.run(scenario(neuron, "crash", neff)).summary
    assert summary["programs"][0]["exit_status"] == 128 + signal.SIGSEGV
    assert "SIGSEGV" in summary["warnings"][0]
    assert "after nrt_free_model_tensor_info" in summary["warnings"][0]


def test_the_crash_of_a_child_is_named(waits, tmp_path):
    (warning,) = run(waits, "child_crashes", folder=str(tmp_path))["warnings"]
    assert "SIGABRT" in warning


def test_a_bad_pointer_is_named(neuron, neff):
    with pytest.raises(InputError, match=r"nrt_tensor_write, buf.*0x8"):
        run(neuron, "bad_pointer", neff)


@pytest.mark.parametrize(
    ("case", "saying"),
    [
        ("deadlock", "a lock, a condition"),
        ("outside", "outside world"),
        ("busy", "loops on a variable"),
    ],
)
def test_a_program_that_cannot_go_on(case, saying, waits, tmp_path, monkeypatch):
    monkeypatch.setenv("CYCLEBED_MAX_SILENCE", "1" if case == "busy" else "15")
    with pytest.raises((InputError, Deadlock), match=saying):
        run(waits, case, folder=str(tmp_path))


def test_what_is_no_program_for_us(tmp_path):
    (source := tmp_path / "bare.c").write_text("void _start(void) {}")
    subprocess.run(["cc", "-static", "-nostdlib", source, "-o", tmp_path / "bare"], check=True)
    for name, saying in {
        "bare": "linked statically",
        "bare.c": "not executable",
        "x": "no program",
    }.items():
        with pytest.raises(InputError, match=saying):
            run(tmp_path / name)


def test_a_missing_compiler(empty_cache, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(InputError, match="no-such-cc is not on PATH"):
        build.built()


def test_another_platform(waits, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    with pytest.raises(InputError, match="only on Linux on x86-64"):
        run(waits, "nanosleep")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_child_outlives_the_command(number, waits, tmp_path):
    line = [sys.executable, "-m", "cyclebed", "exec", "--on", "inf2.xlarge", "--", waits, "family"]
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE) as running:
        grandchild = Path(f"/proc/{int(running.stdout.readline())}/cmdline")
        running.send_signal(number)
        assert running.communicate(timeout=30)[0] == b""  # all who shared the pipe have gone
    assert not grandchild.exists() or not grandchild.read_bytes()


def test_a_duration_ends_in_sigterm(neuron, neff, waits, capfd):
    run(waits, "graceful", stop_after="90 s")
    assert float(capfd.readouterr().out) == pytest.approx(90_000, rel=1e-4)
    given = scenario(neuron, "forever", neff, stop_after="1 s", slo={"p99": "1 ms"})
    app = (summary := cyclebed.run(given).summary)["workloads"]["app"]
    assert (app["overloaded"], app["slo_met"]) == (False, True)
    assert (summary["simulated_s"], summary["warnings"]) == (pytest.approx(1, rel=0.01), [])


def test_a_fixed_path_is_mapped(waits, tmp_path):
    (tmp_path / "labels.txt").touch()
    run(waits, "fixed_path", paths={"/usr/local/packages/app": str(tmp_path)})
    assert cyclebed.run(scenario(waits, "fixed_path")).summary["programs"][0]["exit_status"] == 1


def test_a_program_counts_the_simulated_hosts_cpus(waits):
    run(waits, "cpus", 77, set={"cpu.cores": 77})


def test_a_hold_of_a_preloaded_cu_is_a_request(tmp_path):
    (tmp_path / "design.json").write_text(json.dumps({"cus": [{"kernelName": "scale"}]}))
    (source := tmp_path / "hold.c").write_text(
        '#include "check.h"\n#include <xrm.h>\nint main(void) {'
        "xrmContext context = xrmCreateContext(XRM_API_VERSION_1); static xrmCuResource cu;"
        'static xrmCuProperty asked = {.kernelName = "scale", .requestLoad = 100};'
        "CHECK(!xrmCuAlloc(context, &asked, &cu)); usleep(50000);"
        "return !xrmCuRelease(context, &cu); }"
    )
    program, design = compiled(source, tmp_path, library="xrm"), str(tmp_path / "design.json")
    summary = run(program, on="generic-fpga", xclbin=design)
    held = summary["workloads"]["app"]
    assert "unused_reservation" not in [each["kind"] for each in summary["findings"]]
    assert (held["completed"], held["latency_ms"]["mean"]) == (1, pytest.approx(50, rel=0.01))


@pytest.mark.parametrize("case", ["one", "list"])
def test_the_wait_for_a_cu_is_part_of_the_latency(case, tmp_path, capfd):
    (design := tmp_path / "design.json").write_text(
        json.dumps({"cus": [{"kernelName": "scale", "instanceName": each} for each in "ab"]})
    )
    program = compiled("holders.c", tmp_path, library="xrm")
    summary = run(program, case, on="generic-fpga", set={"devices": 1}, xclbin=str(design))
    held, measured_ms = summary["workloads"]["app"], float(capfd.readouterr().out)
    assert held["completed"] == 20
    assert held["latency_ms"]["mean"] == pytest.approx(measured_ms, rel=0.001)
    assert measured_ms > 15


def test_a_sweep_and_a_fault(neuron, neff):
    plain = scenario(neuron, "hundred", neff)
    sweep = cyclebed.sweep(
        plain, vary={"machines.host.set.tensor.clock": ["1 GHz", "2.8 GHz"]}, jobs=1
    )
    slow, fast = (row["throughput_per_s"] for row in sweep.summary["rows"])
    assert fast > 1.2 * slow
    setup_s = run(neuron, "hundred", neff)["programs"][0]["setup_s"]
    fault = {"kind": "down", "target": "host/0", "at": f"{setup_s + 0.01} s"}
    hit = cyclebed.run(plain | {"faults": [fault]}).summary["workloads"]["app"]
    assert hit["completed"] + hit["failed"] == 100 > hit["completed"] > 0


def test_what_is_queued_at_the_exit_is_no_overload(neuron, neff):
    app = run(neuron, "leave_early", neff)["workloads"]["app"]
    assert (app["in_flight"], app["overloaded"]) == (2, False)


def test_a_plugin_comes_from_the_setup_file(tmp_path):
    (setup := tmp_path / "setup.py").write_text(
        "def shout(param):\n    param.output = param.input.upper()\n    return 0\n"
        "def setup(bed):\n    bed.load_plugin('shout', shout)\n"
    )
    (source := tmp_path / "ask.c").write_text(
        '#include "check.h"\n#include <xrm.h>\nint main(void) {'
        'static xrmPluginFuncParam param = {.input = "hi"};'
        'CHECK(!xrmExecPluginFunc(xrmCreateContext(XRM_API_VERSION_1), "shout", 0, &param));'
        'return strcmp(param.output, "HI"); }'
    )
    program = compiled(source, tmp_path, library="xrm")
    assert run(program, on="generic-fpga", setup=str(setup))["failed_calls"] == []


def test_an_slo_with_no_request_gets_a_warning(waits):
    assert "ran no model" in run(waits, "nanosleep", slo={"p99": "1 ms"})["warnings"][0]
