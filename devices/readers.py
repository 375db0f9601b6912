"""Readers of a machine's figures. Each checks one as it is written, and gives its value."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from cyclebed.inputs.spelling import spelt
from cyclebed.sim import units
from cyclebed.sim.errors import InputError, suggest

Reader = Callable[[object], Any]
"""Turns a figure as written into its value, or raises InputError."""


def positive(dimension: units.Dimension) -> Reader:
    def read(written: object) -> float:
        value = dimension.parse(written)
        if value == 0:
            raise InputError(f"{written!r} must be more than 0.")
        return value

    return read


def _within(read: Reader, least: float, most: float) -> Reader:
    """The range is far wider than any hardware's. Outside it, times overflow or sizes vanish."""

    def bounded(written: object) -> Any:
        if not least <= (value := read(written)) <= most:
            too = "small" if value < least else "large"
            raise InputError(f"{written!r} is too {too} for any hardware. Check its unit.")
        return value

    return bounded


def count(written: object) -> int:
    value = units.NUMBER.parse(written)
    if value < 1 or not value.is_integer():
        raise InputError(f"{written!r} must be a whole number of at least 1.")
    if value >= 2**31:
        raise InputError(f"{written!r} is too large for any hardware.")
    return int(value)


def count_or_none(written: object) -> int:
    return 0 if written == 0 else count(written)


def share(written: object) -> float:
    value = units.NUMBER.parse(written)
    if not 0 < value <= 1:
        raise InputError(f"{written!r} must be more than 0 and at most 1.")
    if value < 1e-9:
        raise InputError(f"{written!r} is too small a share.")
    return value


def flag(written: object) -> bool:
    if not isinstance(written, bool):
        raise InputError(f"{written!r} must be true or false.")
    return written


def choice(*choices: str) -> Reader:
    def read(written: object) -> object:
        if (written := spelt(written, choices)) not in choices:
            raise InputError(f"there is no choice {written!r}.{suggest(str(written), choices)}")
        return written

    return read


def names(written: object) -> tuple[str, ...]:
    if not isinstance(written, list) or not all(isinstance(name, str) for name in written):
        raise InputError(f'{written!r} must be a list of names, like ["a", "b"].')
    return tuple(written)


def counts(written: object) -> tuple[int, ...]:
    if not isinstance(written, list):
        raise InputError(f"{written!r} must be a list of whole numbers, like [1, 2, 8].")
    return tuple(map(count, written))


def curve(written: object) -> list[tuple[float, float]]:
    """Shares by size, such as [["64 B", 0.03], ["4 KiB", 0.97]]."""
    pairs = written if isinstance(written, list) else []
    if not pairs or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise InputError(f'{written!r} must be a list of [size, share], like [["64 B", 0.03]].')
    points = [(size(pair[0]), share(pair[1])) for pair in pairs]
    if any(a[0] >= b[0] for a, b in pairwise(points)):
        raise InputError(f"{written!r} must have its sizes in rising order.")
    return points


text: Reader = str
time = _within(units.TIME.parse, 0, 2**62)
cycles = _within(units.CYCLES.parse, 0, 1e12)
price: Reader = units.PRICE.parse
positive_time = _within(positive(units.TIME), 1, 2**62)
size = _within(positive(units.SIZE), 1, 2**62)
size_or_none = _within(units.SIZE.parse, 0, 2**62)
bandwidth = _within(positive(units.BANDWIDTH), 1e3, 1e24)
frequency = _within(positive(units.FREQUENCY), 1e3, 1e18)
factor = _within(positive(units.NUMBER), 1e-9, 1e12)
