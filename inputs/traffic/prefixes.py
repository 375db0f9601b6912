"""Which prompts of a trace start alike, from the ids that it gives to their blocks of tokens."""

from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cyclebed.sim.errors import InputError

_NEARLY_ALL = 0.9
_LARGEST_BLOCK_TOKENS = 2**16
_PUNCTUATION = str.maketrans(dict.fromkeys("[](){},;|'\"", " "))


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


def add_keys(keys: "array[int]", cells: "pd.Series[str]", path: Path) -> NDArray[np.int64]:
    """Append those of each cell's ids. Returns where each cell's start, and where the last end."""
    edges = [len(keys)]
    for line, cell in cells.items():
        key = 0
        try:
            for word in cell.translate(_PUNCTUATION).split():
                # Python salts the hash of text but not of numbers. Doubled, as -1 hashes like -2.
                keys.append(key := hash((key, 2 * int(word.removesuffix(".0")))))
        except ValueError:
            raise InputError(
                f"{path}, line {line}: hash_ids = {cell!r:.60} is not a list of whole numbers, "
                "such as [0, 1, 2]."
            ) from None
        edges.append(len(keys))
    return np.array(edges)


def find_block_tokens(
    path: Path,
    blocks: NDArray[np.int64],
    input_tokens: NDArray[np.int64] | None,
    block_tokens: int | None,
    notes: list[str],
) -> int:
    lengths = np.zeros_like(blocks) if input_tokens is None else input_tokens
    known = (blocks > 0) & (lengths > 0)
    lengths, blocks = lengths[known], blocks[known]
    if block_tokens is None:
        block_tokens = _infer_block_tokens(path, lengths, blocks)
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
    return block_tokens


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
