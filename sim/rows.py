"""Requests as NumPy columns, and a ledger of them whose memory does not grow with the run."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.sim.histogram import Histogram
from cyclebed.sim.meter import Floats

MOST_ROWS = 500_000
"""A workload with more requests keeps a sample of them."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples spread any run of numbers evenly


class Status(IntEnum):
    IN_FLIGHT = 0
    COMPLETED = 1
    REJECTED = 2
    FAILED = 3


@dataclass(frozen=True)
class Rows:
    """What has not happened yet is NaN.

    Times are floats because sums of picoseconds overflow 64-bit integers. They are exact for the
    first two and a half hours.
    """

    stages: tuple[str, ...]
    id: NDArray[np.int64]
    arrival_ps: Floats
    marks_ps: Floats
    """For each request, the end of each stage."""
    status: NDArray[np.int8]
    machine: NDArray[np.object_]
    reason: NDArray[np.object_]
    """Why it was rejected, or failed."""
    columns: dict[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, chosen: NDArray[Any]) -> "Rows":
        if chosen.dtype == bool:
            if chosen.all():
                return self
            chosen = np.flatnonzero(chosen)
        # `take` is several times faster than indexing, on the table of marks.
        arrays = (getattr(self, field.name).take(chosen, axis=0) for field in fields(self)[1:-1])
        return Rows(self.stages, *arrays, {k: v[chosen] for k, v in self.columns.items()})  # type: ignore[call-arg]

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        arrays = (
            np.concatenate([getattr(part, field.name) for part in parts])
            for field in fields(cls)[1:-1]
        )
        columns = {k: np.concatenate([part.columns[k] for part in parts]) for k in parts[0].columns}
        return cls(parts[0].stages, *arrays, columns)  # type: ignore[call-arg, arg-type]

    @property
    def latency_ps(self) -> Floats:
        return self.marks_ps[:, -1] - self.arrival_ps

    @property
    def stage_ps(self) -> Floats:
        return np.diff(self.marks_ps, axis=1, prepend=self.arrival_ps[:, None])

    def end_of(self, stage: str) -> Floats:
        return self.marks_ps[:, self.stages.index(stage)]


Measure = Callable[[Rows], Floats]
"""A time for each request, in picoseconds. NaN where it has none."""


def statistic(name: str, values: Floats) -> float:
    """`mean`, `max` or a percentile such as `p99.9`, which is always one of the values."""
    if name == "mean":
        return float(values.mean())
    if name == "max":
        return float(values.max())
    return float(np.percentile(values, float(name[1:]), method="inverted_cdf"))


class Ledger:
    """Exact totals of the requests that have ended, and all of their rows or else a sample."""

    def __init__(self, warmup_ps: int, measures: Mapping[str, Measure]) -> None:
        self._warmup_ps, self._measures = warmup_ps, measures
        self._kept: list[Rows] = []
        self._halvings = 0
        # These cover the requests that arrived after the warm-up.
        self.counts = Counter[Status]()
        self.reasons = Counter[str]()
        self._recent: dict[str, list[Floats]] = {}
        self._histograms: dict[str, Histogram] = {}
        self.stage_sums_ps: Floats | float = 0.0
        self.batches = 0.0
        # These cover the requests that completed after it.
        self.completions = 0
        self.last_end_ps = 0.0

    @property
    def one_in(self) -> int:
        """How many requests each row that is kept stands for."""
        return 1 << self._halvings

    def add(self, rows: Rows, batch_sizes: NDArray[np.int64]) -> None:
        measured, completed = rows.arrival_ps >= self._warmup_ps, rows.status == Status.COMPLETED
        for status, count in enumerate(np.bincount(rows.status[measured]).tolist()):
            self.counts[Status(status)] += count
        self.reasons.update(rows.reason[measured & ~completed].tolist())
        good = rows[chosen := measured & completed]
        for name, measure in self._measures.items():
            self._recent.setdefault(name, []).append(measure(good))
        if sum(map(len, self._recent["latency"])) > MOST_ROWS:
            self._bin()
        self.stage_sums_ps = self.stage_sums_ps + good.stage_ps.sum(axis=0)
        self.batches += float((1 / batch_sizes[chosen]).sum())
        ends_ps = rows.marks_ps[completed, -1]
        self.completions += int((ends_ps > self._warmup_ps).sum())
        self.last_end_ps = float(ends_ps.max(initial=self.last_end_ps))

        self._kept.append(self.sampled(rows))
        while sum(map(len, self._kept)) > MOST_ROWS:
            self._halvings += 1
            self._kept = [Rows.joined([self.sampled(part) for part in self._kept])]

    def statistic(self, measure: str, name: str, more: Floats | None = None) -> float | None:
        """Over the completed requests, and any `more` values. Within 0.2% once there are many."""
        values = np.concatenate([*self._recent.get(measure, ()), () if more is None else more])
        values = values[~np.isnan(values)]
        if measure not in self._histograms:
            return statistic(name, values) if len(values) else None
        whole = Histogram()
        whole.merge(self._histograms[measure])
        whole.add_all(values)
        return whole.statistic(name) if whole.count else None

    def _bin(self) -> None:
        for name, parts in self._recent.items():
            self._histograms.setdefault(name, Histogram()).add_all(np.concatenate(parts))
            parts.clear()

    def sampled(self, rows: Rows) -> Rows:
        if not self._halvings:
            return rows
        return rows[(rows.id.astype(np.uint64) * _GOLDEN) >> np.uint64(64 - self._halvings) == 0]

    def rows(self, in_flight: Rows) -> Rows:
        """Those that are kept, in the order of their arrival."""
        rows = Rows.joined([*self._kept, self.sampled(in_flight)])
        return rows[np.argsort(rows.id, kind="stable")]
