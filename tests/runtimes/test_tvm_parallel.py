"""TVM's launches and barriers: who runs what, and what goes wrong."""

import pytest

from cyclebed import Deadlock, Ref, Testbed
from cyclebed.runtimes import tvm
from cyclebed.sim.threads import current_thread

launch, barrier = tvm.TVMBackendParallelLaunch, tvm.TVMBackendParallelBarrier


@pytest.fixture
def bed():
    with Testbed("generic-cpu", set={"cpu.cores": 4}) as bed:
        yield bed


def tasks_of(num_task=0):
    """The ids that run, each with the count that it is told, or None if the launch fails."""
    ran = []
    status = launch(lambda task_id, penv, _: ran.append((task_id, penv.num_task)), None, num_task)
    return None if status else sorted(ran)


def everyone(count):
    return [(task_id, count) for task_id in range(count)]


def call_global(name, *args):
    function, result = Ref(), tvm.TVMValue()
    tvm.TVMFuncGetGlobal(name, function)
    values = [
        tvm.TVMValue(v_int64=a) if isinstance(a, int) else tvm.TVMValue(v_handle=a) for a in args
    ]
    codes = [tvm.kTVMArgInt if isinstance(a, int) else tvm.kTVMObjectHandle for a in args]
    return (
        tvm.TVMFuncCall(function.value, values, codes, len(args), result, Ref()) or result.v_int64
    )


@pytest.mark.parametrize(
    ("machine", "env", "workers"),
    [
        ("generic-cpu", {}, 8),
        ("inf2.xlarge", {}, 2),  # x86-64, with 4 vCPUs
        ("alveo-u50", {}, 4),
        ("inf2.xlarge", {"TVM_NUM_THREADS": 4}, 4),
        ("generic-cpu", {"OMP_NUM_THREADS": "3,2"}, 3),
        ("generic-cpu", {"TVM_NUM_THREADS": 2, "OMP_NUM_THREADS": 3}, 2),
        ("generic-cpu", {"TVM_NUM_THREADS": 64}, 8),
        ("generic-cpu", {"TVM_NUM_THREADS": 0}, 1),
        ("generic-cpu", {"TVM_NUM_THREADS": "all"}, 1),
    ],
)
def test_how_many_workers_a_launch_gets(machine, env, workers, monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "5")
    with Testbed(machine, env=env):
        assert tasks_of() == everyone(workers)
        assert call_global("runtime.NumThreads") == workers


def test_fewer_tasks_leave_workers_idle_and_more_are_an_error(bed):
    assert [tasks_of(n) for n in (1, 3, 4)] == [everyone(1), everyone(3), everyone(4)]
    assert tasks_of(-1) is tasks_of(5) is None
    assert "num_task is 5, and the pool has 4 workers" in tvm.TVMGetLastError()


def test_a_pool_keeps_its_size_and_belongs_to_one_thread(bed):
    assert tasks_of() == everyone(4)
    bed.environ["TVM_NUM_THREADS"] = "2"
    assert (tasks_of(), bed.join(bed.spawn(tasks_of))) == (everyone(4), everyone(2))


def test_config_threadpool_picks_a_count_or_a_list(bed):
    def configured(*args):
        assert call_global("runtime.config_threadpool", *args) == 0
        return len(tasks_of())

    assert [configured(1, count) for count in (3, 9, 0)] == [3, 4, 4]
    assert configured(-2, 0, ["0", "2"]) == 2
    bed.environ["TVM_NUM_THREADS"] = "1"
    assert bed.join(bed.spawn(configured, -3, 0, ["0", "1", "2"])) == 3


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ((1,), "two integers"),
        ((-1, 0), "none is little"),
        ((-2, 0), "needs a list"),
        ((1, -2), "negative"),
        ((-2, 0, ["4"]), "no CPU '4'"),
    ],
)
def test_config_threadpool_refuses(bed, args, reason):
    assert call_global("runtime.config_threadpool", *args) == -1
    assert reason in tvm.TVMGetLastError()


def test_one_thread_runs_one_task_and_drops_its_failure():
    with Testbed("generic-cpu", set={"cpu.cores": 3, "cpu.architecture": "x86-64"}) as bed:
        assert tasks_of(16) == everyone(1)
        assert launch(lambda task_id, penv, _: barrier(task_id, penv) - 1, None, 0) == 0
    assert "with one thread TVM returns 0" in bed.result().summary["warnings"][0]


@pytest.mark.parametrize(("env", "by_caller"), [({}, [0]), ({"TVM_EXCLUDE_WORKER0": 0}, [])])
def test_the_caller_runs_task_0_and_all_share_penv_and_cdata(env, by_caller):
    def task(task_id, penv, seen):
        seen[task_id] = current_thread(), id(penv)

    with Testbed("generic-cpu", env=env):
        assert launch(task, seen := {}, 0) == 0
        assert [n for n, (thread, _) in seen.items() if thread is current_thread()] == by_caller
    assert [len(set(column)) for column in zip(*seen.values(), strict=True)] == [8, 1]


def test_failed_tasks_cancel_nothing_and_are_listed_in_order(bed):
    def task(task_id, penv, ended):
        bed.work(0.004 - task_id / 1000)
        ended.append(task_id)
        if task_id in (0, 2):
            tvm.TVMAPISetLastError(f"bad row {task_id}")
        return [-1, 0, -1, 5][task_id]

    assert launch(task, ended := [], 0) == -1
    assert ended == [3, 2, 1, 0]
    assert tvm.TVMGetLastError().splitlines() == [
        "Task 0 error: bad row 0",
        "Task 2 error: bad row 2",
        "Task 3 error: it returned 5, and set no error",
    ]
    assert tasks_of() == everyone(4)


def test_no_task_may_launch(bed):
    assert launch(lambda *_: launch(print, None, 0), None, 2) == -1
    lines = tvm.TVMGetLastError().splitlines()
    assert [line[:34] for line in lines] == [
        f"Task {n} error: A task cannot launch" for n in (0, 1)
    ]


def test_a_barrier_can_be_used_again_and_again(bed):
    def task(task_id, penv, rounds):
        for number in range(5):
            bed.work((task_id + number) % 4 / 1000)
            rounds.append(number)
            assert barrier(task_id, penv) == 0

    assert launch(task, rounds := [], 0) == 0
    assert rounds == sorted(4 * [*range(5)])


def test_a_barrier_takes_only_the_callers_own_task(bed):
    def task(task_id, penv, kept):
        kept.append(penv)
        assert [barrier(n, penv) for n in (1 - task_id, 2, -1)] == [-1, -1, -1]

    assert launch(task, kept := [], 2) == 0
    assert barrier(0, kept[0]) == barrier(0, tvm.TVMParallelGroupEnv(num_task=2)) == -1


@pytest.mark.parametrize("env", [{}, {"TVM_EXCLUDE_WORKER0": 0}])
@pytest.mark.parametrize(("leaver", "held"), [(0, "1, 2"), (2, "0, 1")])
def test_a_barrier_that_cannot_complete_names_who_is_missing_and_why(env, leaver, held):
    def stencil(task_id, penv, _):
        barrier(task_id, penv)
        if task_id == leaver:
            tvm.TVMAPISetLastError("no input")
            return -1
        return 0 if task_id == 3 else barrier(task_id, penv)

    def tick():
        while True:
            bed.sleep("1 ms")

    with Testbed("generic-cpu", env=env) as bed:
        bed.spawn(tick)  # the rest of the machine never comes to a halt
        with pytest.raises(Deadlock) as caught:
            launch(stencil, None, 4)
        assert tasks_of() == everyone(8)
    headline, *missing = str(caught.value).splitlines()
    assert f"barrier 2 of stencil, launched by main, holds tasks {held} for ever" in headline
    assert missing == [
        f"  task {leaver} returned -1 (no input) before it",
        "  task 3 returned 0 before it",
    ]


def test_a_task_that_is_stuck_elsewhere_is_named_too(bed):
    def stencil(task_id, penv, _):
        return bed.queue().get() if task_id == 2 else barrier(task_id, penv)

    with pytest.raises(Deadlock) as caught:
        launch(stencil, None, 0)
    assert "for task 2 to reach barrier 1 of stencil" in str(caught.value)
    assert "main/task2 (the first process) waits for an item in queue 1" in str(caught.value)


@pytest.mark.parametrize("raisers", [{0}, {2}, {1, 3}, {0, 1, 2, 3}])
def test_an_exception_in_a_task_is_raised_by_the_launch(bed, raisers):
    def task(task_id, penv, _):
        bed.work(0.004 - task_id / 1000)
        if task_id in raisers:
            raise KeyError(task_id)
        return barrier(task_id, penv)

    with pytest.raises(KeyError) as caught:
        launch(task, None, 0)
    assert caught.value.args == (max(raisers),)
    assert all(f"KeyError({n})" in str(caught.value.__notes__) for n in raisers - {max(raisers)})
    assert tasks_of() == everyone(4)


def test_an_exception_outlives_a_launch_that_is_stopped():
    def task(task_id, penv, bed):
        bed.work(1 / (1 - task_id))

    with pytest.raises(ZeroDivisionError), Testbed("generic-cpu") as bed:
        bed.sleep(bed.spawn(launch, task, bed, 2) and "10 ms")


def test_a_process_that_ends_stops_its_tasks(bed):
    def task(task_id, penv, stopped):
        try:
            bed.sleep("1 h")
        finally:
            stopped.append(task_id)

    def process(stopped):
        bed.spawn(launch, task, stopped, 0)
        bed.sleep("10 ms")

    bed.join(bed.spawn_process(process, stopped := []))
    assert sorted(stopped) == [0, 1, 2, 3]
