"""API functions that run tasks in parallel."""

from cyclebed.runtimes.tvm.launch import Launch
from cyclebed.runtimes.tvm.library import API, ThreadLocals, thread_locals
from cyclebed.runtimes.tvm.pool import ThreadPool
from cyclebed.runtimes.tvm.structs import FTVMParallelLambda, TVMParallelGroupEnv
from cyclebed.runtimes.tvm.totals import record
from cyclebed.sim.threads import current_thread


@API.function(thread_locals, on_failure=-1)
def TVMBackendParallelLaunch(
    local: ThreadLocals, flambda: FTVMParallelLambda | None, cdata: object, num_task: int
) -> int:
    """Run `flambda(task_id, penv, cdata)` as `num_task` tasks, or with 0 as one on each worker."""
    flambda = local.given(flambda, "flambda")
    if local.in_task:
        raise local.refuse("A task cannot launch tasks of its own. Fuse the two parallel loops.")
    machine, pool = local.machine, local.state(ThreadPool)
    start_ps = machine.clock.now
    concurrency = pool.max_concurrency()
    if concurrency == 1:
        launch = Launch(local, flambda, cdata, 1)
        launch.run_alone()
        record(machine, launch, start_ps, 0)
        if launch.tasks[0].error:
            machine.recorder.warn(
                f"{launch.kernel} failed, but with one thread TVM returns 0 from its launch."
            )
        return 0

    counted_ps = machine.clock.now
    if not pool.workers:
        pool.start(concurrency)
    pool_start_ps = machine.clock.now - counted_ps
    if not 0 <= num_task <= pool.in_use:
        raise local.refuse(
            f"num_task is {num_task}, and the pool has {pool.in_use} workers in use. Pass 0 for "
            "one task on each, or set TVM_NUM_THREADS, up to cpu.cores, before the first launch."
        )
    launch = Launch(local, flambda, cdata, num_task or pool.in_use)
    launch.run_on(pool)
    record(machine, launch, start_ps, pool_start_ps)
    if errors := [f"Task {task.number} error: {task.error}" for task in launch.tasks if task.error]:
        raise local.refuse("\n".join(errors))
    return 0


@API.function(thread_locals, on_failure=-1)
def TVMBackendParallelBarrier(
    local: ThreadLocals, task_id: int, penv: TVMParallelGroupEnv | None
) -> int:
    """Wait until every task of the launch has come here. If one never can, that is a Deadlock."""
    launch = local.given(penv, "penv").sync_handle
    if not isinstance(launch, Launch):
        raise local.refuse("penv is not one that a launch has given to its tasks.")
    task = launch.tasks[task_id] if 0 <= task_id < len(launch.tasks) else None
    if task is None or task.thread is not current_thread() or task.ending:
        raise local.refuse(f"This thread is not running task {task_id} of {launch.kernel}.")
    launch.barrier(task)
    return 0
