"""Machine code on the simulated pool, with a C stand-in for what TVM compiles."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from cyclebed import Deadlock, InputError, Testbed
from cyclebed.runtimes import tvm

A = np.arange(1000, dtype=np.float32)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    path, source = (
        tmp_path_factory.mktemp("tvm") / "mirror.so",
        Path(__file__).with_name("tvm_kernel.c"),
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source], check=True)
    return path


def mirrors(kernel, a=A):
    b = np.zeros(2 * len(a), np.float32)[::2]  # neither aligned nor compact
    return kernel(a, b) == 0 and np.array_equal(b, 2 * a[::-1] + 1)


@pytest.mark.parametrize("env", [{}, {"TVM_EXCLUDE_WORKER0": 0}, {"TVM_NUM_THREADS": 1}])
def test_interleaved_kernels_each_find_their_own_c_stack(library, env):
    def cost(task_id, num_task, phase):
        bed.work(bed.random().exponential(1e-4))

    def caller(seed):
        return all(mirrors(kernel, A * seed + turn) for turn in range(5))

    kernel = tvm.CompiledKernel(library, "mirror", cost)
    with Testbed("generic-cpu", env=env) as bed:
        threads = [bed.spawn(caller, seed) for seed in (1, 2, 3)]
        assert caller(4)
        assert all(bed.join(thread) for thread in threads)


def test_each_phase_costs_what_the_user_says(library):
    def cost(task_id, num_task, phase):
        bed.work([0.8, 0.4][phase] / num_task)

    with Testbed("generic-cpu") as bed:
        assert mirrors(tvm.CompiledKernel(library, "mirror", cost))
    (row,) = bed.result().summary["parallel"]
    assert (row["kernel"], row["num_task"], row["critical_ms"]) == ("mirror", 8, 150)


@pytest.mark.parametrize("where", [(0, 0), (0, 1), (5, 0), (5, 1)])
@pytest.mark.parametrize("error", [KeyError, SystemExit, KeyboardInterrupt])
def test_an_exception_comes_out_on_the_far_side_of_the_c_code(library, where, error):
    def cost(task_id, num_task, phase):
        bed.work("1 ms")
        if (task_id, phase) == where:
            raise error

    with Testbed("generic-cpu") as bed:
        with pytest.raises(error):
            mirrors(tvm.CompiledKernel(library, "mirror", cost))
        assert mirrors(tvm.CompiledKernel(library, "mirror", lambda *_: None))


@pytest.mark.parametrize("in_main", [True, False])
def test_a_run_can_end_while_tasks_are_inside_c_code(library, in_main):
    kernel = tvm.CompiledKernel(library, "mirror", lambda task_id, *_: bed.work(task_id))
    bed = Testbed("generic-cpu", time_limit="3.5 s")
    with pytest.raises(Deadlock, match="to reach barrier 1 of mirror"), bed:
        mirrors(kernel) if in_main else bed.join(bed.spawn(mirrors, kernel))


def test_a_kernel_that_fails_gives_its_reason(library):
    kernel = tvm.CompiledKernel(library, "mirror", print)
    with Testbed("generic-cpu", set={"memory.capacity": "1 KiB"}) as bed:
        assert kernel(A, A.copy()) == -1
        assert "A workspace needs 4 KiB" in tvm.TVMGetLastError()
        assert kernel(A) == -1
        assert bed.last_failure.reason == tvm.TVMGetLastError() == "mirror returned -1."
        with pytest.raises(TypeError, match="not list"):
            kernel([1.0], A)
        with pytest.raises(TypeError, match="array of object"):
            kernel(A.astype(object), A)


def test_a_kernel_without_tasks_is_not_taken_for_a_fast_one(library):
    with Testbed("generic-cpu") as bed:
        assert tvm.CompiledKernel(library, "serial", print)() == 0
    assert "took no simulated time" in bed.result().summary["warnings"][0]


def test_a_wrong_file_or_name_is_explained(library):
    with pytest.raises(InputError, match="exports no __tvm_ffi_main"):
        tvm.CompiledKernel(library, "main", print)
    with pytest.raises(InputError, match="No such file"):
        tvm.CompiledKernel(library.with_name("none.so"), "mirror", print)
    with pytest.raises(InputError, match="cannot load this library"):
        tvm.CompiledKernel(__file__, "mirror", print)
