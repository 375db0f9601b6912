"""The metrics of a workload's requests. docs/results.md defines each."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cyclebed.reports.metrics import confidence
from cyclebed.reports.metrics.course import Course
from cyclebed.reports.metrics.overload import ROUNDING, is_overloaded
from cyclebed.reports.summary import (
    Interval,
    Statistics,
    Table,
    TimeBound,
    WorkloadSummary,
    share_bounds,
)
from cyclebed.sim.meter import Floats
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.requests import RequestLog, Slo
from cyclebed.sim.rows import Measure, Rows, Status
from cyclebed.sim.units import MS, SECOND

LATENCY_STATISTICS = ("mean", "p50", "p90", "p99", "max")
COUNTS = ("completed", "rejected", "failed", "in_flight")

_MARGIN = 1.2


@dataclass(frozen=True)
class Requests:
    """One workload's requests, warm-up included, and its `summary`. Rows may be a sample."""

    name: str
    rows: Rows
    one_in: int
    measures: dict[str, Measure]
    warmup_ps: int
    now_ps: int
    summary: WorkloadSummary

    @classmethod
    def of(cls, log: RequestLog, recorder: Recorder) -> "Requests":
        reading = _Reading(log, recorder)
        summary = {"kind": log.kind} | reading.summary()
        summary |= {"offered_per_s": log.offered_per_s, "capacity_per_s": None}
        judged = reading
        if log.end_to_end:
            judged = _Reading(log.end_to_end, recorder, log.slo)
            summary["end_to_end"] = {"since": log.end_to_end.name} | judged.summary()
        bounds = judged.bounds()
        for summarise in log.summaries:
            own = summarise()
            bounds |= own.pop("slo", {})
            summary |= own
        summary |= judged.over_time() | {"slo": bounds | judged.shares()}
        whole = cast(WorkloadSummary, summary)
        whole["slo_met"] = slo_met(whole)
        return cls(
            log.name, reading.rows, reading.ledger.one_in, dict(log.measures),
            recorder.warmup_ps, recorder.clock.now, whole,
        )  # fmt: skip

    @property
    def measured(self) -> NDArray[np.bool_]:
        return self.rows.arrival_ps >= self.warmup_ps


def slo_met(workload: WorkloadSummary) -> bool | None:
    if not workload["slo"]:
        return None
    keeps_up = not (falls_behind(workload) or is_over_capacity(workload))
    return keeps_up and all(bound["met"] for bound in workload["slo"].values())


def load_share(workload: WorkloadSummary) -> float | None:
    """Its offered load over its capacity, if both are known. Older results have neither."""
    offered_per_s, capacity_per_s = workload.get("offered_per_s"), workload.get("capacity_per_s")
    return offered_per_s / capacity_per_s if offered_per_s and capacity_per_s else None


def may_lose(workload: WorkloadSummary) -> float:
    """The share of its requests that its SLO lets it lose."""
    return sum(bound["bound_share"] for bound in share_bounds(workload).values())


def is_over_capacity(workload: WorkloadSummary) -> bool:
    """Whether in the long run it must fall behind, or else lose more than it may."""
    is_shedding = workload["rejected"] + workload["failed"] > 0
    kept = 1 - may_lose(workload) if is_shedding else 1
    return (load_share(workload) or 0) * kept >= ROUNDING


def fails(workload: WorkloadSummary) -> bool:
    """Whether it misses its SLO or, with an SLO or without, does not keep up."""
    return workload["slo_met"] is False or workload["overloaded"] or is_over_capacity(workload)


def is_broken_by_a_fault(workloads: Mapping[str, WorkloadSummary]) -> bool:
    """Whether any of them misses its SLO during a fault."""
    effects = (x for each in workloads.values() for x in each.get("faults") or ())
    return any(effect["slo_held"] is False for effect in effects)


def falls_behind(workload: WorkloadSummary) -> bool:
    """Whether it is overloaded, or an earlier stage that its SLO covers."""
    return workload["overloaded"] or workload.get("end_to_end", workload)["overloaded"]


def turned_away(workload: WorkloadSummary) -> int:
    """The requests lost for lack of capacity. No faster part saves one that is too long."""
    reasons = workload["reasons"]
    too_long = sum(count for reason, count in reasons.items() if reason.startswith("longer than"))
    return workload["rejected"] - too_long + reasons.get("timeout", 0)


def is_hopeless(log: RequestLog, recorder: Recorder, runs: int) -> bool:
    """Whether a run under way would miss its SLO even if all later requests took no time.

    If the SLO is judged by the mean of several `runs`, so may all requests of the others.
    """
    slo = Slo(
        {name: runs * bound_ps for name, bound_ps in log.slo.bounds_ps.items()},
        {name: runs * share for name, share in log.slo.shares.items()},
    )
    return bool(slo.shares) and _Reading(log.end_to_end or log, recorder, slo).is_hopeless()


def measures(workload: Table) -> list[str]:
    """The times that are measured of each request, with latency last. Each has an interval."""
    names = (key.removesuffix("_ci_ms") for key in workload if key.endswith("_ci_ms"))
    return sorted(names, key=lambda name: name == "latency")


def split(bound: str) -> tuple[str, str]:
    """The measure and the statistic in `ttft_p99`, or in `p99`."""
    measure, _, name = bound.rpartition("_")
    return measure or "latency", name


def shown(workload: Table, measure: str) -> tuple[Statistics, dict[str, Interval | None]]:
    """A time's statistics and their intervals, with those that the SLO bounds as it judged them.

    It also counts requests in flight that are already late, so a higher one that lacks them
    and is below it is not known.
    """
    values_ms, intervals_ms = (
        {**workload[f"{measure}_ms"]},
        {**workload.get(f"{measure}_ci_ms", {})},
    )
    for name, bound in bounds_on(workload, measure).items():
        if (value_ms := bound["value_ms"]) is not None:
            higher = (x for x in values_ms if _rank(x) > _rank(name) > 0)
            values_ms |= {x: None for x in higher if (values_ms[x] or 0) < value_ms}
            values_ms[name] = value_ms
            intervals_ms[name] = bound["ci_ms"]
    return {name: values_ms[name] for name in sorted(values_ms, key=_rank)}, intervals_ms


def bounds_on(workload: Table, measure: str) -> dict[str, TimeBound]:
    """By statistic. Those of a pipeline are not on its last stage's own times."""
    bounds = {} if "end_to_end" in workload else workload.get("slo", {})
    return {
        split(key)[1]: bound
        for key, bound in bounds.items()
        if "bound_ms" in bound and split(key)[0] == measure
    }


def _rank(name: str) -> float:
    return float(name[1:]) if name.startswith("p") else {"mean": 0, "max": 101}[name]


def _lost(rows: Rows) -> NDArray[np.bool_]:
    return np.isin(rows.status, (Status.REJECTED, Status.FAILED))


def _counted(share: str, rows: Rows) -> NDArray[np.bool_]:
    return _lost(rows) if share == "lost" else np.isin(rows.status, Status[share.upper()])


class _Reading:
    def __init__(self, log: RequestLog, recorder: Recorder, slo: Slo | None = None) -> None:
        self._log, self._recorder, self._slo = log, recorder, slo or log.slo
        self._warmup_ps, self._now_ps = float(recorder.warmup_ps), float(recorder.clock.now)
        self.ledger, in_flight = log.read()
        self.rows = self.ledger.rows(in_flight)
        self._in_flight = in_flight[in_flight.arrival_ps >= self._warmup_ps]
        self._measured = self.rows[self.rows.arrival_ps >= self._warmup_ps]
        self._completed = self._measured[self._measured.status == Status.COMPLETED]
        self._counts = Counter({status.name.lower(): n for status, n in self.ledger.counts.items()})
        self._counts["in_flight"] = len(self._in_flight)

    def summary(self) -> dict[str, Any]:
        ledger, completed = self.ledger, self._counts["completed"]
        summary: dict[str, Any] = {
            "offered": self._counts.total(),
            **{name: self._counts[name] for name in COUNTS},
            "reasons": dict(sorted((ledger.reasons - Counter({"": ledger.reasons[""]})).items())),
            **self._throughput(),
        }
        for measure in self._log.measures:
            values_ms = {name: self._in_ms(measure, name) for name in LATENCY_STATISTICS}
            summary[f"{measure}_ms"] = values_ms
            summary[f"{measure}_ci_ms"] = {
                name: self._interval_ms(measure, name, values_ms[name])
                for name in LATENCY_STATISTICS[:-1]
            }
        stage_ms = (
            np.atleast_1d(ledger.stage_sums_ps / completed / MS).tolist() if completed else ()
        )
        asked = dict.fromkeys([*LATENCY_STATISTICS, *(split(b)[1] for b in self._slo.bounds_ps)])
        return summary | {
            "breakdown_ms": dict(zip(self._log.stages, stage_ms, strict=False)),
            "mean_batch": round(completed / ledger.batches, 9) if completed else None,
            "overloaded": self._is_overloaded(),
            "few_samples": [
                name
                for name in asked
                if name.startswith("p") and not confidence.is_enough(name, completed)
            ],
            "rows_one_in": ledger.one_in,
        }

    def bounds(self) -> dict[str, dict[str, Any]]:
        """Each bound on a time, judged also with the requests that are already too late."""
        verdicts = {}
        for bound, bound_ps in self._slo.bounds_ps.items():
            measure, name = split(bound)
            if measure in self._log.measures:
                so_far_ps = self._so_far_ps(measure, self._in_flight)
                value_ms = self._in_ms(measure, name, so_far_ps[so_far_ps > bound_ps])
                verdicts[bound] = {
                    "bound_ms": bound_ps / MS,
                    "value_ms": value_ms,
                    "ci_ms": self._interval_ms(measure, name, value_ms),
                    "met": value_ms is not None and value_ms <= bound_ps / MS,
                }
        return verdicts

    def shares(self) -> dict[str, dict[str, Any]]:
        counts = self._counts + Counter(lost=self._counts["rejected"] + self._counts["failed"])
        offered = max(self._counts.total(), 1)
        return {
            name: {
                "bound_share": most,
                "value_share": counts[name] / offered,
                "ci_share": self._share_interval(name, counts[name] / offered),
                "met": counts[name] / offered <= most,
            }
            for name, most in self._slo.shares.items()
        }

    def _share_interval(self, name: str, share: float) -> Interval | None:
        ends = confidence.interval("mean", _counted(name, self._measured).astype(float), share)
        return [min(end or 0.0, 1.0) for end in ends] if ends else None

    def is_hopeless(self) -> bool:
        offered = self._counts.total()
        # The expectation also has the warm-up's requests, and a margin is left for chance.
        seen = offered / max(_MARGIN * self._log.expected, offered, 1)
        shares = self.shares().values()
        if any(each["value_share"] * seen > each["bound_share"] for each in shares):
            return True
        for bound, bound_ps in self._slo.bounds_ps.items():
            measure, name = split(bound)
            if measure not in self._log.measures:
                continue
            values_ps = self._so_far_ps(measure, self._measured[~_lost(self._measured)])
            weight = seen / max(len(self._measured), 1)
            if name == "mean" and np.nansum(values_ps) * weight > bound_ps:
                return True
            allowed = 1 - float(name[1:]) / 100 if name.startswith("p") else 0
            if name != "mean" and (values_ps > bound_ps).sum() * weight > allowed:
                return True
        return False

    def over_time(self) -> dict[str, Any]:
        rows, recorder = self._measured, self._recorder
        keys = [key for key in self._slo.bounds_ps if split(key)[0] in self._log.measures]
        end_ps = self._now_ps if recorder.has_duration or not len(rows) else rows.arrival_ps[-1]
        course = Course(
            rows.arrival_ps,
            np.nan_to_num(rows.marks_ps[:, -1], nan=self._now_ps),
            _lost(rows),
            {key: (split(key)[1], self._so_far_ps(split(key)[0], rows)) for key in keys or ["p99"]},
            self._slo.bounds_ps,
            {name: (most, _counted(name, rows)) for name, most in self._slo.shares.items()},
            (self._warmup_ps, float(end_ps)),
            recorder.faults,
        )
        faults = {"faults": list(map(course.after, recorder.faults))} if recorder.faults else {}
        return {"worst_interval": course.worst_interval()} | faults

    def _so_far_ps(self, measure: str, rows: Rows) -> Floats:
        """For a request in flight, the least that it can still come to."""
        marks_ps = np.nan_to_num(rows.marks_ps, nan=self._now_ps)
        return self._log.measures[measure](replace(rows, marks_ps=marks_ps))

    def _in_ms(self, measure: str, name: str, more: Floats | None = None) -> float | None:
        value_ps = self.ledger.statistic(measure, name, more)
        return None if value_ps is None else value_ps / MS

    def _interval_ms(self, measure: str, name: str, centre_ms: float | None) -> Interval | None:
        values_ms = self._log.measures[measure](self._completed) / MS
        values_ms = values_ms[~np.isnan(values_ms)]
        return None if centre_ms is None else confidence.interval(name, values_ms, centre_ms)

    def _throughput(self) -> dict[str, Any]:
        """Counted by when requests end: under overload, many of them arrived in the warm-up."""
        if not self.ledger.completions:
            return {"throughput_per_s": 0.0, "throughput_ci_per_s": None}
        start_ps, end_ps = self._warmup_ps, self._now_ps
        if not self._recorder.has_duration:  # loading a model, or waiting for others, is left out
            start_ps, end_ps = max(start_ps, self.rows.arrival_ps[0]), self.ledger.last_end_ps
        per_s = float(self.ledger.completions * SECOND / max(end_ps - start_ps, 1))
        ends_ps = self.rows.marks_ps[self.rows.status == Status.COMPLETED, -1]
        interval = confidence.of_a_rate(ends_ps, start_ps, end_ps, per_s)
        return {"throughput_per_s": per_s, "throughput_ci_per_s": interval}

    def _is_overloaded(self) -> bool:
        log, recorder = self._log, self._recorder
        if log.parts:
            return any(_Reading(part, recorder)._is_overloaded() for part in log.parts)
        return is_overloaded(log, recorder, self.ledger, self.rows, len(self._in_flight))
