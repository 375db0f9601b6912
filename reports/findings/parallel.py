"""TVM's parallel launches: the table for the terminal, and what a reader should take from it."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import TYPE_CHECKING, Any

from cyclebed.reports.wording import percent, time_ms
from cyclebed.sim.units import significant

if TYPE_CHECKING:
    from rich.console import Console

_WORTH_SAYING = 0.1


def print_parallel(out: "Console", summary: Mapping[str, Any]) -> None:
    """A row for each kernel and number of tasks. Nothing, if the run launched none."""
    from cyclebed.reports.terminal import table  # which imports this module

    kernels = summary.get("parallel")
    if not kernels:
        return
    figures = ("tasks", "mean", "overhead", "imbalance", "speed-up", "efficiency")
    rows = table("kernel", *figures, right=figures)
    for each in kernels:
        ratios = ["n/a"] * 3
        if each["efficiency"] is not None:
            speed_up = significant(each["speed_up"])
            ratios = [percent(each["imbalance"]), speed_up, percent(each["efficiency"])]
        rows.add_row(
            _subject(each, summary),
            str(each["num_task"]),
            time_ms(each["mean_ms"]),
            time_ms(each["overhead_ms"]),
            *ratios,
        )
    out.print()
    out.print(rows)


def findings(summary: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """(kind, subject, text) for each kernel whose tasks lose a tenth or more to one cause."""
    for each in summary.get("parallel", ()):
        subject, tasks = _subject(each, summary), each["tasks"]
        if each["efficiency"] is None:
            text = f"{subject} states no cost with bed.work, so its time is only the runtime's."
            yield "no_work", subject, text
            continue
        launch = f"{subject}, as {len(tasks)} task{'s' * (len(tasks) > 1)},"
        if each["imbalance"] >= _WORTH_SAYING:
            yield "imbalance", subject, f"{launch} is unbalanced: {_imbalance(each)}."
        contention_ms = fmean(task["contention_ms"] for task in tasks)
        steady_ms = each["mean_ms"] - each["pool_start_ms"]
        overhead_ms = steady_ms - each["critical_ms"]
        if contention_ms >= _WORTH_SAYING * steady_ms:
            text = (
                f"{launch} is held up: in a launch of {time_ms(each['mean_ms'])}, a task waits "
                f"{time_ms(contention_ms)} on average for memory bandwidth or a core."
            )
            yield "contention", subject, text
        elif overhead_ms >= _WORTH_SAYING * steady_ms:
            text = (
                f"{launch} spends {time_ms(overhead_ms)} of each launch outside its work of "
                f"{time_ms(each['critical_ms'])}: on launching, barriers and other waits."
            )
            yield "launch_overhead", subject, text


def _imbalance(kernel: Mapping[str, Any]) -> str:
    busy_ms = [task["busy_ms"] for task in kernel["tasks"]]
    most, least = max(busy_ms), min(busy_ms)
    evidence = (
        f"task {busy_ms.index(most)} works for {time_ms(most)} and task {busy_ms.index(least)} "
        f"for {time_ms(least)}"
        if most >= (1 + _WORTH_SAYING) * least
        else "the busiest task changes from one barrier or launch to the next"
    )
    return (
        f"{evidence}. The work takes {time_ms(kernel['critical_ms'])}, which is "
        f"{percent(kernel['imbalance'])} more than the {time_ms(fmean(busy_ms))} of an even split"
    )


def _subject(kernel: Mapping[str, Any], summary: Mapping[str, Any]) -> str:
    return f"{kernel['kernel']}" + f" on {kernel['group']}" * (len(summary["machines"]) > 1)
