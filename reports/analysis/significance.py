"""Whether two estimates differ by more than their noise.

Intervals that overlap can still differ: the errors of independent runs add as squares. This is
Welch's test, on standard errors that are recovered from the intervals.
"""

import math
from typing import NamedTuple

from cyclebed.reports.analysis.estimates import Estimate
from cyclebed.reports.metrics.confidence import student

HIGHER, LOWER, SAME, NOISE, UNKNOWN = "higher", "lower", "same", "within noise", "cannot judge"

# A summary does not say how many batches it was cut into. The most errs towards "within noise".
_FREEDOM_OF_BATCH_MEANS = 19


class Judgement(NamedTuple):
    difference: float | None
    difference_share: float | None
    noise: float | None
    """Chance alone gives a larger difference in that direction one time in forty."""
    verdict: str
    reason: str | None = None


BASELINE = Judgement(None, None, None, "baseline")


def judge(first: Estimate, other: Estimate) -> Judgement:
    if first.value is None or other.value is None:
        return Judgement(None, None, None, UNKNOWN, "missing in one run")
    if math.isclose(first.value, other.value):
        return Judgement(0, 0, None, SAME)
    difference = other.value - first.value
    share = difference / first.value if first.value else None
    if doubt := first.doubt or other.doubt:
        return Judgement(difference, share, None, UNKNOWN, doubt)
    noise = _half_width([_error(first, difference > 0), _error(other, difference < 0)])
    verdict = NOISE if abs(difference) <= noise else HIGHER if difference > 0 else LOWER
    return Judgement(difference, share, noise, verdict)


def _error(estimate: Estimate, upwards: bool) -> tuple[float, int]:
    """The standard error on the side that faces the other run, and its degrees of freedom."""
    value, low, high, _, replications = estimate
    assert value is not None
    assert low is not None
    assert high is not None
    if replications > 1:  # that interval is even, but its low end is cut off at 0
        return (high - value) / student(replications - 1), replications - 1
    reach = high - value if upwards else value - low
    return reach / student(_FREEDOM_OF_BATCH_MEANS), _FREEDOM_OF_BATCH_MEANS


def _half_width(errors: list[tuple[float, int]]) -> float:
    variance = sum(error**2 for error, _ in errors)
    if not variance:
        return 0
    freedom = 1 / sum((error**2 / variance) ** 2 / each for error, each in errors)
    return student(freedom) * math.sqrt(variance)
