"""A workload's requests as columns, and the metrics defined on them. docs/results.md has each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.sim.meter import Floats
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.requests import RequestLog, Status
from cyclebed.sim.units import MS, SECOND

LATENCY_STATISTICS = ("mean", "p50", "p90", "p99", "max")

_GROWTH_SIGMAS, _ENOUGH_TO_JUDGE = 2, 30


def statistic(name: str, values: Floats) -> float:
    """`mean`, `max` or a percentile such as `p99.9`, which is always one of the values."""
    if name == "mean":
        return float(values.mean())
    if name == "max":
        return float(values.max())
    return float(np.percentile(values, float(name[1:]), method="inverted_cdf"))


@dataclass(frozen=True)
class Requests:
    """Every request of one workload, warm-up included. What has not happened yet is NaN."""

    name: str
    stages: tuple[str, ...]
    slo_ps: dict[str, int]
    warmup_ps: int
    now_ps: int
    has_duration: bool
    arrival_ps: Floats
    marks_ps: Floats
    """For each request, the end of each stage."""
    status: NDArray[np.int8]
    machine: NDArray[np.object_]
    batch: NDArray[np.int64]
    labels: dict[str, NDArray[np.object_]]
    own_metrics: dict[str, Any]
    """Those that this kind of workload adds, or replaces."""

    @classmethod
    def of(cls, log: RequestLog, recorder: Recorder) -> "Requests":
        # A last row stands for "no outcome yet", and the -1 of such requests selects it.
        rows, width = np.array(log.outcome), len(log.stages)
        marks_ps = np.append(log.marks_ps, np.full(width, np.nan)).reshape(-1, width)
        status = np.append(log.status, Status.IN_FLIGHT).astype(np.int8)
        machine = np.array([*log.machine, ""], dtype=object)
        return cls(
            log.name, log.stages, dict(log.slo_ps),
            recorder.warmup_ps, recorder.clock.now, recorder.has_duration,
            np.array(log.arrival_ps), marks_ps[rows], status[rows], machine[rows], rows,
            {name: np.array(texts, dtype=object) for name, texts in log.labels.items()},
            log.summarise(),
        )  # fmt: skip

    @property
    def measured(self) -> NDArray[np.bool_]:
        return self.arrival_ps >= self.warmup_ps

    @property
    def latency_ps(self) -> Floats:
        return self.marks_ps[:, -1] - self.arrival_ps

    @property
    def stage_ps(self) -> Floats:
        return np.diff(self.marks_ps, axis=1, prepend=self.arrival_ps[:, None])

    def having(self, status: Status) -> NDArray[np.bool_]:
        """Which of the measured requests have it."""
        chosen: NDArray[np.bool_] = self.measured & (self.status == status)
        return chosen

    def summary(self) -> dict[str, Any]:
        completed = self.having(Status.COMPLETED)
        latency_ms, count = self.latency_ps[completed] / MS, int(completed.sum())
        stage_ms = self.stage_ps[completed].mean(axis=0) / MS if count else ()
        summary: dict[str, Any] = {
            "offered": int(self.measured.sum()),
            "completed": count,
            "rejected": int(self.having(Status.REJECTED).sum()),
            "failed": int(self.having(Status.FAILED).sum()),
            "in_flight": int(self.having(Status.IN_FLIGHT).sum()),
            "throughput_per_s": self._throughput_per_s(),
            "latency_ms": {
                name: statistic(name, latency_ms) if count else None for name in LATENCY_STATISTICS
            },
            "breakdown_ms": dict(zip(self.stages, map(float, stage_ms), strict=False)),
            "mean_batch": count / len(np.unique(self.batch[completed])) if count else None,
            "overloaded": self._backlog_grows(),
            "slo": self._slo(),
        } | self.own_metrics
        met = all(bound["met"] for bound in summary["slo"].values()) and not summary["overloaded"]
        return summary | {"slo_met": met if summary["slo"] else None}

    def _throughput_per_s(self) -> float:
        """Counted by when requests end: under overload, many of them arrived in the warm-up."""
        ends_ps = self.marks_ps[self.status == Status.COMPLETED, -1]
        ends_ps = ends_ps[ends_ps > self.warmup_ps]
        if not len(ends_ps):
            return 0.0
        start_ps, end_ps = float(self.warmup_ps), float(self.now_ps)
        if not self.has_duration:  # loading a model, or waiting for other workloads, is left out
            start_ps, end_ps = max(start_ps, self.arrival_ps[0]), ends_ps.max()
        return float(len(ends_ps) * SECOND / max(end_ps - start_ps, 1))

    def _slo(self) -> dict[str, dict[str, Any]]:
        """Each bound, judged with the requests that were lost or are already too late."""
        latency_ps = self.latency_ps[self.having(Status.COMPLETED)]
        age_ps = self.now_ps - self.arrival_ps[self.having(Status.IN_FLIGHT)]
        lost = np.full((self.having(Status.FAILED) | self.having(Status.REJECTED)).sum(), np.inf)
        verdicts = {}
        for name, bound_ps in self.slo_ps.items():
            judged = np.concatenate([latency_ps, age_ps[age_ps > bound_ps], lost])
            value_ps = statistic(name, judged) if len(judged) else np.inf
            verdicts[name] = {
                "bound_ms": bound_ps / MS,
                "value_ms": value_ps / MS if np.isfinite(value_ps) else None,
                "met": bool(value_ps <= bound_ps),
            }
        return verdicts

    def _backlog_grows(self) -> bool:
        """Judged until the last arrival: after it, any backlog drains."""
        first = int(np.searchsorted(self.arrival_ps, self.warmup_ps))
        arrival_ps = self.arrival_ps[first:]
        if len(arrival_ps) < _ENOUGH_TO_JUDGE:
            return False
        arrived = np.searchsorted(self.arrival_ps, arrival_ps, side="right")
        backlog = arrived - np.searchsorted(np.sort(self.marks_ps[:, -1]), arrival_ps, side="right")
        early, middle, late = np.array_split(backlog, 3)
        rising = early.mean() < middle.mean() < late.mean()
        beyond_chance = backlog[-1] - backlog[0] > _GROWTH_SIGMAS * np.sqrt(len(backlog))
        return bool(rising and (beyond_chance or late.min() > early.max()))
