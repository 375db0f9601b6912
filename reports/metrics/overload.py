"""Whether more requests come than a workload can serve, for every kind of workload."""

import math

import numpy as np

from cyclebed.sim.recorder import Recorder
from cyclebed.sim.requests import RequestLog
from cyclebed.sim.rows import Ledger, Rows, Status

ROUNDING = 1 - 1e-9
"""A load of this share of the capacity is all of it."""

ENOUGH_TO_JUDGE = 30
"""Of fewer requests, no overload is told."""

_GROWTH_SIGMAS = 2
_CHANCE_SIGMAS = 4
_NEAR_THE_PEAK = 0.9
_LEAST_LATE_GROWTH = 0.05  # of all growth. A queue at its limit only wavers


def is_overloaded(
    log: RequestLog, recorder: Recorder, ledger: Ledger, rows: Rows, unanswered: int
) -> bool:
    """The backlog is judged until the last arrival: after it, any backlog drains.

    `unanswered` counts the requests in flight that arrived after the warm-up.
    """
    arrival_ps = rows.arrival_ps[rows.arrival_ps >= recorder.warmup_ps]
    is_stranded = unanswered and recorder.clock.ran_dry and not log.may_be_abandoned
    if is_stranded or log.is_stuck():  # nothing will ever serve them
        return True
    if log.most_held_back > _GROWTH_SIGMAS * np.sqrt(log.arrived):  # the backlog is in the client
        return True
    if log.is_closed or len(arrival_ps) < ENOUGH_TO_JUDGE:
        return False
    if _places_needed(log, recorder, ledger, unanswered) >= log.places() * ROUNDING:
        return True
    # Long requests pile up on idle workers too, so those that have left the queue do not count.
    left_ps = np.sort(rows.marks_ps[:, 0 if log.has_queue else -1])
    arrived = np.searchsorted(rows.arrival_ps, arrival_ps, side="right")
    backlog = (arrived - np.searchsorted(left_ps, arrival_ps, side="right")) * ledger.one_in
    early, middle, late = np.array_split(backlog, 3)
    chance = _GROWTH_SIGMAS * np.sqrt(ledger.counts.total() + unanswered)
    growth, lately = backlog[-1] - backlog[0], backlog[-1] - middle.mean()
    is_at_its_peak = backlog[-1] >= _NEAR_THE_PEAK * backlog.max()
    kept_rising = late.mean() - middle.mean() > _LEAST_LATE_GROWTH * growth
    if not log.is_steady:  # a load may rise. What matters is if it was left unserved
        rose = kept_rising or (is_at_its_peak and lately > chance)
        return bool(rose and growth > chance and unanswered)
    if not log.is_awaited and backlog[-1] > chance:
        return True
    gaps_ps = np.diff(arrival_ps)
    burstiness = gaps_ps.std() / (gaps_ps.mean() or 1) * np.sqrt(ledger.one_in)
    by_bursts = chance * max(burstiness, 1)
    # Even arrivals leave less to chance, so a slight excess shows sooner.
    is_clear = late.min() > early.max() and growth > chance * burstiness / 2
    throughout = early.mean() < middle.mean() and kept_rising and (growth > by_bursts or is_clear)
    return bool(throughout or (is_at_its_peak and lately > by_bursts))


def _places_needed(log: RequestLog, recorder: Recorder, ledger: Ledger, unanswered: int) -> float:
    """By Little's law: the rate of a steady load, times how long a request holds its place.

    With no more than that the queue grows without end, however little a short run shows of it.
    """
    completed, end_ps = ledger.counts[Status.COMPLETED], recorder.end_ps
    if not (completed and end_ps and log.is_steady and log.expected < math.inf):
        return 0
    # The rate that is meant, unless far fewer came, or were let in.
    admitted = completed + unanswered
    measured_ps = recorder.clock.now - recorder.warmup_ps
    most_per_ps = (admitted + _CHANCE_SIGMAS * math.sqrt(admitted)) / measured_ps
    held_ps = np.sum(np.atleast_1d(ledger.stage_sums_ps)[1:]) / completed
    return float(min(log.expected / end_ps, most_per_ps) * held_ps)
