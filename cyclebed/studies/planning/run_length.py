"""A plan lengthens its runs until requests are short beside them, and the verdict is clear."""

import math
from collections.abc import Mapping

from cyclebed.reports.summary import WorkloadSummary, judged, share_bounds, time_bounds
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.units import SECOND, ticks
from cyclebed.studies.planning.trial import Trial
from cyclebed.workloads.arrivals.tables import After, Closed, Open

BUDGET = 300_000
"""The requests in the longest run, each weighed by its kind's `WORK_EACH`."""

_GROWTH, _LEAST_GROWTH = 4, 1.5
_REQUESTS_IN_A_RUN = 10  # end to end
_WARMUP_SHARE = 0.2
# A short run near saturation has seen no long queue, and its interval knows of none.
_MARGINS = ((BUDGET / 4, 1.05), (BUDGET / 30, 1.2), (0, 1.6))


def can_lengthen(settings: Scenario) -> bool:
    """Whether a longer run is more of the same."""
    arrivals = [getattr(table, "arrivals", None) for table in settings.workloads.values()]
    return bool(
        settings.duration
        and not (settings.faults or settings.cold_start)
        and not any(group.autoscale for group in settings.machines.values())
        and all(
            isinstance(each, After) or (isinstance(each, Open | Closed) and not each.ends)
            for each in arrivals
        )
    )


def steady_start(settings: Scenario) -> dict[str, object]:
    """The keys that make a run begin as it will go on."""
    return {
        f"workloads.{name}.{key}": value
        for name, table in settings.workloads.items()
        for key, value in (table.steady_start_keys() if can_lengthen(settings) else {}).items()
    }


def longer(trial: Trial) -> dict[str, object]:
    """The keys for the next run. There are none if the budget is spent."""
    is_far = any(each["in_flight"] > each["completed"] for each in trial.workloads.values())
    growth = min(_GROWTH**3 if is_far else _GROWTH, BUDGET / max(_work(trial), 1))
    if growth < _LEAST_GROWTH:
        return {}
    measured_s = growth * trial.measured_s / trial.settings.replications
    warmup_s = max(ticks(trial.settings.warmup) / SECOND, _WARMUP_SHARE * measured_s)
    return {"warmup": f"{warmup_s:.6g} s", "duration": f"{warmup_s + measured_s:.6g} s"}


def unsettled(trial: Trial) -> list[str]:
    """The workloads whose requests are not short beside the run, which began with none."""
    measured_ms = 1000 * trial.measured_s / trial.settings.replications
    return [
        name
        for name, each in trial.workloads.items()
        if each["in_flight"] > max(each["offered"] / _REQUESTS_IN_A_RUN, 1)
        or (each["latency_ms"]["mean"] or 0) > measured_ms / _REQUESTS_IN_A_RUN
    ]


def unclear(trial: Trial) -> list[str]:
    """The workloads that met a bound, but may have done so by chance."""
    margin = next(margin for least, margin in _MARGINS if _work(trial) >= least)
    return [name for name, each in trial.workloads.items() if _is_close(each, margin)]


def _is_close(workload: WorkloadSummary, margin: float) -> bool:
    for bound in time_bounds(workload).values():
        high_ms = bound["ci_ms"][-1] if bound["ci_ms"] else bound["value_ms"]
        if high_ms is None or high_ms * margin > bound["bound_ms"]:
            return True
    return bool(close_shares(workload))


def close_shares(workload: WorkloadSummary) -> Mapping[str, int]:
    """The requests lost, by bound. Losses cluster, so chance moves a count by twice its root."""
    offered = judged(workload)["offered"]
    return {
        key: round(lost)
        for key, bound in share_bounds(workload).items()
        if (lost := bound["value_share"] * offered)
        and lost + 2 * math.sqrt(lost) > bound["bound_share"] * offered
    }


def _work(trial: Trial) -> float:
    tables = trial.settings.workloads
    return sum(each["offered"] * tables[name].WORK_EACH for name, each in trial.workloads.items())
