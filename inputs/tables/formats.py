"""The kinds of file that hold a table. The content tells which it is, and not the name."""

import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from cyclebed.inputs.files import decoded, opened, read_start
from cyclebed.inputs.tables import exports
from cyclebed.inputs.tables.delimited import HEAD_CHARACTERS, OpenText, delimited
from cyclebed.inputs.tables.table import CHUNK_CELLS, Known, Table, fold
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError

_HARMLESS_BYTES = 8 * 10**6  # however small the file that unpacks to them
_CHUNK_LINES = 5000
# Numbers stay text, as in any other table, so that no digit of a time is lost.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def open_table(path: Path, is_known: Known) -> Table:
    start = read_start(path)
    if start.startswith(b"PAR1\x15"):
        frame = _through_pandas(path, "a Parquet file", pd.read_parquet)
        return _held(path, frame.reset_index(drop=isinstance(frame.index, pd.RangeIndex)), is_known)
    if start.startswith(b"PK\3\4"):
        return _sheet(path, is_known)
    if start.startswith((b"\xd0\xcf\x11\xe0", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        raise InputError(f"{path}: this is an old workbook, or packed without gzip. Save as CSV.")
    text = partial(_text, path)
    with text() as file:
        head = file.read(HEAD_CHARACTERS)
    if not (content := re.sub(r"(?m)^\s*(#|//|```).*", "", head).strip()):
        raise InputError(f"{path}: the file is empty.")
    if re.match(r"\[\s*\{|\{\s*\n", content) or exports.is_export(content):
        with text() as file:
            return _held(path, exports.frame(path, file.read(), _JSON), is_known)
    if content.startswith("{"):
        return _by_line(path, text, _record, "not a JSON object", is_known)
    if any(map(exports.log_record, content.split("\n")[:50])):
        return _by_line(path, text, exports.log_record, "not a line of an access log", is_known)
    return delimited(path, text, is_known)


@contextmanager
def _text(path: Path) -> Iterator[io.TextIOBase]:
    try:
        with opened(path) as raw:
            file = gzip.GzipFile(fileobj=raw) if _is_gzip(path, raw.peek()) else raw
            head = file.read(HEAD_CHARACTERS)
            if file.read(1):  # the sample must end where a character does
                head = head[: head.rfind(b"\n")]
                head = head[: len(head) // 2 * 2] if b"\0" in head else head
            file.seek(0)
            encoding = decoded(head, path).encoding.replace("utf_8", "utf_8_sig")
            yield io.TextIOWrapper(file, encoding, errors="replace")
    except (EOFError, zlib.error):
        raise InputError(f"{path}: this gzip file is damaged or cut short.") from None


def _is_gzip(path: Path, head: bytes) -> bool:
    """A sample shows a gzip bomb at once, before millions of its rows are parsed."""
    if not head.startswith(b"\x1f\x8b"):
        return False
    times = len(zlib.decompressobj(wbits=31).decompress(head)) / len(head)
    if times * path.stat().st_size > _HARMLESS_BYTES:
        limits.EXPANSION.check(times, f"{path}, unpacked", "If that is right, unpack it first.")
    return True


def _through_pandas(path: Path, kind: str, read: Callable[[Path], Any]) -> Any:
    try:
        return read(path)
    except ImportError:
        raise InputError(f'{path}: to read {kind}, pip install "cyclebed[tables]".') from None
    except Exception as error:  # each engine has errors of its own
        raise InputError(f"{path}: cannot be read as {kind}: {error!s:.200}") from None


def _sheet(path: Path, is_known: Known) -> Table:
    read = partial(pd.read_excel, sheet_name=None, header=None, dtype=object, engine="openpyxl")
    tables = {}
    for name, sheet in _through_pandas(path, "a workbook (.xlsx)", read).items():
        text = partial(io.StringIO, sheet.to_csv(header=False, index=False))
        tables[name] = delimited(path, text, is_known, separators=",")
    filled = {name: x for name, x in tables.items() if any(map(len, x.read(Counter())))} or tables
    likely = [name for name, x in filled.items() if any(map(is_known, x.headers))] or list(filled)
    if len(likely) > 1:
        raise InputError(f"{path}: each of the sheets {likely} has a table. Save one by itself.")
    return tables[likely[0]]


def _held(path: Path, frame: pd.DataFrame, is_known: Known) -> Table:
    def read(_: Counter[str]) -> Iterator[pd.DataFrame]:
        for start in range(0, len(frame), rows := CHUNK_CELLS // (frame.shape[1] or 1)):
            part = frame.iloc[start : start + rows]
            cells = part.astype(object).where(part.notna(), "").to_numpy()
            yield _chunk(cells, range(start + 1, start + len(part) + 1))

    return Table(path, list(map(str, frame.columns)), read, is_known)


def _by_line(
    path: Path, text: OpenText, parse: Callable[[str], dict[str, Any]], fault: str, is_known: Known
) -> Table:
    """Not through `pandas.read_json`, which refuses a whole log for one line that is cut short."""
    with text() as file:
        headers = {fold(key): key for line in islice(file, 1000) for key in parse(line)}
    if not headers:
        raise InputError(f"{path}: this is not JSON Lines, with a whole object on each line.")

    def read(skipped: Counter[str]) -> Iterator[pd.DataFrame]:
        with text() as file:
            lines = ((at, line) for at, line in enumerate(file, start=1) if not line.isspace())
            while batch := list(islice(lines, _CHUNK_LINES)):
                records = {at: record for at, line in batch if (record := parse(line))}
                skipped += Counter({fault: len(batch) - len(records)})
                folded = ({fold(k): v for k, v in each.items()} for each in records.values())
                yield _chunk([[x.get(k, "") for k in headers] for x in folded], list(records))

    return Table(path, list(headers.values()), read, is_known)


def _record(line: str) -> dict[str, Any]:
    with suppress(json.JSONDecodeError, RecursionError):
        if isinstance(record := _JSON.decode(line.strip("\ufeff, \t\n")), dict):
            return record
    return {}


def _chunk(rows: Any, lines: list[int] | range) -> pd.DataFrame:
    def text(value: object) -> str:
        return "" if value is None else str(value.tolist() if hasattr(value, "tolist") else value)

    return pd.DataFrame(
        [[x if type(x) is str else text(x) for x in row] for row in rows], lines, dtype=object
    )
