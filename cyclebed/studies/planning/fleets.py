"""The fewest machines that meet the SLOs, with all other choices made."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations

from cyclebed.reports.metrics.requests import is_over_capacity, turned_away
from cyclebed.reports.summary import WorkloadSummary, used
from cyclebed.reports.views import view_of
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.studies.planning.trial import MOST_SHED, Trial, waiting_ms
from cyclebed.workloads.camera import Camera
from cyclebed.workloads.fleet.faults import Target
from cyclebed.workloads.serving.queued import QueuedWorkload

Counts = dict[str, int]

_MOST_MACHINES = 5000
_ROUNDING = 1e-6  # of a price
_BOLDEST_STEP = 16
_NO_BETTER = 0.97  # of a miss, after a doubling of the machines
_BUSY = 0.5  # of a group's machines


def sized_groups(settings: Scenario) -> Counts:
    """The groups that share out requests or streams, each with the least size that it may have.

    One on the way to no SLO need only keep up, and is never made smaller than it is.
    """
    queued = [
        name
        for name, table in settings.workloads.items()
        if isinstance(table, QueuedWorkload) or (isinstance(table, Camera) and table.total_streams)
    ]
    judged = {stage for x in queued if settings.workloads[x].slo for stage in settings.chain(x)}
    least = {
        group: settings.machines[group].count
        for name in queued
        for group in settings.groups_of(name)
    }
    least |= {group: 1 for name in queued if name in judged for group in settings.groups_of(name)}
    least = {
        x: least[x] for x, table in settings.machines.items() if x in least and not table.autoscale
    }
    sizes = dict.fromkeys(settings.machines, math.inf)
    for group, machine, _ in (Target.parse(fault.target, sizes) for fault in settings.faults):
        if group in least and machine is not None:
            least[group] = max(least[group], machine + 1)
    return least


class FleetSearch:
    """More machines are taken never to hurt. Each step is a `trial(counts)`, which remembers."""

    def __init__(
        self, trial: Callable[[Counts], Trial], least: Counts, prices: Mapping[str, float]
    ) -> None:
        self._trial, self._least, self._prices = trial, least, prices
        self._too_small: list[Counts] = []

    def cost(self, counts: Counts) -> float:
        return sum(self._prices[group] * count for group, count in counts.items())

    def cheapest(self, budget: float = math.inf) -> tuple[Counts, str]:
        """With "met"; or the last fleet tried, with "dearer" than the budget or "impossible"."""
        if self.cost(self._least) > budget + _ROUNDING:
            return self._least, "dearer"
        if max(self._least.values(), default=0) > _MOST_MACHINES:
            raise InputError(f"it would take over {_MOST_MACHINES:,} machines to keep up")
        counts, outcome = self._grow(budget)
        if outcome != "met":
            return counts, outcome
        counts = self._shrink(counts)
        while cheaper := self._exchange(counts):
            counts = cheaper
        return counts, outcome

    def _grow(self, budget: float) -> tuple[Counts, str]:
        counts, step = dict(self._least), 1
        earlier: list[tuple[Counts, float]] = []
        while not (trial := self._trial(counts)).met:
            if len(counts) == 1 and self.cost(counts) >= budget:
                return counts, "dearer"
            short, miss = _short_groups(trial, counts), _miss(trial)
            doubled = [
                m for c, m in earlier if all(2 * c[group] <= counts[group] for group in short)
            ]
            # A fleet that is far too small loses nearly all, and so does one of twice its size.
            has_room = not any(_is_busy(trial, counts, group) for group in short)
            if not short or (has_room and doubled and _NO_BETTER * doubled[-1] <= miss):
                return counts, "impossible"
            if earlier and _gained_nothing(earlier[-1], counts, miss):  # so find out soon
                short = dict.fromkeys(short, 2)
            earlier.append((counts, miss))
            self._too_small.append(counts)
            counts = counts | {
                group: max(counts[group] + step, math.ceil(counts[group] * ratio))
                for group, ratio in short.items()
            }
            step = 1 if max(short.values()) > 1 else 2 * step
            if max(counts.values()) > _MOST_MACHINES:
                return earlier[-1][0], "impossible"
        return counts, "met"

    def _shrink(self, counts: Counts, keep: str = "") -> Counts:
        """Each group by bisection, the dearest first. Growth seldom overshoots by much."""
        for group in sorted(counts.keys() - {keep}, key=lambda name: (-self._prices[name], name)):
            fails = max(self._known_to_fail(counts, group), default=self._least[group] - 1)
            step = max((counts[group] - fails) // 4, 1)
            while counts[group] - fails > 1:
                count = max(counts[group] - step, (counts[group] + fails) // 2)
                if self._trial(counts | {group: count}).met:
                    counts, step = counts | {group: count}, 2 * step
                else:
                    fails = count
        return counts

    def _known_to_fail(self, counts: Counts, group: str) -> Iterator[int]:
        """Sizes of that group that missed although no other group was smaller."""
        for fleet in self._too_small:
            if all(fleet[other] >= counts[other] for other in counts.keys() - {group}):
                yield fleet[group]

    def _exchange(self, counts: Counts) -> Counts | None:
        """A cheaper fleet in which cheap machines make up for a dear one, as in a pipeline."""
        for dear, cheap in permutations(counts, 2):
            more = math.ceil(self._prices[dear] / self._prices[cheap]) - 1
            other = counts | {dear: counts[dear] - 1, cheap: counts[cheap] + more}
            is_allowed = more and other[dear] >= self._least[dear] and more < _MOST_MACHINES
            if is_allowed and self._trial(other).met:
                return self._shrink(other, keep=dear)
        return None


def _gained_nothing(before: tuple[Counts, float], counts: Counts, miss: float) -> bool:
    """Whether a miss has shrunk by less than a tenth of what the fleet has grown by."""
    growth = max(counts[group] / count for group, count in before[0].items())
    return 1 < miss < math.inf and before[1] / miss - 1 < (growth - 1) / 10


def _short_groups(trial: Trial, counts: Counts) -> dict[str, float]:
    """The groups to enlarge, each with the factor by which it is likely to be short."""
    settings, short = trial.settings, dict[str, float]()
    for name in trial.missed:
        stages = settings.chain(name) if name in settings.workloads else []
        groups = {stage: _fullest(trial, counts, stage) for stage in stages}
        sized = {stage: trial.workloads[stage] for stage in stages if groups[stage]}
        busy = [stage for stage in sized if _is_busy(trial, counts, groups[stage])]
        behind = [stage for stage in busy if _is_behind(sized[stage])]
        waiting = sorted(busy, key=lambda stage: -waiting_ms(sized[stage]))
        for stage in behind or waiting[:1] or sized:
            ratio = _shortage(trial, stage, groups[stage], counts) if behind else 1
            # One group of a workload may hold up its other. What is too much is taken back later.
            for group in counts.keys() & settings.groups_of(stage):
                short[group] = max(short.get(group, 1), ratio)
    return short


def _fullest(trial: Trial, counts: Counts, stage: str) -> str:
    """Of its groups that are being sized, if any is."""
    groups = [group for group in trial.settings.groups_of(stage) if group in counts]
    return max(groups, key=lambda group: trial.demand[group] / counts[group], default="")


def _shortage(trial: Trial, stage: str, group: str, counts: Counts) -> float:
    """Its load over what it served. Long requests may have been taken up, yet not served."""
    each = trial.workloads[stage]
    view = view_of(each)
    served = view[view.THROUGHPUT] * (trial.measured_s if view.THROUGHPUT.endswith("_per_s") else 1)
    kept = each["offered"] - each["rejected"] - each["failed"]
    filled = trial.demand[group] / counts[group]
    with_room_for_all = max(filled * each["offered"] / max(kept, 1), 2)
    return float(min(each["offered"] / max(served, 1), with_room_for_all, _BOLDEST_STEP))


def _is_busy(trial: Trial, counts: Counts, group: str) -> bool:
    return trial.demand[group] > _BUSY * counts[group]


def _is_behind(workload: WorkloadSummary) -> bool:
    """Whether it lacks capacity. Requests that are too long, say, are lost to no such lack."""
    view = view_of(workload)
    unserved = workload["offered"] - view[view.SERVED]
    return bool(
        workload["overloaded"] or is_over_capacity(workload) or unserved > workload["offered"] / 3
    )


def _miss(trial: Trial) -> float:
    """By what factor the worst bound is missed. Overload has no such factor."""
    missed = [trial.workloads[name] for name in trial.missed]
    if any(each["overloaded"] or is_over_capacity(each) for each in missed):
        return math.inf
    shed = [
        turned_away(each) / max(each["offered"], 1) / MOST_SHED
        for each in missed
        if not each["slo"]
    ]
    return max([1.0, *shed, *(used(bound) for each in missed for bound in each["slo"].values())])
