"""Findings about TVM's parallel launches."""

from collections.abc import Iterator
from statistics import fmean

from cyclebed.reports.summary import WORTH_SAYING, Finding, RunSummary, Table
from cyclebed.reports.wording import percent, plural, time_ms

_EVIDENCE = ("num_task", "mean_ms", "overhead_ms", "imbalance", "efficiency")


def findings(summary: RunSummary) -> Iterator[Finding]:
    """One for each kernel whose tasks lose a tenth or more to one cause."""
    for each in summary.get("parallel", ()):
        subject, tasks = title(each, summary), each["tasks"]
        evidence = {key: each[key] for key in _EVIDENCE}
        if each["efficiency"] is None:
            text = f"{subject} states no cost with bed.work, so its time is only the runtime's."
            yield Finding("no_work", subject, text, evidence)
            continue
        launch = f"{subject}, as {plural(len(tasks), 'task')},"
        if each["imbalance"] >= WORTH_SAYING:
            text = f"{launch} is unbalanced: {_imbalance(each)}."
            yield Finding("imbalance", subject, text, evidence)
        contention_ms = fmean(task["contention_ms"] for task in tasks)
        steady_ms = each["mean_ms"] - each["pool_start_ms"]
        overhead_ms = steady_ms - each["critical_ms"]
        if contention_ms >= WORTH_SAYING * steady_ms:
            text = (
                f"{launch} is held up: in a launch of {time_ms(each['mean_ms'])}, a task waits "
                f"{time_ms(contention_ms)} on average for memory bandwidth or a core."
            )
            yield Finding("contention", subject, text, evidence)
        elif overhead_ms >= WORTH_SAYING * steady_ms:
            text = (
                f"{launch} spends {time_ms(overhead_ms)} of each launch outside its work of "
                f"{time_ms(each['critical_ms'])}: on launching, barriers and other waits."
            )
            yield Finding("launch_overhead", subject, text, evidence)


def _imbalance(kernel: Table) -> str:
    busy_ms = [task["busy_ms"] for task in kernel["tasks"]]
    most, least = max(busy_ms), min(busy_ms)
    evidence = (
        f"task {busy_ms.index(most)} works for {time_ms(most)} and task {busy_ms.index(least)} "
        f"for {time_ms(least)}"
        if most >= (1 + WORTH_SAYING) * least
        else "the busiest task changes from one barrier or launch to the next"
    )
    return (
        f"{evidence}. The work takes {time_ms(kernel['critical_ms'])}, which is "
        f"{percent(kernel['imbalance'])} more than the {time_ms(fmean(busy_ms))} of an even split"
    )


def title(kernel: Table, summary: RunSummary) -> str:
    name: str = kernel["kernel"]
    return f"{name} on {kernel['group']}" if len(summary["machines"]) > 1 else name
