"""Rules for operators that reshape, join, repeat or resize, and for those that only make shapes."""

from collections.abc import Sequence
from math import ceil, prod

from cyclebed.models.graph import Kind, Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shape_rules import axis_of, broadcast, joined
from cyclebed.models.shapes import Shape
from cyclebed.models.tflite.node import Node, Opaque, Rule
from cyclebed.models.tflite.rules.pointwise import activate


def reshape(b: Builder, node: Node) -> Tensor:
    """The new shape is a second input if that is a vector, and otherwise an option."""
    x, given = node[0], node.optional(1)
    try:
        shape = node.numbers(1) if given and len(given.shape) == 1 else node.option("NewShape", ())
    except Opaque:
        shape = node.declared_shape()
    if x.elements == 1 and shape == (0,):  # how old converters wrote a scalar
        shape = ()
    return b.reshape(x, shape)


def squeeze(b: Builder, node: Node) -> Tensor:
    x, rank = node[0], len(node[0].shape)
    axes = [axis_of(axis, rank) for axis in node.option("SqueezeDims", ())] or range(rank)
    return b.reshape(x, tuple(n for axis, n in enumerate(x.shape) if n != 1 or axis not in axes))


def expand_dims(b: Builder, node: Node) -> Tensor:
    (axis,) = node.numbers(1)
    return b.reshape(node[0], _inserted(node[0].shape, axis, 1))


def transpose(b: Builder, node: Node) -> Tensor:
    return b.transpose(node[0], tuple(axis_of(a, len(node[0].shape)) for a in node.numbers(1)))


def concat(b: Builder, node: Node) -> Tensor:
    return activate(b, node, _join(b, node, node.given()))


def pack(b: Builder, node: Node) -> Tensor:
    parts = [b.reshape(x, _inserted(x.shape, node.option("Axis"), 1)) for x in node.given()]
    return _join(b, node, parts)


def pad(b: Builder, node: Node) -> Tensor:
    return b.grow("pad", node[0], _widened(node[0].shape, node.numbers(1)))


def tile(b: Builder, node: Node) -> Tensor:
    pairs = zip(node[0].shape, node.numbers(1), strict=True)
    return b.grow("tile", node[0], tuple(size * repeats for size, repeats in pairs))


def expand(b: Builder, node: Node) -> Tensor:
    return b.grow("expand", node[0], broadcast(node[0].shape, node.numbers(1)))


def fill(b: Builder, node: Node) -> Tensor:
    return b.copy("expand", [node[1]], node.numbers(0))


def reverse(b: Builder, node: Node) -> Tensor:
    return b.copy("reverse", [node[0]], node[0].shape)


def update(b: Builder, node: Node) -> Tensor:
    return b.copy("scatter", node.given(), node[0].shape)


def scatter(b: Builder, node: Node) -> Tensor:
    return b.copy("scatter", [node[1], node[0]], node.numbers(2))


def one_hot(b: Builder, node: Node) -> Tensor:
    x, (depth,), axis = node[0], node.numbers(1), node.option("Axis")
    classes = b.constant(_inserted((1,) * len(x.shape), axis, depth), x.dtype)
    column = b.reshape(x, _inserted(x.shape, axis, 1))
    return b.pointwise("compare", column, classes, dtype=node.dtype)


def bilinear(b: Builder, node: Node) -> Tensor:
    """Interpolation is a weighted mean of neighbours, and so the work of a pool."""
    return b.emit(Kind.POOL, [node[0]], _resize_shape(node), "bilinear", window=(2, 2))


def nearest(b: Builder, node: Node) -> Tensor:
    return b.copy("nearest", [node[0]], _resize_shape(node))


def depth_to_space(b: Builder, node: Node) -> Tensor:
    (samples, height, width, channels), block = node[0].shape, node.option("BlockSize")
    shape = (samples, height * block, width * block, _exactly(channels, block**2))
    return b.copy("depth_to_space", [node[0]], shape)


def space_to_depth(b: Builder, node: Node) -> Tensor:
    (samples, height, width, channels), block = node[0].shape, node.option("BlockSize")
    shape = (samples, _exactly(height, block), _exactly(width, block), channels * block**2)
    return b.copy("space_to_depth", [node[0]], shape)


def space_to_batch(b: Builder, node: Node) -> Tensor:
    """With its inverse, how converters write a dilated convolution."""
    x, blocks = node[0], node.numbers(1)
    end = 1 + len(blocks)
    space = map(_exactly, _widened(x.shape[1:end], node.numbers(2)), blocks)
    return b.copy("space_to_batch", [x], (x.shape[0] * prod(blocks), *space, *x.shape[end:]))


def batch_to_space(b: Builder, node: Node) -> Tensor:
    x, blocks = node[0], node.numbers(1)
    end = 1 + len(blocks)
    whole = [size * block for size, block in zip(x.shape[1:end], blocks, strict=True)]
    space = _widened(whole, [-crop for crop in node.numbers(2)])
    shape = (_exactly(x.shape[0], prod(blocks)), *space, *x.shape[end:])
    return b.copy("batch_to_space", [x], shape)


def count_up(b: Builder, node: Node) -> Tensor:
    start, limit, step = (node.array(index).item() for index in range(3))
    return b.constant((ceil((limit - start) / step),), node.dtype)


def broadcast_args(b: Builder, node: Node) -> Tensor:
    return b.constant((max(len(node.numbers(0)), len(node.numbers(1))),), node.dtype)


def _join(b: Builder, node: Node, parts: Sequence[Tensor]) -> Tensor:
    shape = joined([part.shape for part in parts], node.option("Axis"))
    if len(parts) == 1:
        return parts[0]
    filled = [part for part in parts if part.elements]
    return b.emit(Kind.COPY, filled, shape, "concat", dtype=node.dtype)


def _resize_shape(node: Node) -> Shape:
    samples, _, _, channels = node[0].shape
    height, width = node.numbers(1)
    return (samples, height, width, channels)


def _widened(shape: Sequence[int], margins: Sequence[int]) -> Shape:
    """`margins` holds what comes before and after each axis."""
    return tuple(map(sum, zip(shape, margins[::2], margins[1::2], strict=True)))


def _inserted(shape: Shape, axis: int, size: int) -> Shape:
    axis = axis_of(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def _exactly(size: int, block: int) -> int:
    if block < 1 or size % block:
        raise ValueError(f"{size} does not divide into blocks of {block}")
    return size // block


RULES: dict[str, Rule] = {
    "BATCH_TO_SPACE_ND": batch_to_space,
    "BROADCAST_ARGS": broadcast_args,
    "BROADCAST_TO": expand,
    "CONCATENATION": concat,
    "DEPTH_TO_SPACE": depth_to_space,
    "DYNAMIC_UPDATE_SLICE": update,
    "EXPAND_DIMS": expand_dims,
    "FILL": fill,
    "MIRROR_PAD": pad,
    "ONE_HOT": one_hot,
    "PACK": pack,
    "PAD": pad,
    "PADV2": pad,
    "RANGE": count_up,
    "RANK": lambda b, node: b.constant((), node.dtype),
    "RESHAPE": reshape,
    "RESIZE_BILINEAR": bilinear,
    "RESIZE_NEAREST_NEIGHBOR": nearest,
    "REVERSE_SEQUENCE": reverse,
    "REVERSE_V2": reverse,
    "SCATTER_ND": scatter,
    "SHAPE": lambda b, node: b.constant((len(node[0].shape),), node.dtype),
    "SPACE_TO_BATCH_ND": space_to_batch,
    "SPACE_TO_DEPTH": space_to_depth,
    "SQUEEZE": squeeze,
    "TILE": tile,
    "TRANSPOSE": transpose,
    "VAR_HANDLE": lambda b, node: b.constant((), node.dtype),
    "ZEROS_LIKE": lambda b, node: b.constant(node[0].shape, node.dtype),
}
