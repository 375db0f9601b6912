"""JSON Lines as a table: an object is a row, and its keys are the headers."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from cyclebed.inputs.tables.lines import stream_lines
from cyclebed.inputs.tables.table import Table, fold
from cyclebed.sim.errors import InputError

_HEAD_LINES = 1000
# Numbers stay text, as in any other table, so that no digit of a time is lost.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


class JsonLines(Table):
    def __init__(self, path: Path, is_known: Callable[[str], bool]) -> None:
        headers: dict[str, str] = {}
        for line in islice(stream_lines(path), _HEAD_LINES):
            for key in _record(line) or ():
                headers.setdefault(fold(key), key)
        if not headers:
            raise InputError(f"{path}: this is not JSON Lines, with a whole object on each line.")
        super().__init__(path, list(headers.values()), is_known, usually_points=True)

    def _rows(
        self, columns: Sequence[int], skipped: Counter[str]
    ) -> Iterator[tuple[int, Sequence[str]]]:
        keys = [self.headers[column] for column in columns]
        for number, line in enumerate(stream_lines(self.path), start=1):
            if line.isspace():
                continue
            if (record := _record(line)) is None:
                skipped["not a JSON object"] += 1
            else:
                yield number, _cells(record, keys)


def _record(line: str) -> dict[str, object] | None:
    try:
        record = _DECODER.decode(line.rstrip().removesuffix(","))
    except (json.JSONDecodeError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _cells(record: dict[str, object], keys: Sequence[str]) -> list[str]:
    try:
        return [_text(record[key]) for key in keys]
    except KeyError:
        folded = {fold(key): value for key, value in record.items()}
        return [_text(folded.get(fold(key))) for key in keys]


def _text(value: object) -> str:
    if isinstance(value, str) and value.isprintable():
        return value
    return "" if value is None else f"<{type(value).__name__}>"
