"""The building blocks of scenario tables.

Quantities are checked but kept as the user wrote them, so a saved scenario reads as its source did.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from cyclebed.devices import catalog, figures
from cyclebed.sim import units
from cyclebed.sim.errors import InputError

STATISTIC = re.compile(r"mean|max|p(\d{1,2}(\.\d+)?)")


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


def _slo(written: object) -> object:
    if not isinstance(written, dict):
        return written
    bounds = dict(catalog.flatten(written))  # TOML reads p99.9 as a table in a table
    for name in bounds:
        if not STATISTIC.fullmatch(name):
            raise InputError(
                f"{name!r} is not a latency statistic. Use mean, max, p50, p99, p99.9..."
            )
    return bounds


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
Time = Annotated[str, written_as(units.TIME.parse), BeforeValidator(_time)]
PositiveTime = Annotated[str, written_as(figures.positive(units.TIME))]
Rate = Annotated[str, written_as(figures.positive(units.RATE))]
Price = Annotated[str, written_as(units.PRICE.parse)]
Size = Annotated[str, written_as(units.SIZE.parse), BeforeValidator(_size)]
Share = Annotated[str | float, written_as(figures.share)]
Numbers = Annotated[str, BeforeValidator(_number_list)]
File = Annotated[str, BeforeValidator(_file)]
Slo = Annotated[dict[str, PositiveTime], BeforeValidator(_slo)]


class WorkloadTable(Table):
    kind: str
    on: str | None = None
    """The machine group. It may be left out when there is only one."""
    slo: Slo = Field(default_factory=dict)

    @property
    def ends_by_itself(self) -> bool:
        return True

    @property
    def slo_ps(self) -> dict[str, int]:
        return {name: units.ticks(bound) for name, bound in self.slo.items()}
