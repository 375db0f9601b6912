"""Times and sizes that vary: a constant, or a table that describes a distribution."""

import math
from collections.abc import Iterator
from itertools import repeat
from statistics import NormalDist, fmean
from typing import Annotated, Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Discriminator, Field, Tag, model_validator

from cyclebed.sim.errors import InputError
from cyclebed.sim.streams import Streams
from cyclebed.sim.units import ticks
from cyclebed.workloads.settings import Count, PositiveTime, Table, Time, Whole

Weight = Annotated[float, Field(gt=0, allow_inf_nan=False)]

COVERED = 0.9999
"""The share of a distribution of lengths that is compiled for, unless a scenario says."""
SAMPLE = 4096

_BUCKET_QUANTILES, _BUCKETS_APART = (0.4, 0.7, 0.9, 0.99, 1), 1.3
_SLICES = 4096  # of a truncated distribution, for its mean

P = TypeVar("P")
V = TypeVar("V")


def _number(written: Any) -> float:
    return ticks(written) if isinstance(written, str) else float(written)


class Spread(Table, Generic[P, V]):
    """Exponential by its `mean`, log-normal by `p50` and `p99`, or a choice of `values`."""

    mean: P | None = None
    p50: P | None = None
    p99: P | None = None
    values: list[V] | None = None
    weights: list[Weight] | None = None
    max: P | None = None
    """Any draw above it is this."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        given = {name for name, value in self if value is not None} - {"max"}
        if given not in ({"mean"}, {"p50", "p99"}, {"values"}, {"values", "weights"}):
            raise InputError("give a mean; or p50 and p99; or values, with or without weights.")
        if self.p50 and self.p99 and _number(self.p99) < _number(self.p50):
            raise InputError(f"p99 = {self.p99!r} is less than p50 = {self.p50!r}.")
        if self.values is not None and not 0 < len(self.values) == len(self.weights or self.values):
            raise InputError("give at least one value, and as many weights as values.")
        return self

    def sample(self, generator: "np.random.Generator", size: int) -> Any:
        drawn = self._sample(generator, size)
        return np.minimum(drawn, _number(self.max)) if self.max else drawn

    def _sample(self, generator: "np.random.Generator", size: int) -> Any:
        if self.mean:
            return generator.standard_exponential(size) * _number(self.mean)
        if self.values:
            chosen = generator.choice(len(self.values), size, p=self._shares)
            return np.array([float(_number(value)) for value in self.values])[chosen]
        return _number(self.p50) * generator.lognormal(0, self._sigma, size)

    @property
    def average(self) -> float:
        most = _number(self.max) if self.max else math.inf
        if self.values:
            return float(self._shares @ [min(_number(value), most) for value in self.values])
        if self.max:
            return fmean(self.quantile((n + 0.5) / _SLICES) for n in range(_SLICES))
        if self.mean:
            return _number(self.mean)
        return _number(self.p50) * math.exp(self._sigma**2 / 2)

    def quantile(self, share: float) -> float:
        """For `values`, the largest."""
        return min(self._quantile(share), _number(self.max) if self.max else math.inf)

    def _quantile(self, share: float) -> float:
        if self.mean:
            return -math.log(1 - share) * _number(self.mean)
        if self.values:
            return max(map(_number, self.values))
        return _number(self.p50) * math.exp(self._sigma * NormalDist().inv_cdf(share))

    @property
    def _shares(self) -> Any:
        weights = np.array(self.weights or [1.0] * len(self.values or ()))
        return weights / weights.sum()

    @property
    def _sigma(self) -> float:
        return math.log(_number(self.p99) / _number(self.p50)) / NormalDist().inv_cdf(0.99)


class TimeSpread(Spread[PositiveTime, Time]):
    pass


class CountSpread(Spread[Weight, Whole]):
    pass


_FORM = Discriminator(lambda value: "<table>" if isinstance(value, dict | Table) else "<constant>")

Duration = Annotated[
    Annotated[Time, Tag("<constant>")] | Annotated[TimeSpread, Tag("<table>")], _FORM
]
Amount = Annotated[
    Annotated[Count, Tag("<constant>")] | Annotated[CountSpread, Tag("<table>")], _FORM
]


def draws_ps(duration: str | TimeSpread, streams: Streams, name: str) -> Iterator[int]:
    """Endless draws, from the stream of that name."""
    if isinstance(duration, str):
        return repeat(ticks(duration))
    return streams.times(name, duration.sample)


def draws(
    amount: int | CountSpread, streams: Streams, name: str, *, least: int = 1
) -> Iterator[int]:
    """Endless whole numbers. A fraction is rounded up or down by chance, which keeps the mean."""
    if isinstance(amount, int):
        return repeat(amount)
    return streams.times(
        name,
        lambda generator, size: np.maximum(
            np.floor(amount.sample(generator, size) + generator.random(size)), least
        ),
    )


def most(amount: int | CountSpread) -> int:
    """As large as a run is likely to see."""
    return amount if isinstance(amount, int) else math.ceil(amount.quantile(COVERED))


def sample(amount: int | CountSpread, name: str = "") -> NDArray[np.int64]:
    """Typical values, and one as large as a run is likely to see. `name` sets their order."""
    drawn = np.fromiter(draws(amount, Streams(0), name), np.int64, SAMPLE - 1)
    return np.append(np.minimum(drawn, most(amount)), most(amount))


def fitted_buckets(lengths: NDArray[Any], step: int) -> list[int]:
    """Multiples of `step` that pad little. Each must be compiled, so they are few."""
    edges = np.ceil(np.quantile(lengths, _BUCKET_QUANTILES, method="higher") / step) * step
    buckets = [int(edges[-1])]
    for edge in reversed(edges.tolist()):
        if edge * _BUCKETS_APART <= buckets[0]:
            buckets.insert(0, int(edge))
    return buckets


def mean_ps(duration: str | TimeSpread) -> float:
    return ticks(duration) if isinstance(duration, str) else duration.average
