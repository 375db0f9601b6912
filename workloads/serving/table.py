"""The keys of every workload whose requests arrive and queue."""

from typing import Annotated, Any, Literal

from pydantic import Field

from cyclebed.workloads.arrivals.tables import ArrivalsTable
from cyclebed.workloads.settings import PositiveTime, Whole, WorkloadTable


class QueuedTable(WorkloadTable):
    arrivals: ArrivalsTable
    queue_limit: Whole | None = None
    timeout: PositiveTime | None = None
    retries: Annotated[Whole, Field(le=100)] = 0
    backoff: PositiveTime = "100 ms"

    @property
    def ends_by_itself(self) -> bool:
        return self.arrivals.ends

    def scaled(self, factor: float) -> dict[str, Any]:
        return {f"arrivals.{key}": value for key, value in self.arrivals.scaled(factor).items()}


class RoutedTable(QueuedTable):
    routing: Literal["shared-queue", "round-robin", "least-loaded", "power-of-two", "random"] = (
        "shared-queue"
    )
