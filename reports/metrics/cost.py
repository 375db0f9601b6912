"""What a run's machines cost, by the month and by the request."""

from cyclebed.reports.summary import Cost, RunSummary, table_of
from cyclebed.sim.units import HOURS_IN_A_MONTH


def cost(summary: RunSummary) -> Cost:
    """Requests are those that enter: the later stages of a pipeline are part of them."""
    per_hour = summary["cost"]["per_hour"]
    per_s = sum(
        workload["throughput_per_s"]
        for name, workload in summary["workloads"].items()
        if table_of(summary, name).get("arrivals", {}).get("kind") != "after"
    )
    return {
        "per_hour": per_hour,
        "per_month": None if per_hour is None else per_hour * HOURS_IN_A_MONTH,
        "per_million_requests": per_million(per_hour, per_s),
    }


def per_million(per_hour: float | None, per_s: float) -> float | None:
    return None if per_hour is None or not per_s else per_hour / (per_s * 3600 / 1e6)
