"""Quantities as people write them. Time becomes whole picoseconds, the simulator's tick."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from cyclebed.sim.errors import InputError

NS, US, MS, SECOND = 10**3, 10**6, 10**9, 10**12

_QUANTITY = re.compile(
    r"([-+]?(?:[0-9](?:[0-9_.,]|[ '\u2019](?=[0-9])){0,60}|[.,][0-9]{1,30}))"
    r"([eE][-+]?[0-9]{1,2})? ?(.*)"
)
# A point is a decimal point unless there are several, or a comma follows it.
_PLAIN = re.compile(r"(?P<whole>[0-9_]*)(?:[.,](?P<part>[0-9]*))?")
_GROUPED = re.compile(
    r"(?P<whole>[1-9][0-9]{0,2}(?P<mark>[ '\u2019,.])[0-9]{3}(?:(?P=mark)[0-9]{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<part>[0-9]+))?"
)
_EITHER_WAY = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?")


@dataclass(frozen=True, slots=True, eq=False)
class Dimension:
    """A kind of quantity, and what each of its units is worth."""

    name: str
    example: str
    units: Mapping[str, int | Fraction]
    doubtful: str = "(?!)"
    """A pattern of the units that another letter case would give another meaning."""
    why_case_matters: str = ""

    def parse(self, value: object) -> float:
        """The value in base units. Anything but a number of at least 0 with a unit is refused."""
        return float(self.exact(value))

    def exact(self, value: object) -> Fraction:
        return _read(self, self._scalar(value))[0]

    def spell(self, value: object) -> str:
        """The same quantity in canonical spelling: "1,5ms" is "1.5 ms"."""
        return _read(self, self._scalar(value))[1]

    def schema(self) -> dict[str, object]:
        """A JSON Schema for a number and one of the units."""
        tails: dict[str, list[str]] = {}
        for unit in self.units:
            head, slash, tail = unit.partition("/")
            tails.setdefault(re.escape(head) + slash, []).append(tail)
        heads: dict[str, list[str]] = {}
        for head, each in tails.items():
            heads.setdefault("|".join(each), []).append(head)
        units = "|".join(f"({'|'.join(each)})({tail})" for tail, each in heads.items())
        units = units.replace("()", "").replace("/", r"\s*(/|per)\s*")
        units = re.sub(r"\bus\b", "[uµμ]s", units)
        number = r"\s*\$?\s*[0-9.][0-9\s.,_']*([eE][-+]?[0-9]+)?\s*"
        return {"type": "string", "pattern": rf"^{number}({units})\s*$", "examples": [self.example]}

    def _scalar(self, value: object) -> str | float:
        if not isinstance(value, str | int | float):
            raise self._foreign(value)
        return value

    def _worth(self, value: object, unit: str) -> int | Fraction:
        if unit in self.units:
            return self.units[unit]
        alike = {name: worth for name, worth in self.units.items() if name.lower() == unit.lower()}
        if len(set(alike.values())) == 1 and not re.fullmatch(self.doubtful, unit):
            return next(iter(alike.values()))
        if alike:
            raise InputError(
                f"{value!r} is ambiguous: {self.why_case_matters}. Write {' or '.join(alike)}."
            )
        if re.fullmatch("(.*/)?m", unit) and f"{unit}in" in self.units:
            raise InputError(f"{value!r} is ambiguous. Write {unit}in or {unit}s.")
        raise self._foreign(value)

    def _foreign(self, value: object) -> InputError:
        return InputError(f'{value!r:.80} is not a {self.name}. Write it like "{self.example}".')


@lru_cache(maxsize=4096, typed=True)  # a plan reads the same few again and again
def _read(dimension: Dimension, value: str | float) -> tuple[Fraction, str]:
    text = " ".join(str(value).split())  # no-break spaces too
    if "USD/h" in dimension.units:
        text = re.sub(r"^(US)?\$ ?|^USD ?", "", text)
    if not (match := _QUANTITY.fullmatch(text)):
        raise dimension._foreign(value)
    number = _with_a_point(value, match[1].lstrip("+-")) + (match[2] or "").lower()
    if text.startswith("-") and Fraction(number):
        raise InputError(f"{value!r} is negative, which a {dimension.name} cannot be.")
    unit = re.sub(r"(?i)\bper ", "/", match[3]).replace(" ", "").replace("µ", "u").replace("μ", "u")
    if not unit and "" not in dimension.units:
        example_unit = dimension.example.lstrip("0123456789.")
        raise InputError(f'{value!r} has no unit. Write it like "{number}{example_unit}".')
    worth = dimension._worth(value, unit)
    usual = min((name for name, each in dimension.units.items() if each == worth), key=len)
    space = " " if " " in dimension.example and usual else ""
    return Fraction(number) * worth, f"{number}{space}{usual}"


def _with_a_point(value: object, digits: str) -> str:
    """The number with a decimal point, if it needs one, and nothing between its thousands."""
    if _EITHER_WAY.fullmatch(digits):
        raise InputError(
            f"{value!r} is ambiguous: its comma may mark thousands or decimals. Write "
            f"{digits.replace(',', '')} or {digits.replace(',', '.')}."
        )
    if not (match := _PLAIN.fullmatch(digits) or _GROUPED.fullmatch(digits)):
        raise InputError(f"{value!r} has stray separators. Write the number like 1500 or 1.5.")
    whole = re.sub("[^0-9]", "", match["whole"]) or "0"
    return f"{whole}.{match['part']}" if match["part"] else whole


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
    for prefix, worth in _PREFIXES.items()
    for bit in ("b", "bit")
}
_BITS_OR_BYTES = "B is bytes and b is bits"

TIME = Dimension("time", "5 ms", _TICKS)
"""In picoseconds."""
SIZE = Dimension("size", "24 GiB", _BYTES, "[KMGT]i?b", _BITS_OR_BYTES)
"""In bytes."""
BANDWIDTH = Dimension(
    "bandwidth",
    "25 GB/s",
    {f"{unit}{per}": worth for unit, worth in (_BYTES | _BITS).items() for per in ("/s", "ps")},
    why_case_matters=_BITS_OR_BYTES,
)
"""In bytes a second. `Gb/s` is bits."""
FREQUENCY = Dimension("frequency", "2.8 GHz", {f"{p}Hz": worth for p, worth in _DECIMAL.items()})
"""In hertz."""
RATE = Dimension(
    "rate",
    "100/s",
    {
        f"{prefix}{what}/{unit}": Fraction(_DECIMAL[prefix] * SECOND, ticks)
        for unit, ticks in ({"s": SECOND} | _TICKS).items()  # so that k/s is usual, and not /ms
        for prefix in ("", "k", "K", "M")
        for what in ("", "req", "requests")
    }
    | _spelt(1, "Hz rps qps"),
    doubtful="m.*",
    why_case_matters="M is a million and m a thousandth",
)
"""In events a second."""
HOURS_IN_A_MONTH = 730
PRICE = Dimension(
    "price",
    "0.76/h",
    {
        f"{usd}/{unit}": Fraction(_TICKS["h"], ticks)
        for usd in ("", "USD", "$")
        for unit, ticks in (_TICKS | {"month": HOURS_IN_A_MONTH * _TICKS["h"]}).items()
    },
)
"""Per hour."""
CYCLES = Dimension("number of cycles", "64 cycles", {"cycles": 1, "cycle": 1, "": 1})
NUMBER = Dimension("number", "16", {"": 1, "%": Fraction(1, 100)})
WITH_UNITS = (TIME, SIZE, BANDWIDTH, FREQUENCY, RATE, PRICE)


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


def format_span(time_ps: float) -> str:
    """A long time, in the units that people give to a log."""
    for unit in ("days", "h", "min"):
        if time_ps >= (1 if unit == "min" else 2) * _TICKS[unit]:
            return f"{time_ps / _TICKS[unit]:,.1f} {unit}".replace(".0 ", " ")
    return format_time(time_ps)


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
