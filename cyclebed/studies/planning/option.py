"""One point of a plan's grid: its trials, and what is said of them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import HOURS_IN_A_MONTH, PRICE, RATE
from cyclebed.studies.planning import fleets, loads, run_length
from cyclebed.studies.planning.fleets import Counts
from cyclebed.studies.planning.trial import Trial, attempt
from cyclebed.studies.run import where_is
from cyclebed.workloads.arrivals.tables import Open

_SHOWN = (
    "offered", "reasons", "throughput_per_s", "latency_ms", "breakdown_ms", "overloaded", "slo",
    "slo_met",
)  # fmt: skip


class Option:
    """Counts are of the machines that work. Each group that is sized has `spare` more."""

    def __init__(
        self,
        source: scenarios.Source,
        fixed: Mapping[str, object],
        point: Mapping[str, object],
        spare: int,
        on_trial: Callable[[], object],
    ) -> None:
        self.point, self.spare = dict(point), spare
        self._source, self._fixed, self._on_trial = source, fixed, on_trial
        self.settings = scenarios.load(source, fixed, point)
        self.prices = {name: _price(self.settings, name) for name in self.settings.machines}
        self.least = fleets.sized_groups(self.settings)
        self.counts = {name: self.settings.machines[name].count - spare for name in self.least}
        """The best fleet so far. At first it is the scenario's own."""
        self.outcome = "untried"
        self.fault: InputError | None = None
        """Why it cannot run at all."""
        self.may_pass_early = True
        self.trials: dict[tuple[tuple[int, ...], float], Trial] = {}

    def trial(self, counts: Counts, load: float = 1, *, whole: bool = False) -> Trial:
        """With `whole`, a pass has been run to its end, and again for longer if it needs that."""
        key, whole = (tuple(counts.values()), load), whole or not self.may_pass_early
        if key not in self.trials or (
            whole and not self.trials[key].summary and self.trials[key].met
        ):
            self.trials[key] = self._attempt(counts, load, {}, may_pass_early=not whole)
        if whole and self.trials[key].met and not self.trials[key].is_final:
            self.trials[key] = self._confirmed(self.trials[key], counts, load)
        if load == 1:
            _check_measured(self.trials[key], where_is(self._source))
        return self.trials[key]

    def _confirmed(self, trial: Trial, counts: Counts, load: float) -> Trial:
        """A search over loads ends at the bound, so there only the requests' length counts."""
        doubtful: list[str] = []
        while trial.met and run_length.can_lengthen(self.settings):
            doubtful = run_length.unclear(trial) if load == 1 else []
            if not (doubtful or run_length.unsettled(trial)) or not (
                keys := run_length.longer(trial)
            ):
                break
            try:
                trial, doubtful = self._attempt(counts, load, keys, may_pass_early=False), []
            except InputError:  # it would pass a limit on a scenario's size
                break
        return replace(trial, is_final=True, too_close=doubtful)

    def _attempt(
        self, counts: Counts, load: float, keys: Mapping[str, object], *, may_pass_early: bool
    ) -> Trial:
        self._on_trial()
        settings = self.sized(counts, load, {**run_length.steady_start(self.settings), **keys})
        return attempt(settings, where_is(self._source), may_pass_early=may_pass_early)

    def sized(self, counts: Counts, load: float = 1, more: Mapping[str, object] = {}) -> Scenario:
        keys = {f"machines.{name}.count": count for name, count in counts.items()}
        scaled = loads.scaled(self.settings, load) if load != 1 else {}
        return scenarios.load(self._source, self._fixed, {**self.point, **keys, **scaled, **more})

    def search(self, budget: float) -> None:
        """Find the cheapest counts, unless that is sure to cost more than the budget."""
        given = {g: n for g, n in self.counts.items() if f"machines.{g}.count" in self.point}
        sized = {group: least for group, least in self.least.items() if group not in given}
        # A machine without a price is sized like any other, as if it were dear.
        prices = {group: self.prices[group] or 1e6 for group in sized}
        is_priced = all(self.prices[group] for group in sized)
        search = fleets.FleetSearch(lambda some: self.trial(self.counts | some), sized, prices)
        try:
            self.check_spare(given)
            found, self.outcome = search.cheapest(budget if is_priced else math.inf)
            self.counts |= found
        except InputError as error:
            self.outcome, self.fault = "impossible", error

    def check_spare(self, counts: Counts) -> None:
        for group, count in counts.items():
            if count < 1:
                raise InputError(f"spare = {self.spare} leaves no machine of {group} at work.")

    def most_load(self) -> tuple[float, float]:
        """Multiples of the scenario's load: the most that was held, and the least that was not."""
        return loads.most_load(lambda load, early: self.trial(self.counts, load, whole=not early))

    def least_load_missed(self, held: float = 1) -> float:
        """Above a multiple of the scenario's load that it has held. Short runs may tell."""
        return loads.bisect(lambda load: self.trial(self.counts, load).met, held, math.inf)[1]

    def least_load(self) -> float:
        """The lowest that was tried and still brought requests."""
        tried = ((load, trial.workloads.values()) for (_, load), trial in self.trials.items())
        return min((load for load, each in tried if all(x["offered"] for x in each)), default=1)

    def cost_per_hour(self, counts: Counts, trial: Trial | None = None) -> float | None:
        total = 0.0
        for name, table in self.settings.machines.items():
            if (price := self.prices[name]) is None:
                return None
            count: float = counts[name] + self.spare if name in counts else table.count
            if table.autoscale and trial and trial.summary:
                count = trial.summary["machines"][name]["mean_count"]
            total += price * count
        return total

    def describe(self, counts: Counts, load: float = 1) -> dict[str, Any]:
        trial = self.trials.get((tuple(counts.values()), load))
        bought = {name: max(count + self.spare, 1) for name, count in counts.items()}
        per_hour = None if self.fault else self.cost_per_hour(counts, trial)
        workloads = trial.workloads if trial else {}
        return {
            "set": self.point,
            "machines": self.sized(bought).resolved()["machines"],
            "cost_per_hour": per_hour,
            "cost_per_month": None if per_hour is None else per_hour * HOURS_IN_A_MONTH,
            "slo_met": bool(trial and trial.met),
            "whole_run": bool(trial and trial.summary),
            "why": trial.why if trial else str(self.fault or ""),
            "workloads": {
                name: {key: each.get(key) for key in _SHOWN} for name, each in workloads.items()
            },
        }


def offered_per_s(trial: Trial) -> dict[str, float]:
    """The rate at which requests enter each workload that follows no other."""
    settings, rates = trial.settings, {}
    for name, each in trial.workloads.items():
        arrivals = getattr(settings.workloads.get(name), "arrivals", None)
        if isinstance(arrivals, Open):
            rates[name] = RATE.parse(arrivals.rate)
        elif not (arrivals and settings.before(name)):
            rates[name] = each["offered"] / trial.measured_s
    return rates


def _check_measured(trial: Trial, where: str) -> None:
    """With nothing to judge, any fleet would pass, or none."""
    for name, table in trial.settings.workloads.items():
        first = trial.workloads.get(trial.settings.chain(name)[0])
        is_empty = first and not (first["offered"] or first["overloaded"])
        if table.slo and trial.summary and is_empty:
            raise InputError(
                f"{where}no request of {name} arrives after warmup = {trial.settings.warmup!r}, so "
                "there is nothing to plan for. Shorten the warm-up, or give it more requests."
            )


def _price(settings: Scenario, group: str) -> float | None:
    if given := settings.price_of(group):
        return PRICE.parse(given)
    table = settings.machines[group]
    return catalog.load(table.type, table.set).price_per_hour
