"""TVM's workspaces: real memory, pooled for each thread and device."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed import Testbed
from cyclebed.runtimes import tvm
from cyclebed.sim.threads import current_thread


@pytest.fixture
def bed():
    with Testbed("generic-cpu", set={"memory.capacity": "1 MiB", "cpu.cores": 4}) as bed:
        yield bed


def allocate(size, device_id=0):
    return tvm.TVMBackendAllocWorkspace(tvm.kDLCPU, device_id, size, tvm.kDLFloat, 32)


def free(workspace, device_id=0):
    return tvm.TVMBackendFreeWorkspace(tvm.kDLCPU, device_id, workspace)


def address(workspace):
    return np.frombuffer(workspace, np.uint8).ctypes.data


def held():
    return current_thread().process.machine.cpu.memory.used_bytes


def test_a_block_is_reused_until_a_larger_one_replaces_it(bed):
    seen = []
    for size in (5000, 100, 9000):
        start = bed.now
        workspace = allocate(size)
        seen.append((len(workspace), held(), round((bed.now - start) * 1e9)))
        assert free(workspace) == 0
    # A call is 20 ns. The system takes 1 us, and 250 ns for each page.
    assert seen == [(5000, 8192, 1520), (100, 8192, 20), (9000, 12288, 1770)]


def test_no_bytes_are_one_page(bed):
    assert (len(allocate(0)), held()) == (4096, 4096)


def test_an_array_over_a_workspace_frees_it(bed):
    numbers = np.frombuffer(allocate(64), np.float32).reshape(4, 4)
    assert [free(numbers[1:]), free(numbers)] == [-1, 0]


def test_a_workspace_is_freed_once_and_only_where_it_was_allocated(bed):
    workspace = allocate(10)
    assert free(workspace, device_id=1) == -1
    assert bed.join(bed.spawn(free, workspace)) == -1
    assert free(bytearray(10)) == -1
    assert [free(workspace), free(workspace)] == [0, -1]
    assert "has been freed" in tvm.TVMGetLastError()
    assert address(allocate(10, device_id=1)) != address(workspace) == address(allocate(10))


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ((1, 0, 2 << 20), "needs 2 MiB of host memory, which has 1 MiB free"),
        ((2, 0, 10), "device_type is 2"),
        ((1, -1, 10), "device_id is -1"),
        ((1, 0, -1), "nbytes is -1"),
    ],
)
def test_a_failed_allocation_is_null_with_a_message(bed, args, reason):
    assert tvm.TVMBackendAllocWorkspace(*args, 0, 0) is None
    assert reason in tvm.TVMGetLastError()
    assert held() == 0


def test_workers_keep_their_pools_between_launches_until_their_launcher_ends(bed):
    def task(task_id, penv, addresses):
        addresses[task_id] = address(workspace := allocate(4096))
        return free(workspace)

    def launcher():
        first, second = {}, {}
        assert [tvm.TVMBackendParallelLaunch(task, each, 0) for each in (first, second)] == [0, 0]
        assert first == second
        assert len(set(first.values())) == 4
        allocate(1, device_id=1)  # never freed
        return held()

    assert bed.join(bed.spawn(launcher)) == 5 * 4096
    assert held() == 0


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 40_000)), max_size=30))
def test_any_history_keeps_data_apart_and_holds_what_the_rules_say(steps):
    live, spare = [], []  # (workspace, its filling, its block's size), and the free blocks' sizes
    with Testbed("generic-cpu"):
        for mark, (frees, number) in enumerate(steps):
            if frees and live:
                workspace, _, block = live.pop(number % len(live))
                assert free(workspace) == 0
                spare = sorted([*spare, block])
            else:
                needed = -(-number // 4096) * 4096
                fitting = [block for block in spare if block >= needed]
                if spare:
                    spare.remove(fitting[0] if fitting else spare[-1])
                workspace = allocate(number)
                assert address(workspace) % 64 == 0
                workspace[:] = filling = bytes([mark]) * number
                live.append((workspace, filling, fitting[0] if fitting else needed))
            assert held() == sum(spare) + sum(block for _, _, block in live)
            assert all(bytes(workspace) == filling for workspace, filling, _ in live)
