"""The thread pool of one launching thread: how many workers it has, and when a task reaches one."""

from functools import cached_property

from cyclebed.runtimes.tvm.library import ThreadLocals
from cyclebed.sim.threads import current_thread

DEFAULT_SPIN_COUNT = 300_000


class Worker:
    """What lasts of a worker between tasks. It is a host thread only while it has one."""

    def __init__(self, owner: ThreadLocals) -> None:
        self.local = ThreadLocals(owner.process)
        self.idle_since_ps = 0
        owner.clean_up.enter_context(self.local.clean_up)


class ThreadPool:
    def __init__(self, local: ThreadLocals) -> None:
        self.listed_cpus = 0
        """The length of the CPU list last given to runtime.config_threadpool."""
        self.workers: list[Worker | None] = []
        """By task id, and empty until the pool has started. None is the launching thread."""
        self.in_use = 0
        self._local = local
        self._machine = local.machine

    def max_concurrency(self) -> int:
        if self.listed_cpus:
            return self.listed_cpus
        for name in ("TVM_NUM_THREADS", "OMP_NUM_THREADS"):
            if (threads := self._local.variable(name)) is not None:
                return max(threads, 1)
        spec = self._machine.spec
        self._machine.cpu.work(current_thread(), spec.whole("tvm.count_cpus"))
        threads_per_core = 2 if spec.value("cpu.architecture") == "x86-64" else 1
        return max(spec.whole("cpu.cores") // threads_per_core, 1)

    def start(self, size: int) -> None:
        """Make the workers. Their number stays, whatever happens to the variables later."""
        local, spec = self._local, self._machine.spec
        caller_works = local.variable("TVM_EXCLUDE_WORKER0") != 0
        made = [Worker(local) for _ in range(size - caller_works)]
        self._machine.cpu.work(current_thread(), len(made) * spec.whole("tvm.thread_start"))
        for worker in made:
            worker.idle_since_ps = self._machine.clock.now
        self.workers = [None, *made] if caller_works else [*made]
        self.in_use = min(size, spec.whole("cpu.cores"))

    def notices_ps(self, worker: Worker, handed_ps: int) -> int:
        """When a worker sees a task that is put in its queue at that time."""
        is_spinning = handed_ps - worker.idle_since_ps < self._spin_ps
        return handed_ps + self._machine.spec.whole("tvm.poll" if is_spinning else "tvm.wake_up")

    @cached_property
    def _spin_ps(self) -> int:
        count = self._local.variable("TVM_THREAD_POOL_SPIN_COUNT")
        polls = DEFAULT_SPIN_COUNT if count is None else count
        return polls * self._machine.spec.whole("tvm.poll")
