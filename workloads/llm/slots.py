"""The places in a copy's batch, as the dispatcher sees them."""

from collections.abc import Callable

from cyclebed.devices.machine import Machine
from cyclebed.sim.requests import Request, Status
from cyclebed.workloads.llm.prefix_cache import Parts
from cyclebed.workloads.serving.station import Report, Worker


class Slot(Worker):
    """Holds one request. While free it is closed, with an empty batch, until it is opened.

    An engine opens one at a time, and only while it has room. What it cannot take so stays in the
    queue, where limits, timeouts and other copies reach it.
    """

    input_tokens = output_tokens = tokens = 0
    prefix: Parts = ()
    read_tokens: int | None = None
    """Of its prompt, once that is begun. The first `cached_tokens` did not have to be run."""
    cached_tokens = 0
    holds_a_cache = False
    """For a request that has gone on to another copy."""

    def __init__(self, machine: Machine, report: Report, take: Callable[["Slot"], object]) -> None:
        super().__init__(machine, report)
        self.batch = []
        self._take = take

    def serve(self, batch: list[Request]) -> None:
        (request,) = self.batch = batch
        self.input_tokens, self.output_tokens = request.values
        self.tokens, self.prefix = self.input_tokens + self.output_tokens, request.prefix
        self.marks_ps, self.read_tokens = [], None
        self._take(self)

    @property
    def is_working(self) -> bool:
        return bool(self.batch) or self.holds_a_cache

    def open(self) -> None:
        self._report(self, Status.COMPLETED, "")  # of no request, which only asks for one

    def close(self) -> None:
        if self.is_wanted:
            self.station.idle.remove(self)
        self.batch = []

    def end(self, status: Status, reason: str = "") -> None:
        is_wanted, self.is_wanted = self.is_wanted, False  # or it would be opened
        self._report(self, status, reason)
        self.batch, self.is_wanted = [], is_wanted
