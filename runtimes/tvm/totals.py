"""The `parallel` section of a result. docs/tvm.md defines each figure."""

from cyclebed.devices.machine import Machine
from cyclebed.runtimes.tvm.launch import Launch
from cyclebed.sim.units import MS


class KernelTotals:
    """Sums over the launches of one kernel with one number of tasks."""

    def __init__(self, num_task: int) -> None:
        self._launches = self._time_ps = self._pool_start_ps = self._critical_ps = 0
        self._busy_ps = [0] * num_task
        self._contention_ps = [0] * num_task
        self._barrier_ps = [0] * num_task

    def add(self, launch: Launch, time_ps: int, pool_start_ps: int) -> None:
        self._launches += 1
        self._time_ps += time_ps
        self._pool_start_ps += pool_start_ps
        self._critical_ps += launch.critical_ps
        for task in launch.tasks:
            self._busy_ps[task.number] += task.busy_ps
            self._contention_ps[task.number] += task.contention_ps
            self._barrier_ps[task.number] += task.barrier_ps

    def summary(self) -> dict[str, object]:
        def mean_ms(total_ps: int) -> float:
            return total_ps / (self._launches * MS)

        num_task, busy_ps = len(self._busy_ps), sum(self._busy_ps)
        by_task = zip(self._busy_ps, self._contention_ps, self._barrier_ps, strict=True)
        return {
            "launches": self._launches,
            "mean_ms": mean_ms(self._time_ps),
            "critical_ms": mean_ms(self._critical_ps),
            "overhead_ms": mean_ms(self._time_ps - self._critical_ps),
            "pool_start_ms": mean_ms(self._pool_start_ps),
            "imbalance": (num_task * self._critical_ps - busy_ps) / busy_ps if busy_ps else None,
            "speed_up": busy_ps / self._time_ps if busy_ps else None,
            "efficiency": busy_ps / (num_task * self._time_ps) if busy_ps else None,
            "tasks": [
                {
                    "busy_ms": mean_ms(busy),
                    "waiting_ms": mean_ms(self._time_ps - busy),
                    "contention_ms": mean_ms(contention),
                    "barrier_ms": mean_ms(barrier),
                }
                for busy, contention, barrier in by_task
            ],
        }


class ParallelSection:
    """One for a whole run, with a row for each group of machines, kernel and number of tasks."""

    def __init__(self) -> None:
        self.totals: dict[tuple[str, str, int], KernelTotals] = {}

    def __call__(self) -> list[dict[str, object]]:
        return [
            {"group": group, "kernel": kernel, "num_task": num_task, **totals.summary()}
            for (group, kernel, num_task), totals in self.totals.items()
        ]


def record(machine: Machine, launch: Launch, start_ps: int, pool_start_ps: int) -> None:
    """Count a launch that has just ended, unless it began within the warm-up."""
    if start_ps < machine.recorder.warmup_ps:
        return
    section = machine.recorder.sections.setdefault("parallel", ParallelSection())
    assert isinstance(section, ParallelSection)
    key = machine.name.partition("/")[0], launch.kernel, len(launch.tasks)
    if key not in section.totals:
        section.totals[key] = KernelTotals(len(launch.tasks))
    section.totals[key].add(launch, machine.clock.now - start_ps, pool_start_ps)
