"""A plan, in words and as a picture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.console import Console

from cyclebed.reports import conditions, terminal, wording
from cyclebed.reports.findings.verdict import Headline
from cyclebed.reports.metrics.requests import is_broken_by_a_fault
from cyclebed.reports.summary import Table, group_of, used
from cyclebed.reports.wording import money
from cyclebed.sim.units import significant

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_PRINTED = 8
_MANY_TIMES = 9  # of headroom, beyond which a percentage is hard to read
_FARTHEST = 10  # times its bound, at which a miss is drawn


def choices(candidate: Table) -> str:
    """What was varied, beyond the machines."""
    return ", ".join(
        f"{key.rpartition('.set.')[2] if '.set.' in key else key.split('.', 2)[-1]} = {value}"
        for key, value in candidate["set"].items()
        if not (key.startswith("machines.") and key.endswith((".type", ".count")))
    )


def fleet(candidate: Table) -> str:
    groups = candidate["machines"]
    return ", ".join(
        (f"up to {x['autoscale']['max']}" if "autoscale" in x else f"{x['count']:,}")
        + f" x {x['type'].rpartition('/')[2]}"
        + (f" for {name}" if len(groups) > 1 else "")
        for name, x in groups.items()
    )


def named(candidate: Table) -> str:
    return " with ".join(filter(None, (fleet(candidate), choices(candidate))))


def result(summary: Table, candidate: Table) -> str:
    """How a candidate did."""
    if candidate["slo_met"]:
        bounds = [
            wording.bound_text(wording.stage(name), bound)
            for workload in candidate["workloads"].values()
            for name, bound in workload["slo"].items()
            if bound.get("value_share") != 0
        ]
        text = "; ".join(bounds) or "nothing lost"
        text = text if candidate["whole_run"] else f"{text} (short run)"
    else:
        outcome = {"dearer": "needs more", "impossible": "cannot"}.get(candidate.get("outcome", ""))
        text = f"{outcome}: {candidate['why']}" if outcome else f"fails. {candidate['why']}"
    return (
        f"{_lost(summary).capitalize()}: {text}"
        if summary["spare"] and candidate["workloads"]
        else text
    )


def _lost(summary: Table) -> str:
    return f"with {'one' if summary['spare'] == 1 else summary['spare']} lost"


def listed(summary: Table) -> list[Table]:
    """The candidates, and after the best the next cheaper fleet, which fails."""
    best, *others = candidates = summary["candidates"]
    cheaper = summary["next_cheaper"]
    is_new = cheaper and named(cheaper) not in map(named, candidates)
    return [best, cheaper, *others] if is_new else list(candidates)


def load(summary: Table, rate_per_s: float) -> str:
    """Streams last, so what counts of them is how many run at once."""
    if streams := _streams(summary):
        return f"{streams * rate_per_s / summary['best']['rate_per_s']:,.0f} streams at once"
    return f"{significant(rate_per_s)} requests a second"


def _streams(summary: Table) -> float:
    """0 unless all its workloads have them."""
    counts = [each.get("streams") for each in summary.get("deploy", {}).values()]
    return sum(counts) if all(counts) else 0


def headline(summary: Table) -> Headline:
    best, spare = summary["best"], summary["spare"]
    if not best:
        text = "No load is low enough." if summary["max_rate"] else "No fleet meets the SLO."
        return Headline("bad", text)
    tone = "warning" if _doubt(summary) else "good"
    lost = f", even with {wording.plural(spare, 'machine')} lost" if spare else ""
    if summary["max_rate"]:
        times = f"{significant(best['load'])} times the scenario's load"
        return Headline(
            tone, f"{named(best)} holds {load(summary, best['rate_per_s'])}{lost}: {times}."
        )
    which = "The smallest" if best["cost_per_hour"] is None else "The cheapest"
    return Headline(tone, f"{which} fleet that meets every SLO{lost}: {named(best)}.")


def _doubt(summary: Table) -> str:
    """Why the best fleet may fail on real machines, if it may."""
    best = summary["best"]
    if is_broken_by_a_fault(best["workloads"]):
        return "It meets the SLO over the whole run, but misses it during a fault."
    if wording.caveat(summary):
        return "The network is only guessed at."
    if not _is_measured(summary):
        return "The model's error for this work is not known."
    error = max((each["median_error"] or 0 for each in summary["accuracy"]), default=0)
    headroom = 0 if summary["max_rate"] else best["headroom"]
    if headroom is not None and error > headroom:
        return f"The model's median error, {error:.0%}, exceeds the headroom."
    is_same = "safe" not in summary or _is_safe_too(summary)
    return "" if is_same else f"It fails if all is {error:.0%} slower, the model's median error."


def _is_measured(summary: Table) -> bool:
    return all(each["rows"] or each["family"] == "timed" for each in summary["accuracy"])


def _is_safe_too(summary: Table) -> bool:
    best, safe = summary["best"], summary["safe"]
    rate_per_s = best["rate_per_s"]
    return bool(safe) and (named(safe), safe.get("rate_per_s", rate_per_s)) == (
        named(best),
        rate_per_s,
    )


def next_step(summary: Table) -> str:
    if not summary["best"]:
        return "Loosen the SLO, or try other machines and settings with `--vary`."
    doubt, safe = _doubt(summary), summary.get("safe")
    if not doubt:
        return "Deploy it as below. `cyclebed run result.json` gives its own report."
    choose = "Take the safe choice, or try" if safe and not _is_safe_too(summary) else "Try"
    return f"{doubt} {choose} it on a real machine before you buy."


def best_and_safe(summary: Table) -> dict[str, dict[str, str]]:
    """The best and, where the model has an error, the safe choice."""
    best, safe = summary["best"], summary.get("safe")
    both = {"Best": best}
    if safe and safe["error"]:
        both = {"Best, and safe too": best} if _is_safe_too(summary) else both | {"Safe": safe}
    return {
        title: {
            "Fleet": named(each),
            "Holds" if summary["max_rate"] else "Load": load(
                summary, each.get("rate_per_s", best["rate_per_s"])
            ),
            "An hour": money(each["cost_per_hour"]),
            "A month": money(each["cost_per_month"]),
        }
        for title, each in both.items()
    }


def deployment(summary: Table) -> Iterator[tuple[str, dict[str, str], Table]]:
    """For each workload: its name, every setting, and any `command` and `notes`."""
    groups = summary["scenario"]["machines"]
    for name, table in summary["scenario"]["workloads"].items():
        own, on = summary.get("deploy", {}).get(name, {}), group_of(table, groups)
        settings = conditions.settings_of({"machine": groups[on]["type"], **groups[on], **table})
        settings = {key: text for key, text in settings.items() if key not in ("type", "price")}
        yield name, settings | own.get("settings", {}), own


def sentences(summary: Table) -> list[str]:
    """What follows the headline."""
    best, said = summary["best"], []
    last = [each["text"] for each in (*summary["findings"], *summary["accuracy"])]
    last = [*dict.fromkeys(last), *summary.get("notes", ())]
    if not best:
        return _what_binds(summary["binds"], summary["max_rate"]) + last
    if summary["max_rate"] and best["why"]:
        said.append(f"With a little more, {best['why']}.")
    elif best["headroom"] is not None:
        said.append(_headroom(best["headroom"], f", {_lost(summary)}" if summary["spare"] else ""))
    if "safe" in summary and (not summary["safe"] or summary["safe"]["error"]):
        said.append(_safe(summary))  # which older plans lack, and given times do not need
    if stretches := summary.get("stretches"):
        said.append(
            f"It is sized for {' and '.join(each['what'] for each in stretches)} of the profile, "
            "at real speed, and costed over all of it."
        )
    if cheaper := summary["next_cheaper"]:
        lost = f" {_lost(summary)}" if summary["spare"] else ""
        said.append(f"The next cheaper, {named(cheaper)}, fails{lost}. {cheaper['why']}.")
    return said + last


def _headroom(share: float, lost: str) -> str:
    if share >= _MANY_TIMES:
        return f"It holds {wording.times(1 + share)} times the scenario's load{lost}."
    more = wording.percent(share) if share else "little or no"
    return f"It holds {more} more load than the scenario's{lost}."


def _safe(summary: Table) -> str:
    safe = summary["safe"]
    if not safe:
        if _is_measured(summary):
            return "No fleet is safe: none meets the SLO if the model's error goes against you."
        return "No fleet can be called safe, since the model's error for this work is not known."
    slower = f"if all is {safe['error']:.0%} slower, which is the model's median error"
    if not _is_measured(summary):
        slower = f"if all is {safe['error']:.0%} slower, the widest error known of other networks"
    if wording.caveat(summary):
        slower = f"if all takes {1 + safe['error']:g} times as long, the top of its range"
    if summary["max_rate"]:
        return f"Safe: {load(summary, safe['rate_per_s'])} hold even {slower}."
    if _is_safe_too(summary):
        return f"It {'also' if _doubt(summary) else 'is safe too: it'} holds even {slower}."
    return f"Safe: {named(safe)}, at {money(safe['cost_per_hour'])} an hour, holds even {slower}."


def _what_binds(nearest: Table, is_of_load: bool) -> list[str]:
    cure = "Less load does" if is_of_load else "More machines do"
    said = [f"The nearest was {named(nearest)}. {nearest['why']}.", f"{cure} not help."]
    if not nearest["workloads"]:  # it never ran
        return said[:1]
    scaling = [name for name, group in nearest["machines"].items() if "autoscale" in group]
    if scaling and not is_of_load:
        said[-1] = (
            f"The plan does not size {', '.join(scaling)}, which autoscales: try a higher count, "
            "min or max, or a lower target."
        )
    elif (unsized := nearest.get("unsized")) and not is_of_load:  # which older plans lack
        said[-1] = (
            f"The plan does not size {', '.join(unsized)}, so it tried no more machines there."
        )
    for name, workload in nearest["workloads"].items():
        of_it = f" of {name}" if len(nearest["workloads"]) > 1 else ""
        if workload["slo_met"] is False and (stages := workload["breakdown_ms"]):
            longest = max(stages, key=stages.__getitem__)
            said[-1] += (
                f" A request{of_it} takes {wording.time_ms(sum(stages.values()))} on average, "
                f"and {wording.time_ms(stages[longest])} of that in {wording.stage(longest)}."
            )
        if workload["slo_met"] is False and (reasons := wording.reasons(workload)):
            said[-1] += f" Losses{of_it}: {reasons}."
    return said


def unit_costs(summary: Table) -> list[tuple[str, str]]:
    best, streams = summary["best"], _streams(summary)
    dollars = {
        "A million requests": None if streams else best["cost_per_million_requests"],
        "A million output tokens": best["cost_per_million_tokens"],
        "An hour of one stream": streams and (best["cost_per_hour"] or 0) / streams,
    }
    return [(unit, money(cost)) for unit, cost in dollars.items() if cost]


def print_summary(out: Console, summary: Table) -> None:
    terminal.print_caveat(out, summary)
    out.print(f"Plan for {summary['name']}", style="bold")
    terminal.print_conditions(out, summary.get("conditions", {}))
    terminal.print_headline(out, headline(summary))
    if (best := summary["best"]) and best["cost_per_hour"] is not None:
        costs = [
            f"{money(best['cost_per_hour'])} an hour",
            f"{money(best['cost_per_month'])} a month",
        ]
        costs += [f"{cost} {unit.lower()}" for unit, cost in unit_costs(summary)]
        out.print(f"Cost: {', '.join(costs)}.")
    for own in summary.get("deploy", {}).values():
        for text in filter(None, (own.get("command"), *own.get("notes", ()))):
            out.print(text, soft_wrap=True)
    for sentence in sentences(summary):
        out.print(sentence, soft_wrap=sentence in summary.get("notes", ()))
    out.print()
    holds = ("holds",) if summary["max_rate"] else ()
    rows = terminal.table("fleet", "an hour", *holds, "result", right=("an hour", "holds"))
    for each in listed(summary)[:_ROWS_PRINTED]:
        rate = [load(summary, each.get("rate_per_s", 0)) for _ in holds]
        rows.add_row(named(each), money(each["cost_per_hour"]), *rate, result(summary, each))
    out.print(rows)
    if (more := len(listed(summary)) - _ROWS_PRINTED) > 0:
        out.print(f"The report has {more} more.", style="dim")


def figures(summary: Table) -> dict[str, "Figure | None"]:
    """Every fleet or load that was tried, by how much of its tightest bound it used."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FuncFormatter, NullFormatter

    from cyclebed.reports.plots import style

    of_load = summary["max_rate"]
    tried = [each for each in summary["tried"] if of_load or each["load"] == 1]
    is_priced = all(each["cost_per_hour"] is not None for each in tried)

    def place(each: Table) -> tuple[float, float]:
        machines = sum(group["count"] for group in each["machines"].values())
        x = each["load"] if of_load else each["cost_per_hour"] if is_priced else machines
        return x, _used(each)

    if not tried:
        return {"tried": None}
    figure = Figure((style.WIDTH_IN, 3.6), layout="constrained")
    axes = figure.subplots()
    for index, each in enumerate(summary["candidates"][: len(style.PALETTE)]):
        own = sorted((x for x in tried if x["set"] == each["set"]), key=place)
        colour = style.PALETTE[index]
        types = ", ".join(x["type"] for x in each["machines"].values())
        label = " with ".join(filter(None, (types.rpartition("/")[2], choices(each))))
        if own:
            axes.plot(*zip(*map(place, own), strict=True), color=colour, linewidth=1, label=label)
        for x in own:
            axes.plot(*place(x), marker="o" if x["slo_met"] else "x", color=colour)
    if best := summary["best"]:
        axes.plot(*place(best), marker="o", markersize=14, fillstyle="none", color="black")
    if cheaper := summary["next_cheaper"]:
        text = f"{fleet(cheaper)} fails" + (f" {_lost(summary)}" if summary["spare"] else "")
        axes.plot(*place(cheaper), marker="x", markersize=9, color=style.RED)
        axes.annotate(text, place(cheaper), (14, -2), textcoords="offset points")
    axes.axhline(1, color=style.RED, linestyle="--", linewidth=1)
    what = (
        "times the scenario's load" if of_load else "cost an hour ($)" if is_priced else "machines"
    )
    axes.set(yscale="log", xlabel=what, ylabel="tightest bound used")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:.0%}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    low, high = axes.get_ylim()
    axes.set_yticks([y for y in (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10) if low <= y <= high])
    figure.legend(loc="outside right upper")
    return {"tried": figure}


def _used(candidate: Table) -> float:
    """A queue that grows, or a bound with no value, is off the scale."""
    shares = [0.01 if candidate["workloads"] else _FARTHEST]
    for workload in candidate["workloads"].values():
        if workload["overloaded"] and not candidate["slo_met"]:
            shares.append(_FARTHEST)
        for bound in workload["slo"].values():
            shares.append(_FARTHEST if bound.get("value_ms", 0) is None else used(bound))
    return min(max(shares), _FARTHEST)
