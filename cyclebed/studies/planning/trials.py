"""The trials of one scenario, on any fleet and at any load."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from cyclebed import scenario as scenarios
from cyclebed.reports.analysis import replications
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.studies.capacity import Capacity
from cyclebed.studies.executors.executor import Executor
from cyclebed.studies.executors.jobs import Outcome, RunFailed
from cyclebed.studies.planning import loads, run_length
from cyclebed.studies.planning.fleets import Counts
from cyclebed.studies.planning.trial import Trial, attempt, survey


@dataclass(frozen=True)
class Terms:
    """What all the trials of a plan share."""

    executor: Executor
    where: str
    on_trial: Callable[[], object]
    spare: int
    max_rate: bool


class Trials:
    """They are remembered. With `slower`, all work takes that many times as long as modelled.

    In a `stretch` of a profile, autoscaled groups start with as many machines as its load needs.
    """

    def __init__(
        self,
        settings: Scenario,
        capacity: Capacity,
        terms: Terms,
        slower: float = 1,
        *,
        is_stretch: bool = False,
    ) -> None:
        self._settings, self._document = settings, settings.resolved()
        self._capacity, self._terms, self._slower = capacity, terms, slower
        self._is_stretch = is_stretch
        self._made: dict[tuple[tuple[int, ...], float], Trial] = {}
        self._length: Mapping[str, str] = {}
        """The keys of the last run that was lengthened. The next fleet will need no less."""

    @cached_property
    def survey(self) -> Outcome:
        """What is known once it is set up: see `trial.survey`."""
        return self._terms.executor.run(survey, self._settings, self._terms.where)

    def machines_filled(self) -> dict[str, float]:
        """By group, the least that its load keeps busy. With no more than that it falls behind."""
        filled = defaultdict[str, float](float)
        for name, table in self._settings.workloads.items():
            machines = self.survey["machines_filled"].get(name, 0)
            per_s = self.survey["offered_per_s"].get(name)
            if per_s and (most_per_s := self._capacity.at_most_per_s(name)):
                machines = per_s / most_per_s
            kept = 1 - sum(table.objective.shares.values())
            group = self._settings.group_of(name)
            filled[group] = max(filled[group], machines * kept * self._slower)
        return {group: machines for group, machines in filled.items() if machines}

    def get(self, counts: Counts, load: float, *, whole: bool) -> Trial:
        """With `whole`, a pass has been run to its end, and again for longer if it needs that."""
        key = tuple(counts.values()), load
        trial = self._made.get(key)
        if not trial or (whole and trial.met and not trial.is_whole):
            length = self._length if whole and load == 1 else self._shorter(load)
            trial = self._attempt(counts, load, length, may_pass_early=not whole)
        if not trial.is_final and ((whole and trial.met) or self._may_yet_hold(trial, load)):
            trial = self._confirmed(trial, counts, load)
        self._made[key] = trial
        return trial

    def _may_yet_hold(self, trial: Trial, load: float) -> bool:
        """A search for the most load ends at a bound, where chance decides a short run."""
        return (load != 1 or self._terms.max_rate) and run_length.is_near_miss(trial)

    def _shorter(self, load: float) -> Mapping[str, str]:
        tables, rates_per_s = self._settings.workloads, self.survey["offered_per_s"]
        work_per_s = sum((rates_per_s.get(name) or 0) * x.WORK_EACH for name, x in tables.items())
        requests_s = [self._capacity.request_s(name) for name in tables] if load > 1 else [0]
        if not (work_per_s and all(requests_s)):
            return {}
        return run_length.shorter(self._settings, load, work_per_s, max(requests_s))

    def _confirmed(self, trial: Trial, counts: Counts, load: float) -> Trial:
        """Headroom is no promise, so its runs need only be of a fair length."""
        is_headroom = load != 1 and not self._terms.max_rate
        doubtful: list[str] = []
        can_lengthen = run_length.can_lengthen(self._settings)
        while can_lengthen and (trial.met or self._may_yet_hold(trial, load)):
            doubtful = [] if is_headroom else run_length.unclear(trial, self._terms.max_rate)
            if not (keys := run_length.longer(trial, bool(doubtful), is_headroom)):
                break
            longer = self._attempt(counts, load, keys, may_pass_early=False)
            if longer.refusal:  # it would pass a limit on a scenario's size
                break
            trial, doubtful = longer, []
            if load == 1:
                self._length = keys
        return replace(trial, is_final=True, too_close=doubtful if trial.met else trial.too_close)

    def _attempt(
        self, counts: Counts, load: float, more: Mapping[str, object], *, may_pass_early: bool
    ) -> Trial:
        terms, given = self._terms, self._settings
        terms.on_trial()
        if self._is_stretch:
            scaled = {name: x.first * load for name, x in given.machines.items() if x.autoscale}
            counts = counts | {name: math.ceil(x * self._slower) for name, x in scaled.items()}
        keys: dict[str, object] = {f"machines.{name}.count": n for name, n in counts.items()}
        keys |= run_length.steady_start(given) | loads.scaled(given, load, self._slower)
        try:
            settings = scenarios.load(self._document, {**keys, **more})

            def run(replication: int) -> Outcome:
                stops = (False, False) if replication else (True, may_pass_early)
                return terms.executor.run(attempt, settings, terms.where, replication, *stops)

            outcome = run(0)
            if outcome["is_whole"] and settings.replications > 1:
                runs = [outcome, *terms.executor.map(run, range(1, settings.replications))]
                outcome |= {"summary": replications.pooled([each["summary"] for each in runs])}
                outcome["measured_s"] = sum(each["measured_s"] for each in runs)
        except RunFailed:
            raise
        except InputError as error:
            return Trial(given, refusal=str(error))
        trial = Trial(settings, **outcome)
        self._capacity.judge(settings, trial.workloads)
        if trial.met and run_length.can_lengthen(given):
            return replace(trial, too_close=run_length.too_full(trial))
        return trial
