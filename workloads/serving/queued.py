"""The keys of every workload whose requests arrive and queue."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from cyclebed.workloads.arrivals.tables import ArrivalsTable
from cyclebed.workloads.settings import PositiveTime, Whole
from cyclebed.workloads.workload import Workload

Routing = Literal["shared-queue", "round-robin", "least-loaded", "power-of-two", "random"]


class QueuedWorkload(Workload):
    arrivals: ArrivalsTable
    queue_limit: Whole | None = None
    timeout: PositiveTime | None = None
    retries: Annotated[Whole, Field(le=100)] = 0
    backoff: PositiveTime = "100 ms"

    @property
    def ends_by_itself(self) -> bool:
        return self.arrivals.ends

    def files(self) -> Iterator[Path]:
        if file := getattr(self.arrivals, "file", None):
            yield Path(file)

    def scaled(self, factor: float) -> dict[str, Any]:
        return {f"arrivals.{key}": value for key, value in self.arrivals.scaled(factor).items()}


class RoutedWorkload(QueuedWorkload):
    """A workload whose requests a `Dispatcher` routes to replicas."""

    routing: Routing = "shared-queue"

    def saturation_keys(self) -> dict[str, Any] | None:
        return {"routing": "shared-queue", "queue_limit": None, "timeout": None, "retries": 0}
