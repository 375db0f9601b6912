"""Kernels that Apache TVM has compiled match NumPy on the simulated pool. Run `make test-tvm`."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cyclebed import Testbed
from cyclebed.runtimes import tvm

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("tvm"), reason="run make test-tvm")

A = np.random.default_rng(1).random(4096, np.float32)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("tvm") / "kernels.so"
    subprocess.run([sys.executable, Path(__file__).with_name("tvm_build.py"), path], check=True)
    return path


@pytest.mark.parametrize("cores", [1, 3, 4, 64])
def test_a_kernel_with_a_barrier_and_a_workspace_matches_numpy(library, cores):
    def cost(task_id, num_task, phase):
        bed.work(1 / num_task)

    b = np.zeros_like(A)
    with Testbed("generic-cpu", set={"cpu.cores": cores}) as bed:
        assert tvm.CompiledKernel(library, "mirror", cost)(A, b) == 0
    np.testing.assert_array_equal(b, 2 * A[::-1] + 1)
    summary = bed.result().summary
    assert summary["parallel"][0]["critical_ms"] == pytest.approx(2000 / cores)
    assert {name: calls["count"] for name, calls in summary["api_calls"].items()} == {
        "TVMBackendAllocWorkspace": 1,
        "TVMBackendParallelLaunch": 1,
        "TVMBackendParallelBarrier": cores,
        "TVMBackendFreeWorkspace": 1,
    }


def test_three_threads_interleave_their_calls(library):
    def caller(offset):
        for turn in range(50):
            a, b = A + offset + turn, np.zeros_like(A)
            assert kernel(a, b) == 0
            np.testing.assert_array_equal(b, 2 * a[::-1] + 1)

    kernel = tvm.CompiledKernel(library, "mirror", lambda *_: bed.work(bed.random().random()))
    with Testbed("generic-cpu") as bed:
        for thread in [bed.spawn(caller, offset) for offset in (100, 200, 300)]:
            bed.join(thread)


def test_scalars_are_passed_and_phases_count_on_through_launches(library):
    a, b, phases = np.arange(30, dtype=np.int32).reshape(3, 10).T, np.zeros((10, 3), np.float32), []
    kernel = tvm.CompiledKernel(library, "scale", lambda _, __, phase: phases.append(phase))
    with Testbed("generic-cpu", set={"cpu.cores": 4}):
        assert kernel(a, 3, b, 0.5) == 0
    np.testing.assert_array_equal(b, a * 3 + 0.5)
    assert phases == [0] * 4 + [1] * 4


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ((A[:100], A), "shape"),
        ((A.astype(np.float64), A), "float32"),
        ((A,), "Expected 2 arguments"),
        ((A, A.copy()), "A workspace needs 16 KiB"),
    ],
)
def test_the_kernels_own_checks_give_their_reasons(library, args, reason):
    with Testbed("generic-cpu", set={"memory.capacity": "4 KiB"}):
        assert tvm.CompiledKernel(library, "mirror", print)(*args) == -1
        assert reason in tvm.TVMGetLastError()


def test_the_manuals_example_runs(library, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "tvm.md").read_text(encoding="utf-8")
    monkeypatch.chdir(library.parent)
    exec(page.partition("```py\n")[2].partition("```")[0], names := {})
    assert (names["b"] == 3).all()
