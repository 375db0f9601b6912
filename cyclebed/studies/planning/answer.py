"""What a plan says: the summary of a study, from the options that it tried."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from cyclebed.reports import conditions, wording
from cyclebed.reports.metrics.cost import per_million
from cyclebed.reports.pages.plan import named
from cyclebed.reports.study import Study
from cyclebed.reports.summary import Finding, judged
from cyclebed.reports.views import view_of
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import logger
from cyclebed.studies.planning import choice, loads, run_length
from cyclebed.studies.planning.option import Option, tightest
from cyclebed.studies.planning.trial import Trial
from cyclebed.studies.planning.trials import Terms

_TO_ACT_ON = ("padding",)
"""Findings that could make for a cheaper fleet."""


def cheapest_fleet(options: list[Option]) -> dict[str, Any]:
    """Of options that have been searched."""
    best = choice.cheapest(options)
    if best.outcome != "met":
        return _nothing(options, [_candidate(option) for option in options])
    held, missed = best.most_load() if loads.scaled(best.settings, 2) else (0, math.inf)
    safe, cheaper = choice.safest(best, options), choice.next_cheaper(best, options)
    options = sorted(options, key=lambda option: (option is not best, option.rank))
    headroom = max(held - 1, 0) if missed < math.inf else None
    return _winner(options, 1, list(map(_candidate, options)), headroom) | {
        "safe": safe and _safe(safe),
        "next_cheaper": cheaper,
    }


def most_load(options: list[Option], terms: Terms) -> dict[str, Any]:
    if not loads.scaled(options[0].settings, 2):
        raise InputError("No workload has a load to raise: a script makes its own.")
    found = dict(zip(options, terms.executor.map(_load_held, options), strict=True))
    choice.check_any_ran(options)
    options = sorted(options, key=lambda option: -found[option][0])
    candidates: list[dict[str, Any]] = []
    for option in options:
        held, missed = found[option]
        candidate = option.describe(option.counts, held or option.least_load())
        if held:
            candidate |= {"load": held, "rate_per_s": sum(option.rates_per_s(held).values())}
            candidate["why"] = option.trial(option.counts, missed).why
        candidates.append(candidate | {"outcome": "met" if held else "impossible"})
    best, held = options[0], found[options[0]][0]
    if not held:
        return _nothing(options, candidates)
    safe = None
    if (error := best.error) is not None and (
        load := min(best.slowed(1 + error).most_load()[0], held) if error else held
    ):
        rate_per_s = candidates[0]["rate_per_s"] * load / held
        safe = _safe(best) | {"load": load, "rate_per_s": rate_per_s}
    return _winner(options, held, candidates, held - 1) | {"safe": safe, "next_cheaper": None}


def study(options: list[Option], terms: Terms, found: Mapping[str, Any]) -> Study:
    for warning in found["warnings"]:
        logger.warning(warning)
    tried = [
        option.describe(dict(zip(option.counts, counts, strict=True)), load) | {"load": load}
        for option in options
        for counts, load in option.trials
    ]
    summary: dict[str, Any] = {
        "name": options[0].settings.name,
        "spare": terms.spare,
        "max_rate": terms.max_rate,
    }
    nearest = {"machines": found["candidates"][0]["machines"]}
    summary["conditions"] = conditions.of(
        found["scenario"] or options[0].settings.resolved() | nearest
    )
    rows = list(map(_row, found["candidates"]))
    return Study("plan", {**summary, **found, "tried": tried}, rows, options[0].settings.resolved())


def _load_held(option: Option) -> tuple[float, float]:
    option.prepare()
    held, missed = (0, 0) if option.fault else option.most_load()
    if missed == math.inf:
        option.fault = InputError(
            f"Even {held:,.0f} times the load meets the SLO, so the scenario has too few requests "
            "to find a limit. Give it more, or a tighter SLO."
        )
    elif not held and (refusals := [x.refusal for x in option.trials.values()]) and all(refusals):
        option.fault = InputError(refusals[0])
    return (0, 0) if option.fault else (held, missed)


def _candidate(option: Option) -> dict[str, Any]:
    return option.describe(option.counts) | {"outcome": option.outcome}


def _safe(option: Option) -> dict[str, Any]:
    described = option.describe(option.counts)
    keys = ("set", "machines", "cost_per_hour", "cost_per_month")
    return {key: described[key] for key in keys} | {"error": option.error}


def _winner(
    options: list[Option], load: float, candidates: list[dict[str, Any]], headroom: float | None
) -> dict[str, Any]:
    best, winner = options[0], candidates[0]
    trial, rates = best.trial(best.counts, load, whole=True), best.rates_per_s(load)
    tokens_per_s = 0.0
    for name, each in trial.workloads.items():
        entry = trial.settings.chain(name)[0] if name in trial.settings.workloads else name
        first = trial.workloads[entry]
        run_per_s = first["offered_per_s"] or first["offered"] / trial.measured_s
        over_the_run = rates[entry] / run_per_s if run_per_s and entry in rates else 1
        tokens_per_s += view_of(each).tokens_per_s() * over_the_run
    warnings = [*_warnings(options, trial), *_doubts(best, trial)]
    if best.spare and (others := [x for x in best.settings.machines if x not in best.counts]):
        warnings.append(f"The plan does not size {', '.join(others)}, so there is no spare there.")
    notes = _notes(best, trial)
    if winner["cost_per_hour"] is not None and any(best.further_accelerators.values()):
        notes.append(
            "A machine's price is taken to include all its accelerators. To weigh more of them "
            "against more hosts, vary the type over machine files that each have their own price."
        )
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
            "headroom": headroom,
        },
        "candidates": candidates,
        "binds": None,
        "scenario": best.scenario(load),
        "deploy": {
            name: view_of(trial.workloads[name]).deployment(table)
            for name, table in trial.settings.resolved()["workloads"].items()
            if name in trial.workloads
        },
        "stretches": best.stretches.cut,
        "findings": _findings(trial),
        "accuracy": trial.summary["accuracy"],
        "assumptions": trial.summary["assumptions"],
        "notes": notes,
        "warnings": warnings,
    }


def _findings(trial: Trial) -> list[dict[str, Any]]:
    found, tables = [], trial.settings.resolved()["workloads"]
    for name, each in trial.workloads.items():
        view, counts = view_of(each), {key: each.get(key) for key in ("offered", "completed")}
        found += [x for x in view.findings(name, tables.get(name, {})) if x.kind in _TO_ACT_ON]
        if trial.met:
            found += [Finding("few_samples", name, text, counts) for text in view.doubts(name)]
    return [finding._asdict() for finding in found]


def _warnings(options: list[Option], trial: Trial | None) -> list[str]:
    """Those of the first option's run, and then what is new in those of the runners-up."""
    first, *others = options
    own = trial.summary["warnings"] if trial and trial.is_whole else []
    said = {text: text for text in (*first.warnings, *own)}
    runners_up = [each for each in others if each.outcome == "met"][: choice.RUNNERS_UP]
    for option in (*runners_up, *(each for each in others if each.fault)):
        for text in option.warnings:
            said.setdefault(text, f"For {named(option.describe(option.counts))}: {text}")
    return list(said.values())


def _notes(option: Option, trial: Trial | None) -> list[str]:
    """How its files were read."""
    if option.fault or not trial:
        return []
    return option.stretches.notes + [
        f"{name}: {note}"
        for name, each in trial.workloads.items()
        if "traffic" in each
        for note in wording.traffic(each["traffic"])
    ]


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
    is_of_load = best.outcome != "met"
    if any(x.too_close for (_, load), x in best.trials.items() if load == 1 or is_of_load):
        what = "A little more load" if is_of_load else "A smaller fleet"
        yield f"{what} was too close to call within the budget of a run, so this is the safe side."


def _nothing(options: list[Option], candidates: list[dict[str, Any]]) -> dict[str, Any]:
    """What binds is told by the candidate that came nearest."""
    pairs = sorted(
        zip(options, candidates, strict=True),
        key=lambda pair: tightest(pair[1]["workloads"]) or math.inf,
    )
    options, candidates = [option for option, _ in pairs], [each for _, each in pairs]
    last = next(reversed(options[0].trials.values()), None)
    return {
        **dict.fromkeys(("best", "safe", "next_cheaper", "scenario")),
        "candidates": candidates,
        "binds": candidates[0] | {"unsized": options[0].unsized},
        **{key: [] for key in ("stretches", "accuracy", "assumptions")},
        "findings": _findings(last) if last else [],
        "notes": _notes(options[0], last),
        "warnings": _warnings(options, last),
    }


def _row(candidate: Mapping[str, Any]) -> dict[str, object]:
    machines = {
        f"machines.{name}.{key}": group[key]
        for name, group in candidate["machines"].items()
        for key in ("type", "count")
    }
    keys = ("outcome", "cost_per_hour", "cost_per_month", "rate_per_s", "whole_run", "why")
    return candidate["set"] | machines | {key: candidate.get(key) for key in keys}  # type: ignore[no-any-return]
