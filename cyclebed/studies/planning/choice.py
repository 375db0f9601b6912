"""Which of a plan's options to buy."""

import math
from typing import Any

from cyclebed.sim.errors import InputError
from cyclebed.studies.executors.executor import Executor
from cyclebed.studies.planning import loads
from cyclebed.studies.planning.option import Option, Undeployable

RUNNERS_UP = 4  # whose own cheapest fleets are found
_NEARLY_FULL = 0.85  # of a fleet's capacity
_AT_ONCE = 8  # on any number of cores, so that each option has the same budget everywhere


def search(options: list[Option], executor: Executor) -> None:
    """Those that could be the cheapest go first, so that they set a budget for the rest."""
    executor.map(Option.prepare, options)
    left = sorted(options, key=lambda each: each.cost_per_hour(each.counts) or math.inf)
    while left:
        costs = sorted(each.rank[1] for each in options if each.rank[0] == 0)
        budget = costs[RUNNERS_UP] if len(costs) > RUNNERS_UP else math.inf
        executor.map(lambda each, budget=budget: each.search(budget), left[:_AT_ONCE])  # type: ignore[misc]
        del left[:_AT_ONCE]


def cheapest(options: list[Option]) -> Option:
    """Of options that have been searched. Its outcome is "met", unless that of none is."""
    while True:
        # A fleet that has failed in a long run may have been the budget of others.
        budget = least_cost_met(options)
        for each in options:
            if each.outcome == "dearer" and each.least_cost <= budget:
                each.search(budget)
        check_any_ran(options)
        if (best := _roomiest(options)).outcome != "met" or best.confirm():
            return best


def least_cost_met(options: list[Option]) -> float:
    """Of the fleets that have a price and meet the SLOs. A search need go no higher."""
    return min((each.rank[1] for each in options if each.rank[0] == 0), default=math.inf)


def check_any_ran(options: list[Option]) -> None:
    if all(option.fault and not isinstance(option.fault, Undeployable) for option in options):
        raise InputError(str(options[0].fault))


def _roomiest(options: list[Option]) -> Option:
    """Of the cheapest, the one that still meets the SLOs with the most load."""
    ranked = sorted(options, key=lambda each: each.rank)
    tied = [each for each in ranked if each.rank[:3] == ranked[0].rank[:3]]
    if tied[0].outcome != "met" or not loads.scaled(tied[0].settings, 2):
        return tied[0]
    tied.sort(key=lambda each: -each.ceiling)
    # Failing is quick, so the search starts from one that can use most of its capacity.
    able = (
        x
        for x in tied
        if 1 < _NEARLY_FULL * x.ceiling < math.inf and _holds(x, round(_NEARLY_FULL * x.ceiling, 3))
    )
    best = next(able, tied[0]) if len(tied) > 1 else tied[0]
    for rival in (each for each in tied if each is not best):
        missed = best.load_limit()[1]  # each is tried once, at a load that the best so far missed
        if missed < rival.ceiling and _holds(rival, missed):
            best = rival
    return best


def _holds(option: Option, load: float) -> bool:
    return option.trial(option.counts, load).met


def safest(best: Option, options: list[Option]) -> Option | None:
    """The cheapest if each is slower by its measured error. One with none known is not safe."""
    found: Option | None = None
    for option in sorted(options, key=lambda each: (each is not best, each.rank)):
        if option.outcome == "impossible" or (error := option.error) is None:
            continue
        budget = found.rank[1] if found and found.rank[0] == 0 else math.inf
        if found and (option.cost_per_hour(option.counts) or math.inf) >= budget - 1e-9:
            continue
        slowed = option.slowed(1 + error) if error else option
        if slowed.outcome != "met":
            slowed.search(budget)
        while slowed.outcome == "met" and not (found and found.rank[:2] <= slowed.rank[:2]):
            if slowed.confirm():
                found = slowed
    return found


def next_cheaper(best: Option, options: list[Option]) -> dict[str, Any] | None:
    """The dearest fleet that costs less, and so failed. The winner's own settings come first."""
    is_priced, price = best.rank[0] == 0, best.rank[1]
    best.try_one_fewer()
    failed = [
        (cost, option is best, option, counts)
        for option in (options if is_priced else [best])
        for (sizes, load), trial in option.trials.items()
        for counts in [dict(zip(option.counts, sizes, strict=True))]
        for cost in [option.cost_per_hour(counts) if is_priced else sum(sizes)]
        if load == 1 and not (trial.met or option.fault) and cost is not None
        if round(cost, 9) < price
    ]
    if not failed:
        return None
    *_, option, counts = max(failed, key=lambda each: each[:2])
    return option.describe(counts)
