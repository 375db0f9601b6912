"""The scenario table of a `transcode` workload."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from cyclebed.devices.fpga.video import Format
from cyclebed.sim.errors import InputError
from cyclebed.workloads.arrivals.tables import Open
from cyclebed.workloads.distributions import Duration, Weight, mean_ps
from cyclebed.workloads.serving.table import QueuedTable
from cyclebed.workloads.settings import PositiveTime, Table, written_as

FRAME, WAIT = "frame", "wait"

Video = Annotated[str, written_as(Format.parse)]
Outputs = Annotated[list[Video], Field(min_length=1)]


class LadderTable(Table):
    name: str = ""
    input: Video
    outputs: Outputs | None = None
    lookahead: bool | None = None
    weight: Weight = 1


class TranscodeTable(QueuedTable):
    MEASURES: ClassVar[tuple[str, ...]] = (FRAME, WAIT)

    kind: Literal["transcode"]
    session: Duration
    input: Video | None = None
    outputs: Outputs | None = None
    mix: Annotated[list[LadderTable], Field(min_length=1)] | None = None
    lookahead: bool = False
    wait: bool = False
    placement: Literal["first-fit", "least-used", "most-used"] = "first-fit"
    steady_start: bool = False
    frame_deadline: PositiveTime = "100 ms"

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if bool(self.mix) == bool(self.input) or (self.mix and self.outputs):
            raise InputError("give either an input with its outputs, or a mix of such ladders.")
        if not mean_ps(self.session):
            raise InputError("a session must last more than no time.")
        if self.steady_start and not isinstance(self.arrivals, Open):
            raise InputError("steady_start needs arrivals with a rate. Closed ones start at once.")
        return self

    @property
    def ladders(self) -> list[LadderTable]:
        return self.mix or [LadderTable(input=self.input or "", outputs=self.outputs)]
