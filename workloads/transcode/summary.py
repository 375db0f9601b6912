"""What a `transcode` workload adds to its entry in a result."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cyclebed.sim.histogram import Histogram
from cyclebed.sim.rows import Rows, Status
from cyclebed.sim.units import MS
from cyclebed.workloads.transcode.frames import FrameLog
from cyclebed.workloads.transcode.ladder import LIMITS, MEMORY, STAGES, Ladder, in_words
from cyclebed.workloads.transcode.pool import DevicePool
from cyclebed.workloads.transcode.table import FRAME, WAIT, TranscodeTable

_STATISTICS = ("mean", "p50", "p90", "p99", "max")
_FEWEST_BATCHES, _MOST_BATCHES, _SESSIONS_IN_A_BATCH = 5, 20, 4


@dataclass(eq=False)
class Entry:
    """One ladder of a workload's mix, and what has become of its streams since the warm-up."""

    ladder: Ladder
    weight: float
    frames: FrameLog
    present: int = 0
    """Those that run, wait or are about to try again, whenever they came."""
    offered: int = 0
    admitted: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    """By the resource that was short."""
    fragmented: int = 0
    """Rejected while the devices together had room."""
    wait_ps: Histogram = field(default_factory=Histogram)
    """From arrival to admission, or to giving up the wait."""
    unanswered: dict[int, int] = field(default_factory=dict)
    """When each stream that is neither admitted nor rejected yet arrived, by its number."""


def summarise(
    table: TranscodeTable, entries: list[Entry], pool: DevicePool, now_ps: int
) -> dict[str, Any]:
    ladders = {entry.ladder.name: _of_ladder(entry, table, pool, now_ps) for entry in entries}
    whole = _of_streams(entries, now_ps)
    shares = [
        (e.weight, s)
        for e in entries
        if (s := ladders[e.ladder.name]["stranded_share"]) is not None
    ]
    times_ps = {FRAME: _latency_ps(entries, now_ps), WAIT: _wait_ps(entries, now_ps)}
    return whole | {
        "stranded_share": sum(w * s for w, s in shares) / sum(w for w, _ in shares)
        if shares
        else None,
        "waits": table.wait,
        "ladders": ladders,
        "slo": {
            name: _judge(name, bound_ps, times_ps)
            for name, bound_ps in table.objective.bounds_ps.items()
        },
    }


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


def _of_ladder(
    entry: Entry, table: TranscodeTable, pool: DevicePool, now_ps: int
) -> dict[str, Any]:
    ladder = entry.ladder
    streams, share = pool.stranded(ladder) or (None, None)
    fits_card, fits_fleet = pool.fits(ladder, table.placement)
    return {
        "input": str(ladder.source),
        "outputs": [str(each) for each in ladder.outputs],
        "devices_per_stream": len(ladder.parts),
        "load": {stage: sum(p.needs.get(stage, 0) for p in ladder.parts) / 1e6 for stage in STAGES},
        "memory_bytes": sum(part.needs[MEMORY] for part in ladder.parts),
        "lookahead_depth": ladder.depth,
        "lookahead_ms": ladder.hold_ps / MS,
        "fits_card": fits_card,
        "fits_fleet": fits_fleet,
        "rated_per_card": ladder.rating,
        "rated_at_most": min(ladder.ceilings.values(), default=None) if ladder.outputs else None,
        "offered": entry.offered,
        "rejected": entry.rejected.total(),
        **_of_streams([entry], now_ps),
        "stranded_streams": streams,
        "stranded_share": share,
    }


def _of_streams(entries: list[Entry], now_ps: int) -> dict[str, Any]:
    by_resource = sum((entry.rejected for entry in entries), Counter[str]())
    by_limit = dict.fromkeys(LIMITS.values(), 0)
    for resource, count in by_resource.items():
        by_limit[LIMITS[resource]] += count
    offered = sum(entry.offered for entry in entries)
    latency_ps, wait_ps = _latency_ps(entries, now_ps), _wait_ps(entries, now_ps)
    late = sum(entry.frames.late + len(_overdue_ps(entry.frames, now_ps)) for entry in entries)
    return {
        "admitted": sum(entry.admitted for entry in entries),
        "waiting": sum(len(entry.unanswered) for entry in entries),
        "wait_ms": {name: _in_ms(wait_ps, name) for name in _STATISTICS},
        "rejected_share": by_resource.total() / offered if offered else 0.0,
        "rejected_by_limit": by_limit,
        "rejected_by_resource": {in_words(name): n for name, n in by_resource.most_common()},
        "rejected_by_fragmentation": sum(entry.fragmented for entry in entries),
        "frames": round(latency_ps.count),
        "late_frames": round(late),
        "frame_latency_ms": {name: _in_ms(latency_ps, name) for name in _STATISTICS},
    }


def _overdue_ps(log: FrameLog, now_ps: int) -> list[int]:
    """The ages of unfinished frames that are late already."""
    return [now_ps - since for since in log.unfinished.values() if now_ps - since > log.deadline_ps]


def _latency_ps(entries: list[Entry], now_ps: int) -> Histogram:
    latency_ps = Histogram()
    for entry in entries:
        latency_ps.merge(entry.frames.latency_ps)
        for age_ps in _overdue_ps(entry.frames, now_ps):
            latency_ps.add(age_ps + entry.frames.hold_ps)
    return latency_ps


def _wait_ps(entries: list[Entry], now_ps: int) -> Histogram:
    """Those that still wait count with their wait so far."""
    wait_ps = Histogram()
    for entry in entries:
        wait_ps.merge(entry.wait_ps)
        for since_ps in entry.unanswered.values():
            wait_ps.add(now_ps - since_ps)
    return wait_ps


def _in_ms(latency_ps: Histogram, name: str) -> float | None:
    return latency_ps.statistic(name) / MS if latency_ps.count else None


def _judge(name: str, bound_ps: int, times_ps: dict[str, Histogram]) -> dict[str, Any]:
    subject, _, statistic = name.partition("_")
    value_ms, bound_ms = _in_ms(times_ps[subject], statistic), bound_ps / MS
    return {
        "bound_ms": bound_ms,
        "value_ms": value_ms,
        "ci_ms": None,
        "met": value_ms is not None and value_ms <= bound_ms,
    }
