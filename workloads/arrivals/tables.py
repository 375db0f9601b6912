"""The kinds of `arrivals` in a scenario."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from cyclebed.sim.errors import InputError
from cyclebed.sim.units import NUMBER, RATE, ticks
from cyclebed.workloads.distributions import Amount, Duration, Weight
from cyclebed.workloads.settings import Count, File, Rate, Table, Time, written_as

if TYPE_CHECKING:
    from cyclebed.inputs.traffic import Profile


def _burstiness(written: object) -> object:
    if isinstance(written, int | float) and not 1 <= written <= 100:
        raise InputError(
            f"{written!r} must be from 1 to 100. It is the coefficient of variation of the gaps: "
            "1 is Poisson, and more is burstier. vLLM's burstiness b is 1 / sqrt(b) here."
        )
    return written


def parse_window(written: object) -> tuple[int | None, int]:
    """Its start, or None for the busiest, and its length."""
    text = str(written).strip().lower()
    start_ps, length_ps = None, 0
    if text.startswith("busiest"):
        length = text.removeprefix("busiest").strip()
        length_ps = ticks(f"1 {length}" if length.isalpha() else length)
    elif len(ends := re.split(r"\s+to\s+", text)) == 2:
        start_ps = ticks(ends[0])
        length_ps = ticks(ends[1]) - start_ps
    if length_ps <= 0:
        raise InputError(f'{written!r} is not a window like "busiest 1 h" or "2 h to 3 h".')
    return start_ps, length_ps


def _times(count: int, factor: float) -> int:
    """Rounded up, so that a load which is held is never less than is said."""
    return math.ceil(round(count * factor, 9))


Burstiness = Annotated[float, BeforeValidator(_burstiness)]
Window = Annotated[str, written_as(parse_window)]


class _Arrivals(Table):
    @property
    def ends(self) -> bool:
        """Whether they stop by themselves."""
        return getattr(self, "count", None) is not None

    def scaled(self, factor: float) -> dict[str, Any]:
        """The keys to change for that many times the load."""
        return {}


class Open(_Arrivals):
    """Requests come at a rate, whatever becomes of them."""

    kind: Literal["poisson", "fixed"]
    rate: Rate
    count: Count | None = None
    max_in_flight: Count | None = None

    def scaled(self, factor: float) -> dict[str, Any]:
        """They go on for as long as before."""
        count = {"count": _times(self.count, factor)} if self.count else {}
        return {"rate": f"{RATE.parse(self.rate) * factor:.6g}/s", **count}


class Bursty(Open):
    kind: Literal["bursty"]  # type: ignore[assignment]
    burstiness: Burstiness = 3


class Closed(_Arrivals):
    """Each client sends a request, waits for its answer, thinks, and sends the next."""

    kind: Literal["closed"]
    clients: Count
    think: Duration = "0 s"
    waves: bool | None = None
    """Whether each also waits until all the others have their answers."""
    spacing: Time | None = None
    """Between the requests of a wave."""
    count: Count | None = None

    def scaled(self, factor: float) -> dict[str, Any]:
        count = {"count": _times(self.count, factor)} if self.count else {}
        return {"clients": _times(self.clients, factor), **count}

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        if self.spacing and not self.waves:
            raise InputError("spacing is between the requests of a wave, so it needs waves = true.")
        return self


class _Recorded(_Arrivals):
    columns: dict[str, str | int] = Field(default_factory=dict)
    time_unit: str | None = None
    date_order: str | None = None
    window: Window | None = None
    max_in_flight: Count | None = None

    @property
    def ends(self) -> bool:
        return True

    @property
    def reading(self) -> dict[str, Any]:
        return self.model_dump(include={"columns", "time_unit", "date_order"})


class Replayed(_Recorded):
    """A row of a file for each request."""

    kind: Literal["trace"]
    file: File
    speed: Weight = 1
    block_tokens: Count | None = None
    """What each of its hash_ids stands for. It is worked out if it can be."""
    rate: Rate | None = None
    """At which its rows come, as a Poisson process, in place of any times that they have."""

    @model_validator(mode="after")
    def _has_times_to_choose_by(self) -> Self:
        if self.rate and self.window:
            raise InputError("a window chooses rows by their times, which a rate replaces.")
        return self

    def scaled(self, factor: float) -> dict[str, Any]:
        return {"speed": self.speed * factor}


class Profiled(_Recorded):
    """A load that changes over time."""

    kind: Literal["profile"]
    points: list[list[str | float]] | None = None
    file: File | None = None
    values: Literal["auto", "rate", "count", "concurrent"] = "auto"
    """A file's header usually says. Where nothing does, they are rates."""
    between: Literal["step", "linear"] = "step"
    scale: Weight = 1
    speed: Weight = 1
    burstiness: Burstiness = 1

    @model_validator(mode="before")
    @classmethod
    def _points_are_rates(cls, keys: Any) -> Any:
        is_open = isinstance(keys, dict) and keys.get("values", "auto") == "auto"
        return keys | {"values": "rate"} if is_open and "points" in keys else keys

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.points is None) == (self.file is None):
            raise InputError("a profile needs either points or a file.")
        if self.points is not None:
            times_ps = [time_ps for time_ps, _ in self.parsed_points]
            if len(times_ps) < 2 or times_ps != sorted(set(times_ps)):
                raise InputError("points must be at least two, in the order of their times.")
        return self

    @property
    def profile(self) -> "Profile":
        from cyclebed.inputs.traffic import read_profile  # pandas is slow to import

        return read_profile(Path(self.file or ""), values=self.values, **self.reading)

    @property
    def is_concurrent(self) -> bool:
        return (self.profile.kind if self.values == "auto" else self.values) == "concurrent"

    @property
    def parsed_points(self) -> list[tuple[int, float]]:
        """Each time, with its value: a second, if it is a rate."""
        if any(len(point) != 2 for point in self.points or ()):
            raise InputError('each point is a time and a value, like ["1 h", "500/s"].')
        unit = RATE if self.values == "rate" else NUMBER
        return [
            (ticks(str(time)) if time else 0, unit.parse(value) if value else 0)
            for time, value in self.points or ()
        ]

    def scaled(self, factor: float) -> dict[str, Any]:
        return {"scale": self.scale * factor}


class After(_Arrivals):
    """Requests come as those of another workload complete."""

    kind: Literal["after"]
    workload: str
    fan_out: Amount = 1
    delay: Time = "0 s"
    join: bool | None = None

    @property
    def ends(self) -> bool:
        return True


Kind = Open | Bursty | Closed | Replayed | Profiled | After
ArrivalsTable = Annotated[Kind, Field(discriminator="kind")]
