"""The backend of a plain CPU server, whose cores serve models that the user has timed."""

from collections.abc import Iterator

from cyclebed.workloads.backends.backend import Backend, Compiled, Deployment
from cyclebed.workloads.backends.workers import TimedWorker
from cyclebed.workloads.serving.replica import Replica
from cyclebed.workloads.settings import numbers


class CpuBackend(Backend[Compiled]):
    @property
    def cores(self) -> int:
        return round(self.spec.peek("cpu.cores"))

    def timed_replicas(self, deployment: Deployment, times_ps: Iterator[int]) -> list[Replica]:
        replicas = []
        for _ in numbers(deployment.cores, self.cores, "core"):
            for machine in deployment.group.machines:
                made_of = machine, deployment.report, times_ps, machine.cpu.cores, machine.health
                workers = [TimedWorker(*made_of) for _ in range(deployment.workers_per_core)]
                replicas.append(Replica(machine, workers))
        return replicas
