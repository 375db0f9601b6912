"""Rules for nodes that work on each element alone, casts and quantisation among them."""

from functools import partial, reduce

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.onnx.node import Node, Rule
from cyclebed.models.shape_rules import with_rank

_FLOATS = ("fp64", "fp32", "fp16", "bf16")

CURVES = {
    "Abs": "abs", "Acos": "acos", "Acosh": "acosh", "Asin": "asin", "Asinh": "asinh",
    "Atan": "atan", "Atanh": "atanh", "Ceil": "ceil", "Celu": "elu", "Cos": "cos", "Cosh": "cosh",
    "Elu": "elu", "Erf": "erf", "Exp": "exp", "Expm1": "exp", "Floor": "floor", "Gelu": "gelu",
    "HardSigmoid": "hard_sigmoid", "HardSwish": "hard_swish", "LeakyRelu": "leaky_relu",
    "Log": "log", "Log1p": "log", "Mish": "mish", "PRelu": "leaky_relu", "Reciprocal": "reciprocal",
    "Relu": "relu", "Round": "round", "Selu": "elu", "Shrink": "shrink", "Sigmoid": "sigmoid",
    "Sign": "sign", "Sin": "sin", "Sinh": "sinh", "Softplus": "softplus", "Softsign": "softsign",
    "Sqrt": "sqrt", "Swish": "silu", "Tan": "tan", "Tanh": "tanh", "ThresholdedRelu": "relu",
}  # fmt: skip
_COMBINATIONS = {
    "Add": "add", "Sum": "add", "Sub": "sub", "Mul": "mul", "Max": "max", "Min": "min",
    "Mod": "div", "Equal": "compare", "Greater": "compare", "GreaterOrEqual": "compare",
    "Less": "compare", "LessOrEqual": "compare", "And": "logic", "Or": "logic", "Xor": "logic",
    "BitShift": "logic", "BitwiseAnd": "logic", "BitwiseOr": "logic", "BitwiseXor": "logic",
}  # fmt: skip


def unary(function: str, b: Builder, node: Node) -> Tensor:
    return b.pointwise(function, node[0], dtype=node.output_dtype)


def combine(function: str, b: Builder, node: Node) -> Tensor:
    dtype = "bool" if function == "compare" else node.output_dtype
    return reduce(lambda x, y: b.pointwise(function, x, y, dtype=dtype), _operands(b, node))


def _operands(b: Builder, node: Node) -> list[Tensor]:
    """The inputs. Before opset 7, `axis` said where the second lines up with the first."""
    if node.opset >= 7 or node.attribute("axis") is None:
        return node.given()
    trailing = len(node[0].shape) - node.axis(node.attribute("axis")) - len(node[1].shape)
    return [node[0], b.reshape(node[1], node[1].shape + (1,) * trailing)]


def divide(b: Builder, node: Node) -> Tensor:
    x, divisor = _operands(b, node)
    if not divisor.constant:
        if b.scalars.get(x) == 1 and not x.shape:
            return b.pointwise("reciprocal", divisor)
        return b.pointwise("div", x, divisor)
    if value := b.scalars.get(divisor):
        divisor = b.reshape(b.scalar(1 / value, divisor.dtype), divisor.shape)
        b.scalars[divisor] = 1 / value
    return b.pointwise("mul", x, divisor)


def power(b: Builder, node: Node) -> Tensor:
    x, exponent = node[0], node[1]
    if exponent.elements > 1 or not exponent.constant:
        return b.pointwise("exp", b.pointwise("mul", b.pointwise("log", x), exponent))
    x = b.reshape(x, with_rank(x.shape, len(exponent.shape)))
    match node.numbers(1):
        case [1]:
            return x
        case [2]:
            return b.pointwise("mul", x, x)
        case [3]:
            return b.pointwise("mul", b.pointwise("mul", x, x), x)
        case [0.5]:
            return b.pointwise("sqrt", x)
        case [-0.5]:
            return b.pointwise("rsqrt", x)
        case [-1]:
            return b.pointwise("reciprocal", x)
    return b.pointwise("pow", x)


def mean(b: Builder, node: Node) -> Tensor:
    return b.scale(combine("add", b, node), 1 / len(node.given()))


def negate(b: Builder, node: Node) -> Tensor:
    return b.scale(node[0], -1)


def clip(b: Builder, node: Node) -> Tensor:
    x = node[0]
    if all(bound.constant for bound in node.given(1, 2)):
        return b.pointwise("clip", x)
    for function, bound in (("max", node.optional(1)), ("min", node.optional(2))):
        x = b.pointwise(function, x, bound) if bound else x
    return x


def is_special(b: Builder, node: Node) -> Tensor:
    """A NaN differs from itself, and an infinity takes as much work to find."""
    return b.pointwise("compare", node[0], node[0], dtype="bool")


def where(b: Builder, node: Node) -> Tensor:
    return b.pointwise("select", node[0], node[1], node[2], dtype=node.output_dtype)


def triangle(b: Builder, node: Node) -> Tensor:
    x = node[0]
    mask = b.constant(x.shape[-2:], "bool")
    return b.pointwise("select", mask, x, b.scalar(0, x.dtype), dtype=x.dtype)


def batch_norm(b: Builder, node: Node) -> Tensor:
    """In inference, the mean and the variance fold into the scale and the shift."""
    x = node[0]
    return b.pointwise("affine", x, per_channel(b, node[1], x), per_channel(b, node[2], x))


def per_channel(b: Builder, parameter: Tensor, x: Tensor) -> Tensor:
    """A vector, shaped to broadcast along axis 1 of x."""
    return b.reshape(parameter, parameter.shape + (1,) * (len(x.shape) - 1 - len(parameter.shape)))


def cast(b: Builder, node: Node) -> Tensor:
    """Casts between floats are dropped, because the compiler chooses the precision."""
    x, dtype = node[0], node.output_dtype
    if x.dtype == dtype or (x.dtype in _FLOATS and dtype in _FLOATS):
        return x
    return b.convert(x, dtype)


def quantize(b: Builder, node: Node) -> Tensor:
    return _rescale(b, node, node.output_dtype)


def dequantize(b: Builder, node: Node) -> Tensor:
    """Quantised weights keep their type: it is in that form that they are stored and moved."""
    if all(tensor.constant for tensor in node.given()):
        return node[0]
    return _rescale(b, node, node[1].dtype)


def _rescale(b: Builder, node: Node, dtype: str) -> Tensor:
    x, scale = node[0], node[1]
    if scale.constant:
        return b.convert(x, dtype)
    if node.attribute("block_size"):
        scale = b.copy("expand", [scale], x.shape)
    elif len(scale.shape) == 1 and scale.elements > 1:
        trailing = len(node.axes_from(node.attribute("axis", 1))) - 1
        scale = b.reshape(scale, scale.shape + (1,) * trailing)
    return b.pointwise("mul", x, scale, dtype=dtype)


def dynamic_quantize(b: Builder, node: Node) -> list[Tensor]:
    return quantize_to_range(b, node[0])


def quantize_to_range(b: Builder, x: Tensor) -> list[Tensor]:
    """x as bytes, with the scale and the zero point that span its range."""
    axes = tuple(range(len(x.shape)))
    low, high = (b.reduce(function, x, axes, keep=False) for function in ("min", "max"))
    scale = b.pointwise("sub", high, low)
    zero_point = b.pointwise("div", low, scale, dtype="uint8")
    return [b.pointwise("affine", x, scale, zero_point, dtype="uint8"), scale, zero_point]


RULES: dict[str, Rule] = {
    **{op_type: partial(unary, function) for op_type, function in CURVES.items()},
    **{op_type: partial(combine, function) for op_type, function in _COMBINATIONS.items()},
    "BatchNormalization": batch_norm,
    "BitwiseNot": partial(unary, "logic"),
    "Cast": cast,
    "CastLike": cast,
    "Clip": clip,
    "DequantizeLinear": dequantize,
    "Div": divide,
    "DynamicQuantizeLinear": dynamic_quantize,
    "IsInf": is_special,
    "IsNaN": is_special,
    "Mean": mean,
    "Neg": negate,
    "Not": partial(unary, "logic"),
    "Pow": power,
    "QuantizeLinear": quantize,
    "Trilu": triangle,
    "Where": where,
}
