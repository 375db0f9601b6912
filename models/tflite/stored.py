"""What a file says about its graphs, in plain records."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from numpy.typing import NDArray

from cyclebed.models.shapes import Shape, spell

SMALL_ELEMENTS = 1024
"""Constants up to this size keep their values: enough for shapes, axes and paddings."""

# Far beyond any real tensor, and small enough that a damaged shape cannot run away.
_LARGEST_RANK = 10
_MOST_ELEMENTS = 2**34

_DTYPES = {
    "FLOAT64": "fp64", "FLOAT32": "fp32", "FLOAT16": "fp16", "BFLOAT16": "bf16", "BOOL": "bool",
    "INT64": "int64", "INT32": "int32", "INT16": "int16", "INT8": "int8",
    "UINT64": "uint64", "UINT32": "uint32", "UINT16": "uint16", "UINT8": "uint8",
}  # fmt: skip
_STAND_INS = {
    "INT4": "int8", "COMPLEX64": "fp64", "COMPLEX128": "fp64",
    "STRING": "uint8", "RESOURCE": "int32", "VARIANT": "int32",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class StoredTensor:
    name: str
    shape: Shape
    open_axes: Shape
    """Axes whose size is settled only when the model runs. `shape` usually has a 1 there."""
    type_name: str
    is_filled: bool
    """Whether it has contents before any operator runs: it is a constant, or the model's state."""
    is_sparse: bool
    data: NDArray[Any] | None

    @property
    def dtype(self) -> str:
        """Our name for the type or, if we have none, for the nearest in size."""
        if dtype := _DTYPES.get(self.type_name) or _STAND_INS.get(self.type_name):
            return dtype
        raise ValueError(f"{self.name!r} has elements of the unknown type {self.type_name}")


@dataclass(frozen=True, slots=True)
class StoredOperator:
    type_name: str
    """The schema's name, such as CONV_2D, or a custom operator's own."""
    is_custom: bool
    inputs: tuple[int | None, ...]
    """Numbers of tensors, with None for an optional one that is left out."""
    outputs: tuple[int, ...]
    options: Mapping[str, Any]
    """Built-in operators have the schema's fields, such as StrideW."""


@dataclass(frozen=True, slots=True)
class StoredModel:
    tensors: tuple[StoredTensor, ...]
    operators: tuple[StoredOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    signatures: int
    """How many entry points the file has."""
    subgraphs: tuple["StoredModel", ...] = ()
    """Of the main graph: all the file's graphs, by the numbers that IF and WHILE use."""


def checked_shape(shape: Shape) -> Shape:
    if len(shape) > _LARGEST_RANK:
        raise ValueError(f"a tensor has {len(shape)} axes")
    if min(shape, default=0) < 0 or prod(max(size, 1) for size in shape) > _MOST_ELEMENTS:
        raise ValueError(f"no tensor can have the shape {spell(shape)}")
    return shape
