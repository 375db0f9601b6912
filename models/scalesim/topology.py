"""Parsing a SCALE-Sim topology CSV, with any common separator, headings or number format."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cyclebed.inputs.files import read_text
from cyclebed.sim.errors import InputError

# A layout has the sizes that follow a layer's name, in order, each with the headings it goes by.
Layout = Mapping[str, str]
GEMM: Layout = {"M": "m", "N": "n", "K": "k"}
CONVOLUTION: Layout = {
    "input height": "(ifmap|input)h(eight)?",
    "input width": "(ifmap|input)w(idth)?",
    "filter height": "(filter|kernel)h(eight)?",
    "filter width": "(filter|kernel)w(idth)?",
    "channels": "(num|in|input)?channels?",
    "filters": "(num)?filters?",
    "stride": "strides?",
}

_LARGEST = 2**31 - 1
# 1.000 is one or a thousand, depending on the country, so three zeros are not accepted.
_WHOLE = re.compile(r"\+?([1-9][0-9]{0,9})(?:[.,](?!000$)0+)?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:([, '])[0-9]{3})+")
# H, <batch> or N/4, but neither a word for a missing value nor a damaged number ("about 224").
_SYMBOL = re.compile(
    r"(?!(n/?a|nan|null|none|inf)$)[<{(\[]?[a-z][a-z_ ]*(?<! )[0-9]?([>})\]]| ?[-+*/].+)?",
    re.IGNORECASE,
)
_SPARSITY = re.compile(r"([0-9]+) ?: ?([0-9]+)")
_RUN_OF_NUMBERS = re.compile(r"([,;\s]+[0-9]+){3}")

_TEMPLATE = "Skipped, because letters stand where sizes should be"
_TOTAL = "Skipped as a total, not a layer"
_COMMENTED = "Counted as a layer, as in SCALE-Sim, although the name starts with #"
_SPARSE = "Sparsity is not applied, and the layer is timed as dense"
_EXTRA = "Extra columns, such as a batch size, are not applied"
_UNKNOWN_HEADER = "The headings are not known, so columns are read in SCALE-Sim's order"
_REORDERED = "Columns are read by their headings, though SCALE-Sim would read them by position"


@dataclass(frozen=True, slots=True)
class Row:
    """A layer: its sizes are in the order of `GEMM` or `CONVOLUTION`."""

    line: int
    name: str
    sizes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class _Columns:
    layout: Layout
    name: int | None
    sizes: tuple[int, ...]

    @classmethod
    def usual(cls, layout: Layout) -> "_Columns":
        return cls(layout, 0, tuple(range(1, len(layout) + 1)))


def read_rows(path: Path) -> tuple[list[Row], list[str]]:
    """A file's layers, at least one and all of one layout, and warnings of what was skipped."""
    lines = _split(path)
    headers = {n: found for n, cells in lines.items() if (found := _header(cells, path, n))}
    columns = next(iter(headers.values()), None) or _Columns.usual(_guess_layout(lines))
    start = min(headers, default=0) or _unknown_header(lines)
    rows: list[Row] = []
    notes: defaultdict[str, list[int]] = defaultdict(list)
    if columns.sizes != _Columns.usual(columns.layout).sizes:
        notes[_REORDERED].append(start)
    elif start and not headers:
        notes[_UNKNOWN_HEADER].append(start)

    for line, cells in lines.items():
        where = f"{path}, line {line}"
        if headers.get(line, columns) != columns:
            raise InputError(f"{where}: a second table starts here. Give it a file of its own.")
        if line in headers or (line <= start and _numbers(cells) < len(GEMM)):
            continue
        name = "" if columns.name is None else _cell(cells, columns.name)
        sizes = [_cell(cells, index).partition(" #")[0] for index in columns.sizes]
        if name.startswith("#") and _numbers(sizes) < len(sizes):
            continue
        if not any(sizes):
            if _RUN_OF_NUMBERS.search(name):
                raise InputError(f"{where}: separate {name!r:.60} as the other rows are.")
        elif name.casefold().rstrip(":") in ("total", "totals", "sum"):
            notes[_TOTAL].append(line)
        elif any(map(_SYMBOL.fullmatch, sizes)):
            notes[_TEMPLATE].append(line)
        else:
            rows.append(Row(line, name, _sizes(sizes, columns.layout, where)))
            for note in _remarks(name, cells, columns):
                notes[note].append(line)

    warnings = [f"{note}: {at_lines(numbers)}." for note, numbers in notes.items()]
    if not rows:
        expected = (
            f"{path}: found no layers. A SCALE-Sim topology has rows of name, {', '.join(GEMM)} "
            f"or of name, {', '.join(CONVOLUTION)}."
        )
        raise InputError(" ".join([expected, *warnings]))
    return rows, warnings


def at_lines(numbers: Sequence[int], *, list_up_to: int = 12) -> str:
    """`line 4`, or `3 rows, on lines 4, 5, 9`."""
    if len(numbers) == 1:
        return f"line {numbers[0]}"
    listed = ", ".join(map(str, numbers[:list_up_to]))
    more = f" and {len(numbers) - list_up_to} more" if len(numbers) > list_up_to else ""
    return f"{len(numbers)} rows, on lines {listed}{more}"


def _split(path: Path) -> dict[int, list[str]]:
    """The cells of each line, cut at whichever separator uncovers the most numbers."""
    text = read_text(path).replace("\ufeff", "")  # joined files have marks in the middle
    tables = [_split_at(separator, text, path) for separator in ",;\t|"]

    def merit(table: Mapping[int, Sequence[str]]) -> tuple[int, int]:
        return sum(_numbers(cells) > 1 for cells in table.values()), sum(map(len, table.values()))

    return max(tables, key=merit)


def _split_at(separator: str, text: str, path: Path) -> dict[int, list[str]]:
    # Line by line, so that a stray quote cannot swallow the layers below it.
    table = {}
    for line, content in enumerate(io.StringIO(text), start=1):
        try:
            cells = next(csv.reader([content], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: not valid CSV ({error}).") from None
        table[line] = [_ungrouped(" ".join(cell.split()), separator) for cell in cells]
    return table


def _ungrouped(cell: str, separator: str) -> str:
    """Remove thousands marks. Between semicolons a comma may be a decimal mark, so it stays."""
    grouped = _GROUPED.fullmatch(cell)
    if not grouped or (separator, grouped[1]) == (";", ","):
        return cell
    return cell.replace(grouped[1], "")


def _header(cells: Sequence[str], path: Path, line: int) -> _Columns | None:
    """The columns of the sizes, if these cells are a header with known headings."""
    if _numbers(cells):
        return None
    headings = [re.sub("[^a-z]", "", cell.casefold()) for cell in cells]
    for layout in (CONVOLUTION, GEMM):
        found = {
            size: [index for index, text in enumerate(headings) if re.fullmatch(pattern, text)]
            for size, pattern in layout.items()
        }
        if len(found.get("input width", ())) == 2 and not found["input height"]:
            found["input height"] = [found["input width"].pop(0)]  # a slip in SCALE-Sim's files
        places = {size: indices[0] for size, indices in found.items() if indices}
        if len(places) == len(layout):
            others = [i for i in range(len(cells)) if i not in places.values()]
            named = [i for i in others if re.fullmatch("l|layer|(layer)?name", headings[i])]
            name = next(iter(named), 0 if 0 in others else None)
            return _Columns(layout, name, tuple(places.values()))
        if len(places) > len(layout) // 2:
            if any(place != 1 + list(layout).index(size) for size, place in places.items()):
                missing = ", ".join(size for size in layout if size not in places)
                raise InputError(
                    f"{path}, line {line}: cannot find the column for {missing}. "
                    f"The columns are name, {', '.join(layout)}."
                )
            return _Columns.usual(layout)
    return None


def _unknown_header(lines: Mapping[int, Sequence[str]]) -> int:
    """The line of an unrecognised header: the first as wide as a layer, if all words. Else 0."""
    for line, cells in lines.items():
        if any(cell.lstrip("+-")[:1].isdigit() for cell in cells[1:]):
            break
        if sum(map(bool, cells)) > len(GEMM):
            return line
    return 0


def _guess_layout(lines: Mapping[int, Sequence[str]]) -> Layout:
    # A matrix product may carry a batch size. Any longer row is, or was meant as, a convolution.
    longest = max((_numbers(cells[1:]) for cells in lines.values()), default=0)
    return CONVOLUTION if longest > len(GEMM) + 1 else GEMM


def _sizes(cells: Sequence[str], layout: Layout, where: str) -> tuple[int, ...]:
    sizes = []
    for size, cell in zip(layout, cells, strict=True):
        if not cell:
            raise InputError(
                f"{where}: there is no value for {size}. A row is name, {', '.join(layout)}."
            )
        whole = _WHOLE.fullmatch(cell)
        if not whole or int(whole[1]) > _LARGEST:
            raise InputError(
                f"{where}: {size} = {cell!r:.60}, but it must be a whole number "
                f"from 1 to {_LARGEST}, in plain digits."
            )
        sizes.append(int(whole[1]))
    return tuple(sizes)


def _remarks(name: str, cells: Sequence[str], columns: _Columns) -> list[str]:
    """The warnings that a layer's row calls for."""
    remarks = {_COMMENTED} if name.startswith("#") else set()
    for index, cell in enumerate(cells):
        if index == columns.name or index in columns.sizes or not cell:
            continue
        if cell.startswith("#"):
            break
        if not (ratio := _SPARSITY.fullmatch(cell)):
            remarks.add(_EXTRA)
        elif ratio[1] != ratio[2]:
            remarks.add(_SPARSE)
    return sorted(remarks)


def _cell(cells: Sequence[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _numbers(cells: Sequence[str]) -> int:
    return sum(bool(_WHOLE.fullmatch(cell)) for cell in cells)
