"""Rules for nodes that combine elements along axes: reductions, pools, softmax and norms."""

from functools import partial
from math import prod

from cyclebed.models.graph import Kind, Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.onnx.node import Node, Opaque, Rule
from cyclebed.models.onnx.rules.pointwise import per_channel
from cyclebed.models.onnx.rules.products import check_window
from cyclebed.models.shape_rules import distinct_axes
from cyclebed.models.shapes import Shape


def reduction(
    function: str, b: Builder, node: Node, *, before: str = "", after: str = ""
) -> Tensor:
    """`before` and `after` are pointwise functions; `mul` squares."""
    x = node[0]
    if before:
        x = b.pointwise(before, *([x, x] if before == "mul" else [x]))
    x = b.reduce(function, x, _reduced_axes(node), keep=bool(node.attribute("keepdims", 1)))
    return b.pointwise(after, x) if after else x


def _reduced_axes(node: Node) -> Shape:
    axes = node.numbers(1) if node.optional(1) else node.attribute("axes", [])
    if axes is None:
        raise Opaque
    if not axes and not node.attribute("noop_with_empty_axes"):
        axes = range(len(node[0].shape))
    return distinct_axes(axes, len(node[0].shape))


def position_of(b: Builder, node: Node) -> Tensor:
    axes = (node.axis(node.attribute("axis", 0)),)
    keep = bool(node.attribute("keepdims", 1))
    return b.reduce("argmax", node[0], axes, keep=keep, dtype="int64")


def running_total(b: Builder, node: Node) -> Tensor:
    if not (axis := node.numbers(1)):
        raise Opaque
    return b.emit(Kind.REDUCE, [node[0]], node[0].shape, "scan", axes=(node.axis(axis[0]),))


def pool(function: str, b: Builder, node: Node) -> Tensor:
    window = tuple(node.attribute("kernel_shape"))
    check_window(node, window)
    return b.emit(Kind.POOL, [node[0]], node.output_shape(), function, window=window)


def global_pool(function: str, b: Builder, node: Node) -> Tensor:
    return b.reduce(function, node[0], tuple(range(2, len(node[0].shape))))


def power_pool(b: Builder, node: Node) -> Tensor:
    x = b.pointwise("pow", node[0])
    window = tuple(node.attribute("kernel_shape", x.shape[2:]))
    check_window(node, window)
    return b.pointwise("pow", b.emit(Kind.POOL, [x], node.output_shape(), "mean", window=window))


def softmax(b: Builder, node: Node) -> Tensor:
    if node.opset < 13:  # the input was taken as a matrix, with everything from `axis` in a row
        axes = node.axes_from(node.attribute("axis", 1))
    else:
        axes = (node.axis(node.attribute("axis", -1)),)
    return b.emit(Kind.SOFTMAX, [node[0]], node[0].shape, "softmax", axes=axes)


def log_softmax(b: Builder, node: Node) -> Tensor:
    return b.pointwise("log", softmax(b, node))


def layer_norm(function: str, b: Builder, node: Node) -> Tensor:
    return b.norm(function, node[0], node.axes_from(node.attribute("axis", -1)), *node.given(1, 2))


def instance_norm(b: Builder, node: Node) -> Tensor:
    x = node[0]
    parameters = (per_channel(b, tensor, x) for tensor in node.given(1, 2))
    return b.norm("layer", x, node.axes_from(2), *parameters)


def group_norm(b: Builder, node: Node) -> Tensor:
    x, groups = node[0], node.attribute("num_groups")
    samples, channels, *space = x.shape
    grouped = b.reshape(x, (samples, groups, channels // groups, prod(space)))
    # A parameter has an element for each group in opset 18, and for each channel since opset 21.
    parameters = (b.reshape(t, (groups, t.elements // groups, 1)) for t in node.given(1, 2))
    return b.reshape(b.norm("layer", grouped, (2, 3), *parameters), x.shape)


def mean_variance_norm(b: Builder, node: Node) -> Tensor:
    return b.norm("layer", node[0], tuple(map(node.axis, node.attribute("axes", (0, 2, 3)))))


def length_norm(b: Builder, node: Node) -> Tensor:
    x, axes = node[0], (node.axis(node.attribute("axis", -1)),)
    if node.attribute("p", 2) == 2:
        return b.norm("rms", x, axes)
    return b.pointwise("div", x, b.reduce("sum", b.pointwise("abs", x), axes))


def local_response_norm(b: Builder, node: Node) -> Tensor:
    """x times a power of the mean of the squares in the channels nearby."""
    x = node[0]
    squares = b.reshape(b.pointwise("mul", x, x), (x.shape[0], 1, x.shape[1], prod(x.shape[2:])))
    means = b.emit(Kind.POOL, [squares], squares.shape, "mean", window=(node.attribute("size"), 1))
    return b.pointwise("mul", x, b.pointwise("pow", b.reshape(means, x.shape)))


RULES: dict[str, Rule] = {
    "ArgMax": position_of,
    "ArgMin": position_of,
    "AveragePool": partial(pool, "mean"),
    "CumProd": running_total,
    "CumSum": running_total,
    "GlobalAveragePool": partial(global_pool, "mean"),
    "GlobalLpPool": power_pool,
    "GlobalMaxPool": partial(global_pool, "max"),
    "GroupNormalization": group_norm,
    "InstanceNormalization": instance_norm,
    "LRN": local_response_norm,
    "LayerNormalization": partial(layer_norm, "layer"),
    "LogSoftmax": log_softmax,
    "LpNormalization": length_norm,
    "LpPool": power_pool,
    "MaxPool": partial(pool, "max"),
    "MeanVarianceNormalization": mean_variance_norm,
    "RMSNormalization": partial(layer_norm, "rms"),
    "ReduceL1": partial(reduction, "sum", before="abs"),
    "ReduceL2": partial(reduction, "sum", before="mul", after="sqrt"),
    "ReduceLogSum": partial(reduction, "sum", after="log"),
    "ReduceLogSumExp": partial(reduction, "sum", before="exp", after="log"),
    "ReduceMax": partial(reduction, "max"),
    "ReduceMean": partial(reduction, "mean"),
    "ReduceMin": partial(reduction, "min"),
    "ReduceProd": partial(reduction, "prod"),
    "ReduceSum": partial(reduction, "sum"),
    "ReduceSumSquare": partial(reduction, "sum", before="mul"),
    "SimplifiedLayerNormalization": partial(layer_norm, "rms"),  # ONNX Runtime's, in no domain
    "Softmax": softmax,
}
