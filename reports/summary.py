"""What result.json holds for a run and for a profile. docs/results.md defines each key.

The keys that a kind of workload adds are declared beside its view.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, NotRequired, TypedDict, TypeGuard, final

Table = Mapping[str, Any]
"""A table of a scenario, or any other whose keys are not declared."""
Statistics = dict[str, float | None]
"""By name: `mean`, `p99` and so on. None if nothing was measured."""
Interval = list[float | None]
"""The ends of a 95% interval. An upper one of None means that the samples cannot bound it."""

WORTH_SAYING = 0.1
"""The least share of a time that makes a finding."""


class Finding(NamedTuple):
    """One thing to take from a run, with the figures on which its text rests."""

    kind: str
    subject: str
    text: str
    evidence: dict[str, Any]


@final
class TimeBound(TypedDict):
    bound_ms: float
    value_ms: float | None
    ci_ms: Interval | None
    met: bool


@final
class ShareBound(TypedDict):
    bound_share: float
    value_share: float
    ci_share: Interval | None
    met: bool


class RequestMetrics(TypedDict):
    offered: int
    completed: int
    rejected: int
    failed: int
    in_flight: int
    reasons: dict[str, int]
    throughput_per_s: float
    throughput_ci_per_s: Interval | None
    latency_ms: Statistics
    latency_ci_ms: dict[str, Interval | None]
    breakdown_ms: dict[str, float]
    mean_batch: float | None
    overloaded: bool
    few_samples: list[str]
    rows_one_in: int


class EndToEnd(RequestMetrics):
    """It also has any other time that its workload measures, such as `ttft_ms`."""

    since: str


class WorkloadSummary(RequestMetrics):
    kind: str
    offered_per_s: float | None
    capacity_per_s: float | None
    end_to_end: NotRequired[EndToEnd]
    retries: NotRequired[int]
    timeouts: NotRequired[int]
    obstacles: NotRequired[list[str]]
    delayed_by_cap: NotRequired[int]
    traffic: NotRequired[Table]
    worst_interval: Table | None
    faults: NotRequired[list[Table]]
    slo: dict[str, TimeBound | ShareBound]
    slo_met: bool | None


class Cost(TypedDict):
    per_hour: float | None
    per_month: float | None
    per_million_requests: float | None


class RunSummary(TypedDict):
    format: int
    generator: str
    scenario: Table
    machines: dict[str, Table]
    cost: Cost
    warnings: list[str]
    assumptions: list[Table]
    fitted: list[Table]
    accuracy: list[Table]
    simulated_s: float
    workloads: dict[str, WorkloadSummary]
    resources: dict[str, Table]
    ports: NotRequired[list[Table]]
    streams: NotRequired[list[dict[str, float]]]
    parallel: NotRequired[list[Table]]
    programs: NotRequired[list[Table]]
    api_calls: dict[str, Table]
    failed_calls: list[Table]
    findings: list[Table]
    explain: NotRequired[Table | None]


class ProfileSummary(RunSummary):
    runs_on: str
    inputs: dict[str, list[int]]
    macs: int
    params: int
    memory_bytes: int
    memory_limit_bytes: int
    memory_breakdown_bytes: dict[str, int]
    fits: bool
    latency_ms: float | None
    breakdown_ms: dict[str, float]
    bottleneck: str | None
    critical_path_ms: dict[str, float]
    operators: list[Table]
    stages: NotRequired[list[Table]]
    kernel: NotRequired[Table]
    # A decoder has the rest.
    total_params: NotRequired[int]
    tp: NotRequired[int]
    smallest_tp: NotRequired[int | None]
    obstacles: NotRequired[list[str]]
    tight: NotRequired[bool]
    kv_bytes_per_token: NotRequired[int]
    ttft_ms: NotRequired[float | None]
    tpot_ms: NotRequired[float | None]
    decode: NotRequired[Table | None]


def is_profile(summary: Table) -> TypeGuard[ProfileSummary]:
    return "operators" in summary


def table_of(summary: RunSummary, workload: str) -> Table:
    """A workload's table in the scenario. The requests of host code may have none."""
    table: Table = summary["scenario"].get("workloads", {}).get(workload, {})
    return table


def group_of(table: Table, machines: Table) -> str:
    """The group that a workload's table names, or else the first."""
    return table.get("on") or next(iter(machines))


def entry_of(summary: RunSummary, table: Table) -> Table:
    """The table of the first stage of its pipeline."""
    while table.get("arrivals", {}).get("kind") == "after":
        table = table_of(summary, table["arrivals"]["workload"])
    return table


def independent_runs(summary: RunSummary, workload: str) -> int:
    """Each replication of a trace sees the same requests, so together they are one sample."""
    arrivals = entry_of(summary, table_of(summary, workload)).get("arrivals", {})
    return 1 if arrivals.get("kind") == "trace" else summary["scenario"].get("replications", 1)


def judged(workload: WorkloadSummary) -> RequestMetrics:
    """The requests that the SLO is about: the workload's own, or a pipeline's up to it."""
    return workload.get("end_to_end", workload)


def time_bounds(workload: WorkloadSummary) -> dict[str, TimeBound]:
    return {name: bound for name, bound in workload["slo"].items() if "bound_ms" in bound}


def share_bounds(workload: WorkloadSummary) -> dict[str, ShareBound]:
    return {name: bound for name, bound in workload["slo"].items() if "bound_share" in bound}


def used(bound: TimeBound | ShareBound) -> float:
    """The value over its bound, or 0 if there is no value."""
    if "bound_share" in bound:
        return bound["value_share"] / max(bound["bound_share"], 1e-9)
    return (bound["value_ms"] or 0) / bound["bound_ms"]
