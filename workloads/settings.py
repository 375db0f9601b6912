"""The building blocks of scenario tables.

Quantities keep the user's unit, in canonical spelling, so a saved scenario reads as its source did.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
)

from cyclebed.devices import catalog, readers
from cyclebed.inputs.files import expanded
from cyclebed.sim import limits, units
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.requests import Slo

_STATISTIC = re.compile(r"mean|max|p(\d{1,2}(\.\d+)?)")
_SHARES = ("rejected", "failed", "lost")
_USUAL_SHARE = 0.001
_DAY_PS = 86400 * units.SECOND


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


def written_as(read: Callable[[object], object]) -> BeforeValidator:
    def check(written: object) -> object:
        read(written)
        return written

    return BeforeValidator(check)


def _quantity(dimension: units.Dimension, *, positive: bool = False) -> BeforeValidator:
    def spell(written: object) -> str:
        if not positive and written in (0, "0"):  # nothing is the same in any unit
            written = {units.TIME: "0 s", units.SIZE: "0 B"}.get(dimension, written)
        value = readers.positive(dimension)(written) if positive else dimension.parse(written)
        if dimension is units.TIME and value > limits.DAYS.most * _DAY_PS:
            raise limits.DAYS.error(f"{written!r} is")
        return dimension.spell(written)

    return BeforeValidator(spell)


def _shown(dimension: units.Dimension, *, or_zero: bool = False) -> WithJsonSchema:
    text = dimension.schema()
    return WithJsonSchema({"anyOf": [text, {"enum": [0, "0"]}]} if or_zero else text)


def _share(written: object) -> object:
    readers.share(written)
    return units.NUMBER.spell(written) if isinstance(written, str) else written


def _whole(written: object) -> object:
    if isinstance(written, dict):
        raise InputError("this takes one whole number. A distribution is not supported here.")
    return int(written) if isinstance(written, float) and written.is_integer() else written


def _flat(written: object) -> object:
    # TOML reads p99.9 as a table in a table.
    return dict(catalog.flatten(written)) if isinstance(written, dict) else written


def _number_list(written: object) -> object:
    listed = written if isinstance(written, list) else [written]
    return ",".join(map(str, listed)) if all(type(n) is int for n in listed) else written


def _file(written: object, info: ValidationInfo) -> object:
    is_path = isinstance(written, str | Path)
    return str((folder(info) / expanded(str(written))).absolute()) if is_path else written


def numbers(written: str | None, total: int, noun: str) -> list[int]:
    """The cores or devices that a `Numbers` picks: all, if it was left out."""
    return list(range(total)) if written is None else units.parse_numbers(written, total, noun)


def folder(info: ValidationInfo) -> Path:
    """What relative paths start from."""
    context: dict[str, Any] = info.context or {}
    return Path(context.get("folder", ""))


Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Time = Annotated[str, _quantity(units.TIME), _shown(units.TIME, or_zero=True)]
PositiveTime = Annotated[str, _quantity(units.TIME, positive=True), _shown(units.TIME)]
Rate = Annotated[str, _quantity(units.RATE, positive=True), _shown(units.RATE)]
Price = Annotated[str, _quantity(units.PRICE), _shown(units.PRICE)]
Size = Annotated[str, _quantity(units.SIZE), _shown(units.SIZE, or_zero=True)]
Share = Annotated[str | float, BeforeValidator(_share)]
Numbers = Annotated[
    str,
    BeforeValidator(_number_list),
    WithJsonSchema({"type": ["string", "integer", "array"], "items": {"type": "integer"}}),
]
File = Annotated[str, BeforeValidator(_file)]
DOTTED = BeforeValidator(_flat)
"""Marks a table whose keys are ours and may hold dots."""


class WorkloadTable(Table):
    MEASURES: ClassVar[tuple[str, ...]] = ("",)
    """What an SLO can bound, as it is written before a statistic. Latency has no name there."""

    kind: str
    on: str | None = None
    """The machine group. It may be left out when there is only one."""
    slo: Annotated[dict[str, str | int | float], DOTTED] = Field(default_factory=dict)

    @field_validator("slo")
    @classmethod
    def _known_bounds(cls, slo: dict[str, str | int | float]) -> dict[str, str | int | float]:
        if {"rejected", "dropped"} <= slo.keys():
            raise InputError("rejected and dropped are the same bound. Remove one.")
        slo = {"rejected" if name == "dropped" else name: bound for name, bound in slo.items()}
        faults = []
        for name, bound in slo.items():
            try:
                slo[name] = cls._bound(name, bound)
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError(" ".join(faults))
        return slo

    @classmethod
    def _bound(cls, name: str, bound: str | int | float) -> str | int | float:
        measure, _, statistic = name.rpartition("_")
        try:
            if name in _SHARES:
                if units.NUMBER.parse(bound) >= 1:
                    raise InputError(f'{bound!r} is all of them. Write a share, like "1%".')
                return units.NUMBER.spell(bound) if isinstance(bound, str) else bound
            if measure in cls.MEASURES and _STATISTIC.fullmatch(statistic):
                readers.positive(units.TIME)(bound)
                return units.TIME.spell(bound)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        if name != "since":
            examples = [f"{each}_p99".lstrip("_") for each in cls.MEASURES]
            raise InputError(
                f"{name!r} is no bound on this kind of workload."
                f"{suggest(name, [*examples, *_SHARES, 'since'], list_up_to=0)} Use "
                f"{', '.join(examples)} or the like (mean, max, p50, p99.9), or a share such as "
                'rejected = "1%".'
            )
        return bound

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
