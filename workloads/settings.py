"""The building blocks of scenario tables.

Quantities keep the user's unit, in canonical spelling, so a saved scenario reads as its source did.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
)

from cyclebed.devices import catalog, readers
from cyclebed.inputs.files import absent, expanded
from cyclebed.sim import limits, units
from cyclebed.sim.errors import InputError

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


def whole_path(written: object, info: ValidationInfo) -> object:
    is_path = isinstance(written, str | Path)
    return str((folder(info) / expanded(str(written))).absolute()) if is_path else written


def present(path: str) -> str:
    if cause := absent(Path(path)):
        raise InputError(cause)
    return path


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
WholePath = Annotated[str, BeforeValidator(whole_path)]
File = Annotated[WholePath, AfterValidator(present)]
DOTTED = BeforeValidator(_flat)
"""Marks a table whose keys are ours and may hold dots."""
