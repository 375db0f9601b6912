"""The places in a copy's batch, as the dispatcher sees them."""

from collections.abc import Callable

from cyclebed.devices.machine import Machine
from cyclebed.sim.clock import Action
from cyclebed.sim.requests import Request, Status
from cyclebed.workloads.serving.station import Report, Worker


class Slot(Worker):
    """Holds one request. While free it is closed, with an empty batch, until it is opened.

    An engine opens one at a time, and only while it has room. What it cannot take so stays in the
    queue, where limits, timeouts and other copies reach it.
    """

    input_tokens = output_tokens = 0
    last_step = 0
    """How many decode steps its scheduler will have made when its last token comes."""

    def __init__(
        self, machine: Machine, report: Report, take: Callable[["Slot"], object], fail: Action
    ) -> None:
        super().__init__(machine, report)
        self.batch = []
        self._take, self._fail = take, fail

    def serve(self, batch: list[Request]) -> None:
        (request,) = self.batch = batch
        self.input_tokens, self.output_tokens = request.values
        self.marks_ps = []
        self._take(self)

    @property
    def is_working(self) -> bool:
        return bool(self.batch)

    def give_up(self) -> None:
        self._fail()

    def open(self) -> None:
        self._report(self, Status.COMPLETED, "")  # of no request, which only asks for one

    def close(self) -> None:
        if self.is_wanted:
            self.station.idle.remove(self)
        self.batch = []

    def complete(self) -> None:
        self.end_stage()
        is_wanted, self.is_wanted = self.is_wanted, False  # or it would be opened
        self._report(self, Status.COMPLETED, "")
        self.batch, self.is_wanted = [], is_wanted
