"""The replicas of one workload on one group, which come and go, and the queues before them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest

from cyclebed.devices.machine import Machine
from cyclebed.sim.requests import Progress, Request, RequestLog, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.serving.queued import RoutedWorkload
from cyclebed.workloads.serving.replica import Replica
from cyclebed.workloads.serving.routing import RANDOM_RANGE, ROUTERS, Router
from cyclebed.workloads.serving.station import Station, Worker

Finish = Callable[[Sequence[Request], str, Status, list[float], str], object]
"""Hears of requests that have ended, as `RequestLog.finish` does."""


class Pool:
    """Requests enter by `admit` and leave by `finish`. Workers report to `served`."""

    def __init__(
        self,
        table: RoutedWorkload,
        log: RequestLog,
        group: Group,
        simulation: Simulation,
        *,
        batch: int = 1,
        max_wait_ps: int = 0,
    ) -> None:
        self.load: Callable[[], int] = log.in_flight.__len__
        """The requests that it serves or has queued."""
        self.slots_each: Callable[[], float] = lambda: 1
        """How many places in a batch one request is worth just now, to an autoscaler."""
        self._log, self._group, self._batch = log, group, batch
        self._clock, self._cold_start = simulation.clock, simulation.cold_start
        self._new_station = partial(Station, self._clock, batch, max_wait_ps, table.queue_limit)
        self._shared = self._new_station()
        """The one queue. With a router, where requests wait while no replica is up."""
        self._router: Router | None = None
        if table.routing in ROUTERS:
            numbers = simulation.streams.times(
                f"{log.owner}/routing", lambda rng, size: rng.integers(RANDOM_RANGE, size=size)
            )
            self._router = ROUTERS[table.routing](numbers)
        self._replicas: defaultdict[Machine, list[Replica]] = defaultdict(list)

        self.admit: Callable[[Request], object] = self._route
        if not self._router and table.queue_limit is None:
            self.admit = self._shared.add
        self.finish: Finish = log.finish
        group.tenants.append(self)

    def add(self, replicas: Sequence[Replica]) -> None:
        """Take replicas on. A spare machine's are loaded, as its start-up includes that."""
        for replica in replicas:
            station = self._new_station() if self._router else self._shared
            for worker in replica.workers:
                worker.station = station
            self._replicas[replica.machine].append(replica)
            replica.is_wanted = replica.machine in self._group.serving
            replica.start(
                cold=self._cold_start and replica.is_wanted,
                on_ready=partial(self._open, [replica]),
                on_failure=partial(self._fail, replica),
            )
        self._open(replicas)

    def served(self, worker: Worker, status: Status, reason: str) -> None:
        batch, worker.batch = worker.batch, None
        if batch:
            marks_ps = worker.marks_ps
            if reason:
                marks_ps = self._log.ending_now(marks_ps, self._clock.now)
            self.finish(batch, worker.machine_name, status, marks_ps, reason)
            if self._router:
                self._router.count(worker.station, -len(batch))
        if worker.is_wanted:
            worker.station.hire(worker)

    def demand(self) -> float:
        slots = sum(len(each.workers) for each in self._replicas[self._group.machines[0]])
        return self.load() / (slots * self._batch) * self.slots_each()

    def places(self) -> float:
        """For requests, in all batches of all machines, even those that are yet to be started."""
        return self._batch * sum(len(x.workers) for each in self._replicas.values() for x in each)

    def use(self, machine: Machine) -> None:
        for replica in self._replicas[machine]:
            replica.is_wanted = True
            replica.load_if_needed()
        self._open(self._replicas[machine])

    def drain(self, machine: Machine) -> None:
        waiting = []
        for replica in self._replicas[machine]:
            replica.is_wanted = False
            waiting += self._close(replica)
        for request in waiting:
            self._route(request)

    def is_using(self, machine: Machine) -> bool:
        return any(replica.is_working for replica in self._replicas[machine])

    def being_served(self) -> dict[int, Progress]:
        now, before_the_end = self._clock.now, len(self._log.stages) - 1
        return {
            request.id: (
                worker.machine_name,
                [mark_ps for mark_ps in worker.marks_ps[:before_the_end] if mark_ps <= now],
            )
            for replicas in self._replicas.values()
            for replica in replicas
            for worker in replica.workers
            for request in worker.batch or ()
            if not request.is_over
        }

    def _route(self, request: Request) -> None:
        router = self._router
        station = request.station = router.choose(request) if router and router.stations else None
        if not (station or self._shared).add(request):
            self._give_up([request], "", Status.REJECTED, (), "queue full")
        elif router and station:
            router.count(station, +1)

    def withdraw(self, request: Request) -> bool:
        """Take a request out of its queue. False if it is not there."""
        station = request.station or self._shared
        was_waiting: bool = station.withdraw(request)
        if was_waiting and self._router and request.station:
            self._router.count(station, -1)
        return was_waiting

    def _give_up(
        self,
        requests: list[Request],
        machine: str,
        status: Status,
        marks_ps: Sequence[float],
        reason: str,
    ) -> None:
        if requests:
            marks = self._log.ending_now(marks_ps, self._clock.now)
            self.finish(requests, machine, status, marks, reason)

    def _fail(self, replica: Replica) -> None:
        """Its hardware is down: give up the requests that it serves, or that wait for it alone."""
        name, failure = replica.machine.name, replica.failure
        self._give_up(self._close(replica), name, Status.FAILED, (), failure)
        for worker in replica.workers:
            if batch := worker.batch:
                worker.batch = []
                worker.give_up()
                self._give_up(batch, name, Status.FAILED, worker.marks_ps, failure)
                if self._router:
                    self._router.count(worker.station, -len(batch))

    def _open(self, replicas: Sequence[Replica]) -> None:
        """Each one's first worker is hired before any one's second."""
        replicas = [x for x in replicas if x.is_wanted and x.is_loaded and not x.is_open]
        for replica in replicas:
            replica.is_open = True
            if self._router:
                self._router.add(replica.workers[0].station)
        for rank in zip_longest(*(replica.workers for replica in replicas)):
            for worker in filter(None, rank):
                worker.is_wanted = True
                if worker.batch is None:
                    worker.station.hire(worker)
        if self._router and replicas and self._shared.queue:
            self._clock.after(0, self._route_waiting)  # after others that open at this instant

    def _route_waiting(self) -> None:
        for request in self._shared.empty():
            self._route(request)

    def _close(self, replica: Replica) -> list[Request]:
        """Give it no more work. Returns what was waiting in a queue of its own."""
        if not replica.is_open:
            return []
        replica.is_open, station = False, replica.workers[0].station
        for worker in replica.workers:
            worker.is_wanted = False
            if worker.batch is None:
                station.idle.remove(worker)
        if not self._router:
            return []
        waiting = station.empty()
        self._router.remove(station)
        self._router.count(station, -len(waiting))
        return waiting
