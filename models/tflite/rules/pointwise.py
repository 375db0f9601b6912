"""Rules for operators that work on each element alone, casts and quantisation among them."""

from functools import partial, reduce

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shape_rules import with_rank
from cyclebed.models.tflite.node import Node, Rule

FUSED = {0: "", 1: "relu", 2: "clip", 3: "relu6", 4: "tanh", 5: "sign"}
"""The schema's ActivationFunctionType."""

_CURVES = {
    "ABS": "abs", "CEIL": "ceil", "COS": "cos", "ELU": "elu", "EXP": "exp", "FAKE_QUANT": "round",
    "FLOOR": "floor", "GELU": "gelu", "HARD_SWISH": "hard_swish", "LEAKY_RELU": "leaky_relu",
    "LOG": "log", "LOGICAL_NOT": "logic", "LOGISTIC": "sigmoid", "PRELU": "leaky_relu",
    "RELU": "relu", "RELU6": "relu6", "RELU_0_TO_1": "clip", "RELU_N1_TO_1": "clip",
    "ROUND": "round", "RSQRT": "rsqrt", "SIGN": "sign", "SIN": "sin", "SQRT": "sqrt",
    "TANH": "tanh",
}  # fmt: skip
_COMBINATIONS = {
    "ADD": "add", "ADD_N": "add", "SUB": "sub", "MUL": "mul", "MAXIMUM": "max", "MINIMUM": "min",
    "FLOOR_MOD": "div", "EQUAL": "compare", "NOT_EQUAL": "compare", "GREATER": "compare",
    "GREATER_EQUAL": "compare", "LESS": "compare", "LESS_EQUAL": "compare", "LOGICAL_AND": "logic",
    "LOGICAL_OR": "logic", "BITWISE_XOR": "logic", "RIGHT_SHIFT": "logic",
}  # fmt: skip


def activate(b: Builder, node: Node, x: Tensor) -> Tensor:
    """The activation that is fused into `node`, as an operator of its own."""
    code = node.option("FusedActivationFunction")
    if code not in FUSED:
        raise ValueError(f"its activation has the unknown number {code}")
    if not (function := FUSED[code]):
        return x
    b.label += f"/{function}"
    return b.pointwise(function, x)


def unary(function: str, b: Builder, node: Node) -> Tensor:
    return b.pointwise(function, node[0], dtype=node.dtype)


def combine(function: str, b: Builder, node: Node) -> Tensor:
    step = partial(b.pointwise, function, dtype=node.dtype)
    return activate(b, node, reduce(step, node.given()[2:], step(node[0], node[1])))


def divide(b: Builder, node: Node) -> Tensor:
    return combine("mul" if node[1].constant else "div", b, node)


def negate(b: Builder, node: Node) -> Tensor:
    return b.scale(node[0], -1)


def square(b: Builder, node: Node) -> Tensor:
    return b.pointwise("mul", node[0], node[0], dtype=node.dtype)


def squared_difference(b: Builder, node: Node) -> Tensor:
    difference = combine("sub", b, node)
    return b.pointwise("mul", difference, difference)


def power(b: Builder, node: Node) -> Tensor:
    x, exponent = node[0], node[1]
    if exponent.constant and exponent.elements == 1:
        return b.pointwise("pow", b.reshape(x, with_rank(x.shape, len(exponent.shape))))
    return b.pointwise("exp", b.pointwise("mul", b.pointwise("log", x), exponent))


def arc_tangent(b: Builder, node: Node) -> Tensor:
    return b.pointwise("atan", divide(b, node))


def select(b: Builder, node: Node) -> Tensor:
    return b.pointwise("select", node[0], node[1], node[2], dtype=node.dtype)


def select_rows(b: Builder, node: Node) -> Tensor:
    """The older SELECT, whose condition lines up with the first axes and not the last."""
    condition, x = node[0], node[1]
    condition = b.reshape(condition, condition.shape + (1,) * (len(x.shape) - len(condition.shape)))
    return b.pointwise("select", condition, x, node[2], dtype=node.dtype)


def cast(b: Builder, node: Node) -> Tensor:
    return b.convert(node[0], node.dtype)


def rescale(b: Builder, node: Node) -> Tensor:
    """Weights keep their type: it is in that form that they are stored and moved."""
    return node[0] if node[0].constant else unary("cast", b, node)


RULES: dict[str, Rule] = {
    **{name: partial(unary, function) for name, function in _CURVES.items()},
    **{name: partial(combine, function) for name, function in _COMBINATIONS.items()},
    "ATAN2": arc_tangent,
    "CAST": cast,
    "COMPLEX_ABS": partial(unary, "sqrt"),
    "DENSIFY": rescale,
    "DEQUANTIZE": rescale,
    "DIV": divide,
    "FLOOR_DIV": divide,
    "IMAG": partial(unary, "cast"),
    "NEG": negate,
    "POW": power,
    "QUANTIZE": rescale,
    "REAL": partial(unary, "cast"),
    "SELECT": select_rows,
    "SELECT_V2": select,
    "SQUARE": square,
    "SQUARED_DIFFERENCE": squared_difference,
}
