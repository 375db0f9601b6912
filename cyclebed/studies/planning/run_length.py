"""A plan lengthens its runs until requests are short beside them, and the verdict is clear."""

import math
from collections.abc import Mapping
from typing import Any

from cyclebed.reports.metrics.requests import load_share, split
from cyclebed.reports.summary import WorkloadSummary, judged, share_bounds, time_bounds
from cyclebed.reports.views import view_of
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.units import RATE, SECOND, ticks
from cyclebed.studies.planning.trial import Trial, waiting_ms
from cyclebed.workloads.arrivals.tables import After, Closed, Open
from cyclebed.workloads.camera import Camera

BUDGET = 300_000
"""The requests in the longest run, each weighed by its kind's `WORK_EACH`."""

_GROWTH, _LEAST_GROWTH = 4, 1.5
_TO_SETTLE, _FOR_HEADROOM = 4 * BUDGET, BUDGET / 10
_REQUESTS_IN_A_RUN = 10  # end to end
_FIRST_REQUESTS, _SHORTEST_S = 2000, 1
_WARMUP_SHARE = 0.2
# A short run near saturation has seen no long queue, and its interval knows of none.
_MARGINS = ((BUDGET / 4, 0.1), (BUDGET / 30, 0.4), (0, 1))
_WIDER = 1.5  # than the 95% interval, in all but a long run
_LIKE_CLOCKWORK = 0.05  # of the mean wait, for the width of the interval of the mean
_TO_FORGET = 100
_RAREST = 1e-5  # the share of requests that a `max` stands for


def can_lengthen(settings: Scenario) -> bool:
    """Whether a longer run is more of the same."""
    return bool(
        settings.duration
        and not (settings.faults or settings.cold_start)
        and not any(group.autoscale for group in settings.machines.values())
        and all(
            x.is_recorder if isinstance(x, Camera) else goes_on(getattr(x, "arrivals", None))
            for x in settings.workloads.values()
        )
    )


def goes_on(arrivals: object) -> bool:
    """Whether they are the same at any time."""
    return isinstance(arrivals, After) or (
        isinstance(arrivals, Open | Closed) and not arrivals.ends
    )


def first(per_s: float, request_s: float, least_ps: int = 0) -> dict[str, str]:
    """The keys for a first run of a steady load, whose requests take about that long."""
    measured_s = max(_FIRST_REQUESTS / per_s, _REQUESTS_IN_A_RUN * request_s, _SHORTEST_S)
    return _keys(float(f"{max(measured_s, least_ps / SECOND):.2g}"), 0)


def _keys(measured_s: float, least_warmup_s: float) -> dict[str, str]:
    warmup_s = max(least_warmup_s, _WARMUP_SHARE * measured_s)
    return {"warmup": f"{warmup_s:.6g} s", "duration": f"{warmup_s + measured_s:.6g} s"}


def steady_start(settings: Scenario) -> dict[str, object]:
    """The keys that make a run begin as it will go on."""
    return {
        f"workloads.{name}.{key}": value
        for name, table in settings.workloads.items()
        for key, value in (table.steady_start_keys() if can_lengthen(settings) else {}).items()
    }


def shorter(settings: Scenario, load: float, work_per_s: float, request_s: float) -> dict[str, str]:
    """The keys that keep a run at many times the load from taking as many times as long."""
    if not (settings.duration and can_lengthen(settings)):
        return {}
    given_s = (ticks(settings.duration) - ticks(settings.warmup)) / SECOND
    enough_s = max(
        given_s / load, _FOR_HEADROOM / work_per_s / load, _REQUESTS_IN_A_RUN * request_s
    )
    return _keys(enough_s, 0) if enough_s * _LEAST_GROWTH < given_s else {}


def longer(trial: Trial, is_unclear: bool, is_for_headroom: bool) -> dict[str, str]:
    """The keys for the next run. There are none if it needs none, or if the budget is spent."""
    work, growths = max(_work(trial), 1), [0.0]
    if unsettled(trial):
        is_far = any(each["in_flight"] > each["completed"] for each in trial.workloads.values())
        growths.append(min(_GROWTH**3 if is_far else 2, _TO_SETTLE / work))
    if is_unclear:
        growths.append(min(_GROWTH, BUDGET / work))
    if is_for_headroom:
        growths.append(_FOR_HEADROOM / work)
    if max(growths) < _LEAST_GROWTH:
        return {}
    measured_s = max(growths) * trial.measured_s / trial.settings.replications
    return _keys(measured_s, ticks(trial.settings.warmup) / SECOND)


def unsettled(trial: Trial) -> list[str]:
    """The workloads whose requests are not short beside the run, which began with none."""
    measured_ms = 1000 * trial.measured_s / trial.settings.replications
    return [
        name
        for name, each in trial.workloads.items()
        if each["in_flight"] > max(each["offered"] / _REQUESTS_IN_A_RUN, 1)
        or (each["latency_ms"]["mean"] or 0) > measured_ms / _REQUESTS_IN_A_RUN
    ]


def unclear(trial: Trial, is_of_load: bool) -> list[str]:
    """The workloads that met a bound, but may have done so by chance.

    A search for the most load ends at a bound, so there a long run needs no margin.
    """
    margin = next(margin for least, margin in _MARGINS if _work(trial) >= least)
    if is_of_load and margin == _MARGINS[0][1]:
        margin = 0
    return [
        name
        for name, each in trial.workloads.items()
        if each["offered"] < _needed(trial, name)
        or _may_be_full(trial, name)
        or _is_close(each, margin)
        or close_shares(each)
    ]


def is_near_miss(trial: Trial) -> bool:
    """Whether it kept up, and missed only bounds that lie within their intervals."""
    missed = [trial.workloads[name] for name in trial.missed]
    bounds: list[Any] = [
        bound for each in missed for bound in each["slo"].values() if not bound["met"]
    ]
    return (
        bool(bounds and trial.is_whole)
        and not any(each["overloaded"] for each in missed)
        and all(x.get("ci_ms") and (x["ci_ms"][0] or 0) < x["bound_ms"] for x in bounds)
    )


def too_full(trial: Trial) -> list[str]:
    """The workloads so near their capacity that no run within the budget could settle them."""
    tables = trial.settings.workloads
    return [x for x in trial.workloads if _needed(trial, x) * tables[x].WORK_EACH > BUDGET]


def _needed(trial: Trial, name: str) -> float:
    """The requests that it takes to see its queue at its worst, or 0 if that could do no harm.

    In heavy traffic a wait is exponential, with a mean of about one over the spare capacity
    (Kingman). A queue at a load of r forgets its past in a few times 1 / (1 - r)^2 arrivals.
    """
    each, arrivals = trial.workloads[name], _entering(trial, name)
    share = load_share(each)
    if not (arrivals and arrivals.kind != "fixed" and share and share < 1):
        return 0
    together = max((each["offered_per_s"] or 0) / RATE.parse(arrivals.rate), 1)  # by a fan-out
    variability = (1 + together * getattr(arrivals, "burstiness", 1) ** 2) / 2
    wait_ms = 1000 * variability / ((each["capacity_per_s"] or 0) * (1 - share))
    for key, bound in time_bounds(each).items():
        measure, statistic = split(key)
        worst_ms = wait_ms * _over_the_mean(statistic)
        is_exposed = (bound["value_ms"] or 0) + worst_ms > bound["bound_ms"]
        if is_exposed and measure in view_of(each).WAITS_IN:
            return float(_TO_FORGET * variability / (1 - share) ** 2)
    return 0


def _may_be_full(trial: Trial, name: str) -> bool:
    """With no capacity to go by, the queue tells the load: at r, about 1 / (1 - r) are waiting."""
    each = trial.workloads[name]
    if load_share(each) or not _entering(trial, name) or _work(trial) >= BUDGET / 2:
        return False
    waiting = each["throughput_per_s"] * waiting_ms(each) / 1000
    return each["offered"] < _TO_FORGET * waiting**2


def _entering(trial: Trial, name: str) -> Open | None:
    """The arrivals of its first stage, if they come at a rate."""
    arrivals = getattr(trial.settings.workloads[trial.settings.chain(name)[0]], "arrivals", None)
    return arrivals if isinstance(arrivals, Open) else None


def _is_close(workload: WorkloadSummary, margin: float) -> bool:
    """`margin` is the share by which its waits may yet turn out longer."""
    requests = judged(workload)
    waits_ms, ends_ms = waiting_ms(requests), requests["latency_ci_ms"]["mean"]
    if ends_ms and (ends_ms[1] or math.inf) - (ends_ms[0] or 0) < _LIKE_CLOCKWORK * waits_ms:
        waits_ms = 0
    for key, bound in time_bounds(workload).items():
        (measure, statistic), value_ms = split(key), bound["value_ms"] or 0
        high_ms = bound["ci_ms"][-1] if bound["ci_ms"] else value_ms
        if high_ms is None:
            return True
        most_ms = value_ms + (high_ms - value_ms) * (_WIDER if margin > _MARGINS[0][1] else 1)
        if measure in view_of(workload).WAITS_IN:
            most_ms += margin * min(waits_ms * _over_the_mean(statistic), value_ms)
        if most_ms > bound["bound_ms"]:
            return True
    return False


def _over_the_mean(statistic: str) -> float:
    """For a wait that is exponential."""
    beyond = 1 - float(statistic[1:]) / 100 if statistic.startswith("p") else 0
    return 1 if statistic == "mean" else -math.log(max(beyond, _RAREST))


def close_shares(workload: WorkloadSummary) -> Mapping[str, int]:
    """The requests lost, by bound. A few in one cluster have no interval, but may well recur."""
    offered, close = judged(workload)["offered"], {}
    for key, bound in share_bounds(workload).items():
        lost, high = bound["value_share"] * offered, (bound["ci_share"] or [0])[-1] or 0
        if max(lost + 2 * math.sqrt(lost), high * offered) > bound["bound_share"] * offered:
            close[key] = round(lost)
    return close


def _work(trial: Trial) -> float:
    tables = trial.settings.workloads
    return sum(each["offered"] * tables[name].WORK_EACH for name, each in trial.workloads.items())
