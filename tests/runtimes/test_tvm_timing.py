"""How long TVM's launches take, and what the result says of them."""

import io
import json

import numpy as np
import pytest
from rich.console import Console

import cyclebed
from cyclebed import Testbed
from cyclebed.reports import terminal
from cyclebed.reports.findings import parallel
from cyclebed.runtimes import tvm

launch, barrier = tvm.TVMBackendParallelLaunch, tvm.TVMBackendParallelBarrier


def host(cores, env=None):
    env = {"TVM_NUM_THREADS": cores} | (env or {})
    return Testbed("generic-cpu", set={"cpu.cores": cores}, env=env)


def timed(bed, task, cdata=None, num_task=0):
    start = bed.now
    assert launch(task, cdata, num_task) == 0
    return bed.now - start


def idle(task_id, penv, cdata):
    return 0


def share(extent, task_id, penv):
    step = -(-extent // penv.num_task)
    return range(extent)[task_id * step : (task_id + 1) * step]


def kinds_found(bed):
    return [each.kind for each in parallel.findings(bed.result().summary)]


@pytest.mark.parametrize("cores", [1, 2, 4, 8, 16])
def test_a_parallel_sum_is_right_and_follows_amdahls_law(cores):
    numbers, partial, total = np.arange(1600), np.zeros(cores, int), []

    def parallel_sum(task_id, penv, bed):
        mine = share(len(numbers), task_id, penv)
        bed.work(0.09 * len(mine) / len(numbers))
        partial[task_id] = numbers[mine].sum()
        barrier(task_id, penv)
        if task_id == 0:
            total.append(partial.sum())
            bed.work(0.01)

    with Testbed("generic-cpu", set={"cpu.cores": cores}) as bed:
        timed(bed, idle)
        speed_up = 0.1 / timed(bed, parallel_sum, bed)
    assert total == [1599 * 1600 // 2]
    assert speed_up == pytest.approx(1 / (0.1 + 0.9 / cores), rel=2e-3)


def test_ten_iterations_on_four_cores_show_as_imbalance(tmp_path):
    def rows(task_id, penv, bed):
        bed.work(len(share(10, task_id, penv)) / 100)
        return barrier(task_id, penv)

    with host(4) as bed:
        mean_s = np.mean([timed(bed, rows, bed) for _ in range(20)])
    result = bed.result()
    (kernel,) = result.summary["parallel"]
    assert (kernel["kernel"], kernel["num_task"], kernel["launches"]) == ("rows", 4, 20)
    assert kernel["mean_ms"] == pytest.approx(mean_s * 1000 - 20e-6)
    assert [task["busy_ms"] for task in kernel["tasks"]] == [30, 30, 30, 10]
    for key in ("waiting_ms", "barrier_ms"):
        assert [task[key] for task in kernel["tasks"]] == pytest.approx([0, 0, 0, 20], abs=0.04)
    assert kernel["imbalance"] == pytest.approx(3 / 2.5 - 1)
    assert kernel["efficiency"] == pytest.approx(2.5 / 3, rel=2e-3)
    assert kernel["overhead_ms"] == pytest.approx(kernel["mean_ms"] - 30)
    assert kernel["pool_start_ms"] == pytest.approx(3 * 0.2 / 20)

    ((kind, subject, text, _),) = parallel.findings(result.summary)
    assert (kind, subject) == ("imbalance", "rows")
    assert "task 0 works for 30 ms and task 3 for 10 ms" in text
    terminal.print_run(Console(file=(printed := io.StringIO()), width=100), result.summary)
    assert " 20% 3.33 83% " in " ".join(printed.getvalue().split())
    result.save(tmp_path, trace=True)
    assert "The 4 tasks of rows" in (tmp_path / "report.html").read_text(encoding="utf-8")

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    for task, busy_ms in enumerate([30, 30, 30, 10]):
        bars = [e for e in events if e["ph"] == "X" and tracks[e["tid"]] == f"main/task{task}"]
        assert [bar["name"] for bar in bars] == ["rows", "TVMBackendParallelBarrier"] * 20
        assert [bar["dur"] / 1000 for bar in bars[:2]] == pytest.approx(
            [busy_ms, 30 - busy_ms], abs=0.01
        )


def test_imbalance_that_moves_between_barriers_does_not_average_out():
    def relay(task_id, penv, bed):
        for turn in range(2):
            bed.work(0.01 * (turn == task_id))
            barrier(task_id, penv)

    with host(2) as bed:
        timed(bed, relay, bed)
    assert bed.result().summary["parallel"][0]["imbalance"] == 1
    assert "busiest task changes" in next(parallel.findings(bed.result().summary))[2]


def test_a_launch_costs_most_at_first_and_least_while_workers_spin():
    with host(2) as bed:
        first, spinning = timed(bed, idle), timed(bed, idle)
        bed.sleep("230 ms")  # 300,000 polls of 0.8 us last 240 ms
        still_spinning = timed(bed, idle)
        bed.sleep("250 ms")
        asleep = timed(bed, idle)
    assert first == pytest.approx(spinning + 200e-6)
    assert spinning == pytest.approx(still_spinning)
    assert 1.3e-6 < spinning < 4.1e-6  # the ranges that were measured on a real machine
    assert 15e-6 < asleep < 19e-6
    assert kinds_found(bed) == ["no_work"]

    with host(2, {"TVM_THREAD_POOL_SPIN_COUNT": 0}) as bed:
        timed(bed, idle)
        assert timed(bed, idle) == pytest.approx(asleep)


def test_a_worker_that_launches_leave_out_falls_asleep():
    with host(3) as bed:
        for _ in range(3):
            timed(bed, idle, num_task=2)
            bed.sleep("100 ms")
        assert timed(bed, idle, num_task=2) < 5e-6 < 15e-6 < timed(bed, idle, num_task=3)


@pytest.mark.parametrize(("env", "cost_s"), [({"TVM_NUM_THREADS": 1}, 20e-9), ({}, 10.02e-6)])
def test_a_launch_counts_the_cpus_unless_it_is_told(env, cost_s):
    with Testbed("generic-cpu", set={"cpu.cores": 1}, env=env) as bed:
        assert timed(bed, idle) == pytest.approx(cost_s)


@pytest.mark.parametrize("tasks", [2, 8, 32])
def test_a_barrier_costs_a_read_of_each_other_task(tasks):
    def meet(task_id, penv, times):
        for _ in range(times):
            barrier(task_id, penv)

    with host(tasks) as bed:
        timed(bed, idle)
        each_s = (timed(bed, meet, 11) - timed(bed, meet, 1)) / 10
    assert each_s == pytest.approx(20e-9 + 800e-9 + (tasks - 1) * 200e-9)


def test_tiny_tasks_show_as_overhead():
    with host(4) as bed:
        timed(bed, lambda *_: bed.work("1 us"))
    assert kinds_found(bed) == ["launch_overhead"]


@pytest.mark.parametrize("cores", [1, 2, 4, 8, 16])
def test_speed_up_ends_at_the_memory_bandwidth(cores):
    def stream(task_id, penv, bed):
        bed.work(flops=48e9 / penv.num_task, bytes=12.5e9 / penv.num_task)

    with host(cores) as bed:  # a core computes for 1 s at 48 GFLOP/s, and 50 GB/s take 0.25 s
        assert timed(bed, stream, bed) == pytest.approx(max(1 / cores, 0.25), rel=0.02)
    (kernel,) = bed.result().summary["parallel"]
    assert kernel["efficiency"] == pytest.approx(min(1, 4 / cores), rel=0.02)
    assert kinds_found(bed) == ["contention"] * (cores > 4)


@pytest.mark.parametrize("cost", [{"duration": 0.01}, {"bytes": 125e6}])  # 10 ms for each of 4
@pytest.mark.parametrize("launchers", [2, 3])
def test_launching_threads_share_the_cores(cost, launchers):
    def kernel(task_id, penv, bed):
        for _ in range(10):
            bed.work(**cost)
            barrier(task_id, penv)

    with host(4) as bed:
        for thread in [bed.spawn(timed, bed, kernel, bed) for _ in range(launchers)]:
            bed.join(thread)
    assert bed.now == pytest.approx(0.1 * launchers, rel=0.01)
    assert bed.result().summary["parallel"][0]["imbalance"] == 0


def test_memory_traffic_that_waits_for_a_core_makes_no_extra_cores():
    def late():
        bed.sleep(0.1)
        bed.work(1)

    with host(2) as bed:
        streams = [bed.spawn(bed.work, bytes=1e9) for _ in range(2)]
        for thread in streams + [bed.spawn(f, *a) for f, *a in 2 * [(bed.work, 1), (late,)]]:
            bed.join(thread)
    assert bed.now == pytest.approx((4 * 1 + 2 * 0.04) / 2)


def test_the_scaling_example_shows_each_limit():
    summary = cyclebed.run("parallel-scaling").summary
    rows = {(row["kernel"], row["num_task"]): row for row in summary["parallel"]}
    assert rows["matmul", 8]["efficiency"] > 0.95
    assert rows["vector_add", 8]["mean_ms"] == pytest.approx(
        rows["vector_add", 4]["mean_ms"], rel=0.02
    )
    assert rows["ten_channels", 4]["imbalance"] == pytest.approx(0.2)
    assert not any(row["pool_start_ms"] for row in rows.values())  # it fell within the warm-up
