"""The building blocks of scenario tables.

Quantities are checked but kept as the user wrote them, so a saved scenario reads as its source did.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from cyclebed.devices import catalog, figures
from cyclebed.sim import units
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Slo

_STATISTIC = re.compile(r"mean|max|p(\d{1,2}(\.\d+)?)")
_SHARES = ("rejected", "failed", "lost")
_USUAL_SHARE = 0.001


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def written_as(read: Callable[[object], object]) -> BeforeValidator:
    def check(written: object) -> object:
        read(written)
        return written

    return BeforeValidator(check)


def _whole(written: object) -> object:
    if isinstance(written, dict):
        raise InputError("this takes one whole number. A distribution is not supported here.")
    return int(written) if isinstance(written, float) and written.is_integer() else written


def _time(written: object) -> object:
    return "0 s" if written in (0, "0") else written  # nothing is the same in any unit


def _flat(written: object) -> object:
    # TOML reads p99.9 as a table in a table.
    return dict(catalog.flatten(written)) if isinstance(written, dict) else written


def _size(written: object) -> object:
    return "0 B" if written in (0, "0") else written


def _number_list(written: object) -> object:
    listed = written if isinstance(written, list) else [written]
    return ",".join(map(str, listed)) if all(type(n) is int for n in listed) else written


def _file(written: object, info: ValidationInfo) -> object:
    is_path = isinstance(written, str | Path)
    return str((folder(info) / Path(str(written)).expanduser()).absolute()) if is_path else written


def numbers(written: str | None, total: int, noun: str) -> list[int]:
    """The cores or devices that a `Numbers` picks: all, if it was left out."""
    return list(range(total)) if written is None else units.parse_numbers(written, total, noun)


def folder(info: ValidationInfo) -> Path:
    """What relative paths start from."""
    context: dict[str, Any] = info.context or {}
    return Path(context.get("folder", ""))


Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Time = Annotated[str, written_as(units.TIME.parse), BeforeValidator(_time)]
PositiveTime = Annotated[str, written_as(figures.positive(units.TIME))]
Rate = Annotated[str, written_as(figures.positive(units.RATE))]
Price = Annotated[str, written_as(units.PRICE.parse)]
Size = Annotated[str, written_as(units.SIZE.parse), BeforeValidator(_size)]
Share = Annotated[str | float, written_as(figures.share)]
Numbers = Annotated[str, BeforeValidator(_number_list)]
File = Annotated[str, BeforeValidator(_file)]


class WorkloadTable(Table):
    MEASURES: ClassVar[tuple[str, ...]] = ("",)
    """What an SLO can bound, as it is written before a statistic. Latency has no name there."""

    kind: str
    on: str | None = None
    """The machine group. It may be left out when there is only one."""
    slo: Annotated[dict[str, str | int | float], BeforeValidator(_flat)] = Field(
        default_factory=dict
    )

    @field_validator("slo")
    @classmethod
    def _known_bounds(cls, slo: dict[str, str | int | float]) -> dict[str, str | int | float]:
        slo = {"rejected" if name == "dropped" else name: bound for name, bound in slo.items()}
        for name, bound in slo.items():
            measure, _, statistic = name.rpartition("_")
            try:
                if name in _SHARES and units.NUMBER.parse(bound) >= 1:
                    raise InputError(f'{bound!r} is all of them. Write a share, like "1%".')
                if measure in cls.MEASURES and _STATISTIC.fullmatch(statistic):
                    figures.positive_time(bound)
                    continue
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            if name not in (*_SHARES, "since"):
                examples = ", ".join(f"{each}_p99".lstrip("_") for each in cls.MEASURES)
                raise InputError(
                    f"{name!r} is no bound on this kind of workload. Use {examples} or the like "
                    '(mean, max, p50, p99.9), or a share such as rejected = "1%".'
                )
        return slo

    @property
    def ends_by_itself(self) -> bool:
        return True

    @property
    def objective(self) -> Slo:
        shares = {k: units.NUMBER.parse(bound) for k, bound in self.slo.items() if k in _SHARES}
        if self.slo and "lost" not in shares:
            unbounded = ("rejected", "failed") if shares else ("lost",)
            shares = dict.fromkeys(unbounded, _USUAL_SHARE) | shares
        times = {k: units.ticks(v) for k, v in self.slo.items() if k not in (*_SHARES, "since")}
        return Slo(times, shares)

    def scaled(self, factor: float) -> dict[str, Any]:
        """The keys to change for that many times the load."""
        return {}
