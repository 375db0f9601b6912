"""The points of a sweep that no other beats in both cost and latency."""

import math
from collections.abc import Sequence
from typing import Any

from cyclebed.reports.analysis.tidy import OK
from cyclebed.reports.summary import Table

_SAME_LOAD = 1.1


def of(rows: Sequence[Table], workload: str, latency: str) -> dict[str, Any]:
    """The columns that it weighs, and its `points` from the cheapest to the fastest."""
    sound = [
        row
        for row in rows
        if row["workload"] == workload
        and row["status"] == OK
        and None not in (row["cost_per_hour"], row.get(latency))
    ]
    # By the hour, a point would win just by serving less.
    served = [row["throughput_per_s"] for row in sound]
    loads_differ = sound and 0 < _SAME_LOAD * min(served) < max(served)
    cost = "cost_per_million_requests" if loads_differ else "cost_per_hour"
    points, best = [], (math.inf, math.inf)
    for row in sorted(sound, key=lambda row: (row[cost], row[latency])):
        if row[latency] < best[1] or (row[cost], row[latency]) == best:
            points.append(row["point"])
            best = row[cost], row[latency]
    return {"cost": cost, "latency": latency, "points": points}
