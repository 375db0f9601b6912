"""A plan, in words and as a picture."""

from typing import TYPE_CHECKING

from rich.console import Console

from cyclebed.reports import terminal, wording
from cyclebed.reports.summary import Table, used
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


def money(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    if amount >= 1000:
        return f"{amount:,.0f}"
    return f"{amount:.2f}" if amount >= 1 else significant(amount)


def result(candidate: Table) -> str:
    """How a candidate did."""
    if candidate["slo_met"]:
        bounds = [
            wording.bound_text(name, bound)
            for workload in candidate["workloads"].values()
            for name, bound in workload["slo"].items()
            if bound.get("value_share") != 0
        ]
        text = "; ".join(bounds) or "nothing lost"
        return text if candidate["whole_run"] else f"{text} (short run)"
    verdict = {"dearer": "needs more: ", "impossible": "cannot: "}.get(candidate.get("outcome", ""))
    return f"{verdict or ''}{candidate['why']}"


def headline(summary: Table) -> str:
    best, spare = summary["best"], summary["spare"]
    if not best:
        return "No load is low enough." if summary["max_rate"] else "No fleet meets the SLO."
    lost = f", even with {wording.plural(spare, 'machine')} lost" if spare else ""
    if summary["max_rate"]:
        return (
            f"{named(best)} holds {significant(best['rate_per_s'])} requests a second{lost}: "
            f"{significant(best['load'])} times the scenario's load."
        )
    which = "The smallest" if best["cost_per_hour"] is None else "The cheapest"
    return f"{which} fleet that meets every SLO{lost}: {named(best)}."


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
        said.append(_headroom(best["headroom"]))
    if "safe" in summary and (not summary["safe"] or summary["safe"]["error"]):
        said.append(_safe(summary))  # which older plans lack, and given times do not need
    if stretches := summary.get("stretches"):
        said.append(
            f"It is sized for {' and '.join(each['what'] for each in stretches)} of the profile, "
            "at real speed, and costed over all of it."
        )
    if cheaper := summary["next_cheaper"]:
        said.append(f"The next cheaper, {named(cheaper)}, fails. {cheaper['why']}.")
    return said + last


def _headroom(share: float) -> str:
    if share >= _MANY_TIMES:
        return f"It holds {wording.times(1 + share)} times the scenario's load."
    more = wording.percent(share) if share else "little or no"
    return f"It holds {more} more load than the scenario's."


def _safe(summary: Table) -> str:
    best, safe = summary["best"], summary["safe"]
    if not safe:
        is_known = all(x["median_error"] or x["family"] == "timed" for x in summary["accuracy"])
        if is_known:
            return "No fleet is safe: none meets the SLO if the model's error goes against you."
        return "No fleet can be called safe, since the model's error for this work is not known."
    slower = f"if all is {wording.percent(safe['error'])} slower, which is the model's median error"
    if summary["max_rate"]:
        return f"Safe: {significant(safe['rate_per_s'])} requests a second hold even {slower}."
    if (safe["set"], safe["machines"]) == (best["set"], best["machines"]):
        return f"It is safe too: it holds even {slower}."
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


def costs(best: Table) -> list[tuple[str, str]]:
    per_token = best["cost_per_million_tokens"]
    return [
        ("An hour", money(best["cost_per_hour"])),
        ("A month", money(best["cost_per_month"])),
        ("A million requests", money(best["cost_per_million_requests"])),
        *([("A million output tokens", money(per_token))] if per_token else []),
    ]


def print_summary(out: Console, summary: Table) -> None:
    out.print(f"Plan for {summary['name']}", style="bold")
    out.print(headline(summary), style="green" if summary["best"] else "red")
    if (best := summary["best"]) and best["cost_per_hour"] is not None:
        out.print(f"Cost: {', '.join(f'{cost} {per.lower()}' for per, cost in costs(best))}.")
    for sentence in sentences(summary):
        out.print(sentence, soft_wrap=sentence in summary.get("notes", ()))
    out.print()
    holds = ("holds",) if summary["max_rate"] else ()
    rows = terminal.table("fleet", "an hour", *holds, "result", right=("an hour", "holds"))
    for each in summary["candidates"][:_ROWS_PRINTED]:
        rate = [f"{significant(each.get('rate_per_s', 0))}/s" for _ in holds]
        rows.add_row(named(each), money(each["cost_per_hour"]), *rate, result(each))
    out.print(rows)
    if (more := len(summary["candidates"]) - _ROWS_PRINTED) > 0:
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
    axes.axhline(1, color=style.RED, linestyle="--", linewidth=1)
    what = "times the scenario's load" if of_load else "cost an hour" if is_priced else "machines"
    axes.set(yscale="log", xlabel=what, ylabel="tightest bound used")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:.0%}"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_yticks([y for y in (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10) if y >= axes.get_ylim()[0]])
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
