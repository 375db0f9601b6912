"""Rules for matrix products and convolutions: the nodes that count MACs."""

from collections.abc import Sequence
from functools import partial
from math import prod

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.onnx.node import Node, Opaque, Rule
from cyclebed.models.shape_rules import conv_channels, window_positions
from cyclebed.models.shapes import spell


def matmul(b: Builder, node: Node, *, right: int = 1) -> Tensor:
    return b.matmul(node[0], node[right], dtype=node.output_dtype)


def gemm(b: Builder, node: Node, *, right: int = 1, bias: int = 2) -> Tensor:
    x = b.swap_last(node[0]) if node.attribute("transA") else node[0]
    y = b.swap_last(node[right]) if node.attribute("transB") else node[right]
    if not (x.constant or y.constant):  # weights would absorb the factor
        x = b.scale(x, node.attribute("alpha", 1))
    beta = node.attribute("beta", 1)
    addend = node.optional(bias) if beta else None
    if addend and not addend.constant:
        addend = b.scale(addend, beta)
    return b.matmul(x, y, addend)


def einsum(b: Builder, node: Node) -> Tensor:
    """A transpose of one operand, or a product of two in which no index is summed alone."""
    operands = node.given()
    terms, result = _indices(node.attribute("equation"), operands)
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise Opaque
    if len(terms) == 1:
        if sorted(terms[0]) != sorted(result):
            raise Opaque
        return b.transpose(node[0], tuple(map(terms[0].index, result)))

    left, right = terms
    if not set(left) ^ set(right) <= set(result):
        raise Opaque
    stack = [index for index in result if index in left and index in right]
    rows = [index for index in left if index not in right]
    columns = [index for index in right if index not in left]
    summed = [index for index in left if index not in result]

    def as_matrices(x: Tensor, term: list[str], first: list[str], second: list[str]) -> Tensor:
        x = b.transpose(x, tuple(map(term.index, stack + first + second)))
        outer, inner = x.shape[: len(stack)], x.shape[len(stack) :]
        return b.reshape(x, (*outer, prod(inner[: len(first)]), prod(inner[len(first) :])))

    x = as_matrices(node[0], left, rows, summed)
    y = as_matrices(node[1], right, summed, columns)
    product = b.matmul(x, y) if summed else b.pointwise("mul", x, y)
    sizes = dict(zip(left + right, node[0].shape + node[1].shape, strict=True))
    product = b.reshape(product, (*product.shape[:-2], *(sizes[i] for i in rows + columns)))
    return b.transpose(product, tuple(map((stack + rows + columns).index, result)))


def _indices(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    """The indices of each operand and of the result. Those of an ellipsis are numbered."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")

    def expand(term: str, hidden: int) -> list[str]:
        before, ellipsis, after = term.partition("...")
        return [*before, *(str(i) for i in range(-hidden, 0) if ellipsis), *after]

    written = inputs.split(",")
    hidden = [
        len(x.shape) - len(t.replace("...", "")) for t, x in zip(written, operands, strict=True)
    ]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    return list(map(expand, written, hidden)), expand(output, max(hidden))


def conv(
    b: Builder, node: Node, *, function: str = "conv", weights: int = 1, bias: int | None = 2
) -> Tensor:
    x, kernel, groups = node[0], node[weights], node.attribute("group", 1)
    if len(x.shape) < 3 or len(kernel.shape) != len(x.shape):
        raise ValueError(f"weights of {spell(kernel.shape)} do not suit {spell(x.shape)}")
    made, window = conv_channels(function, x.shape[1], kernel.shape, groups), kernel.shape[2:]
    if tuple(node.attribute("kernel_shape", window)) != window:
        raise ValueError("its kernel_shape differs from the shape of its weights")
    biases = node.given(bias) if bias else []
    if any(tensor.shape != (made,) for tensor in biases):
        raise ValueError(f"its bias does not have one element for each of {made} channels")
    if function == "conv":
        check_window(node, window)
    return b.conv(function, [x, kernel, *biases], node.output_shape(), node.output_dtype, groups)


def check_window(node: Node, window: Sequence[int]) -> None:
    """onnx rounds towards zero, and so finds one position for a window that has no room."""
    if node.attribute("auto_pad", "").startswith("SAME") or node.attribute("ceil_mode"):
        return
    rank = len(window)
    strides, dilations = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads = node.attribute("pads", [0] * 2 * rank)
    both_ends = [pads[axis] + pads[rank + axis] for axis in range(rank)]
    window_positions(node[0].shape[2:], window, strides, both_ends, dilations)


RULES: dict[str, Rule] = {
    "Conv": conv,
    "ConvInteger": partial(conv, bias=None),
    "ConvTranspose": partial(conv, function="transposed"),
    "Einsum": einsum,
    "Gemm": gemm,
    "MatMul": matmul,
    "MatMulInteger": matmul,
    "QLinearConv": partial(conv, weights=3, bias=8),
    "QLinearMatMul": partial(matmul, right=3),
}
