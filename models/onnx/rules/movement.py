"""Rules for nodes that move, pick or repeat elements."""

from functools import partial
from math import prod

from cyclebed.models.graph import Kind, Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.onnx.node import Node, Opaque, Rule
from cyclebed.models.shape_rules import resized

_INTERPOLATIONS = {"linear": ("bilinear", 2), "bilinear": ("bilinear", 2), "cubic": ("bicubic", 4)}
"""The function of each mode of resizing, and the neighbours that it reads along an axis."""


def identity(b: Builder, node: Node) -> Tensor:
    return node[0]


def dropout(b: Builder, node: Node) -> list[Tensor]:
    return [node[0], b.constant(node[0].shape, "bool")]


def reshape(b: Builder, node: Node) -> Tensor:
    return b.reshape(node[0], node.output_shape())


def transpose(b: Builder, node: Node) -> Tensor:
    order = node.attribute("perm", reversed(range(len(node[0].shape))))
    return b.transpose(node[0], tuple(map(node.axis, order)))


def parts(b: Builder, node: Node) -> list[Tensor]:
    return [b.slice(node[0], node.output_shape(i)) for i in range(len(node.outlines))]


def concat(b: Builder, node: Node) -> Tensor:
    filled = [tensor for tensor in node.given() if tensor.elements]
    if len(filled) == 1:
        return b.reshape(filled[0], node.output_shape())
    return b.copy("concat", node.given(), node.output_shape())


def grow(function: str, b: Builder, node: Node) -> Tensor:
    return b.grow(function, node[0], node.output_shape())


def shuffle(function: str, b: Builder, node: Node) -> Tensor:
    return b.copy(function, [node[0]], node.output_shape())


def scatter(b: Builder, node: Node) -> Tensor:
    if node.attribute("reduction", "none") != "none":
        raise Opaque
    return b.copy("scatter", node.given(), node[0].shape)


def resize(b: Builder, node: Node) -> Tensor:
    """Interpolation is a weighted mean of neighbours, and so the work of a pool."""
    x, shape = node[0], node.output_shape()
    mode = node.attribute("mode", "nearest")
    if mode not in _INTERPOLATIONS or shape == x.shape:
        return grow("nearest", b, node)
    function, taps = _INTERPOLATIONS[mode]
    window = tuple(1 if old == new else taps for old, new in zip(x.shape, shape, strict=True))
    if window[:2] == (1, 1):
        return b.emit(Kind.POOL, [x], shape, function, window=window[2:])
    # Channels come last, or there are none: all that is resized must count as space.
    first = 1 if window[0] == 1 else 0
    front = (prod(shape[:first]), 1)
    x = b.reshape(x, front + x.shape[first:])
    pooled = b.emit(Kind.POOL, [x], front + shape[first:], function, window=window[first:])
    return b.reshape(pooled, shape)


def gather(b: Builder, node: Node) -> Tensor:
    table, indices, axis = node[0], node[1], node.axis(node.attribute("axis", 0))
    length = table.shape[axis]
    known = node.numbers(1) or [0]
    if indices.elements and not -length <= min(known) <= max(known) < length:
        raise ValueError(f"it looks up entry {max(known, key=abs)} in a table of {length}")
    if indices.constant and indices.elements == 1:
        part = b.slice(table, resized(table.shape, axis, 1))
        return b.reshape(part, node.output_shape())
    return b.gather(table, indices, axis)


def gather_elements(b: Builder, node: Node) -> Tensor:
    return b.gather(b.reshape(node[0], (node[0].elements,)), node[1])


def gather_nd(b: Builder, node: Node) -> Tensor:
    """The indexed axes as one, looked up with a weighted sum of the coordinates."""
    table, coordinates = node[0], node[1]
    indexed = node.attribute("batch_dims", 0) + coordinates.shape[-1]
    rows = b.reshape(table, (prod(table.shape[:indexed]), *table.shape[indexed:]))
    return b.gather(rows, b.reduce("sum", coordinates, (len(coordinates.shape) - 1,), keep=False))


RULES: dict[str, Rule] = {
    "CenterCropPad": partial(grow, "pad"),
    "Concat": concat,
    "DepthToSpace": partial(shuffle, "depth_to_space"),
    "Dropout": dropout,
    "Expand": partial(grow, "expand"),
    "Flatten": reshape,
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "Identity": identity,
    "Pad": partial(grow, "pad"),
    "Reshape": reshape,
    "Resize": resize,
    "ReverseSequence": partial(shuffle, "reverse"),
    "Scatter": scatter,
    "ScatterElements": scatter,
    "ScatterND": scatter,
    "Slice": parts,
    "SpaceToDepth": partial(shuffle, "space_to_depth"),
    "Split": parts,
    "Squeeze": reshape,
    "Tile": partial(grow, "tile"),
    "Transpose": transpose,
    "Unsqueeze": reshape,
    "Upsample": resize,
}
