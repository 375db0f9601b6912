"""The tables of a result, as columns from which both DataFrames and CSV files are made."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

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
_ROWS_AT_A_TIME = 20_000
_FORMULA = re.compile(r"(?![+-][\d.]+$)\s*[=+\-@]")
_STATUS_NAMES = np.array([status.name.lower() for status in Status], dtype=object)


def requests(replications: Sequence[Sequence[Requests]]) -> Columns:
    many = len(replications) > 1
    parts = [
        _requests(each) | ({"replication": np.full(each.measured.sum(), index)} if many else {})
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
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_as_text, columns))
    for start in range(0, len(next(iter(columns.values()))), _ROWS_AT_A_TIME):
        parts = (column[start : start + _ROWS_AT_A_TIME] for column in columns.values())
        writer.writerows(zip(*map(_cells, parts), strict=True))
    return text.getvalue()


def to_json(summary: Table) -> str:
    return json.dumps(summary, indent=1, allow_nan=False, default=str) + "\n"


def to_compact_json(data: Table) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False) + "\n"


def _requests(each: Requests) -> Columns:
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


def _cells(column: NDArray[Any]) -> list[Any]:
    if column.dtype.kind == "f":
        # Writing floats is most of the cost of a table, and a batch's requests share most of them.
        values, places = np.unique(column, return_inverse=True)
        texts = ["" if value != value else repr(value) for value in values.tolist()]
        return list(np.array(texts, dtype=object)[places])
    cells: list[Any] = column.tolist()
    if column.dtype.kind in "iub":
        return cells
    safe = {cell: _as_text(cell) for cell in {cell for cell in cells if isinstance(cell, str)}}
    # NaN is not itself.
    return [safe[x] if isinstance(x, str) else "" if x != x else x for x in cells]


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return "'" * bool(_FORMULA.match(cell)) + printable(cell)
