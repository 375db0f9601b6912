"""95% intervals that allow for correlated samples.

One request's latency says much about the next one's. So the run is cut into a few long batches,
whose means are nearly independent, and the interval is Student's for those.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.reports.summary import Interval
from cyclebed.sim.meter import Floats

_MOST_BATCHES, _FEWEST_BATCHES = 20, 5
_CORRELATED = 0.3
ENOUGH_IN_A_TAIL = 10


def student(freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side."""
    from scipy.special import stdtrit  # slow to import

    return float(stdtrit(freedom, 0.975))


def half_width(estimates: Sequence[float] | Floats) -> float:
    """Of the interval for the mean of independent estimates."""
    count = len(estimates)
    return float(student(count - 1) * np.std(estimates, ddof=1) / math.sqrt(count))


def is_enough(name: str, count: int) -> bool:
    """Whether enough samples lie beyond a percentile for it to mean something."""
    share = float(name[1:]) / 100 if name.startswith("p") else 0.5
    return count * min(share, 1 - share) >= ENOUGH_IN_A_TAIL - 1e-9


def interval(name: str, values: Floats, centre: float) -> Interval | None:
    """For the mean or a percentile, `centre`, of values in the order of their arrival."""
    if name == "max" or len(values) < _MOST_BATCHES:
        return None
    if name == "mean":
        return _around(centre, _half_width_of_mean(values))
    # The share beyond the percentile is a mean too. Its interval is mapped back to latencies.
    tail = 1 - float(name[1:]) / 100
    if tail == 1 or values.min() == values.max():
        return [centre, centre]
    half = _half_width_of_mean(values >= centre if centre == values.max() else values > centre)
    stretch = math.exp(min(half / tail, 20))
    shares = np.clip([1 - tail * stretch, 1 - tail / stretch], 0, 1)
    low, high = np.quantile(values, shares, method="inverted_cdf").tolist()
    is_bounded = is_enough(name, len(values))
    return [min(low, centre), max(high, centre) if is_bounded else None]


def _around(centre: float, half: float) -> Interval:
    """Waits are skewed: a run that missed the rare long ones is low and looks steady too."""
    stretch = math.exp(min(half / centre, 20)) if centre else 1
    return [max(centre - half, 0), centre * stretch]


def _half_width_of_mean(values: NDArray[Any]) -> float:
    """Fewer batches are taken for as long as ones a quarter of their size follow each other."""
    batches = _MOST_BATCHES
    while batches > _FEWEST_BATCHES and _correlation(_means(values, 4 * batches)) > _CORRELATED:
        batches //= 2
    return half_width(_means(values, batches))


def _means(values: NDArray[Any], batches: int) -> Floats:
    edges = np.linspace(0, len(values), min(batches, len(values)) + 1).astype(np.int64)
    means: Floats = np.add.reduceat(values, edges[:-1], dtype=np.float64) / np.diff(edges)
    return means


def _correlation(means: Floats) -> float:
    apart = means - means.mean()
    return float(apart[1:] @ apart[:-1] / (apart @ apart)) if apart.any() else 0
