"""Lengths of time that vary: a constant, or a table that describes a distribution."""

import math
from collections.abc import Iterator
from itertools import repeat
from statistics import NormalDist
from typing import Annotated, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, model_validator

from cyclebed.sim.errors import InputError
from cyclebed.sim.streams import Streams
from cyclebed.sim.units import ticks
from cyclebed.workloads.settings import PositiveTime, Table, Time

Weight = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Spread(Table):
    """Exponential by its `mean`, log-normal by `p50` and `p99`, or a choice of `values`."""

    mean: PositiveTime | None = None
    p50: PositiveTime | None = None
    p99: PositiveTime | None = None
    values: list[Time] | None = None
    weights: list[Weight] | None = None

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        given = {name for name, value in self if value is not None}
        if given not in ({"mean"}, {"p50", "p99"}, {"values"}, {"values", "weights"}):
            raise InputError("give a mean; or p50 and p99; or values, with or without weights.")
        if self.p50 and self.p99 and ticks(self.p99) < ticks(self.p50):
            raise InputError(f"p99 = {self.p99!r} is less than p50 = {self.p50!r}.")
        if self.values is not None and not 0 < len(self.values) == len(self.weights or self.values):
            raise InputError("give at least one value, and as many weights as values.")
        return self


Duration = Annotated[
    Annotated[Time, Tag("<constant>")] | Annotated[Spread, Tag("<table>")],
    Discriminator(lambda value: "<table>" if isinstance(value, dict | Table) else "<constant>"),
]


def draws_ps(duration: str | Spread, streams: Streams, name: str) -> Iterator[int]:
    """Endless draws, from the stream of that name."""
    if isinstance(duration, str):
        return repeat(ticks(duration))
    if duration.mean:
        return streams.exponential(name, ticks(duration.mean))
    if duration.values:
        values = [ticks(value) for value in duration.values]
        return (values[index] for index in streams.choices(name, _weights(duration)))
    median, sigma = _log_normal(duration)
    return streams.times(name, lambda generator, size: median * generator.lognormal(0, sigma, size))


def mean_ps(duration: str | Spread) -> float:
    if isinstance(duration, str):
        return ticks(duration)
    if duration.mean:
        return ticks(duration.mean)
    if duration.values:
        return float(
            np.average([float(ticks(v)) for v in duration.values], weights=_weights(duration))
        )
    median, sigma = _log_normal(duration)
    return median * math.exp(sigma**2 / 2)


def _weights(spread: Spread) -> list[float]:
    return spread.weights or [1.0] * len(spread.values or ())


def _log_normal(spread: Spread) -> tuple[float, float]:
    median, p99 = ticks(spread.p50 or 0), ticks(spread.p99 or 0)
    return median, math.log(p99 / median) / NormalDist().inv_cdf(0.99)
