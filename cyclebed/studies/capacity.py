"""What a workload's machines serve when they never lack work, found by running one of them so."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.reports.metrics.overload import ENOUGH_TO_JUDGE, ROUNDING
from cyclebed.reports.metrics.requests import is_over_capacity, may_lose, slo_met, turned_away
from cyclebed.reports.summary import WorkloadSummary
from cyclebed.scenario.tables import Scenario
from cyclebed.sim import requests
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import SECOND, ticks
from cyclebed.studies.executors.executor import Executor
from cyclebed.studies.executors.jobs import Outcome
from cyclebed.studies.progress import unlogged
from cyclebed.studies.simulator import started
from cyclebed.workloads.arrivals.tables import After, Open
from cyclebed.workloads.fleet.faults import Target
from cyclebed.workloads.inference import Inference

_FIRST, _USUAL, _NEAR_THE_LIMIT = 200, 12_000, 60_000
"""Requests in a probe. The last two are weighed by the kind's `WORK_EACH`."""
_PRECISE, _SIGMAS = 0.003, 3


class _Probe(NamedTuple):
    per_s: float
    noise: float
    """Its standard error, as a share."""
    request_s: float
    """How long a request holds its place."""
    execute_s: float
    """How long its batch holds a core, or 0 if it has no such stage."""
    places: float
    """For requests, on one machine."""


class Capacity:
    """Of one scenario's workloads, at any load and on any number of machines."""

    def __init__(self, settings: Scenario, executor: Executor) -> None:
        self._settings, self._executor = settings, executor
        self._probes: dict[tuple[str, int], _Probe | None] = {}

    def per_s(self, name: str, machines: int, offered_per_s: float = 0) -> float | None:
        """With them to itself, measured for longer if close to what is offered. None if unknown."""
        probe = self._usual(name)
        if probe and abs(offered_per_s / machines / probe.per_s - 1) < _SIGMAS * probe.noise:
            probe = self._probe(name, _NEAR_THE_LIMIT // self._work_each(name))
        return probe.per_s * machines if probe else None

    def at_most_per_s(self, name: str) -> float | None:
        """Of one machine, at the top of what chance allows."""
        probe = self._usual(name)
        return probe.per_s * (1 + _SIGMAS * probe.noise) if probe else None

    def request_s(self, name: str) -> float:
        """How long a request is served for on a full machine, or 0 if that is not known."""
        probe = self._usual(name)
        return probe.request_s if probe else 0

    def judge(self, settings: Scenario, workloads: Mapping[str, WorkloadSummary]) -> None:
        """Add it to the summaries of a run, whose verdicts then take it into account."""
        for name in filter(workloads.__contains__, settings.in_order()):
            if isinstance(after := getattr(settings.workloads[name], "arrivals", None), After):
                workloads[name]["offered_per_s"] = _passed_on_per_s(workloads, after)
        for name in settings.workloads:
            each = workloads.get(name)
            if not each or each["offered"] < ENOUGH_TO_JUDGE:
                continue
            machines = settings.machines[settings.group_of(name)].most
            if not (per_s := self._left_per_s(name, machines, workloads)):
                continue
            each["capacity_per_s"] = per_s
            # Where requests may be turned away, the queue grows until they are.
            is_filling = each["rejected"] + each["failed"] <= may_lose(each) * each["offered"]
            each["overloaded"] |= is_over_capacity(each) and is_filling
            if each["offered_per_s"] and not turned_away(each):
                left = machines - _down_for_good(settings, name)
                lasting_per_s = (left and self._left_per_s(name, left, workloads)) or 0
                each["overloaded"] |= each["offered_per_s"] >= lasting_per_s * ROUNDING
            each["slo_met"] = slo_met(each)

    def _left_per_s(
        self, name: str, machines: int, workloads: Mapping[str, WorkloadSummary]
    ) -> float | None:
        """Beside the others on its cores. Workers take turns, and pass if they have no batch."""
        sharers = sharing_with(self._settings, name)
        if len(sharers) == 1:
            return self.per_s(name, machines, workloads[name]["offered_per_s"] or 0)
        if not (own := self._usual(name)):
            return None
        turn_s, wanted_per_s = {}, {}  # a turn serves one request in each place of a machine
        for sharer in sharers:
            table, probe = self._settings.workloads[sharer], self._usual(sharer)
            if not (isinstance(table, Inference) and probe and probe.execute_s):
                return None
            turn_s[sharer] = probe.execute_s * table.workers_per_core
            if sharer != name:
                if not (rate_per_s := workloads[sharer]["offered_per_s"]):
                    return None
                fill = (workloads[sharer]["mean_batch"] or table.batch) / table.batch
                wanted_per_s[sharer] = rate_per_s / (probe.places * fill)
        free = float(machines)
        for other in sorted(wanted_per_s, key=wanted_per_s.__getitem__):
            if wanted_per_s[other] < free / sum(turn_s.values()):
                free -= wanted_per_s[other] * turn_s.pop(other)
        return min(own.per_s * machines, free / sum(turn_s.values()) * own.places)

    def _usual(self, name: str) -> _Probe | None:
        """A short probe is exact for calls that all take one time."""
        work_each = self._work_each(name)
        if work_each == 1:
            probe = self._probe(name, _FIRST)
            if not probe or probe.noise <= _PRECISE:
                return probe
        return self._probe(name, _USUAL // work_each)

    def _work_each(self, name: str) -> int:
        return self._settings.workloads[name].WORK_EACH

    def _probe(self, name: str, size: int) -> _Probe | None:
        if (name, size) not in self._probes:
            alone = _alone(self._settings, name)
            found = alone and self._executor.run(_saturate, alone, name, size)
            self._probes[name, size] = found["probe"] if found else None
        return self._probes[name, size]


def sharing_with(settings: Scenario, name: str) -> list[str]:
    """The workloads on its group, itself included."""
    return [x for x in settings.workloads if settings.group_of(name) in settings.groups_of(x)]


def _passed_on_per_s(workloads: Mapping[str, WorkloadSummary], after: After) -> float | None:
    """The rate that is meant for a later stage, if the one before has one."""
    before, fan_out = workloads.get(after.workload), after.fan_out
    if after.join or not (before and (per_s := before["offered_per_s"])):
        return None
    if before["overloaded"] or before["rejected"] or before["failed"]:
        per_s = min(per_s, before["throughput_per_s"])
    return per_s * (fan_out if isinstance(fan_out, int) else fan_out.average)


def _down_for_good(settings: Scenario, name: str) -> int:
    """The machines of its group that never come back, under a load that goes on."""
    arrivals = getattr(settings.workloads[settings.chain(name)[0]], "arrivals", None)
    if not (settings.duration and isinstance(arrivals, Open)) or arrivals.ends:
        return 0
    sizes = {group: table.most for group, table in settings.machines.items()}
    targets = {
        Target.parse(fault.target, sizes)
        for fault in settings.faults
        if fault.kind == "down" and not fault.duration
        if ticks(fault.at) < ticks(settings.duration)
    }
    group = settings.group_of(name)
    return sum(x.group == group and x.machine is not None and not x.part for x in targets)


def _alone(settings: Scenario, name: str) -> Scenario | None:
    """The workload by itself on one sound machine, if that tells what it serves where it is."""
    group, *other_groups = settings.groups_of(name)
    sharers = [settings.workloads[x] for x in sharing_with(settings, name)]
    cores = {str(table.cores) if isinstance(table, Inference) else None for table in sharers}
    take_turns = len(cores) == 1 and None not in cores
    if other_groups or (len(sharers) > 1 and not take_turns):
        return None
    machine, table = settings.machines[group], settings.workloads[name]
    if (keys := table.saturation_keys()) is None:
        return None
    one_client = {"slo": {}, "arrivals": {"kind": "closed", "clients": 1, "count": 1}}
    document = {
        "seed": settings.seed,
        "machines": {group: {"type": machine.type, "set": machine.set}},
        "workloads": {name: settings.resolved()["workloads"][name] | keys | one_client},
    }
    return scenarios.load(document, limited=False)


def _saturate(alone: Scenario, name: str, size: int) -> Outcome:
    """Twice as many clients as can be served ask without pause, on one like part of the machine."""
    (machine,), at = alone.machines.values(), f"workloads.{name}"
    part = alone.workloads[name].part_keys(catalog.load(machine.type, machine.set))
    keys = {f"{at}.{key}": value for key, value in part.items()}
    ends_ps: list[float] = []
    holds_ps: list[float] = []
    executes_ps: list[float] = []

    def note(outcome: requests.Outcome) -> None:
        batch, _, status, marks_ps, _ = outcome
        ends_ps.extend([marks_ps[-1]] * len(batch))
        if status is requests.Status.COMPLETED and clients < len(ends_ps) <= clients + measured:
            holds_ps.append(marks_ps[-1] - marks_ps[0])
            if "execute" in log.stages:
                stage = log.stages.index("execute")
                executes_ps.append(marks_ps[stage] - marks_ps[stage - 1])

    with unlogged():
        try:
            in_all = _places(alone, name)
            places = _places(scenarios.load(alone.resolved(), keys), name) if part else in_all
        except InputError:  # which the run itself reports
            return {"probe": None}
        if in_all == math.inf:
            return {"probe": None}
        # In whole rounds, so that work which ends in step is counted exactly.
        clients = 2 * int(places)
        measured = math.ceil(size / clients) * clients
        count = clients + measured + clients // 2  # the first settle it, and the last keep it full
        keys |= {f"{at}.arrivals.clients": clients, f"{at}.arrivals.count": count}
        with started(scenarios.load(alone.resolved(), keys, limited=False)) as run:
            run.simulation.recorder.only_requests()
            (log := run.simulation.recorder.requests[name]).on_end.append(note)
            run.advance()
    if not holds_ps or log.read()[0].counts[requests.Status.COMPLETED] < len(ends_ps) / 2:
        return {"probe": None}  # too many were refused for the rest to keep it busy
    per_s = measured * SECOND / max(ends_ps[clients + measured - 1] - ends_ps[clients - 1], 1)
    hold_ps = max(float(np.mean(holds_ps)), 1)
    noise = float(np.std(holds_ps)) / hold_ps / math.sqrt(len(holds_ps))
    execute_s = sum(executes_ps) / len(holds_ps) / SECOND
    return {"probe": _Probe(per_s * in_all / places, noise, hold_ps / SECOND, execute_s, in_all)}


def _places(settings: Scenario, name: str) -> float:
    with started(settings) as run:
        return run.simulation.recorder.requests[name].places()
