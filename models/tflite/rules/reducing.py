"""Rules for operators that combine elements along axes: reductions, pools, softmax and norms."""

from functools import partial

from cyclebed.models.graph import Kind, Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shape_rules import axis_of, distinct_axes
from cyclebed.models.shapes import Shape
from cyclebed.models.tflite.node import Node, Rule
from cyclebed.models.tflite.rules.pointwise import activate
from cyclebed.models.tflite.rules.products import swept


def reduction(function: str, b: Builder, node: Node) -> Tensor:
    keep = bool(node.option("KeepDims"))
    return b.reduce(function, node[0], _axes(node), keep=keep, dtype=node.dtype)


def running_total(b: Builder, node: Node) -> Tensor:
    return b.emit(Kind.REDUCE, [node[0]], node[0].shape, "scan", axes=_axes(node))


def pool(function: str, b: Builder, node: Node) -> Tensor:
    return activate(b, node, _pooled(function, b, node, node[0]))


def root_mean_square_pool(b: Builder, node: Node) -> Tensor:
    squares = b.pointwise("mul", node[0], node[0])
    return activate(b, node, b.pointwise("sqrt", _pooled("mean", b, node, squares)))


def softmax(b: Builder, node: Node) -> Tensor:
    x = node[0]
    return b.emit(Kind.SOFTMAX, [x], x.shape, "softmax", axes=_last_axis(x), dtype=node.dtype)


def log_softmax(b: Builder, node: Node) -> Tensor:
    return b.pointwise("log", softmax(b, node))


def length_norm(b: Builder, node: Node) -> Tensor:
    return activate(b, node, b.norm("rms", node[0], _last_axis(node[0])))


def local_response_norm(b: Builder, node: Node) -> Tensor:
    """x times a power of the mean of the squares in the channels nearby."""
    x, (last,) = node[0], _last_axis(node[0])
    rows = (x.shape[0], x.elements // (x.shape[0] * x.shape[last]), x.shape[last], 1)
    squares = b.reshape(b.pointwise("mul", x, x), rows)
    window = (1, 2 * abs(node.option("Radius")) + 1)
    means = b.emit(Kind.POOL, [squares], rows, "mean", window=window)
    return b.pointwise("mul", x, b.pointwise("pow", b.reshape(means, x.shape)))


def _pooled(function: str, b: Builder, node: Node, x: Tensor) -> Tensor:
    window = (node.option("FilterHeight"), node.option("FilterWidth"))
    space = swept(node, window)
    return b.emit(Kind.POOL, [x], (x.shape[0], *space, x.shape[-1]), function, window=window)


def _axes(node: Node) -> Shape:
    return distinct_axes(node.numbers(1), len(node[0].shape))


def _last_axis(x: Tensor) -> Shape:
    return (axis_of(-1, len(x.shape)),)


RULES: dict[str, Rule] = {
    "ARG_MAX": partial(reduction, "argmax"),
    "ARG_MIN": partial(reduction, "argmax"),
    "AVERAGE_POOL_2D": partial(pool, "mean"),
    "CUMSUM": running_total,
    "L2_NORMALIZATION": length_norm,
    "L2_POOL_2D": root_mean_square_pool,
    "LOCAL_RESPONSE_NORMALIZATION": local_response_norm,
    "LOG_SOFTMAX": log_softmax,
    "MAX_POOL_2D": partial(pool, "max"),
    "MEAN": partial(reduction, "mean"),
    "REDUCE_ALL": partial(reduction, "min"),
    "REDUCE_ANY": partial(reduction, "max"),
    "REDUCE_MAX": partial(reduction, "max"),
    "REDUCE_MIN": partial(reduction, "min"),
    "REDUCE_PROD": partial(reduction, "prod"),
    "SOFTMAX": softmax,
    "SUM": partial(reduction, "sum"),
}
