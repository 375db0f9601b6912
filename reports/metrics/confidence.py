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
# SciPy's values for 1 to 32 degrees of freedom, which spare a run the time of importing it.
_STUDENT: dict[float, float] = dict(enumerate((
    12.706204736174694, 4.302652729749462, 3.1824463052837078, 2.7764451051977934,
    2.5705818356363146, 2.4469118511449786, 2.364624251592784, 2.306004135204166,
    2.262157162798205, 2.228138851986274, 2.200985160091639, 2.1788128296672284,
    2.1603686564627913, 2.144786687917804, 2.131449545559776, 2.1199052992212546,
    2.1098155778333156, 2.1009220402410382, 2.0930240544083087, 2.085963447265864,
    2.0796138447276795, 2.0738730679040254, 2.0686576104190486, 2.0638985616280245,
    2.0595385527532972, 2.0555294386428735, 2.0518305164802846, 2.0484071417952454,
    2.045229642132703, 2.0422724563012378, 2.039513446396408, 2.0369333434601016,
), start=1))  # fmt: skip


def student(freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side."""
    if freedom in _STUDENT:
        return _STUDENT[freedom]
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


def of_a_rate(times: Floats, start: float, end: float, centre: float) -> Interval | None:
    """For the rate, `centre`, of events at these times."""
    counts, _ = np.histogram(times, 4 * _MOST_BATCHES, (start, end))
    if counts.sum() < _MOST_BATCHES:
        return None
    half = _half_width_of_mean(counts) / float(counts.mean()) * centre
    return [max(centre - half, 0), centre + half]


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
