"""The scenario table of a `transcode` workload."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cyclebed.devices import catalog, figures
from cyclebed.devices.fpga.video import Format
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import NUMBER
from cyclebed.workloads.arrivals import ArrivalsTable, Open
from cyclebed.workloads.distributions import Duration, Weight, mean_ps
from cyclebed.workloads.settings import STATISTIC, PositiveTime, Table, WorkloadTable, written_as

REJECTED, FRAME, WAIT = "rejected", "frame", "wait"
_USUAL_REJECTED = "0.1%"

Video = Annotated[str, written_as(Format.parse)]
Outputs = Annotated[list[Video], Field(min_length=1)]


def _slo(written: object) -> object:
    if not isinstance(written, dict) or not written:
        return written
    bounds = {REJECTED: _USUAL_REJECTED} | dict(catalog.flatten(written))
    for name, bound in bounds.items():
        subject, _, statistic = name.partition("_")
        if name == REJECTED:
            if NUMBER.parse(bound) > 1:
                raise InputError(
                    f'rejected = {bound!r} is more than all. Write a share, like "1%".'
                )
        elif subject in (FRAME, WAIT) and STATISTIC.fullmatch(statistic):
            figures.positive_time(bound)
        else:
            raise InputError(
                f'{name!r} is no bound on streams. Use frame_p99 = "50 ms", '
                'wait_p99 = "10 s" or rejected = "1%".'
            )
    return bounds


class LadderTable(Table):
    name: str = ""
    input: Video
    outputs: Outputs | None = None
    lookahead: bool | None = None
    weight: Weight = 1


class TranscodeTable(WorkloadTable):
    kind: Literal["transcode"]
    arrivals: ArrivalsTable
    session: Duration
    input: Video | None = None
    outputs: Outputs | None = None
    mix: Annotated[list[LadderTable], Field(min_length=1)] | None = None
    lookahead: bool = False
    wait: bool = False
    placement: Literal["first-fit", "least-used", "most-used"] = "first-fit"
    steady_start: bool = False
    frame_deadline: PositiveTime = "100 ms"
    slo: Annotated[dict[str, str | float], BeforeValidator(_slo)] = Field(default_factory=dict)  # type: ignore[assignment]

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
    def ends_by_itself(self) -> bool:
        return self.arrivals.count is not None

    @property
    def ladders(self) -> list[LadderTable]:
        return self.mix or [LadderTable(input=self.input or "", outputs=self.outputs)]
