"""Rules for operators that pick elements: slices, splits and gathers."""

from math import prod
from types import EllipsisType

import numpy as np

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shape_rules import axis_of, resized
from cyclebed.models.shapes import Shape, spell
from cyclebed.models.tflite.node import Node, Opaque, Rule

Index = tuple[int | slice | EllipsisType | None, ...]

_THE_REST = -1


def plain_slice(b: Builder, node: Node) -> Tensor:
    """Where it starts matters only along axes of which it takes the rest."""
    sizes = node.numbers(2)
    return b.slice(node[0], _picked(node[0], slice_index(node)) if _THE_REST in sizes else sizes)


def slice_index(node: Node) -> Index:
    return tuple(
        slice(start, None if size == _THE_REST else start + size)
        for start, size in zip(node.numbers(1), node.numbers(2), strict=True)
    )


def strided_slice(b: Builder, node: Node) -> Tensor:
    x, index = node[0], strided_index(node)
    shape = _picked(x, index)
    same_rank = tuple(slice(1) if isinstance(i, int) else i for i in index if i is not None)
    return b.reshape(b.slice(x, _picked(x, same_rank)), shape)


def strided_index(node: Node) -> Index:
    """The NumPy index that a STRIDED_SLICE stands for."""

    def entry(position: int, start: int, stop: int, step: int) -> int | slice | EllipsisType | None:
        def is_set(mask: str) -> bool:
            return bool(node.option(f"{mask}Mask") >> position & 1)

        if is_set("Ellipsis"):
            return ...
        if is_set("NewAxis"):
            return None
        if is_set("ShrinkAxis"):
            return 0 if is_set("Begin") else start
        stop += start if node.option("Offset") else 0
        return slice(None if is_set("Begin") else start, None if is_set("End") else stop, step)

    limits = zip(node.numbers(1), node.numbers(2), node.numbers(3), strict=True)
    return tuple(entry(position, *limit) for position, limit in enumerate(limits))


def split(b: Builder, node: Node) -> list[Tensor]:
    source, axis, sizes = split_sizes(node)
    return [b.slice(node[source], resized(node[source].shape, axis, size)) for size in sizes]


def split_sizes(node: Node) -> tuple[int, int, Shape]:
    """Which input is split, along which axis, and into what sizes."""
    is_even = node.operator.type_name == "SPLIT"
    source, (axis,) = (1, node.numbers(0)) if is_even else (0, node.numbers(2))
    axis = axis_of(axis, len(node[source].shape))
    whole, parts = node[source].shape[axis], len(node.outputs)
    sizes = (whole // parts,) * parts if is_even else node.numbers(1)
    rest = whole - sum(size for size in sizes if size != _THE_REST)
    sizes = tuple(rest if size == _THE_REST else size for size in sizes)
    if sum(sizes) != whole:
        raise ValueError(f"{whole} entries do not split into {list(sizes)}")
    return source, axis, sizes


def unpack(b: Builder, node: Node) -> list[Tensor]:
    x = node[0]
    axis = axis_of(node.option("Axis"), len(x.shape))
    if x.shape[axis] != len(node.outputs):
        raise ValueError(f"it has {len(node.outputs)} outputs for {x.shape[axis]} entries")
    parts = [b.slice(x, resized(x.shape, axis, 1)) for _ in node.outputs]
    return [b.reshape(part, resized(x.shape, axis)) for part in parts]


def gather(b: Builder, node: Node) -> Tensor:
    """Batch axes that the table and the indices share join the axis that is looked up."""
    table, indices = node[0], node[1]
    axis, shared = axis_of(node.option("Axis"), len(table.shape)), node.option("BatchDims")
    shared += len(indices.shape) if shared < 0 else 0
    if not 0 <= shared <= axis:
        raise Opaque
    shape = resized(table.shape, axis, *indices.shape[shared:])
    if indices.constant and indices.elements == 1:
        return b.reshape(b.slice(table, resized(table.shape, axis, 1)), shape)
    entries = prod(table.shape[:shared]) * table.shape[axis]
    rows = b.reshape(table, resized(table.shape, axis, entries)[shared:])
    return b.reshape(b.gather(rows, indices, axis - shared, node.dtype), shape)


def gather_nd(b: Builder, node: Node) -> Tensor:
    """The indexed axes as one, looked up with a weighted sum of the coordinates."""
    table, coordinates = node[0], node[1]
    last = axis_of(-1, len(coordinates.shape))
    indexed = coordinates.shape[last]
    if indexed > len(table.shape):
        raise ValueError(f"it looks up {indexed} coordinates in {spell(table.shape)}")
    rows = b.reshape(table, (prod(table.shape[:indexed]), *table.shape[indexed:]))
    return b.gather(rows, b.reduce("sum", coordinates, (last,), keep=False), 0, node.dtype)


def embedding(b: Builder, node: Node) -> Tensor:
    return b.gather(node[1], node[0], axis_of(0, len(node[1].shape)), node.dtype)


def _picked(x: Tensor, index: Index) -> Shape:
    """The shape of x[index], from an array that takes no memory."""
    return tuple(np.broadcast_to(False, x.shape)[index].shape)


RULES: dict[str, Rule] = {
    "EMBEDDING_LOOKUP": embedding,
    "GATHER": gather,
    "GATHER_ND": gather_nd,
    "SLICE": plain_slice,
    "SPLIT": split,
    "SPLIT_V": split,
    "STRIDED_SLICE": strided_slice,
    "UNPACK": unpack,
}
