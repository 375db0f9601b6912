"""`Finding`: one thing to take from a run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

WORTH_SAYING = 0.1


class Finding(NamedTuple):
    kind: str
    subject: str
    text: str
    evidence: dict[str, Any]
    """The figures on which the text rests."""


def table_of(summary: Mapping[str, Any], workload: str) -> Mapping[str, Any]:
    """A workload's table in the scenario. The requests of host code may have none."""
    table: Mapping[str, Any] = summary["scenario"].get("workloads", {}).get(workload, {})
    return table


def group_of(summary: Mapping[str, Any], table: Mapping[str, Any]) -> str:
    return str(table.get("on") or next(iter(summary["machines"])))


def batch_fill(table: Mapping[str, Any], workload: Mapping[str, Any]) -> float:
    """A batch takes as long whether it is full or not."""
    return float((workload["mean_batch"] or 1) / table.get("batch", 1))


def share_off_core(stage_ms: Mapping[str, float]) -> float:
    """Of the time for which a worker has a batch, waits aside, the part outside its core or CU."""
    off = ("launch",) if "device_wait" in stage_ms else ("copy_in", "launch", "copy_out")
    whole_ms = sum(stage_ms.get(stage, 0) for stage in ("copy_in", "launch", "execute", "copy_out"))
    return sum(stage_ms.get(stage, 0) for stage in off) / whole_ms if whole_ms else 0


def workers_of(table: Mapping[str, Any]) -> tuple[str, int]:
    """The key that says how many workers feed one core or CU, and its value."""
    key = "workers_per_cu" if "workers_per_cu" in table else "workers_per_core"
    return key, table.get(key, 1)
