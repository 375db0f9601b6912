"""Dates as text. pandas reads them, and would guess whatever their form leaves open."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

ORDERS = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}

_UNORDERED = r"^\W*(?:[a-z]+,? )?(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?![-/.\d])"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_PARTS = {
    "order": _UNORDERED,
    "date": rf"{_UNORDERED}|^\W*([a-z]+,? )?0000([-/.]00?[-/.]0|0000t0)"
    rf"|^\W*([a-z]+,? +)?(00?\W*{_MONTH}[a-z]*\W+00|{_MONTH}[a-z]*\W+00?\D.*0000)",
    "clock": r"^\W*00?:00",
    "seconds": r":00:00|[ap]\.?m",
    "zone": r"(:00|t000000).*(z|utc|gmt|[-+]0)",
}
_ISO = re.compile(r"0000-00?-00?([T ]00?:00(:00(\.0+)?)?(Z| ?[-+]00:?00)?)?")
# As logs, Kibana and Go write dates.
_TIDIED = (
    r"[][]|(?<=\d{4})[:_](?=\d\d?:\d\d:)|(?<=\d)_| @|(?:utc|gmt)(?=[-+])|(?<=[-+]\d{4}) [a-z]+$"
)
_DIGITS = str.maketrans("123456789", "0" * 9)


class Form(NamedTuple):
    """The cells that differ only in their digits."""

    rows: NDArray[np.bool_]
    shape: str
    parts: set[str]


def forms(cells: "pd.Series[str]") -> list[Form]:
    """Those of the cells that look like dates or times of day."""
    shapes = np.array("\0".join(cells.tolist()).translate(_DIGITS).split("\0"), object)
    codes, distinct = pd.factorize(shapes[: len(cells)])
    found = (
        (code, shape, {x for x, mark in _PARTS.items() if re.search(mark, shape, re.IGNORECASE)})
        for code, shape in enumerate(distinct)
        if len(shape) <= 80
    )
    return [Form(codes == at, x, parts) for at, x, parts in found if parts & {"date", "clock"}]


def are_dates(cells: "pd.Series[str]", part: str = "") -> bool:
    """Unless they are only strays."""
    count = sum(form.rows.sum() for form in forms(cells) if not part or part in form.parts)
    return bool(3 * count >= max((cells != "").sum(), 1))


def nanoseconds(cells: "pd.Series[str]", among: Sequence[Form], order: str) -> NDArray[np.int64]:
    """Since 1970, and negative for a cell that names no real moment."""

    def ordered(found: re.Match[str]) -> str:
        year, month, day = (found[order.index(part) + 1] for part in "ymd")
        return f"{'20' * (len(year) == 2)}{year}-{month}-{day}" if int(month) <= 12 else "never"

    times_ns = np.full(len(cells), -1)
    for rows, shape, parts in among:
        texts = cells[rows]
        if not _ISO.fullmatch(shape):
            texts = texts.str.replace(f"(?i){_UNORDERED}", ordered, regex=True)
            texts = texts.str.replace(f"(?i){_TIDIED}", " ", regex=True).str.strip()
            texts = texts.str.replace(r"(?i) ?(utc|gmt)$", "Z", regex=True)
            texts = texts if "date" in parts else "2000-01-01 " + texts
        layout = "ISO8601" if _ISO.fullmatch(texts.iloc[0].translate(_DIGITS)) else "mixed"
        times = pd.to_datetime(texts, format=layout, utc=True, errors="coerce").dt.tz_localize(None)
        times = times.where(times.between("1970-01-01", "2200-01-01"))
        times_ns[rows] = times.to_numpy("datetime64[ns]").view(np.int64)
    return times_ns
