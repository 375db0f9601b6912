"""What one instruction does, as far as its timing goes.

`n` is the number of elements in each partition. A tile with fewer partitions takes as long.
"""

from enum import Enum, auto
from typing import NamedTuple

ITEM_BYTES = {"fp32": 4, "tf32": 4, "bf16": 2, "fp16": 2, "fp8": 1}
"""The types that the engines compute in."""


class Matmul(NamedTuple):
    """`passes` into one PSUM bank, each loading `m` columns and streaming `n` past them."""

    m: int
    n: int
    dtype: str
    passes: int = 1


class Transpose(NamedTuple):
    """`passes` through the Tensor engine into one PSUM bank, each of a `partitions` x `n` tile."""

    partitions: int
    n: int
    dtype: str
    passes: int = 1


class Form(Enum):
    """The kinds of Vector instruction that differ in cost."""

    ONE_INPUT = auto()  # a copy, or arithmetic with one scalar for each partition
    ARITHMETIC = auto()  # the sum, difference or product of two tiles
    TWO_INPUTS = auto()  # any other function of two tiles
    REDUCE = auto()
    STATISTICS = auto()  # mean and variance in one pass
    SCAN = auto()
    RECIPROCAL = auto()
    EXP = auto()


class Vector(NamedTuple):
    form: Form
    n: int
    dtype: str
    psum: bool = False
    """Whether an input is in PSUM."""


class Scalar(NamedTuple):
    """An activation, function(x * scale + bias), which may also sum its results."""

    n: int
    dtype: str
    psum: bool = False
    sums: bool = False


class GpSimd(NamedTuple):
    """General code over `n` elements, or code whose time the user has given."""

    n: int
    given_ps: int | None = None


class Dma(NamedTuple):
    """A transfer between HBM and SBUF."""

    size_bytes: int
    partitions: int
    partition_bytes: int
    """In the fullest partition."""
    run_bytes: int
    """How many of those are contiguous in HBM."""


Work = Matmul | Transpose | Vector | Scalar | GpSimd | Dma
