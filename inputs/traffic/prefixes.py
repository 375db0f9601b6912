"""Which prompts of a trace start alike, from the ids that it gives to their blocks of tokens."""

import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cyclebed.inputs.tables import Table, fold
from cyclebed.inputs.tables.json_lines import JsonLines
from cyclebed.inputs.tables.lines import stream_lines
from cyclebed.sim.errors import InputError

_NEARLY_ALL = 0.9
_LARGEST_BLOCK_TOKENS = 2**16
_PUNCTUATION = str.maketrans(dict.fromkeys("[](){},;|'\"", " "))
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True, slots=True, eq=False)
class Prefixes:
    block_tokens: int
    _keys: NDArray[np.int64]
    _starts: NDArray[np.int64]
    _ends: NDArray[np.int64]

    def of(self, row: int) -> list[int]:
        """A key for each block of the prompt. Equal keys mean equal prompts up to that block's end.

        The last block may be partly filled. The list is empty if the row gives no ids.
        """
        keys: list[int] = self._keys[self._starts[row] : self._ends[row]].tolist()
        return keys


def load_prefixes(
    table: Table,
    column: int,
    lines: NDArray[np.int64],
    input_tokens: NDArray[np.int64] | None,
    block_tokens: int | None,
) -> tuple[Prefixes, list[str]]:
    """The prefixes of the rows on these lines of the file, in that order, and notes on them."""
    keys = array("q")
    starts, ends = np.zeros_like(lines), np.zeros_like(lines)
    rows = {line: row for row, line in enumerate(lines.tolist())}
    for line, cell in _cells(table, column, set(rows)):
        try:
            ids = _ids(cell)
        except ValueError:
            raise InputError(
                f"{table.path}, line {line}: {table.headers[column] or 'hash_ids'} = {cell!r:.60} "
                "is not a list of whole numbers, such as [0, 1, 2]."
            ) from None
        starts[rows[line]] = len(keys)
        key = 0
        for block_id in ids:
            # Python salts the hash of text but not of numbers. Doubled, as hash(-1) == hash(-2).
            key = hash((key, 2 * block_id))
            keys.append(key)
        ends[rows[line]] = len(keys)

    blocks = ends - starts
    lengths = np.zeros_like(blocks) if input_tokens is None else input_tokens
    known = (blocks > 0) & (lengths > 0)
    lengths, blocks = lengths[known], blocks[known]
    notes = []
    if block_tokens is None:
        block_tokens = _infer_block_tokens(table.path, lengths, blocks)
        notes.append(
            f"Each of the hash_ids is read as a block of {block_tokens:,} tokens, as the lengths "
            "of the prompts suggest. If not, set `block_tokens`."
        )
    misfits = np.count_nonzero(np.abs(lengths / block_tokens - blocks) >= 1)
    if misfits > (1 - _NEARLY_ALL) * len(blocks):
        notes.append(
            f"In {misfits:,} of {len(blocks):,} rows, the hash_ids do not add up to the prompt's "
            f"length at {block_tokens:,} tokens a block. Check `block_tokens`."
        )
    return Prefixes(block_tokens, np.frombuffer(keys, np.int64), starts, ends), notes


def _cells(table: Table, column: int, lines: set[int]) -> Iterator[tuple[int, object]]:
    if isinstance(table, JsonLines):  # its cells leave out what is in a list
        header = fold(table.headers[column])
        for line, text in enumerate(stream_lines(table.path), start=1):
            if line in lines:
                record, _ = _DECODER.raw_decode(text.lstrip())
                found = [value for key, value in record.items() if fold(key) == header]
                yield line, found[0] if found else None
    else:
        for chunk in table.chunks([column]):
            cells = zip(chunk.lines, chunk.cells[column], strict=True)
            yield from ((line, cell) for line, cell in cells if line in lines)


def _ids(cell: object) -> list[int]:
    if isinstance(cell, list) and set(map(type, cell)) <= {int}:  # far faster than through text
        return cell
    words = [] if cell is None else str(cell).translate(_PUNCTUATION).split()
    return [int(word.removesuffix(".0")) for word in words]


def _infer_block_tokens(path: Path, lengths: NDArray[np.int64], blocks: NDArray[np.int64]) -> int:
    """The size at which a prompt's length, rounded either way, is its number of blocks."""
    # A size fits a row if length / (blocks + 1) < size < length / (blocks - 1).
    with np.errstate(divide="ignore"):
        above, below = np.sort(lengths / (blocks + 1)), np.sort(lengths / (blocks - 1))
    sizes = np.arange(1, _LARGEST_BLOCK_TOKENS + 1)
    fits = np.searchsorted(above, sizes, "left") - np.searchsorted(below, sizes, "right")
    # A stray row or two must not favour 511 over 512.
    best: list[int] = sizes[fits >= 0.99 * fits.max()].tolist()
    likeliest = [size for size in best if size.bit_count() == 1] or best
    if not len(blocks):
        doubt = "no row has both ids and an input length"
    elif fits.max() < _NEARLY_ALL * len(blocks):
        doubt = (
            f"no size fits the input lengths of more than {fits.max() / len(blocks):.0%} of rows"
        )
    elif len(likeliest) > 1:
        doubt = f"both {likeliest[0]:,} and {likeliest[1]:,} fit the input lengths"
    else:
        return likeliest[0]
    raise InputError(
        f"{path}: cannot tell how many tokens each of the hash_ids stands for, as {doubt}. "
        "Set `block_tokens`: it is 512 in Mooncake's traces, and 16 in Qwen-Bailian's."
    )
