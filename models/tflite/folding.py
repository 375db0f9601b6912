"""The values of small constants that operators compute, as exporters do to work out shapes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.models.graph import Tensor
from cyclebed.models.tflite.node import Node, Opaque
from cyclebed.models.tflite.rules.slicing import slice_index, split_sizes, strided_index
from cyclebed.models.tflite.stored import SMALL_ELEMENTS

Array = NDArray[Any]


def fold(node: Node, results: Sequence[Tensor]) -> Sequence[Array | None]:
    """The elements of each result, where they are few and do not depend on the model's inputs."""
    unknown = [None] * len(results)
    evaluate = _EVALUATORS.get(node.operator.type_name)
    if not evaluate or not all(t.constant and t.elements <= SMALL_ELEMENTS for t in results):
        return unknown
    try:
        with np.errstate(all="ignore"):
            arrays = evaluate(node) if len(results) > 1 else [evaluate(node)]
            pairs = zip(arrays, results, strict=True)
            return [_typed(array, tensor.dtype).reshape(tensor.shape) for array, tensor in pairs]
    except Opaque:
        return unknown


def _typed(array: Any, dtype: str) -> Array:
    """In the widest type of its kind, so that a cast to an integer truncates."""
    return np.asarray(array).astype(np.int64 if "int" in dtype or dtype == "bool" else np.float64)


def _arrays(node: Node) -> list[Array]:
    return [node.array(index) for index in range(len(node.inputs))]


def _on_inputs(function: Callable[..., Any]) -> Callable[[Node], Any]:
    return lambda node: function(*_arrays(node))


def _reduction(function: Callable[..., Any]) -> Callable[[Node], Any]:
    return lambda node: function(node.array(0), axis=tuple(set(node.numbers(1))))


def _first(node: Node) -> Array:
    return node.array(0)


def _split(node: Node) -> Any:
    source, axis, sizes = split_sizes(node)
    return np.split(node.array(source), np.cumsum(sizes)[:-1], axis)


def _gather(node: Node) -> Any:
    if node.option("BatchDims"):
        raise Opaque
    return np.take(node.array(0), node.array(1), node.option("Axis"))


_POINTWISE: dict[str, Callable[..., Any]] = {
    "ABS": np.abs, "ADD": np.add, "CEIL": np.ceil, "DIV": np.divide, "EQUAL": np.equal,
    "FLOOR": np.floor, "FLOOR_DIV": np.floor_divide, "FLOOR_MOD": np.mod, "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal, "LESS": np.less, "LESS_EQUAL": np.less_equal,
    "LOGICAL_AND": np.logical_and, "LOGICAL_NOT": np.logical_not, "LOGICAL_OR": np.logical_or,
    "MAXIMUM": np.maximum, "MINIMUM": np.minimum, "MUL": np.multiply, "NEG": np.negative,
    "NOT_EQUAL": np.not_equal, "ROUND": np.round, "SELECT_V2": np.where, "SQRT": np.sqrt,
    "SUB": np.subtract,
}  # fmt: skip

_EVALUATORS: dict[str, Callable[[Node], Any]] = {
    **{name: _on_inputs(function) for name, function in _POINTWISE.items()},
    **dict.fromkeys(("CAST", "EXPAND_DIMS", "RESHAPE", "SQUEEZE"), _first),
    "BROADCAST_ARGS": lambda node: np.broadcast_shapes(node.numbers(0), node.numbers(1)),
    "BROADCAST_TO": lambda node: np.broadcast_to(node.array(0), node.numbers(1)),
    "CONCATENATION": lambda node: np.concatenate(_arrays(node), node.option("Axis")),
    "FILL": lambda node: np.full(node.numbers(0), node.array(1)),
    "GATHER": _gather,
    "PACK": lambda node: np.stack(_arrays(node), node.option("Axis")),
    "RANGE": lambda node: np.arange(*(array.item() for array in _arrays(node))),
    "RANK": lambda node: len(node[0].shape),
    "REDUCE_MAX": _reduction(np.max),
    "REDUCE_MIN": _reduction(np.min),
    "REDUCE_PROD": _reduction(np.prod),
    "SELECT": lambda node: np.where(node.array(0).T, node.array(1).T, node.array(2).T).T,
    "SHAPE": lambda node: node[0].shape,
    "SLICE": lambda node: node.array(0)[slice_index(node)],
    "SPLIT": _split,
    "SPLIT_V": _split,
    "STRIDED_SLICE": lambda node: node.array(0)[strided_index(node)],
    "SUM": _reduction(np.sum),
    "TILE": lambda node: np.tile(node.array(0), node.numbers(1)),
    "TRANSPOSE": lambda node: node.array(0).transpose(node.numbers(1)),
    "UNPACK": lambda node: np.moveaxis(node.array(0), node.option("Axis"), 0),
    "ZEROS_LIKE": lambda node: np.zeros(node[0].shape),
}
