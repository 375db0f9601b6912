"""Which axis of a tensor lies across the partitions, and how work is cut into tiles.

Reshapes and transposes in a graph only rename that axis. Data is really transposed when an
instruction needs another axis there than the one that its producer left.
"""

from collections.abc import Iterator
from enum import Enum, auto
from math import prod
from typing import NamedTuple

from cyclebed.models.graph import Kind, Operator, Tensor
from cyclebed.models.shapes import ceil_div

FLAT = -1
"""In place of an axis: row-major as DMA brings it, with any outer axes across the partitions."""

_WIDE_ENOUGH = 8  # an inner axis this long is taken to be the one that work runs along


class Block(NamedTuple):
    """Part of a tensor, seen as a matrix. Features beyond the partitions wrap into slabs."""

    features: int
    columns: int


class Span(NamedTuple):
    """Part of a tensor, as fractions of the way through its samples, positions or pixels."""

    start: float
    end: float


WHOLE = Span(0.0, 1.0)


class Split(Enum):
    """How the physical cores of a logical one divide a tensor."""

    COLUMNS = auto()
    FEATURES = auto()


def cut(total: int, most: int) -> list[int]:
    """`total` in pieces of `most`, and a last one of what remains."""
    return [most] * (total // most) + [total % most] * (total % most > 0)


def cut_evenly(total: int, most: int) -> list[int]:
    """`total` in the fewest pieces of at most `most`, as equal as can be."""
    pieces = ceil_div(total, max(most, 1))
    size, longer = divmod(total, pieces)
    return [size + 1] * longer + [size] * (pieces - longer)


def spans(sizes: list[int], within: Span = WHOLE) -> Iterator[tuple[Span, int]]:
    """Each of consecutive pieces, with its span."""
    scale, done = (within.end - within.start) / sum(sizes), 0
    for size in sizes:
        yield Span(within.start + done * scale, within.start + (done + size) * scale), size
        done += size


def lanes(tensor: Tensor, axis: int, partitions: int) -> int:
    """The features of a tensor that lies so: how many partitions it would fill, given enough."""
    return min(tensor.elements, partitions) if axis == FLAT else tensor.shape[axis]


def needs_turn(tensor: Tensor, present: int, wanted: int) -> bool:
    """Whether it takes a transpose to get from one layout to the other."""
    if FLAT in (present, wanted):
        return max(present, wanted) == len(tensor.shape) - 1 >= 0
    return present != wanted


def axis_after(operator: Operator, source: Tensor, axis: int) -> int:
    """Where `source`'s partition axis is in the output of an operator that keeps it there."""
    old, new = source.shape, operator.output.shape
    if operator.kind is Kind.TRANSPOSE and operator.axes[-1] != len(old) - 1 and axis == FLAT:
        axis = max(range(len(old) - 1), key=old.__getitem__)
    if axis == FLAT or not new or (operator.kind is Kind.REDUCE and axis in operator.axes):
        return FLAT
    if operator.kind is Kind.TRANSPOSE:
        return operator.axes.index(axis)
    if operator.kind is Kind.RESHAPE and old != new:
        return _reshaped(old, axis, new)
    if operator.kind is Kind.REDUCE and len(new) < len(old):
        return axis - sum(gone < axis for gone in operator.axes)
    if operator.kind is Kind.POINTWISE:
        return axis + len(new) - len(old)
    return min(axis, len(new) - 1)


def _reshaped(old: tuple[int, ...], axis: int, new: tuple[int, ...]) -> int:
    """The innermost new axis that covers a good part of the old one's strides."""
    low, high = prod(old[axis + 1 :]), prod(old[axis:])
    overlaps = [
        min(high, prod(new[index:])) / max(low, prod(new[index + 1 :])) for index in range(len(new))
    ]
    enough = min(max(overlaps), _WIDE_ENOUGH)
    return max(index for index, overlap in enumerate(overlaps) if overlap >= enough)
