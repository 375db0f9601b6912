"""The tables of a result, as columns from which both DataFrames and CSV files are made."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.reports import digits
from cyclebed.reports.metrics.requests import Requests
from cyclebed.reports.summary import Table
from cyclebed.sim.requests import Status
from cyclebed.sim.text import printable
from cyclebed.sim.units import MS, SECOND

if TYPE_CHECKING:
    import pandas as pd

Columns = dict[str, NDArray[Any]]

_REQUEST_COLUMNS = (
    "workload", "id", "machine", "arrival_s", "start_s", "end_s", "status", "latency_ms",
)  # fmt: skip
_ROWS_AT_A_TIME = 5_000
_FORMULA = re.compile(r"(?![+-][\d.]+$)\s*[=+\-@]")
_NEEDS_QUOTES = re.compile('[,"\n]')
_STATUS_NAMES = np.array([status.name.lower() for status in Status], dtype=object)


def requests(replications: Sequence[Sequence[Columns]]) -> Columns:
    many = len(replications) > 1
    parts = [
        each | ({"replication": np.full(len(each["id"]), index)} if many else {})
        for index, workloads in enumerate(replications)
        for each in workloads
    ]
    names = dict.fromkeys([*_REQUEST_COLUMNS, *(name for part in parts for name in part)])
    return {
        name: np.concatenate(
            [part.get(name, np.full(len(part["id"]), np.nan)) for part in parts] or [np.empty(0)]
        )
        for name in names
    }


def utilization(resources: Mapping[str, Table]) -> Columns:
    return {
        "resource": np.array(list(resources), dtype=object),
        "kind": np.array([entry["kind"] for entry in resources.values()], dtype=object),
        "utilization": np.array([entry["utilization"] for entry in resources.values()]),
        "reserved": np.array([entry.get("reserved", np.nan) for entry in resources.values()]),
    }


def operators(rows: Sequence[Table]) -> Columns:
    columns = {
        name: np.array([row[name] for row in rows], dtype=object)
        for name in ("name", "kind", "bound")
    }
    columns |= {
        name: np.array([row[name] for row in rows]) for name in ("time_ms", "macs", "traffic_bytes")
    }
    for unit in rows[0]["busy_ms"] if rows else ():
        columns[f"{unit}_ms"] = np.array([row["busy_ms"][unit] for row in rows])
    return columns


def frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd  # slow to import

    return pd.DataFrame(columns)


def to_csv(columns: Columns) -> str:
    lines = [",".join(map(_cell, columns))]
    for start in range(0, len(next(iter(columns.values()))), _ROWS_AT_A_TIME):
        parts = [column[start : start + _ROWS_AT_A_TIME] for column in columns.values()]
        lines.append("\n".join(map(",".join, zip(*_texts(parts), strict=True))))
    return "\n".join([*lines, ""])


def to_json(summary: Table) -> str:
    return json.dumps(summary, indent=1, allow_nan=False, default=str) + "\n"


def to_compact_json(data: Table) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False) + "\n"


def rows(each: Requests) -> Columns:
    rows = each.rows[each.measured]
    values = (
        np.full(len(rows), each.name, dtype=object),
        rows.id,
        rows.machine,
        rows.arrival_ps / SECOND,
        rows.marks_ps[:, 0] / SECOND,
        rows.marks_ps[:, -1] / SECOND,
        _STATUS_NAMES[rows.status],
        rows.latency_ps / MS,
    )
    columns: Columns = dict(zip(_REQUEST_COLUMNS, values, strict=True))
    columns |= {
        f"{name}_ms": ps / MS for name, ps in zip(rows.stages, rows.stage_ps.T, strict=True)
    }
    columns |= {f"{name}_ms": measure(rows) / MS for name, measure in each.measures.items()}
    return (
        columns | rows.columns | {"reason": rows.reason, "one_in": np.full(len(rows), each.one_in)}
    )


def _texts(columns: Sequence[NDArray[Any]]) -> Iterator[list[str]]:
    """The cells of each column. Those of neighbouring columns of numbers come already joined."""
    numbers = []
    for column in columns:
        if words := digits.spelt(column):
            numbers.append(words)
            continue
        if numbers:
            yield digits.lines(numbers)
            numbers = []
        yield _cells(column)
    if numbers:
        yield digits.lines(numbers)


def _cells(column: NDArray[Any]) -> list[str]:
    if column.dtype.kind == "f":  # a batch's requests share most of their times
        values, places = np.unique(column, return_inverse=True)
        texts = ["" if value != value else repr(value) for value in values.tolist()]
        return list(np.array(texts, dtype=object)[places])
    cells = column.tolist()
    are_names = set(map(type, cells)) == {str}
    return list(map({x: _cell(x) for x in set(cells)}.__getitem__ if are_names else _cell, cells))


def _cell(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        text = printable(f"'{value}" if _FORMULA.match(value) else value)
    else:
        text = "" if value is None or value != value else str(value)  # NaN is not itself
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
