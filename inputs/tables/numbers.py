"""Numbers with a decimal point or comma, and with or without marks between the thousands."""

import math
import re
from collections.abc import Iterable

from cyclebed.sim.errors import InputError

_AMBIGUOUS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
OTHER_MARK = {".": ",", ",": "."}


def _notation(decimal: str) -> re.Pattern[str]:
    # One mark throughout, or 1 234,567 would be over a million. India groups in twos.
    grouped = rf"[1-9]\d{{0,2}}([{OTHER_MARK[decimal]} '])(?:\d{{2,3}}\1)*\d{{3}}"
    unsigned = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:{unsigned})(?:[eE][-+]?\d{{1,3}})?", re.ASCII)


_NOTATIONS = {decimal: _notation(decimal) for decimal in ".,"}
_FULL_WIDTH = {0xFEE0 + code: code for code in b"0123456789+-.,"}
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2009\u2019\u2212", "   '-") | _FULL_WIDTH


def parse_number(text: str, decimal_mark: str | None = None) -> float | None:
    """The number in `text`, or None. Without `decimal_mark`, one such as 1,234 is refused."""
    if decimal_mark is None and is_ambiguous(text):
        raise InputError(describe_ambiguity(text))
    number = float(plain_number(text, decimal_mark or "."))
    return number if math.isfinite(number) else None


def plain_number(text: str, decimal_mark: str) -> str:
    """The number as Python writes it, or "nan". `decimal_mark` counts only where both would do."""
    text = text.strip().translate(_TYPOGRAPHY)
    for mark in (decimal_mark, OTHER_MARK[decimal_mark]):
        if _NOTATIONS[mark].fullmatch(text):
            return re.sub(f"[{OTHER_MARK[mark]} ']", "", text).replace(",", ".")
    return "nan"


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove: 0,5 and 1.234.567 both prove the comma."""
    proven = set()
    for cell in cells:
        if "." in cell or "," in cell:
            text = cell.strip().translate(_TYPOGRAPHY)
            fitting = [mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(text)]
            if len(fitting) == 1:
                proven.add(fitting[0])
    return proven


def is_ambiguous(text: str) -> bool:
    """Whether it is like 1,234 or 1.234: about one in some countries, a thousand in others."""
    return bool(_AMBIGUOUS.fullmatch(text.strip().translate(_TYPOGRAPHY)))


def describe_ambiguity(text: str) -> str:
    text = text.strip()
    whole, decimal = re.sub("[.,]", "", text), text.replace(",", ".")
    return (
        f"{text!r} could be {whole} or have three decimals. Write {whole} or {decimal}0, "
        "or save the file without thousands separators and with another number of decimals."
    )
