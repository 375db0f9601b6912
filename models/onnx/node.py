"""An ONNX node and its inputs, as the rules see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shape_rules import axis_of
from cyclebed.models.shapes import Shape

SMALL_ELEMENTS = 16_384
"""Constants up to this size keep their values: enough for the positions of a long sequence."""

ELEMENT_TYPES: dict[str, int] = {
    "fp64": TensorProto.DOUBLE, "fp32": TensorProto.FLOAT, "fp16": TensorProto.FLOAT16,
    "bf16": TensorProto.BFLOAT16, "fp8": TensorProto.FLOAT8E4M3FN, "bool": TensorProto.BOOL,
    "int64": TensorProto.INT64, "int32": TensorProto.INT32,
    "int16": TensorProto.INT16, "int8": TensorProto.INT8,
    "uint64": TensorProto.UINT64, "uint32": TensorProto.UINT32,
    "uint16": TensorProto.UINT16, "uint8": TensorProto.UINT8,
}  # fmt: skip
INDICES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_DTYPES = {element_type: dtype for dtype, element_type in ELEMENT_TYPES.items()}
_WIDENED = {"FLOAT8": "fp8", "FLOAT6": "fp8", "FLOAT4": "fp8", "INT": "int8", "UINT": "uint8"}
_TYPE_NAMES = {number: name for name, number in TensorProto.DataType.items()}


def dtype_of(element_type: int) -> str:
    """Our name for an ONNX element type. Types of less than a byte take a whole one."""
    if element_type in _DTYPES:
        return _DTYPES[element_type]
    name = _TYPE_NAMES.get(element_type, f"number {element_type}")
    for prefix, dtype in _WIDENED.items():
        if name.startswith(prefix):
            return dtype
    raise ValueError(f"elements of type {name} are not supported")


def is_narrow(element_type: int) -> bool:
    """Whether an element takes less than a byte in the file."""
    return element_type not in _DTYPES and "8" not in _TYPE_NAMES[element_type]


def describe(node: NodeProto) -> str:
    return f"the {node.op_type} node {node.name or next(iter(node.output), '')!r}"


class Opaque(Exception):
    """A rule cannot express this node, so it stays one opaque operator."""


@dataclass(frozen=True, slots=True)
class Value:
    """What is known of one of the file's tensors."""

    tensor: Tensor
    element_type: int
    """The type in the file, which `tensor` does not follow through casts that cost nothing."""
    data: NDArray[Any] | None = None
    assumed_at: str = ""
    """The node upstream whose shape had to be assumed, if there is one."""
    items: tuple[Tensor, ...] | None = None
    """The members, if it is a list of tensors."""


@dataclass(frozen=True, slots=True)
class Outline:
    """What inference or a declaration says of a tensor. None and 0 stand for unknown."""

    dims: tuple[int | None, ...] | None = None
    element_type: int = 0

    @property
    def shape(self) -> Shape | None:
        known = tuple(dim for dim in self.dims or () if dim is not None)
        return known if known == self.dims else None


@dataclass(slots=True)
class Node:
    """`node[i]` is input i as a tensor. An optional input that is left out has the value None."""

    proto: NodeProto
    opset: int
    values: list[Value | None]
    outlines: list[Outline] = field(default_factory=list)

    def __getitem__(self, index: int) -> Tensor:
        tensor = self.optional(index)
        if tensor is None:
            raise ValueError(f"input {index + 1} is missing")
        return tensor

    def optional(self, index: int) -> Tensor | None:
        value = self._value(index)
        return value.tensor if value else None

    def given(self, *indices: int) -> list[Tensor]:
        """Those of these inputs that are there; with no indices, all that are."""
        tensors = map(self.optional, indices or range(len(self.values)))
        return [tensor for tensor in tensors if tensor]

    def numbers(self, index: int) -> list[Any] | None:
        """The elements of an input, if it is a small constant."""
        value = self._value(index)
        return None if value is None or value.data is None else list(value.data.ravel().tolist())

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def axis(self, axis: int) -> int:
        """An axis of the first input, counted from the front."""
        return axis_of(axis, len(self[0].shape))

    def axes_from(self, axis: int) -> Shape:
        return tuple(range(self.axis(axis), len(self[0].shape)))

    def output_shape(self, index: int = 0) -> Shape:
        shape = self.outlines[index].shape
        if shape is None:
            raise Opaque
        return shape

    @property
    def output_dtype(self) -> str:
        element_type = self.outlines[0].element_type
        return dtype_of(element_type) if element_type else self[0].dtype

    def _value(self, index: int) -> Value | None:
        return self.values[index] if index < len(self.values) else None


Rule = Callable[[Builder, Node], Tensor | Sequence[Tensor | None]]
"""Lowers one type of node, and returns its output or its outputs in order."""
