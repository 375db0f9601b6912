"""What can be known of a node's outputs: their shapes, and their values if small and constant."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, TypeProto, defs, helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from cyclebed.models.onnx.declared import dim_of
from cyclebed.models.onnx.node import SMALL_ELEMENTS, Node, Outline, Value
from cyclebed.models.shapes import Shape

_SHAPED_BY_VALUES = frozenset({"NonZero", "Compress"})
_ARITHMETIC = _SHAPED_BY_VALUES | {
    "Abs", "Add", "And", "Cast", "CastLike", "Ceil", "Clip", "Concat", "ConstantOfShape", "CumSum",
    "Div", "Equal", "Expand", "Flatten", "Floor", "Gather", "GatherElements", "GatherND", "Greater",
    "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Log", "Max", "Min", "Mod", "Mul", "Neg",
    "Not", "Or", "Pad", "Pow", "Range", "Reciprocal", "ReduceMax", "ReduceMin", "ReduceProd",
    "ReduceSum", "Reshape", "Round", "ScatterElements", "ScatterND", "Sign", "Slice", "Split",
    "Sqrt", "Squeeze", "Sub", "Sum", "Tile", "Transpose", "Unsqueeze", "Where", "Xor",
}  # fmt: skip
"""The operators with which exporters compute shapes, indices and scale factors."""

_SHAPE_ELEMENTS = 256
"""No larger input decides a shape, so larger ones are not worth passing to onnx."""


class Inference:
    """onnx's own inference and evaluation, one node at a time so that each feeds the other."""

    def __init__(self, model: ModelProto, symbols: Mapping[str, int]) -> None:
        self.opsets = {
            "" if entry.domain == "ai.onnx" else entry.domain: entry.version
            for entry in model.opset_import
        }
        graph = model.graph
        self._declared = {v.name: v.type for v in (*graph.value_info, *graph.output, *graph.input)}
        self._symbols = symbols

    def infer(self, node: Node, inputs: Mapping[str, Value]) -> list[Outline]:
        """An outline of each output. Raises, under many classes, if the node is not valid."""
        proto = node.proto
        inferred = {}
        if proto.op_type == "STFT" and len(node[0].shape) == 2:
            # onnx insists on a last axis of 1, which PyTorch and ONNX Runtime do without.
            signal = inputs[proto.input[0]]
            column = replace(signal.tensor, shape=(*node[0].shape, 1))
            inputs = {**inputs, proto.input[0]: replace(signal, tensor=column)}
        if defs.has(proto.op_type, node.opset, proto.domain):
            schema = defs.get_schema(proto.op_type, node.opset, proto.domain)
            if not schema.deprecated:
                inferred = shape_inference.infer_node_outputs(
                    schema,
                    proto,
                    {
                        name: helper.make_tensor_type_proto(value.element_type, value.tensor.shape)
                        for name, value in inputs.items()
                    },
                    {
                        name: numpy_helper.from_array(value.data)
                        for name, value in inputs.items()
                        if value.data is not None and value.data.size <= _SHAPE_ELEMENTS
                    },
                    opset_imports=[helper.make_opsetid(*entry) for entry in self.opsets.items()],
                )
        types = [inferred.get(name, TypeProto()) for name in proto.output]
        if any(dim.dim_value < 0 for type_ in types for dim in type_.tensor_type.shape.dim):
            raise ValueError("its output would have a negative size")
        return [_outline(type_, {}) for type_ in types]

    def evaluate(self, node: Node) -> list[NDArray[Any]] | None:
        """The outputs of shape arithmetic, or None for any other node."""
        proto = node.proto
        if proto.domain:
            return None
        if proto.op_type == "Shape":
            part = slice(node.attribute("start"), node.attribute("end"))
            return [np.array(node[0].shape[part], np.int64)]
        if proto.op_type == "Size":
            return [np.array(node[0].elements, np.int64)]

        feeds = {n: v.data for n, v in zip(proto.input, node.values, strict=True) if v}
        if proto.op_type == "CastLike" and (like := node.values[1]):
            feeds[proto.input[1]] = np.zeros((), helper.tensor_dtype_to_np_dtype(like.element_type))
        if proto.op_type not in _ARITHMETIC or any(data is None for data in feeds.values()):
            return None
        shapes = [outline.shape for outline in node.outlines]
        small = all(shape is not None and prod(shape) <= SMALL_ELEMENTS for shape in shapes)
        if not small and proto.op_type not in _SHAPED_BY_VALUES:
            return None
        # Given a bare node, the evaluator would take it to be of the newest opset.
        outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output]
        graph = helper.make_graph([proto], "node", [], outputs)
        try:
            with warnings.catch_warnings(action="ignore"):
                results = ReferenceEvaluator(graph, opsets=self.opsets).run(None, feeds)
        except Exception:  # it lacks old forms of some operators; the values are seldom needed
            return None
        arrays = [np.asarray(result) for result in results]
        agree = all(s in (None, array.shape) for s, array in zip(shapes, arrays, strict=True))
        return arrays if agree else None

    def assume(self, node: Node, index: int, inputs: Mapping[str, Value]) -> tuple[Shape, int]:
        """A shape and element type for an output: as inferred, else as declared, else a bound."""
        inferred = node.outlines[index]
        declared = self._declaration(node.proto.output[index])
        # Computed inputs come first: they say more about the output than weights do.
        ranked = sorted(inputs.items(), key=lambda item: item[1].tensor.constant)
        like = ranked[0][1].tensor.shape if ranked else ()
        like_type = ranked[0][1].element_type if ranked else TensorProto.FLOAT
        element_type = inferred.element_type or declared.element_type or like_type

        dims = next(d for d in (inferred.dims, declared.dims, like) if d is not None)
        stated = declared.dims if declared.dims and len(declared.dims) == len(dims) else None
        exported = (self._declaration(ranked[0][0]).dims if ranked else None) or ()

        def size(axis: int) -> int:
            if inferred.dims and (known := inferred.dims[axis]) is not None:
                return known
            if stated and (known := stated[axis]) is not None:
                # A size that the input was declared with, and no longer has, is stale here too.
                stale = axis < min(len(like), len(exported)) and exported[axis] == known
                return like[axis] if stale else known
            return _bound(node, like, axis)

        return tuple(map(size, range(len(dims)))), element_type

    def open_names(self, name: str) -> dict[int, str]:
        """By axis, the names that a tensor's dimensions are declared with and no input has."""
        dims = map(dim_of, self._declared.get(name, TypeProto()).tensor_type.shape.dim)
        return {
            axis: dim
            for axis, dim in enumerate(dims)
            if dim and isinstance(dim, str) and dim not in self._symbols
        }

    def _declaration(self, name: str) -> Outline:
        return _outline(self._declared.get(name, TypeProto()), self._symbols)


def _outline(type_: TypeProto, symbols: Mapping[str, int]) -> Outline:
    tensor_type = type_.tensor_type
    if not tensor_type.HasField("shape"):
        return Outline(None, tensor_type.elem_type)
    dims = map(dim_of, tensor_type.shape.dim)
    sizes = tuple(dim if isinstance(dim, int) else symbols.get(dim) for dim in dims)
    return Outline(sizes, tensor_type.elem_type)


def _bound(node: Node, like: Shape, axis: int) -> int:
    """A size for an axis that depends on the data: the largest it can have, where that is known."""
    match node.proto.op_type:
        case "NonZero":
            return prod(like)
        case "Unique" | "Compress" if node.attribute("axis") is None:
            return prod(like)
        case "NonMaxSuppression" if axis == 0:
            samples, classes, boxes = node[1].shape
            (limit,) = node.numbers(2) or [0]
            return samples * classes * (min(int(limit), boxes) if limit > 0 else boxes)
    return like[axis] if axis < len(like) else 1
