"""`cyclebed.plan`: what is the cheapest fleet that meets the SLOs, and how much does one hold?"""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cyclebed.reports.metrics.cost import per_million
from cyclebed.reports.study import Study
from cyclebed.reports.summary import WorkloadSummary, judged, time_bounds, used
from cyclebed.reports.views import view_of
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import logger
from cyclebed.studies import grid
from cyclebed.studies.planning import loads, run_length
from cyclebed.studies.planning.option import Option, offered_per_s
from cyclebed.studies.planning.trial import Trial, Undeployable
from cyclebed.studies.progress import Progress, unlogged
from cyclebed.studies.run import where_is

_RUNNERS_UP = 4  # whose own cheapest fleets are found


def plan(
    scenario: str | Path | Mapping[str, Any],
    *,
    vary: Mapping[str, Sequence[object]] | None = None,
    set: Mapping[str, object] | None = None,
    spare: int = 0,
    max_rate: bool = False,
) -> Study:
    """Find the cheapest fleet that meets every SLO, over each group's count and the keys in `vary`.

    With `spare`, the SLOs must hold with that many machines of any group lost. With `max_rate`,
    the fleet stays as it is, and the most load that it holds is found.
    """
    if not isinstance(spare, int) or spare < 0:
        raise InputError(f"spare = {spare!r} must be a whole number of machines, or 0.")
    points = grid.points(scenario, vary or {}, set)
    with Progress("planning") as progress, unlogged():
        options = [Option(scenario, set or {}, each, spare, progress.advance) for each in points]
        if not any(table.slo for table in options[0].settings.workloads.values()):
            raise InputError(
                f"{where_is(scenario)}no workload has an SLO to plan for. Give one slo = {{ p99 = "
                '"20 ms" }.'
            )
        if spare and not any(option.least for option in options):
            raise InputError(
                f"{where_is(scenario)}spare = {spare} needs a group that the plan sizes, and so "
                "not one that autoscales or runs only cameras and scripts. Add a fault of kind = "
                '"down" to see what losing a machine does.'
            )
        found = _most_load(options) if max_rate else _cheapest(options)
    for warning in found["warnings"]:
        logger.warning(warning)
    tried = [
        option.describe(dict(zip(option.counts, counts, strict=True)), load) | {"load": load}
        for option in options
        for counts, load in option.trials
    ]
    summary = {"name": options[0].settings.name, "spare": spare, "max_rate": max_rate}
    return Study("plan", summary | found | {"tried": tried}, list(map(_row, found["candidates"])))


def _cheapest(options: list[Option]) -> dict[str, Any]:
    for option in sorted(options, key=lambda each: sum(filter(None, each.prices.values()))):
        costs = sorted(_rank(each)[1] for each in options if _rank(each)[0] == 0)
        option.search(costs[_RUNNERS_UP] if len(costs) > _RUNNERS_UP else math.inf)
    _check_any_ran(options)
    while (best := _roomiest(options)).outcome == "met":
        if best.trial(best.counts, whole=True).met:
            break
        best.may_pass_early = False  # its short probe was too kind
        best.search(math.inf)
    candidates = [
        option.describe(option.counts) | {"outcome": option.outcome}
        for option in sorted(options, key=lambda option: (option is not best, _rank(option)))
    ]
    if best.outcome != "met":
        return _nothing(candidates)
    next_cheaper = _next_cheaper(best, options)
    held, missed = best.most_load() if loads.scaled(best.settings, 2) else (0, math.inf)
    headroom = max(held - 1, 0) if missed < math.inf else None
    return _winner(best, 1, candidates, {"headroom": headroom}) | {"next_cheaper": next_cheaper}


def _most_load(options: list[Option]) -> dict[str, Any]:
    if not loads.scaled(options[0].settings, 2):
        raise InputError("No workload has a load to raise: a script makes its own.")
    found: dict[Option, tuple[float, float]] = {}
    for option in options:
        try:
            option.check_spare(option.counts)
            found[option] = option.most_load()
            if found[option][1] == math.inf:
                raise InputError(
                    f"Even {found[option][0]:,.0f} times the load meets the SLO, so the scenario "
                    "has too few requests to find a limit. Give it more, or a tighter SLO."
                )
        except InputError as error:
            found[option], option.fault = (0, 0), error
    _check_any_ran(options)
    options = sorted(options, key=lambda option: -found[option][0])
    candidates = []
    for option in options:
        held, missed = found[option]
        candidate = option.describe(option.counts, held or option.least_load())
        if held:
            rates = offered_per_s(option.trial(option.counts, held))
            candidate |= {"load": held, "rate_per_s": sum(rates.values())}
            candidate["why"] = option.trial(option.counts, missed).why
        candidates.append(candidate | {"outcome": "met" if held else "impossible"})
    held = found[options[0]][0]
    if not held:
        return _nothing(candidates)
    return _winner(options[0], held, candidates, {"headroom": held - 1}) | {"next_cheaper": None}


def _rank(option: Option) -> tuple[int, float, float]:
    """Fleets that work and have a price come first. One without a price is never free."""
    trial = option.trials.get((tuple(option.counts.values()), 1))
    cost = option.cost_per_hour(option.counts, trial)
    if option.outcome != "met" or not trial:
        return 2 + (option.outcome != "dearer"), cost or 0, 0
    tightest = _tightest(trial.workloads)
    if cost is None:
        return 1, sum(option.counts.values()), tightest
    return 0, round(cost, 9), tightest


def _tightest(workloads: Mapping[str, WorkloadSummary]) -> float:
    """The most that is used of any bound on a time, or 0 if none has a value."""
    bounds = (bound for each in workloads.values() for bound in time_bounds(each).values())
    return max(map(used, bounds), default=0)


def _roomiest(options: list[Option]) -> Option:
    """Of the cheapest, the one that still meets the SLOs with the most load."""
    ranked = sorted(options, key=_rank)
    tied = [each for each in ranked if _rank(each)[:2] == _rank(ranked[0])[:2]]
    best = tied[0]
    if len(tied) > 1 and best.outcome == "met" and loads.scaled(best.settings, 2):
        missed = best.least_load_missed()
        for option in tied[1:]:  # each is tried once, at a load that the best so far missed
            if missed < math.inf and option.trial(option.counts, missed).met:
                best, missed = option, option.least_load_missed(held=missed)
    return best


def _check_any_ran(options: list[Option]) -> None:
    if all(option.fault and not isinstance(option.fault, Undeployable) for option in options):
        raise InputError(str(options[0].fault))


def _next_cheaper(best: Option, options: list[Option]) -> dict[str, Any] | None:
    """The dearest fleet that costs less, and so failed. The winner's own settings come first."""
    price = _rank(best)[1]
    failed = [
        (cost, option is best, option, counts)
        for option in (options if _rank(best)[0] == 0 else [best])
        for (sizes, load), trial in option.trials.items()
        for counts in [dict(zip(option.counts, sizes, strict=True))]
        for cost in [sum(sizes) if _rank(best)[0] else option.cost_per_hour(counts, trial)]
        if load == 1 and not trial.met and cost is not None and round(cost, 9) < price
    ]
    if not failed:
        return None
    *_, option, counts = max(failed, key=lambda each: each[:2])
    return option.describe(counts)


def _winner(
    best: Option, load: float, candidates: list[dict[str, Any]], more: Mapping[str, object]
) -> dict[str, Any]:
    trial = best.trial(best.counts, load, whole=True)
    assert trial.summary
    summary, rates, winner = trial.summary, offered_per_s(trial), candidates[0]
    bought = {name: count + best.spare for name, count in best.counts.items()}
    tokens_per_s = sum(view_of(each).tokens_per_s() for each in trial.workloads.values())
    warnings = [*summary["warnings"], *_doubts(best, trial)]
    if best.spare and (others := [x for x in best.settings.machines if x not in best.counts]):
        warnings.append(f"The plan does not size {', '.join(others)}, so there is no spare there.")
    costless = [each for each in candidates if each["slo_met"] and each["cost_per_hour"] is None]
    if unpriced := sorted({x["type"] for each in costless for x in each["machines"].values()}):
        warnings.append(
            f"A fleet of {', '.join(unpriced)} has no known price, so it is not ranked by cost. "
            "Give one, as in --price TYPE=10/h."
        )
    return {
        "best": {
            **winner,
            "cost_per_million_requests": per_million(winner["cost_per_hour"], sum(rates.values())),
            "cost_per_million_tokens": per_million(winner["cost_per_hour"], tokens_per_s),
            "rate_per_s": sum(rates.values()),
            "rates_per_s": rates,
            **more,
        },
        "candidates": candidates,
        "binds": None,
        "scenario": best.sized(bought, load).resolved(),
        "findings": [each for each in summary["findings"] if each["kind"] == "few_samples"],
        "accuracy": summary.get("accuracy", []),
        "assumptions": summary["assumptions"],
        "warnings": warnings,
    }


def _doubts(best: Option, trial: Trial) -> Iterator[str]:
    for name, workload in trial.workloads.items():
        for key, lost in run_length.close_shares(workload).items():
            yield (
                f"For {name}, the share {key} is too close to call: {lost:,} of "
                f"{judged(workload)['offered']:,} requests. Run for longer, or with replications."
            )
    for name in run_length.unsettled(trial):
        yield (
            f"The requests of {name} are long beside the run, which flatters the fleet. Give the "
            "scenario a duration of at least ten times as long as one takes."
        )
    if any(each.too_close for each in best.trials.values()):
        yield "A smaller fleet was too close to call in the longest run, so this is the safe side."


def _nothing(candidates: list[dict[str, Any]]) -> dict[str, Any]:
    """What binds is told by the candidate that came nearest."""
    candidates = sorted(candidates, key=lambda each: _tightest(each["workloads"]) or math.inf)
    nothing = dict.fromkeys(("best", "next_cheaper", "scenario"))
    empty: dict[str, Any] = {key: [] for key in ("findings", "accuracy", "assumptions", "warnings")}
    return nothing | {"candidates": candidates, "binds": candidates[0]} | empty


def _row(candidate: Mapping[str, Any]) -> dict[str, object]:
    machines = {
        f"machines.{name}.{key}": group[key]
        for name, group in candidate["machines"].items()
        for key in ("type", "count")
    }
    keys = ("outcome", "cost_per_hour", "cost_per_month", "rate_per_s", "whole_run", "why")
    return candidate["set"] | machines | {key: candidate.get(key) for key in keys}  # type: ignore[no-any-return]
