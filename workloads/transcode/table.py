"""The scenario table of a `transcode` workload."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from cyclebed.devices.fpga.video import Format
from cyclebed.sim.errors import InputError
from cyclebed.workloads.arrivals.tables import Open, Profiled, Replayed
from cyclebed.workloads.distributions import Duration, Weight, mean_ps
from cyclebed.workloads.serving.queued import QueuedWorkload
from cyclebed.workloads.settings import PositiveTime, Table, written_as

FRAME, WAIT = "frame", "wait"


def _lookahead(written: object) -> None:
    if not isinstance(written, bool) and not (isinstance(written, int) and written >= 1):
        raise InputError(f"{written!r} must be true, false or a depth in frames, like 10.")


Video = Annotated[str, written_as(Format.parse)]
Lookahead = Annotated[bool | Annotated[int, Field(ge=1)], written_as(_lookahead)]


class LadderTable(Table):
    name: str = ""
    input: Video
    outputs: list[Video] | None = None
    lookahead: Lookahead | None = None
    weight: Weight = 1


class TranscodeTable(QueuedWorkload):
    MEASURES: ClassVar[tuple[str, ...]] = (FRAME, WAIT)

    kind: Literal["transcode"]
    session: Duration | None = None
    input: Video | None = None
    outputs: list[Video] | None = None
    mix: Annotated[list[LadderTable], Field(min_length=1)] | None = None
    lookahead: Lookahead = False
    wait: bool = False
    placement: Literal["first-fit", "least-used", "most-used"] = "first-fit"
    steady_start: bool = False
    frame_deadline: PositiveTime = "100 ms"

    @model_validator(mode="before")
    @classmethod
    def _is_not_routed(cls, written: Any) -> Any:
        if isinstance(written, dict) and "routing" in written:
            raise InputError(
                f"routing = {written['routing']!r} is for requests that queue. Streams take a "
                'placement: "first-fit", "least-used" or "most-used".'
            )
        return written

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if bool(self.mix) == bool(self.input) or (self.mix and self.outputs is not None):
            raise InputError("give either an input with its outputs, or a mix of such ladders.")
        if self.session is None and not isinstance(self.arrivals, Replayed):
            raise InputError('session is missing. Say how long a stream runs, like "10 min".')
        if self.session is not None and not mean_ps(self.session):
            raise InputError("a session must last more than no time.")
        if self.steady_start and not isinstance(self.arrivals, Open | Profiled):
            raise InputError(
                f"steady_start needs arrivals with a rate or a profile, not {self.arrivals.kind!r}."
                " Use a warmup of a few sessions in its place."
            )
        for key in ("queue_limit", "timeout"):
            if (bound := getattr(self, key)) is not None and not self.wait:
                raise InputError(
                    f"{key} = {bound!r} bounds the wait for room, but these streams do not wait. "
                    "Add wait = true, or leave it out."
                )
        if "since" in self.slo:
            raise InputError(
                f"slo.since = {self.slo['since']!r} cannot be used: frames and the wait for room "
                "count from a stream's own arrival. Give the earlier stage an slo of its own."
            )
        return self

    @property
    def ladders(self) -> list[LadderTable]:
        return self.mix or [LadderTable(input=self.input or "", outputs=self.outputs)]
