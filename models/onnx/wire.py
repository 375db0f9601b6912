"""Cutting the weights out of a file before protobuf copies them.

A model is mostly weights that are never looked at, and parsing them takes longer than all the
rest. The encoding is described at https://protobuf.dev/programming-guides/encoding/.
"""

from collections.abc import Mapping
from mmap import mmap
from typing import TypeAlias

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from cyclebed.models.onnx.node import SMALL_ELEMENTS

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT_BYTES = 10
_SMALL_BYTES = SMALL_ELEMENTS * _LONGEST_VARINT_BYTES

_Route: TypeAlias = "Mapping[int, _Route | None]"
"""Field numbers: each leads into a message, or with None to elements that may be cut."""

_TENSOR: _Route = {
    TensorProto.RAW_DATA_FIELD_NUMBER: None,
    TensorProto.FLOAT_DATA_FIELD_NUMBER: None,
    TensorProto.INT32_DATA_FIELD_NUMBER: None,
}
_NODE: _Route = {NodeProto.ATTRIBUTE_FIELD_NUMBER: {AttributeProto.T_FIELD_NUMBER: _TENSOR}}
_MODEL: _Route = {
    ModelProto.GRAPH_FIELD_NUMBER: {
        GraphProto.INITIALIZER_FIELD_NUMBER: _TENSOR,
        GraphProto.NODE_FIELD_NUMBER: _NODE,
    }
}


def without_weights(data: bytes | mmap) -> bytes:
    """The model, with only the shapes of its large tensors. Raises LookupError if damaged."""
    return _cut(data, 0, len(data), _MODEL)


def _cut(data: bytes | mmap, position: int, end: int, route: _Route) -> bytes:
    kept = []
    while position < end:
        start = position
        tag, position = _read_varint(data, position)
        number, wire_type = divmod(tag, 8)
        size = 0
        if wire_type == _VARINT:
            _, position = _read_varint(data, position)
        elif wire_type == _DELIMITED:
            size, position = _read_varint(data, position)
        else:
            size = _FIXED_BYTES[wire_type]
        position += size
        if position > end or not number:
            raise IndexError("not a field of this message")
        if size <= _SMALL_BYTES or number not in route:
            kept.append(data[start:position])
        elif inner := route[number]:
            message = _cut(data, position - size, position, inner)
            kept += [_varint(tag), _varint(len(message)), message]
    return b"".join(kept)


def _read_varint(data: bytes | mmap, position: int) -> tuple[int, int]:
    """The number at a position, and the position after it."""
    value = 0
    for index in range(_LONGEST_VARINT_BYTES):
        byte = data[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise IndexError("a number does not end")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
