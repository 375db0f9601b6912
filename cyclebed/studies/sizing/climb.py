"""Which settings `size` tries. Each takes seconds to map, so it climbs, and tries no whole grid."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from cyclebed import scenario as scenarios
from cyclebed.devices.spec import Spec
from cyclebed.scenario.tables import Scenario
from cyclebed.studies.planning.choice import least_cost_met
from cyclebed.studies.planning.option import UNPRICED, Option
from cyclebed.studies.planning.trials import Terms
from cyclebed.studies.sizing.work import GROUP, WORKLOAD, Work

_BATCHES = [2**power for power in range(9)]
_WORTH_GOING_ON = 0.97  # of the cost


def on_one_chip(
    work: Work, settings: Scenario, machines: Mapping[str, tuple[Spec, float | None]], terms: Terms
) -> list[Option]:
    """All that were tried on machines, each with its price, that have the same chip.

    tp rises until one that works is followed by one that is no better.
    """
    tried: list[Option] = []
    prices = {name: price or UNPRICED for name, (_, price) in machines.items()}
    copies = {name: work.copies(spec) for name, (spec, _) in machines.items()}

    def attempt(machine: str, tp: int, batch: int) -> Option:
        own = work.keys_on(machines[machine][0], tp) | {work.BATCH_KEY: batch}
        keys = {f"machines.{GROUP}.type": machine}
        point = keys | {f"workloads.{WORKLOAD}.{key}": value for key, value in own.items()}
        changed = scenarios.load(settings.resolved(), point, limited=False)
        option = Option(changed, {k: v for k, v in point.items() if v is not None}, terms)
        option.search(least_cost_met(tried))
        tried.append(option)
        return option

    best: Option | None = None
    for tp in sorted({tp for each in copies.values() for tp in each}):
        able = {name: each[tp] for name, each in copies.items() if tp in each}
        for machine in _good_value(able, prices):
            if prices[machine] * (1 + terms.spare) > least_cost_met(tried):
                continue
            found = _best_batch(partial(attempt, machine, tp), work.FIRST_BATCH)
            if not found.fault:
                break
        else:
            continue
        batch = getattr(found.settings.workloads[WORKLOAD], work.BATCH_KEY)
        smaller = (x for x in _good_value(able, prices) if prices[x] < prices[machine])
        found = min([found, *(attempt(each, tp, batch) for each in smaller)], key=_costs)
        if best and not _is_better(found, best):
            break
        best = found if _works(found) else None
    return tried


def _good_value(copies: Mapping[str, int], prices: Mapping[str, float]) -> list[str]:
    """The machine on which a copy costs least, and then any that is cheaper to buy one of."""
    kept: list[str] = []
    for name in sorted(copies, key=lambda x: (round(prices[x] / copies[x], 3), prices[x])):
        if not kept or prices[name] < prices[kept[-1]]:
            kept.append(name)
    return kept


def _best_batch(attempt: Callable[[int], Option], first: int) -> Option:
    """A larger one serves more, and a smaller one answers sooner."""
    start = attempt(first)
    if not _works(start):
        if first == 1 or not _works(start := attempt(1)):
            return start
        return _climb(attempt, start, (each for each in _BATCHES if 1 < each < first), patience=1)
    # A network's cost can stay level for one step, and then fall again.
    best = _climb(attempt, start, (x for x in _BATCHES if x > first), 2 if first == 1 else 1)
    if best is start and start.is_held_back:
        return _climb(attempt, start, (x for x in reversed(_BATCHES) if x < first), patience=1)
    return best


def _climb(
    attempt: Callable[[int], Option], best: Option, batches: Iterable[int], patience: int
) -> Option:
    no_better = 0
    for batch in batches:
        if _is_better(option := attempt(batch), best):
            best, no_better = option, 0
        elif (no_better := no_better + 1) == patience or not _works(option):
            break
    return best


def _works(option: Option) -> bool:
    """Or may, at a cost that is over the budget."""
    return option.outcome != "impossible"


def _costs(option: Option) -> tuple[float, float]:
    """That of its fleet, and that of the part of it which the load would fill."""
    if not _works(option):
        return math.inf, math.inf
    cost = option.cost_per_hour(option.counts) or UNPRICED * sum(option.counts.values())
    # A search that ended at its budget has only a fleet that is too small.
    least = option.least_cost if option.outcome == "dearer" else round(cost, 9)
    return least, cost / option.ceiling


def _is_better(option: Option, other: Option) -> bool:
    """Whole machines hide a gain, so one in what is filled counts, unless the SLO prevents it."""
    (cost, filled), (other_cost, other_filled) = _costs(option), _costs(other)
    if cost < other_cost:
        return True
    is_free = cost == other_cost or not option.is_held_back
    return is_free and filled < _WORTH_GOING_ON * other_filled
