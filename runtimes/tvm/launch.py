"""One parallel launch: its tasks are handed out, meet at barriers, and are waited for."""

from collections.abc import Iterable
from functools import partial

from cyclebed.runtimes.tvm.library import ThreadLocals, name_of, status_of
from cyclebed.runtimes.tvm.pool import ThreadPool, Worker
from cyclebed.runtimes.tvm.structs import FTVMParallelLambda, TVMParallelGroupEnv
from cyclebed.runtimes.tvm.task import Task
from cyclebed.sim.errors import Deadlock
from cyclebed.sim.threads import HostThread, Waiter, current_thread
from cyclebed.sim.units import format_time


class Launch:
    """The `sync_handle` of its tasks."""

    def __init__(
        self, local: ThreadLocals, flambda: FTVMParallelLambda, cdata: object, num_task: int
    ) -> None:
        self.kernel = name_of(flambda)
        self._launcher = current_thread()
        self.tasks = [Task(number, self.kernel, self._launcher) for number in range(num_task)]
        self.critical_ps = 0
        """The busy time of each phase's busiest task, added up over the phases so far."""
        self._local = local
        self._machine = local.machine
        self._flambda, self._cdata = flambda, cdata
        self._penv = TVMParallelGroupEnv(self, num_task)
        self._running = num_task
        """The tasks that have neither ended nor reached the barrier."""
        self._busiest_ps = self._barriers_passed = self._last_worker_end_ps = 0
        self._all_ended = Waiter(self._launcher)
        self._forked: list[HostThread] = []
        self._raised: list[BaseException] = []

    def __repr__(self) -> str:
        return f"<launch of {self.kernel}>"

    def run_alone(self) -> None:
        """Run the only task in the launching thread, with no pool."""
        self._run(self.tasks[0], self._local)

    def run_on(self, pool: ThreadPool) -> None:
        """Run all tasks to their end. The first exception of any is raised here."""
        self._local.in_task = True
        try:
            self._hand_out(pool)
            if pool.workers[0] is None:
                self._run(self.tasks[0], self._local)
            self._await_workers()
        except BaseException as error:
            self._raised.append(error)
        finally:
            self._local.in_task = False
            for thread in self._forked:
                thread.stop()
        if self._raised:
            first, *later = self._raised
            for each in later:
                first.add_note(f"Later in this launch of {self.kernel}: {each!r}")
            raise first

    def barrier(self, task: Task) -> None:
        clock, spec = self._machine.clock, self._machine.spec
        arrived_ps, others = clock.now - spec.whole("tvm.call"), len(self.tasks) - 1
        task.at_barrier = waiter = Waiter(task.thread)
        self._end_phase(task, arrived_ps)
        waiter.wait(self._describe_barrier)
        if waiter.value:
            raise waiter.value
        if others:
            reading_ps = spec.whole("tvm.poll") + others * spec.whole("tvm.barrier_read")
            task.thread.sleep_until(clock.now + reading_ps, "the other tasks' counters")
            task.waited_at_barrier(arrived_ps)
        task.begin_phase()

    def _hand_out(self, pool: ThreadPool) -> None:
        pairs = zip(self.tasks, pool.workers, strict=False)
        handed = [(task, worker) for task, worker in pairs if worker]
        if not handed:
            return
        each_ps = self._machine.spec.whole("tvm.hand_off")
        end_ps = self._machine.cpu.cores.reserve(len(handed) * each_ps)
        handed_ps = end_ps - len(handed) * each_ps
        for task, worker in handed:
            handed_ps += each_ps
            serve = partial(self._serve, task, worker, pool.notices_ps(worker, handed_ps))
            task.thread = self._launcher.fork(task.name, serve)
            worker.local.attach(task.thread)
            self._forked.append(task.thread)
        self._launcher.sleep_until(end_ps, "a CPU core")

    def _serve(self, task: Task, worker: Worker, start_ps: int) -> None:
        worker.local.in_task = True
        try:
            task.thread.sleep_until(start_ps, "its task")
            self._run(task, worker.local)
        except (Exception, SystemExit) as error:
            error.add_note(f"In task {task.number} of {self.kernel}.")
            self._raised.append(error)
            task.ending = f"raised {error!r}"
            if task.thread.alive:
                self._end_phase(task, self._machine.clock.now)
        finally:
            worker.idle_since_ps = self._machine.clock.now

    def _run(self, task: Task, local: ThreadLocals) -> None:
        task.begin_phase()
        status = status_of(self._flambda, task.number, self._penv, self._cdata)
        task.ending = f"returned {status}"
        if status:
            task.error = local.last_error or f"it returned {status}, and set no error"
            task.ending += f" ({local.last_error})" * bool(local.last_error)
        self._end_phase(task, self._machine.clock.now)

    def _await_workers(self) -> None:
        self._all_ended.wait(lambda: f"{_named(t for t in self.tasks if not t.ending)} to end")
        if self._all_ended.value:
            raise self._all_ended.value
        # The launching thread polls for the last worker's end, unless it is the last itself.
        if self._forked:
            seen_ps = self._last_worker_end_ps + self._machine.spec.whole("tvm.poll")
            if seen_ps > self._machine.clock.now:
                self._launcher.sleep_until(seen_ps, "its workers to end")

    def _end_phase(self, task: Task, end_ps: int) -> None:
        """The task has ended or reached a barrier. The last to do so decides what follows."""
        self._busiest_ps = max(self._busiest_ps, task.end_phase(end_ps))
        if task.thread is not self._launcher:
            self._last_worker_end_ps = end_ps
        self._running -= 1
        if self._running:
            return
        self.critical_ps += self._busiest_ps
        self._busiest_ps = 0
        waiters = [each.at_barrier for each in self.tasks if each.at_barrier]
        if not waiters:
            self._all_ended.wake()
        elif len(waiters) < len(self.tasks):
            deadlock, first = self._deadlock(), self.tasks[0]
            self._all_ended.wake(deadlock)
            if first.at_barrier and first.thread is self._launcher:
                first.at_barrier.wake(deadlock)
        else:
            self._running = len(self.tasks)
            self._barriers_passed += 1
            for each, waiter in zip(self.tasks, waiters, strict=True):
                each.at_barrier = None
                waiter.wake()

    def _describe_barrier(self) -> str:
        missing = _named(task for task in self.tasks if not task.at_barrier)
        return f"{missing} to reach barrier {self._barriers_passed + 1} of {self.kernel}"

    def _deadlock(self) -> Deadlock:
        waiting = _named(task for task in self.tasks if task.at_barrier)
        lines = [
            f"Deadlock at {format_time(self._machine.clock.now)}: barrier "
            f"{self._barriers_passed + 1} of {self.kernel}, launched by {self._launcher.name}, "
            f"holds {waiting} for ever.",
            *(f"  task {t.number} {t.ending} before it" for t in self.tasks if t.ending),
        ]
        return Deadlock("\n".join(lines))


def _named(tasks: Iterable[Task]) -> str:
    numbers = [str(task.number) for task in tasks]
    return f"task{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
