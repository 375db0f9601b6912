"""Percentiles of more values than can be kept."""

import math

import numpy as np
from numpy.typing import NDArray

_BINS_PER_E = 500  # a bin is 0.2% wide


class Histogram:
    """Weighted positive values, in bins of equal relative width. The mean and max are exact."""

    def __init__(self) -> None:
        self.count = 0.0
        self._sum = 0.0
        self._bins: dict[int, list[float]] = {}
        """For each, its largest value and its weight."""

    def add(self, value: float, weight: float = 1) -> None:
        self._place(value, weight)
        self.count += weight
        self._sum += value * weight

    def add_all(self, values: NDArray[np.float64]) -> None:
        """Each with a weight of 1. NaN is left out."""
        values = np.sort(values[~np.isnan(values)])
        lasts = np.flatnonzero(np.diff(np.floor(np.log1p(values) * _BINS_PER_E), append=-1))
        weights = np.diff(lasts, prepend=-1)
        for value, weight in zip(values[lasts].tolist(), weights.tolist(), strict=True):
            self._place(value, weight)
        self.count += len(values)
        self._sum += float(values.sum())

    def merge(self, other: "Histogram") -> None:
        for value, weight in other._bins.values():
            self._place(value, weight)
        self.count += other.count
        self._sum += other._sum

    def statistic(self, name: str) -> float:
        """`mean`, `max` or a percentile such as `p99.9`."""
        if name == "mean":
            return self._sum / self.count
        left = self.count * (1 if name == "max" else float(name[1:]) / 100)
        for value, weight in sorted(self._bins.values()):
            left -= weight
            if left <= 0:
                return value
        return max(self._bins.values())[0]

    def _place(self, value: float, weight: float) -> None:
        found = self._bins.setdefault(int(math.log1p(value) * _BINS_PER_E), [value, 0])
        found[:] = max(found[0], value), found[1] + weight
