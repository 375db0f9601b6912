"""The sizes at which a user wants a network built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

DEFAULT_SEQ_LEN = 128

Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Sizes:
    """Sizes for a reader. A reader refuses, or warns of, any that it cannot apply."""

    batch: int = 1
    seq_len: int | None = None
    shapes: Mapping[str, int | Sequence[int]] = field(default_factory=dict)
    """An input's name with its whole shape, or a symbolic dimension's name with its size."""


def spell(shape: Sequence[object]) -> str:
    """A shape as users type it."""
    return "x".join(map(str, shape)) or "a scalar"


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
