"""How far a run of streams can be trusted: its line for room, and its share of rejections."""

import math

import numpy as np

from cyclebed.sim.rows import Rows, Status

_SIGMAS, _ENOUGH_TO_JUDGE = 2, 30
_FEWEST_BATCHES, _MOST_BATCHES, _SESSIONS_IN_A_BATCH = 5, 20, 4


def is_beyond_chance(in_line: float, arrived: int) -> bool:
    """Whether a line is longer than a load of exactly 100% would be likely to leave it."""
    return bool(in_line > _SIGMAS * math.sqrt(arrived))


def line_grows(rows: Rows) -> bool:
    """Judged until the last arrival: after it, any line drains."""
    if len(rows) < _ENOUGH_TO_JUDGE:
        return False
    answered = np.searchsorted(np.sort(rows.end_of("admission")), rows.arrival_ps, side="right")
    line = np.arange(len(rows)) - answered
    early, middle, late = np.array_split(line, 3)
    is_rising = early.mean() < middle.mean() < late.mean()
    return bool(is_rising and (is_beyond_chance(line[-1], len(line)) or late.min() > early.max()))


def rejected_interval(rows: Rows, share: float, session_ps: float) -> list[float] | None:
    """Wilson's 95% interval, for as many independent streams as these are worth.

    Rejections come in runs, while the devices are full. So that number is found from how batches
    differ, each several sessions long. A run too short for that has no interval.
    """
    span_ps = np.ptp(rows.arrival_ps) if len(rows) else 0
    batches = min(
        int(span_ps / max(_SESSIONS_IN_A_BATCH * session_ps, 1)), len(rows), _MOST_BATCHES
    )
    if batches < _FEWEST_BATCHES:
        return None
    from scipy.special import stdtrit  # slow to import

    shares = [each.mean() for each in np.array_split(rows.status == Status.REJECTED, batches)]
    variance, worth = np.var(shares, ddof=1) / batches, float(len(rows))
    if variance:
        worth = min(worth, share * (1 - share) / variance)
    spread = stdtrit(batches - 1, 0.975) ** 2 / worth
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return [float(np.clip((share + spread / 2 + x) / (1 + spread), 0, 1)) for x in (-half, half)]
