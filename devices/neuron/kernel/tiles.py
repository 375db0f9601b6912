"""The tensors and buffers of a kernel, and the parts of them that its instructions name."""

from dataclasses import dataclass, field
from enum import StrEnum
from operator import index
from pathlib import Path
from typing import NamedTuple, SupportsIndex

from cyclebed.devices.neuron.instructions import ITEM_BYTES
from cyclebed.devices.neuron.program import Space
from cyclebed.sim.errors import InputError, suggest

Index = slice | SupportsIndex
Box = tuple[int, int, int, int]
"""Top, bottom, left and right. As in a slice, the ends are not included."""


class Line(NamedTuple):
    """Where the user wrote something."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.number}"

    def error(self, message: object) -> InputError:
        return InputError(f"{self.file}, line {self.number}: {message}")


class Role(StrEnum):
    """Each is named after the function that declares it."""

    INPUT = "input"
    OUTPUT = "output"
    SCRATCH = "hbm"
    SBUF = "sbuf"
    PSUM = "psum"


@dataclass(eq=False, slots=True)
class Array:
    """A tensor in HBM, or a buffer in SBUF or PSUM. A buffer has no name."""

    role: Role
    name: str
    shape: tuple[int, int]
    dtype: str
    line: Line
    tiles: dict[Box, "Tile"] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.dtype not in ITEM_BYTES:
            raise InputError(
                f"There is no dtype {self.dtype!r}.{suggest(str(self.dtype), ITEM_BYTES)}"
            )
        if min(self.shape) < 1:
            raise InputError(f"The shape {self.shape} holds nothing.")

    def __str__(self) -> str:
        return self.name or f"the {self.space.value} buffer of line {self.line.number}"

    @property
    def space(self) -> Space:
        return {Role.SBUF: Space.SBUF, Role.PSUM: Space.PSUM}.get(self.role, Space.HBM)

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * ITEM_BYTES[self.dtype]

    def whole(self) -> "Tile":
        return self.part((0, self.shape[0], 0, self.shape[1]))

    def part(self, box: Box) -> "Tile":
        """The same object for the same box, so that a loop's instructions are checked once."""
        if box not in self.tiles:
            self.tiles[box] = Tile(self, box)
        return self.tiles[box]


class Tile:
    """A rectangle of a tensor or a buffer. Slicing it, as in NumPy, gives a smaller one."""

    __slots__ = ("_array", "_box", "shape")

    def __init__(self, array: Array, box: Box) -> None:
        self._array, self._box = array, box
        self.shape = box[1] - box[0], box[3] - box[2]

    @property
    def dtype(self) -> str:
        return self._array.dtype

    def __getitem__(self, key: Index | tuple[Index, Index]) -> "Tile":
        """A whole number picks one row or column, and the result still has two axes."""
        keys = key if isinstance(key, tuple) else (key, slice(None))
        if len(keys) != 2:
            raise InputError(f"{self} has two axes, but is given {len(keys)} indices.")
        top, bottom, left, right = self._box
        return self._array.part(self._cut(keys[0], top, bottom) + self._cut(keys[1], left, right))

    def __repr__(self) -> str:
        return describe(self._array, self._box)

    def _cut(self, key: Index, first: int, end: int) -> tuple[int, int]:
        size = end - first
        if not isinstance(key, slice):
            if not -size <= index(key) < size:
                raise InputError(f"The index {key} is outside {self}.")
            start = first + index(key) % size
            return start, start + 1
        start, stop, step = key.indices(size)
        if step != 1:
            raise InputError(f"A slice of {self} has a step of {step}, but must have none.")
        if start >= stop:
            written = ":".join("" if each is None else str(each) for each in (key.start, key.stop))
            raise InputError(f"The slice {written} takes nothing from {self}.")
        return first + start, first + stop


# Functions, not attributes, so that a Tile shows users nothing but its shape and dtype.
def array_of(tile: Tile) -> Array:
    return tile._array


def box_of(tile: Tile) -> Box:
    return tile._box


def space_of(tile: Tile) -> Space:
    return tile._array.space


def overlap(a: Tile, b: Tile) -> bool:
    x, y = a._box, b._box
    return a._array is b._array and x[0] < y[1] and y[0] < x[1] and x[2] < y[3] and y[2] < x[3]


def describe(array: Array, box: Box) -> str:
    slices = "[{}:{}, {}:{}]".format(*box)
    return f"{array}{slices}" if array.name else f"{slices} of {array}"
