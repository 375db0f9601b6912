"""The answers on a report's first screen, for the page and the terminal."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cyclebed.reports import wording
from cyclebed.reports.metrics.requests import fails, is_broken_by_a_fault, is_over_capacity, split
from cyclebed.reports.summary import (
    ProfileSummary,
    RunSummary,
    Table,
    WorkloadSummary,
    is_profile,
    time_bounds,
)
from cyclebed.reports.views import VIEWS, view_of
from cyclebed.sim.units import format_count, format_size

_MOST_WORKLOADS = 3
_IN_THE_VERDICT = ("bottleneck", "headroom", "few_samples", "sampled")
_TITLES = {
    "overloaded": "Unstable queue",
    "idle_cores": "Idle for lack of threads",
    "empty_batches": "Half-empty batches",
    "padding": "Padded prompts",
    "dma_bound": "DMA-bound",
    "saturated_memory": "Saturated memory",
    "unused_reservation": "Reserved but unused",
    "rejections": "Rejected streams",
    "no_work": "No work stated",
    "stall": "Stalls",
    "short_runs": "Short DMA runs",
    "full_cache": "Full KV cache",
    "blocked": "Behind a long job",
    "saturated_switch": "Saturated HBM switch",
}


class Headline(NamedTuple):
    tone: str
    """`good`, `bad`, `warning` or nothing, as the page's classes are named."""
    text: str


def headline(summary: RunSummary) -> Headline:
    tone, text = _of_profile(summary) if is_profile(summary) else _of_run(summary)
    return Headline("warning" if tone == "good" and wording.caveat(summary) else tone, text)


def next_step(summary: RunSummary) -> str:
    if is_profile(summary):
        if not summary["fits"] or summary.get("obstacles"):
            tp = summary.get("smallest_tp")
            return f"Try --tp {tp}." if tp else "Try a smaller batch, or a larger machine."
        if "kernel" in summary:
            return "The stalls below say which lines wait, and for what."
        return "This is one call on an idle machine. `cyclebed size` finds a fleet for a load."
    workloads = summary["workloads"].values()
    if any(each.get("obstacles") for each in workloads):
        return "Change what the warning names, or let `cyclebed size` choose the settings."
    if remedy := _remedy(summary):
        return str(remedy["text"])
    if all(view_of(each).IS_HOST_CODE for each in workloads):
        return "The report's timeline shows where the program waits."
    if is_broken_by_a_fault(summary["workloads"]) and not any(map(is_over_capacity, workloads)):
        return "Try spare machines, with `cyclebed plan --spare 1`, and retries for what is lost."
    if any(map(fails, workloads)):
        return "`cyclebed plan` finds a fleet that copes, and `run --explain` what would help most."
    if all(each["slo_met"] is None for each in workloads):
        return "Give a workload an slo, and `cyclebed plan` finds the cheapest fleet that meets it."
    if _texts(summary, "few_samples"):
        return "Run for longer, or with replications."
    return "`cyclebed plan` looks for a cheaper fleet, and `plan --max-rate` for the most load."


def is_to_blame(summary: RunSummary, finding: Table) -> bool:
    """Whether its workload fails, and neither a fault nor an earlier stage may be why."""
    own = summary["workloads"].get(finding["subject"])
    return bool(own and fails(own) and "end_to_end" not in own) and not is_broken_by_a_fault(
        summary["workloads"]
    )


def _remedy(summary: RunSummary) -> Table | None:
    causes = (
        x for x in summary["findings"] if "cause" in x["evidence"] or x["kind"] == "idle_cores"
    )
    return next((each for each in causes if is_to_blame(summary, each)), None)


def _of_run(summary: RunSummary) -> Headline:
    workloads = summary["workloads"]
    for each in workloads.values():
        if obstacles := each.get("obstacles"):
            return Headline("bad", f"This cannot be deployed: {obstacles[0].partition('. ')[0]}")
    judged = [each["slo_met"] for each in workloads.values() if each["slo_met"] is not None]
    if False in judged:
        some = f"{judged.count(False)} of {len(judged)} SLOs missed"
        return Headline("bad", some if len(judged) > 1 else "SLO missed")
    if any(each["overloaded"] for each in workloads.values()):
        return Headline("bad", "Overloaded")
    if not judged:
        return Headline("", "No SLO was set" if workloads else "No requests were measured")
    met = f"All {len(judged)} SLOs met" if len(judged) > 1 else "SLO met"
    if is_broken_by_a_fault(summary["workloads"]):
        return Headline("warning", f"{met} over the whole run, but missed during a fault")
    if _texts(summary, "few_samples"):
        return Headline("warning", f"{met}, but the run is too short to be sure")
    return Headline("good", met)


def outcomes(summary: RunSummary) -> list[tuple[str, str]]:
    """For each workload of a run, those that missed their SLO first."""
    if is_profile(summary):
        return []
    workloads = sorted(summary["workloads"].items(), key=lambda x: x[1]["slo_met"] is not False)
    if len(workloads) > 1:
        return [(name, outcome(workload)) for name, workload in workloads]
    return [(name, re.sub("^SLO (met|missed): ", "", outcome(each))) for name, each in workloads]


def outcome(workload: WorkloadSummary) -> str:
    """How one workload fared."""
    return wording.verdict(workload) or view_of(workload).outcome()


def key_figures(summary: RunSummary) -> dict[str, str]:
    """Of a profile, or of a run that has one workload."""
    if not is_profile(summary):
        return _key_figures_of_run(summary) if len(summary["workloads"]) == 1 else {}
    times_ms = {"Latency": summary["latency_ms"]}
    if "ttft_ms" in summary:
        times_ms = {"TTFT": summary["ttft_ms"], "TPOT": summary["tpot_ms"]}
    return {name: wording.time_ms(ms) for name, ms in times_ms.items()} | {
        "MACs": format_count(summary["macs"]),
        "Parameters": format_count(summary["params"]),
        "Memory needed": format_size(summary["memory_bytes"]),
        "Memory available": format_size(summary["memory_limit_bytes"]),
    }


def answers(summary: RunSummary) -> dict[str, list[str]]:
    """Sentences, under the question that they answer."""
    is_run = not is_profile(summary)
    found = {
        "Bottleneck": _texts(summary, "bottleneck"),
        "Headroom": _texts(summary, "headroom"),
        "Fits": [text for each in summary["workloads"].values() for text in view_of(each).fits()],
        "Best change": _best_change(explained) if (explained := summary.get("explain")) else [],
        "Faults": list(wording.faults(summary)),
        "Cost": [cost(summary)] if is_run else [],
        "Trust": [
            *(_intervals(summary) if is_run else ()),
            *_texts(summary, "few_samples"),
            *_texts(summary, "sampled"),
            *accuracy(summary),
            _assumed(summary),
        ],
    }
    return {question: sentences for question, sentences in found.items() if sentences}


def accuracy(summary: RunSummary) -> list[str]:
    return list(dict.fromkeys(each["text"] for each in summary.get("accuracy") or ()))


def findings(summary: RunSummary) -> list[tuple[str, str]]:
    """Those that `answers` and `next_step` leave out, each with a title."""
    said = next_step(summary)
    return [
        (_TITLES.get(each["kind"]) or wording.stage(each["kind"]).capitalize(), each["text"])
        for each in summary["findings"]
        if each["kind"] not in _IN_THE_VERDICT and each["text"] != said
    ]


def _key_figures_of_run(summary: RunSummary) -> dict[str, str]:
    (workload,) = summary["workloads"].values()
    figures = workload_figures(workload)
    for each in summary["findings"]:
        if each["kind"] == "headroom" and (each["evidence"]["factor"] or 0) > 1:
            figures["Load, at most"] = f"{wording.times(each['evidence']['factor'])} x"
    if (per_month := summary["cost"]["per_month"]) is not None:
        figures["A month"] = wording.money(per_month)
    return figures


def workload_figures(workload: WorkloadSummary) -> dict[str, str]:
    """Each bound on a time comes first, in place of the view's figure for that statistic."""
    bounded, usual = {}, view_of(workload).figures()
    since = f" since {workload['end_to_end']['since']}" if "end_to_end" in workload else ""
    for key, bound in time_bounds(workload).items():
        name = wording.stage(key) + since
        label = f"{name}, against {wording.time_ms(bound['bound_ms'])}"
        bounded[label] = wording.time_ms(bound["value_ms"])
        usual = {other: text for other, text in usual.items() if other.lower() != name.lower()}
    return bounded | usual


def _of_profile(summary: ProfileSummary) -> Headline:
    if not summary["fits"]:
        return Headline("bad", "It does not fit")
    if obstacles := summary.get("obstacles"):
        return Headline("bad", f"It fits, but cannot be deployed: {obstacles[0]}")
    if summary.get("ttft_ms"):
        first, later = map(wording.time_ms, (summary["ttft_ms"], summary["tpot_ms"]))
        tone, fits = ("warning", "Memory is tight") if summary.get("tight") else ("good", "It fits")
        return Headline(tone, f"{fits}. The first token takes {first}, and each later one {later}")
    return Headline("good", f"It fits, and one call takes {wording.time_ms(summary['latency_ms'])}")


def _texts(summary: RunSummary, kind: str) -> list[str]:
    return [each["text"] for each in summary["findings"] if each["kind"] == kind]


def _best_change(explained: Table) -> list[str]:
    helpful = [x for x in explained["changes"] if x["beyond_noise"] and (x["gain"] or 0) > 0]
    if not helpful:
        return [f"No change improved the {explained['metric']} by more than chance."]
    resource, figures, after, _ = wording.change(explained, helpful[0])
    before = wording.explained_value(explained, explained["before"])
    moves = f"takes the {explained['metric']} from {before} to {after}"
    return [f"Improving the {resource} ({figures}) {moves}."]


def cost(summary: RunSummary) -> str:
    cost, workloads = summary["cost"], summary["workloads"].values()
    if cost["per_hour"] is None:
        return "Unknown: the catalog has no price. A scenario's machines can be given one."
    hour, month = wording.money(cost["per_hour"]), wording.money(cost["per_month"])
    text = f"{hour} an hour, or {month} a month, at {_prices(summary)}."
    each_costs = {"a million requests": cost["per_million_requests"]}
    for kind, view in VIEWS.items():
        if alike := [each for each in workloads if each["kind"] == kind]:
            each_costs |= view.unit_costs(alike, cost["per_hour"])
    known = [f"{wording.money(price)} for {what}" for what, price in each_costs.items() if price]
    return f"{text} That is {' and '.join(known)}." if known else text


def _prices(summary: RunSummary) -> str:
    scenario = summary["scenario"]
    if scenario.get("prices") or any(each.get("price") for each in scenario["machines"].values()):
        return "the scenario's prices"
    is_assumed = any(each["key"] == "price" for each in summary["assumptions"])
    return (
        "the catalog's US prices, of which one is assumed" if is_assumed else "on-demand US prices"
    )


def _intervals(summary: RunSummary) -> Iterator[str]:
    """For the figures that the SLO judges, or else the mean latency."""
    workloads = [pair for pair in summary["workloads"].items() if view_of(pair[1]).IS_AWAITED]
    workloads.sort(key=lambda pair: pair[1]["slo_met"] is None)
    for name, workload in workloads[:_MOST_WORKLOADS]:
        if workload["overloaded"]:
            yield f"The latencies of {name} depend on the length of the run."
            continue
        ends = {bound: each["ci_ms"] for bound, each in time_bounds(workload).items()}
        ends = ends if any(ends.values()) else {"mean": workload["latency_ci_ms"]["mean"]}
        said = [
            f"{' '.join(map(wording.stage, split(bound)[::-1]))} of {wording.interval(ends_ms)}"
            for bound, ends_ms in ends.items()
            if ends_ms and split(bound)[1] not in workload["few_samples"]
        ]
        if said:
            yield f"With 95% confidence, {name} has a {' and a '.join(said)}."


def _assumed(summary: RunSummary) -> str:
    assumed = len(summary["assumptions"])
    if not assumed:
        return "This is a simulation, and it used no assumed figure."
    figures = wording.plural(assumed, "hardware figure")
    return f"This is a simulation, with {figures} assumed for want of a published one."
