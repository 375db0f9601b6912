"""The points of a sweep that no other beats in both cost and latency."""

import math
from collections.abc import Sequence
from typing import Any

from cyclebed.reports.analysis.tidy import OK
from cyclebed.reports.summary import Table
from cyclebed.reports.views import view_class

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
    if sound and (own := view_class(sound[0]["kind"]).UNIT_COST) and all(x.get(own) for x in sound):
        cost = own
    points, least = [], (math.inf, math.inf)
    for row in sorted(sound, key=lambda row: (row[cost], row[latency])):
        if row[latency] < least[1] or (row[cost], row[latency]) == least:
            points.append(row["point"])
            least = row[cost], row[latency]
    return {"cost": cost, "latency": latency, "points": points}


def is_bad(row: Table) -> bool:
    return row["status"] != OK or row["slo_met"] is False


def has_slo(rows: Sequence[Table]) -> bool:
    return any(row.get("slo_met") is not None for row in rows)


def sound_points(rows: Sequence[Table]) -> dict[int, list[Table]]:
    """The rows of each point at which every workload keeps up, and meets any SLO."""
    by_point: dict[int, list[Table]] = {}
    for row in rows:
        by_point.setdefault(row["point"], []).append(row)
    return {point: own for point, own in by_point.items() if not any(map(is_bad, own))}


def cost_of_all(frontiers: Table) -> str:
    """The column by which whole points are ranked. One workload's unit is no other's."""
    costs = [each["cost"] for each in frontiers.values()]
    if len(costs) == 1:
        return str(costs[0])
    return "cost_per_million_requests" if "cost_per_million_requests" in costs else "cost_per_hour"


def best(rows: Sequence[Table], frontiers: Table) -> int | None:
    """Of the sound points: with an SLO the cheapest; then the fastest, and what serves most."""
    cost, is_by_cost = cost_of_all(frontiers), has_slo(rows)

    def rank(own: list[Table]) -> tuple[float, ...]:
        times_ms = (row.get(frontiers[row["workload"]]["latency"]) or 0 for row in own)
        return (
            (own[0][cost] or math.inf) if is_by_cost else 0,
            float(f"{sum(times_ms):.3g}"),
            -sum(row["throughput_per_s"] for row in own),
        )

    sound = sound_points(rows)
    return min(sound, key=lambda point: rank(sound[point]), default=None)
