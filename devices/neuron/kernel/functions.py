"""The functions that Vector and Scalar instructions compute."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cyclebed.devices.neuron.instructions import Form


class VectorFunction(NamedTuple):
    operands: int
    form: Form
    """For its cost, when all its operands are whole tiles."""
    compute: Callable[..., Any]


VECTOR_FUNCTIONS = {
    "copy": VectorFunction(1, Form.ONE_INPUT, np.positive),
    "reciprocal": VectorFunction(1, Form.RECIPROCAL, np.reciprocal),
    "add": VectorFunction(2, Form.ARITHMETIC, np.add),
    "sub": VectorFunction(2, Form.ARITHMETIC, np.subtract),
    "mul": VectorFunction(2, Form.ARITHMETIC, np.multiply),
    "max": VectorFunction(2, Form.TWO_INPUTS, np.maximum),
    "min": VectorFunction(2, Form.TWO_INPUTS, np.minimum),
    "row_sum": VectorFunction(1, Form.REDUCE, lambda x: x.sum(axis=1, keepdims=True)),
    "row_max": VectorFunction(1, Form.REDUCE, lambda x: x.max(axis=1, keepdims=True)),
}

SCALAR_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "copy": np.positive,
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
}
