"""Visiting the nodes of a file, to fold each into a constant or lower it to operators."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, numpy_helper

from cyclebed.models.graph import Graph, Kind, Tensor
from cyclebed.models.importing.builder import Builder, origin_of
from cyclebed.models.importing.control import Control
from cyclebed.models.onnx.control import FLOWS, Flow
from cyclebed.models.onnx.inference import Inference
from cyclebed.models.onnx.inputs import Binding
from cyclebed.models.onnx.lengths import Lengths
from cyclebed.models.onnx.loading import reads, schedule
from cyclebed.models.onnx.node import (
    ELEMENT_TYPES,
    SMALL_ELEMENTS,
    Node,
    Opaque,
    Outline,
    Value,
    describe,
    dtype_of,
    is_narrow,
)
from cyclebed.models.onnx.rules import RULES
from cyclebed.models.shapes import spell
from cyclebed.sim.errors import InputError

_Scope = ChainMap[str, Value]


class _Plan(NamedTuple):
    """What each visit to a graph needs. Holding the messages also keeps their ids their own."""

    graph: GraphProto
    stored: dict[str, TensorProto | SparseTensorProto]
    nodes: list[tuple[NodeProto, list[str]]]
    needed: set[str]


class Walk:
    """One reading of a model, at the sizes of one binding."""

    def __init__(self, model: ModelProto, binding: Binding) -> None:
        self._graph = model.graph
        self._binding = binding
        self._inference = Inference(model, binding.symbols)
        self._warnings = list(binding.warnings)
        self.builder = Builder(
            [value.tensor for value in binding.inputs],
            [out.name for out in model.graph.output],
            [value.tensor for value in binding.weights],
        )
        self._absent = {v.tensor.name for v in binding.weights if v.tensor.dtype == "int64"}
        """Constants that might decide a shape, but are elsewhere."""
        self._control = Control(self.builder, binding.inner)
        self._lengths = Lengths(self._control, self._inference, model.graph)
        self._plans: dict[int, _Plan] = {}
        self.scales_with_batch = True
        """False after a node that may ignore the batch, such as one of assumed shape."""

    def run(self, name: str) -> Graph:
        inputs = {
            value.tensor.name: value for value in (*self._binding.inputs, *self._binding.weights)
        }
        results = self._visit_graph(self._graph, ChainMap(inputs))
        self._warnings += self._control.warnings + self._lengths.finish(results)
        self._control.check_all_used()
        graph = self.builder.graph(
            name, [value.tensor for value in results], [dtype_of(v.element_type) for v in results]
        )
        if not graph.operators:
            self._warnings.append("At these sizes, no output is computed from the inputs.")
        return replace(graph, warnings=tuple(dict.fromkeys(self._warnings)))

    def _visit_graph(self, graph: GraphProto, scope: _Scope) -> list[Value]:
        if id(graph) not in self._plans:
            self._plans[id(graph)] = _plan(graph, scope)
        _, stored, nodes, needed = self._plans[id(graph)]

        for name, tensor in stored.items():
            if name in needed:
                self.builder.begin(name, id(tensor))
                with _blaming(f"the constant {name!r}", {}):
                    scope[name] = self._stored(tensor)
        for proto, names in nodes:
            inputs = {name: scope[name] for name in names}
            with _blaming(describe(proto), inputs):
                scope.update(self._visit(proto, inputs, scope, needed))
        return [scope[output.name] for output in graph.output]

    def _visit_body(self, scope: _Scope, graph: GraphProto, inputs: Sequence[Value]) -> list[Value]:
        if len(inputs) != len(graph.input):
            raise ValueError(f"its body takes {len(graph.input)} inputs, not {len(inputs)}")
        names = (value.name for value in graph.input)
        return self._visit_graph(graph, scope.new_child(dict(zip(names, inputs, strict=True))))

    def _visit(
        self, proto: NodeProto, inputs: Mapping[str, Value], scope: _Scope, needed: set[str]
    ) -> dict[str, Value]:
        sources = [value.tensor for value in inputs.values()]
        label = proto.name or proto.output[0] or proto.op_type
        self.builder.begin(label, origin_of(id(proto), sources))
        if proto.domain == "ai.onnx":
            proto.domain = ""
        if not proto.domain and "" not in self._inference.opsets:
            raise ValueError("the file does not say which version of ONNX it follows")
        opset = self._inference.opsets.get(proto.domain, 1)
        node = Node(proto, opset, [inputs.get(name) for name in proto.input])

        values: Sequence[Value | None] | None = None
        if (proto.domain, proto.op_type) == ("", "Constant"):
            values = [self._literal(node)]
        elif not proto.domain and (flow := FLOWS.get(proto.op_type)):
            visit = partial(self._visit_body, scope)
            values = flow(Flow(self.builder, self._control, node, sources, visit))
        if values is None:
            values = self._compute(node, inputs, needed)
        assumed_at = _assumed_at(inputs)
        return {
            name: replace(value, assumed_at=assumed_at) if assumed_at else value
            for name, value in zip(proto.output, values, strict=True)
            if value and name
        }

    def _compute(
        self, node: Node, inputs: Mapping[str, Value], needed: set[str]
    ) -> list[Value | None]:
        proto = node.proto
        rule = RULES.get(f"{proto.domain}.{proto.op_type}" if proto.domain else proto.op_type)
        try:
            node.outlines = self._inference.infer(node, inputs)
        except Exception:
            if rule:
                raise
            # Such as on lists of tensors, which are read here as single tensors.
            node.outlines = [Outline()] * len(proto.output)
        if _flattens_batch(node):
            self.scales_with_batch = False

        arrays = self._inference.evaluate(node)
        if arrays and not rule:
            return [self._known(array) for array in arrays]
        try:
            lowered = rule(self.builder, node) if rule else ()
        except Opaque:
            lowered = ()
        tensors = [lowered] if isinstance(lowered, Tensor) else lowered

        values: list[Value | None] = []
        costed = None
        for index, (name, outline) in enumerate(zip(proto.output, node.outlines, strict=True)):
            if name not in needed:
                values.append(None)
            elif index < len(tensors) and (tensor := tensors[index]):
                if outline.shape not in (None, tensor.shape):
                    raise ValueError("its inputs and attributes disagree on the output's shape")
                element_type = outline.element_type or ELEMENT_TYPES[tensor.dtype]
                values.append(self._value(tensor, element_type, arrays[index] if arrays else None))
            else:
                values.append(value := self._opaque(node, index, inputs, costed))
                costed = costed or (None if value.tensor.constant else value.tensor)
        return values

    def _opaque(
        self, node: Node, index: int, inputs: Mapping[str, Value], costed: Tensor | None
    ) -> Value:
        """A node is costed once: outputs after the one that is `costed` are copies of that."""
        shape, element_type = self._inference.assume(node, index, inputs)
        tensors = [value.tensor for value in inputs.values()]
        is_given = False
        if node.outlines[index].shape is None:
            self.scales_with_batch = False
            shape, is_given = self._lengths.settle(node, index, shape)
        kind, sources = (Kind.COPY, [costed]) if costed else (Kind.OPAQUE, tensors)
        output = self.builder.emit(
            kind, sources, shape, node.proto.op_type, dtype=dtype_of(element_type)
        )
        if is_given or node.outlines[index].shape is not None:
            return Value(output, element_type)
        absent = [tensor.name for tensor in tensors if tensor.name in self._absent]
        if absent and not node.proto.domain:
            raise ValueError(
                f"its shape depends on {absent[0]!r}, which is stored outside the file. Save the "
                "model with small tensors inside it, as onnx.save does by default"
            )
        return Value(output, element_type, assumed_at=describe(node.proto))

    def _literal(self, node: Node) -> Value:
        (attribute,) = node.proto.attribute
        value = node.attribute(attribute.name)
        if isinstance(value, TensorProto | SparseTensorProto):
            return self._stored(value)
        if "string" in attribute.name:
            raise ValueError("elements of type STRING are not supported")
        return self._known(np.array(value, np.int64 if "int" in attribute.name else np.float32))

    def _stored(self, proto: TensorProto | SparseTensorProto) -> Value:
        shape = tuple(proto.dims)
        if any(size < 0 for size in shape):
            raise ValueError(f"its shape is {spell(shape)}")
        element_type = (proto if isinstance(proto, TensorProto) else proto.values).data_type
        tensor = self.builder.constant(shape, dtype_of(element_type))
        if is_narrow(element_type):
            self._warnings.append(
                "Weights of fewer than 8 bits are counted as one byte each, which overstates "
                "their memory and their traffic."
            )
        data = None
        if isinstance(proto, TensorProto) and prod(shape) <= SMALL_ELEMENTS:
            if proto.data_location != TensorProto.EXTERNAL:
                data = numpy_helper.to_array(proto)
            elif len(shape) <= 1:
                self._absent.add(tensor.name)
        return self._value(tensor, element_type, data)

    def _known(self, data: NDArray[Any]) -> Value:
        element_type = numpy_helper.from_array(data).data_type
        tensor = self.builder.constant(data.shape, dtype_of(element_type))
        return self._value(tensor, element_type, data)

    def _value(self, tensor: Tensor, element_type: int, data: NDArray[Any] | None) -> Value:
        if data is not None and data.size == 1:
            self.builder.scalars[tensor] = float(data.item())
        return Value(tensor, element_type, data)


def _plan(graph: GraphProto, scope: _Scope) -> _Plan:
    stored: dict[str, TensorProto | SparseTensorProto] = {t.name: t for t in graph.initializer}
    stored |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    nodes = [(node, reads(node)) for node in schedule(graph, {*scope, *stored})]
    needed = {name for _, names in nodes for name in names} | {o.name for o in graph.output}
    return _Plan(graph, stored, nodes, needed)


def _flattens_batch(node: Node) -> bool:
    """A reshape to (1, -1, ...) accepts any batch, and makes one long sample of it."""
    if node.proto.op_type != "Reshape" or not (target := node.numbers(1)):
        return False
    return not node[0].constant and target[0] == 1 and -1 in target and node[0].shape[:1] > (1,)


def _assumed_at(inputs: Mapping[str, Value]) -> str:
    return next((value.assumed_at for value in inputs.values() if value.assumed_at), "")


@contextmanager
def _blaming(part: str, inputs: Mapping[str, Value]) -> Iterator[None]:
    """Report any failure as an error in one part of the file.

    Damage surfaces under every class of exception, from onnx's C++, from NumPy and from the rules.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        shapes = ", ".join(spell(value.tensor.shape) for value in inputs.values())
        if assumed_at := _assumed_at(inputs):
            advice = (
                f"The shape from {assumed_at} had to be assumed, and may be wrong. Give it in "
                "`shapes` by the name of that node's output, or declare it in value_info."
            )
        elif inputs:
            advice = "Either the model does not allow these sizes, or the file is damaged."
        else:
            advice = "The file may be damaged."
        where = f"{part}, with inputs {shapes}," if inputs else part
        raise InputError(f"{where} cannot be read: {cause}. {advice}") from None
