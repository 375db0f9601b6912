"""Rules for convolutions and matrix products."""

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shape_rules import conv_channels, window_positions
from cyclebed.models.shapes import Shape, spell
from cyclebed.models.tflite.layout import reorder
from cyclebed.models.tflite.node import Node, Rule
from cyclebed.models.tflite.rules.pointwise import activate

_SAME = 0  # the schema's Padding; the other is VALID


def conv(b: Builder, node: Node) -> Tensor:
    """The file's filters are (out, height, width, in / groups)."""
    return _convolve(b, node, filters(b, node[1], (0, 3, 1, 2)))


def depthwise_conv(b: Builder, node: Node) -> Tensor:
    """The file's filters are (1, height, width, out)."""
    return _convolve(b, node, filters(b, node[1], (3, 0, 1, 2)))


def conv_3d(b: Builder, node: Node) -> Tensor:
    """The file's filters are (depth, height, width, in, out)."""
    return _convolve(b, node, filters(b, node[1], (4, 3, 0, 1, 2)))


def transposed_conv(b: Builder, node: Node) -> Tensor:
    """The inputs are the output's shape, filters (out, height, width, in), x and a bias."""
    weights = filters(b, node[1], (3, 0, 1, 2))
    return spread(b, node, node[2], weights, node.optional(3), node.numbers(0))


def transposed_conv_3d(b: Builder, node: Node) -> Tensor:
    """As `transposed_conv`, with filters (depth, height, width, out, in)."""
    weights = filters(b, node[1], (4, 3, 0, 1, 2))
    return spread(b, node, node[2], weights, node.optional(3), node.numbers(0))


def dense(b: Builder, node: Node) -> Tensor:
    """The file's weights are (out, in), and x is cut into rows of that length."""
    x, weights = node[0], node[1]
    if len(weights.shape) != 2 or not weights.elements:
        raise ValueError(f"its weights are {spell(weights.shape)}, which is not a matrix")
    if not node.option("KeepNumDims"):
        x = b.reshape(x, (x.elements // weights.shape[1], weights.shape[1]))
    return activate(b, node, b.matmul(x, b.swap_last(weights), node.optional(2), dtype=node.dtype))


def batch_matmul(b: Builder, node: Node) -> Tensor:
    left = b.swap_last(node[0]) if node.option("AdjX") else node[0]
    right = b.swap_last(node[1]) if node.option("AdjY") else node[1]
    return b.matmul(left, right, dtype=node.dtype)


def filters(b: Builder, stored: Tensor, axes: Shape) -> Tensor:
    """The file's filters, with their `axes` in the order that Kind.CONV has them."""
    if len(stored.shape) != len(axes) or not stored.elements:
        raise ValueError(f"its filters are {spell(stored.shape)}, but need {len(axes)} axes")
    return reorder(b, stored, axes)


def spread(
    b: Builder, node: Node, x: Tensor, weights: Tensor, bias: Tensor | None, shape: Shape
) -> Tensor:
    """A transposed convolution that gives `shape`."""
    if not len(x.shape) == len(weights.shape) == len(shape) or (
        (x.shape[-1], shape[-1]) != weights.shape[:2] or min(shape) < 1
    ):
        raise ValueError(f"its filters cannot turn {spell(x.shape)} into {spell(shape)}")
    return _emit(b, node, "transposed", x, weights, bias, (x.shape[0], *shape[1:]))


def swept(node: Node, window: Shape) -> Shape:
    """The output sides of a convolution or a pool over the first input."""
    x = node[0]
    if len(x.shape) != len(window) + 2:
        raise ValueError(f"its input is {spell(x.shape)}, but needs {len(window) + 2} axes")
    letters = "DHW"[-len(window) :]
    strides = [node.option(f"Stride{letter}") for letter in letters]
    dilations = [node.option(f"Dilation{letter}Factor", 1) for letter in letters]
    padding = [0] * len(window)
    if node.option("Padding") == _SAME:
        padding = [(span - 1) * dilation for span, dilation in zip(window, dilations, strict=True)]
    return window_positions(x.shape[1:-1], window, strides, padding, dilations)


def _convolve(b: Builder, node: Node, weights: Tensor) -> Tensor:
    x, space = node[0], swept(node, weights.shape[2:])
    groups = max(1, x.shape[-1] // weights.shape[1])
    shape = (x.shape[0], *space, conv_channels("conv", x.shape[-1], weights.shape, groups))
    return _emit(b, node, "conv", x, weights, node.optional(2), shape, groups)


def _emit(
    b: Builder,
    node: Node,
    function: str,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    shape: Shape,
    groups: int = 1,
) -> Tensor:
    inputs = [x, weights, b.reshape(bias, shape[-1:])] if bias and bias.elements else [x, weights]
    return activate(b, node, b.conv(function, inputs, shape, node.dtype, groups))


RULES: dict[str, Rule] = {
    "BATCH_MATMUL": batch_matmul,
    "CONV_2D": conv,
    "CONV_3D": conv_3d,
    "CONV_3D_TRANSPOSE": transposed_conv_3d,
    "DEPTHWISE_CONV_2D": depthwise_conv,
    "FULLY_CONNECTED": dense,
    "TRANSPOSE_CONV": transposed_conv,
}
