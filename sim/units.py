"""Quantities as people write them. Time becomes whole picoseconds, the simulator's tick."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from cyclebed.sim.errors import InputError

NS, US, MS, SECOND = 10**3, 10**6, 10**9, 10**12

_QUANTITY = re.compile(
    r"([-+]?(?:\d[\d_]{0,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*(.*)"
)
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?")


@dataclass(frozen=True, slots=True)
class Dimension:
    """A kind of quantity, and what each of its units is worth."""

    name: str
    example: str
    units: Mapping[str, int | Fraction]
    case_matters: bool = False

    def parse(self, value: object) -> float:
        """The value in base units. Anything but a number of at least 0 with a unit is refused."""
        return float(self.exact(value))

    def exact(self, value: object) -> Fraction:
        text = str(value).strip().removeprefix("$")
        match = _QUANTITY.fullmatch(text) if isinstance(value, str | int | float) else None
        if match is None:
            raise InputError(f'{value!r} is not a {self.name}. Write it like "{self.example}".')
        number = Fraction(match[1].replace("_", ""))
        if number < 0:
            raise InputError(f"{value!r} is negative, which a {self.name} cannot be.")
        unit = re.sub(r"\s", "", match[2]).replace("µ", "u").replace("μ", "u")
        if not unit and "" not in self.units:
            example_unit = self.example.lstrip("0123456789.")
            raise InputError(f'{value!r} has no unit. Write it like "{match[1]}{example_unit}".')
        return number * self._worth(value, unit)

    def _worth(self, value: object, unit: str) -> int | Fraction:
        if unit in self.units:
            return self.units[unit]
        alike = {name: worth for name, worth in self.units.items() if name.lower() == unit.lower()}
        if len(set(alike.values())) == 1 and not self.case_matters:
            return next(iter(alike.values()))
        if alike:
            raise InputError(f"{value!r} is ambiguous. Write {' or '.join(alike)}.")
        if unit.startswith(","):
            raise InputError(f"{value!r} has a comma. Use a decimal point, and no separators.")
        raise InputError(f'{value!r} is not a {self.name}. Write it like "{self.example}".')


def _spelt(worth: int, names: str) -> dict[str, int]:
    return dict.fromkeys(names.split(), worth)


_TICKS = (
    {"ps": 1, "ns": NS}
    | _spelt(US, "us usec microsecond microseconds")
    | _spelt(MS, "ms msec millisecond milliseconds")
    | _spelt(SECOND, "s sec secs second seconds")
    | _spelt(60 * SECOND, "min mins minute minutes")
    | _spelt(3600 * SECOND, "h hr hrs hour hours")
    | _spelt(86400 * SECOND, "d day days")
)
_DECIMAL = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_PREFIXES = _DECIMAL | {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_BYTES = {f"{prefix}B": worth for prefix, worth in _PREFIXES.items()} | _spelt(1, "byte bytes")
_BITS = {
    f"{prefix}{bit}": Fraction(worth, 8)
    for prefix, worth in _DECIMAL.items()
    for bit in ("b", "bit")
}

TIME = Dimension("time", "5 ms", _TICKS)
"""In picoseconds."""
SIZE = Dimension("size", "24 GiB", _BYTES)
"""In bytes."""
BANDWIDTH = Dimension(
    "bandwidth",
    "25 GB/s",
    {f"{unit}{per}": worth for unit, worth in (_BYTES | _BITS).items() for per in ("/s", "ps")},
    case_matters=True,
)
"""In bytes a second. `Gb/s` is bits."""
FREQUENCY = Dimension("frequency", "2.8 GHz", {f"{p}Hz": worth for p, worth in _DECIMAL.items()})
"""In hertz."""
RATE = Dimension(
    "rate",
    "100/s",
    {
        f"{prefix}{what}/{unit}": Fraction(_DECIMAL[prefix] * SECOND, ticks)
        for prefix in ("", "k", "K", "M")
        for what in ("", "req", "requests")
        for unit, ticks in _TICKS.items()
    }
    | _spelt(1, "Hz rps qps"),
    case_matters=True,
)
"""In events a second."""
PRICE = Dimension(
    "price",
    "0.76/h",
    {f"{usd}/{u}": Fraction(_TICKS["h"], t) for usd in ("", "USD") for u, t in _TICKS.items()},
)
"""Per hour."""
CYCLES = Dimension("number of cycles", "64 cycles", {"cycles": 1, "cycle": 1, "": 1})
NUMBER = Dimension("number", "16", {"": 1, "%": Fraction(1, 100)})


def ticks(duration: str | float) -> int:
    """Picoseconds in a time with a unit, or in a bare number of seconds."""
    if isinstance(duration, str):
        return round(TIME.exact(duration))
    if not 0 <= duration < math.inf:
        raise InputError(f"{duration!r} is not a time: it must be finite and at least 0.")
    return round(float(duration) * SECOND)


def parse_numbers(text: str, total: int, noun: str) -> list[int]:
    """The numbers in "3", "0-2" or "0,2,4-7", of cores or devices of which there are `total`."""
    numbers: dict[int, None] = {}
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(f'{text!r} is not a {noun}, a range like "0-2" or a list like "3,4".')
        first, last = int(match[1]), int(match[2] or match[1])
        if last >= total:
            raise InputError(f"There is no {noun} {last}: they run from 0 to {total - 1}.")
        numbers |= dict.fromkeys(range(first, last + 1))
    return list(numbers)


def format_time(time_ps: float) -> str:
    if time_ps >= _TICKS["h"]:
        return f"{significant(time_ps / _TICKS['h'])} h"
    for unit in ("s", "ms", "us", "ns"):
        if time_ps >= _TICKS[unit]:
            return f"{significant(time_ps / _TICKS[unit])} {unit}"
    return f"{time_ps:.0f} ps" if time_ps else "0 s"


def format_size(size_bytes: float) -> str:
    for unit in ("TiB", "GiB", "MiB", "KiB"):
        if size_bytes >= _BYTES[unit]:
            return f"{significant(size_bytes / _BYTES[unit])} {unit}"
    return f"{size_bytes:.0f} B"


def format_count(count: float) -> str:
    for prefix in "TGMk":
        if count >= _DECIMAL[prefix]:
            return f"{significant(count / _DECIMAL[prefix])} {prefix}"
    return f"{count:.0f}"


def significant(number: float) -> str:
    """Three significant digits, or all whole digits, and never an exponent."""
    if abs(number) >= 100 or not number:
        return f"{number:,.0f}"
    text = f"{number:.{2 - math.floor(math.log10(abs(number)))}f}"
    return text.rstrip("0").rstrip(".")
