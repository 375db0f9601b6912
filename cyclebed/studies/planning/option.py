"""One point of a plan's grid: the search for its fleet, and what is said of it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.devices.spec import Spec
from cyclebed.reports.summary import Table, WorkloadSummary, time_bounds, used
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import HOURS_IN_A_MONTH, PRICE
from cyclebed.studies.capacity import Capacity
from cyclebed.studies.executors.jobs import RunFailed
from cyclebed.studies.planning import fleets, loads
from cyclebed.studies.planning.fleets import Counts
from cyclebed.studies.planning.stretches import Stretches
from cyclebed.studies.planning.trial import Trial
from cyclebed.studies.planning.trials import Terms, Trials
from cyclebed.workloads.arrivals.tables import Open

UNPRICED = 1e6
"""A machine without a price is sized like any other, as if it cost this much an hour."""

_SHOWN = (
    "offered", "reasons", "throughput_per_s", "capacity_per_s", "latency_ms", "breakdown_ms",
    "overloaded", "slo", "slo_met", "faults",
)  # fmt: skip


class Undeployable(InputError):
    """A choice that can be simulated, but that the real software would not run."""


class Option:
    """Counts are of the machines that work. Each group that is sized has `spare` more."""

    def __init__(self, settings: Scenario, point: Mapping[str, object], terms: Terms) -> None:
        self.settings, self.point = settings, dict(point)
        self.spare, self._terms = terms.spare, terms
        specs = {name: catalog.load(x.type, x.set) for name, x in settings.machines.items()}
        self.prices = {name: price_per_hour(settings, name, spec) for name, spec in specs.items()}
        self.further_accelerators = {name: _further(spec) for name, spec in specs.items()}
        """Those of each machine beyond its first, which its price does not follow."""
        self.least = self._floor = fleets.sized_groups(settings)
        self.counts = {name: settings.machines[name].count - self.spare for name in self.least}
        """The best fleet so far. At first it is the scenario's own."""
        self.outcome = "untried"
        self.fault: InputError | None = None
        """Why it cannot run at all."""
        self.trials: dict[tuple[tuple[int, ...], float], Trial] = {}
        self._capacity = Capacity(settings, terms.executor)
        self._may_pass_early = True
        self._runs: list[Trials] = []
        self._filled: dict[str, float] = {}

    def prepare(self) -> None:
        """Find out whether it can run, and how many machines it needs merely to keep up."""
        if self._runs or self.fault:
            return
        with self._failing_alone():
            self.stretches = Stretches(self.settings, self._capacity)
            self._begin(slower=1)
            if not self._terms.max_rate:
                self.counts |= self._least_sized()

    def slowed(self, slower: float) -> "Option":
        """As it would be if all work took that many times as long. No fleet is then smaller."""
        twin = copy(self)
        twin.trials, twin.outcome, twin.counts = {}, "untried", dict(self.counts)
        twin._floor, twin._may_pass_early = self.least, True
        twin._begin(slower)
        if self.outcome == "met" and len(self.counts) == 1:
            twin._floor = dict(self.counts)
        return twin

    @property
    def warnings(self) -> list[str]:
        """Those that hold for any fleet of it."""
        if self.fault:
            return [str(self.fault)] if isinstance(self.fault, Undeployable) else []
        return [*self.stretches.warnings, *self._runs[0].survey["warnings"]]

    @property
    def error(self) -> float | None:
        """The model's largest error for its workloads. None if one has not been measured."""
        errors = [_error(each) for each in self._runs[0].survey["accuracy"]]
        return None if None in errors else float(max(errors))

    def trial(self, counts: Counts, load: float = 1, *, whole: bool = False) -> Trial:
        """Of the first stretch that it fails, or else of the first. See `Trials.get`."""
        whole, passed = whole or not self._may_pass_early, []
        for runs in self._runs:
            passed.append(trial := runs.get(counts, load, whole=whole))
            if not trial.met:
                break
        trial = self.trials[tuple(counts.values()), load] = passed[0] if trial.met else trial
        if load == 1:
            _check_measured(trial, self._terms.where)
        return trial

    def search(self, budget: float) -> None:
        """Find the cheapest counts, unless that is sure to cost more than the budget."""
        self.prepare()
        if self.fault:
            return
        sized = self._least_sized()
        prices = {group: self.prices[group] or UNPRICED for group in sized}
        is_priced = all(self.prices[group] for group in sized)

        def trial(some: Counts) -> Trial:
            if (made := self.trial(self.counts | some)).refusal:
                raise InputError(made.refusal)
            return made

        search = fleets.FleetSearch(trial, sized, prices)
        with self._failing_alone():
            self._check_spare({g: n for g, n in self.counts.items() if g not in sized})
            found, self.outcome = search.cheapest(budget if is_priced else math.inf)
            self.counts |= found

    def confirm(self) -> bool:
        """Whether its fleet holds in a long run. If not, one that does is searched for."""
        with self._failing_alone():
            if self.trial(self.counts, whole=True).met:
                return True
            self._may_pass_early, self.outcome = False, "untried"
            if len(sized := self._least_sized()) == 1:
                self._floor = self._floor | {group: self.counts[group] for group in sized}
            self.search(math.inf)
        return False

    def try_one_fewer(self) -> None:
        """So that a plan can say why not. The search leaves out what cannot keep up."""
        for group in self._least_sized() if len(self.counts) == 1 else ():
            if self.counts[group] > self.least[group]:
                self.trial({group: self.counts[group] - 1})

    def most_load(self) -> tuple[float, float]:
        """Multiples of the scenario's load: the most that was held, and the least that was not."""
        with self._failing_alone():
            self._check_spare(self.counts)
            held, missed = self.load_limit()
            if held and not self.trial(self.counts, held, whole=True).met:  # it only looked safe
                is_answer = self._terms.max_rate
                held, missed = loads.bisect(
                    lambda load: self.trial(self.counts, load, whole=True).met,
                    0 if is_answer else 1, held, is_near=True, is_rough=not is_answer,
                )  # fmt: skip
            return held, missed
        return 0, 0

    def load_limit(self) -> tuple[float, float]:
        """As `most_load`, as far as short runs tell."""
        own = tuple(self.counts.values())
        tried = {load: x.met for (counts, load), x in self.trials.items() if counts == own}
        missed = min([self.ceiling, *(load for load, met in tried.items() if not met)])
        held = max((load for load, met in tried.items() if met and load < missed), default=0)
        return loads.bisect(
            lambda load: self.trial(self.counts, load).met, held, missed,
            is_near=missed == self.ceiling,
        )  # fmt: skip

    @property
    def ceiling(self) -> float:
        """The multiple of the load at which its fleet is full, if that is known."""
        machines = {name: table.most for name, table in self.settings.machines.items()}
        machines |= self.counts
        return min((machines[g] / filled for g, filled in self._filled.items()), default=math.inf)

    @property
    def is_held_back(self) -> bool:
        """Whether its SLOs ask for more machines than it takes to keep up."""
        trial = self.tried(self.counts)
        return bool(trial) and (self.outcome != "met" or self.counts != self._least_sized())

    @property
    def unsized(self) -> list[str]:
        """The groups whose count is not searched for."""
        return [group for group in self.settings.machines if group not in self._least_sized()]

    def least_load(self) -> float:
        """The lowest that was tried and still brought requests."""
        tried = ((load, trial.workloads.values()) for (_, load), trial in self.trials.items())
        return min((load for load, each in tried if all(x["offered"] for x in each)), default=1)

    @property
    def rank(self) -> tuple[int, float, int, float]:
        """Fleets that work and have a price come first. One without a price is never free.

        Nor is a host's further accelerator, so of fleets that cost the same the leanest is first.
        """
        trial, cost = self.tried(self.counts), self.cost_per_hour(self.counts)
        if self.outcome != "met" or not trial:
            return 2 + (self.outcome != "dearer"), cost or 0, 0, 0
        further = sum(n * self.counts.get(g, 1) for g, n in self.further_accelerators.items())
        if cost is None:
            return 1, sum(self.counts.values()), further, tightest(trial.workloads)
        return 0, round(cost, 9), further, tightest(trial.workloads)

    @property
    def least_cost(self) -> float:
        """Of a fleet that is not yet known to fail, after a search that ended at its budget."""
        step = min((self.prices[group] or 0 for group in self.counts), default=0)
        cost = self.cost_per_hour(self.counts) or math.inf
        return round(cost + step if self.tried(self.counts) else cost, 9)

    def tried(self, counts: Counts, load: float = 1) -> Trial | None:
        return self.trials.get((tuple(counts.values()), load))

    def cost_per_hour(self, counts: Counts, load: float = 1) -> float | None:
        total, trial = 0.0, self.tried(counts, load)
        for name, table in self.settings.machines.items():
            if (price := self.prices[name]) is None:
                return None
            count: float = counts[name] + self.spare if name in counts else table.count
            if table.autoscale and trial and trial.is_whole:
                count = self.stretches.mean_count(name, trial, load)
            total += price * count
        return total

    def rates_per_s(self, load: float) -> dict[str, float]:
        """The mean rate at which requests enter each workload that follows no other."""
        trial, rates = self.trial(self.counts, load), {}
        for name, each in trial.workloads.items():
            arrivals = getattr(trial.settings.workloads.get(name), "arrivals", None)
            if (mean_per_s := self.stretches.mean_per_s(name, trial, load)) is not None:
                rates[name] = mean_per_s
            elif isinstance(arrivals, Open) and each["offered_per_s"]:
                rates[name] = each["offered_per_s"]
            elif not (arrivals and trial.settings.before(name)):
                rates[name] = each["offered"] / trial.measured_s
        return rates

    def scenario(self, load: float) -> dict[str, Any]:
        """With the fleet to buy, ready to run."""
        keys: dict[str, object] = {f"machines.{g}.count": n for g, n in self._bought().items()}
        keys |= loads.scaled(self.settings, load)
        return scenarios.load(self.settings.resolved(), keys, limited=False).resolved()

    def describe(self, counts: Counts, load: float = 1) -> dict[str, Any]:
        trial, machines = self.tried(counts, load), self.settings.resolved()["machines"]
        for name, count in self._bought(counts).items():
            machines[name]["count"] = count
        per_hour = None if self.fault else self.cost_per_hour(counts, load)
        untried = "fewer machines could not keep up" if self.outcome == "dearer" else ""
        workloads = trial.workloads if trial else {}
        return {
            "set": self.point,
            "machines": machines,
            "cost_per_hour": per_hour,
            "cost_per_month": None if per_hour is None else per_hour * HOURS_IN_A_MONTH,
            "slo_met": bool(trial and trial.met and not self.fault),
            "whole_run": bool(trial and trial.is_whole),
            "why": str(self.fault or (trial.why if trial else untried)),
            "workloads": {
                name: {key: each.get(key) for key in _SHOWN} for name, each in workloads.items()
            },
        }

    def _bought(self, counts: Counts | None = None) -> Counts:
        return {name: max(n + self.spare, 1) for name, n in (counts or self.counts).items()}

    def _begin(self, slower: float) -> None:
        self._runs = [
            Trials(each, self._capacity, self._terms, slower, is_stretch=bool(self.stretches.cut))
            for each in self.stretches.scenarios
        ]
        if obstacles := self._runs[0].survey["obstacles"]:
            raise Undeployable(obstacles)
        self._filled = {}
        for runs in self._runs:
            for group, filled in runs.machines_filled().items():
                self._filled[group] = max(filled, self._filled.get(group, 0))

    def _least_sized(self) -> Counts:
        """The groups whose count is searched for, each with the least that could keep up."""
        return {
            group: max(least, math.floor(self._filled.get(group, 0)) + 1)
            for group, least in self._floor.items()
            if f"machines.{group}.count" not in self.point
        }

    def _check_spare(self, counts: Counts) -> None:
        for group, count in counts.items():
            if count < 1:
                raise InputError(f"spare = {self.spare} leaves no machine of {group} at work.")

    @contextmanager
    def _failing_alone(self) -> Iterator[None]:
        """What is wrong with one option does not end the plan."""
        try:
            yield
        except RunFailed:
            raise
        except InputError as error:
            self.outcome, self.fault = "impossible", error


def tightest(workloads: Mapping[str, WorkloadSummary]) -> float:
    """The most that is used of any bound on a time, or 0 if none has a value."""
    bounds = (bound for each in workloads.values() for bound in time_bounds(each).values())
    return max(map(used, bounds), default=0)


def _check_measured(trial: Trial, where: str) -> None:
    """With nothing to judge, any fleet would pass, or none."""
    for name, table in trial.settings.workloads.items():
        first = trial.workloads.get(trial.settings.chain(name)[0])
        is_empty = first and not (first["offered"] or first["overloaded"])
        if table.slo and trial.is_whole and is_empty:
            raise InputError(
                f"{where}no request of {name} arrives after warmup = {trial.settings.warmup!r}, so "
                "there is nothing to plan for. Shorten the warm-up, or give it more requests."
            )


def _error(accuracy: Table) -> Any:
    """The median, or None. For a coarse model it is the top of its range."""
    if accuracy["family"] == "timed":
        return 0
    return accuracy["range"][1] - 1 if "range" in accuracy else accuracy["median_error"]


def _further(spec: Spec) -> int:
    figure = spec.figures.get("accelerators")
    return figure.value - 1 if figure else 0


def price_per_hour(settings: Scenario, group: str, spec: Spec) -> float | None:
    """Of one of a group's machines: the scenario's, or else the catalog's."""
    return PRICE.parse(given) if (given := settings.price_of(group)) else spec.price_per_hour
