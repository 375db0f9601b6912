"""A scenario under way: its machines and workloads on one clock."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from cyclebed.devices import catalog
from cyclebed.outcome import about
from cyclebed.reports.result import Result
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import Deadlock, InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import PRICE, ticks
from cyclebed.workloads import host, script
from cyclebed.workloads.arrivals import pipeline
from cyclebed.workloads.backends import runtime_fault
from cyclebed.workloads.fleet import faults
from cyclebed.workloads.fleet.autoscaler import Autoscaler
from cyclebed.workloads.fleet.group import Group


class Run:
    """A scenario's machines and workloads, set up and at time 0."""

    def __init__(self, settings: Scenario, where: str, replication: int, stack: ExitStack) -> None:
        self.settings = settings
        end_ps = ticks(settings.duration) if settings.duration else None
        seed = f"{settings.seed}#{replication}" if replication else settings.seed
        self.simulation = simulation = Simulation(
            seed, ticks(settings.warmup), end_ps, cold_start=settings.cold_start
        )
        stack.enter_context(simulation.clean_up)
        stack.callback(simulation.scheduler.shut_down)
        self.groups: dict[str, Group] = {}
        self._scripts = [x.script for x in settings.workloads.values() if x.script]
        sharers = Counter(
            group for name in settings.workloads for group in {*settings.groups_of(name)}
        )
        for name in settings.machines:
            with _at(f"{where}machines.{name}"):
                self.groups[name] = build_group(name, settings, simulation)
            self.groups[name].is_shared, self.groups[name].others = sharers[name] > 1, self.groups
        for name in settings.in_order():
            with _at(f"{where}workloads.{name}"):
                self._start(name)
        for name, table in settings.machines.items():
            if table.autoscale:
                Autoscaler(table.autoscale, self.groups[name], simulation)
        for index, fault in enumerate(settings.faults):
            with _at(f"{where}faults.{index}"):
                faults.inject(fault, self.groups, simulation, runtime_fault)
        self.length_ps = end_ps or simulation.traffic_ps
        """How long it will last, or 0 if that is not known."""

    def advance(self, until_ps: int | None = None) -> bool:
        """Simulate until that time, or to the end. Returns whether there is more to come."""
        scheduler, scripts = self.simulation.scheduler, self._scripts
        try:
            end_ps = self.simulation.end_ps
            more = scheduler.run(until_ps or end_ps, or_sooner=end_ps is None)
        except Deadlock:
            if not scheduler.unjoined:  # else a thread that died is the likely cause
                raise
        except InputError:
            raise
        except Exception as error:
            if scripts:
                raise script.explain(error, scripts) from error
            raise
        for cause in scheduler.unjoined.values():
            raise script.explain(cause, scripts) from cause
        return more

    def about(self) -> dict[str, Any]:
        """The parts of its summary that do not come from the recorder."""
        simulation = self.simulation
        if simulation.recorder.warmup_ps >= simulation.clock.now > 0:
            simulation.recorder.warn("All was done within the warm-up, so nothing was measured.")
        subjects = {}
        for name, table in self.settings.workloads.items():
            group = self.groups[self.settings.group_of(name)]
            subjects[name] = group, table.accuracy_family(group.spec)
        return about(simulation, list(self.groups.values()), self.settings.resolved(), subjects)

    def result(self) -> Result:
        return Result(self.simulation.recorder, self.about())

    def _start(self, name: str) -> None:
        settings, recorder = self.settings, self.simulation.recorder
        table = settings.workloads[name]
        recorder.workloads[name] = table.kind, table.objective
        if warning := settings.doubt_about(name):
            recorder.warn(warning)
        table.start(name, self.groups[settings.group_of(name)], self.simulation)
        if name in map(settings.before, settings.workloads):  # host code makes its log late
            recorder.request_log(name, host.STAGES)
        if len(stages := settings.judged_stages(name)) > 1:
            pipeline.measure_through([recorder.requests[x] for x in stages], recorder.warmup_ps)


@contextmanager
def started(settings: Scenario, where: str = "", replication: int = 0) -> Iterator[Run]:
    with ExitStack() as stack:
        yield Run(settings, where, replication, stack)


def build_group(name: str, settings: Scenario, simulation: Simulation) -> Group:
    table = settings.machines[name]
    spec, spare = catalog.load(table.type, table.set), table.most - table.first
    group = Group(name, spec, table.first, simulation, settings.detail, spare)
    if price := settings.price_of(name):
        group.price_per_hour = PRICE.parse(price)
    elif group.price_per_hour:
        spec.use("price")
    return group


@contextmanager
def _at(key: str) -> Iterator[None]:
    """Say where in the scenario an error comes from."""
    try:
        yield
    except InputError as error:
        lines = (f"{key}: {line}" for line in str(error).splitlines())
        raise InputError("\n".join(lines)) from error.__cause__
