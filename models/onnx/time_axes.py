"""Which axes of a file's inputs its recurrent nodes take for time and for the batch."""

from typing import NamedTuple

from onnx import GraphProto, NodeProto

from cyclebed.models.onnx.node import INDICES, Node
from cyclebed.models.onnx.rules import pointwise

RECURRENT = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
_KEEP_AXES = {*pointwise.RULES, "Concat", "Dropout", "Identity", "Slice", "Split"}
_KEEP_FIRST = {"LayerNormalization", "MatMul", "MatMulInteger", "Softmax"}


class Axes(NamedTuple):
    time: int | None = None
    batch: int | None = 0


def time_axes(graph: GraphProto) -> dict[str, Axes]:
    """By the name of each tensor that reaches such a node in a way that can be followed."""
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.input}
    producers = {name: node for node in graph.node for name in node.output}
    pending = [use for node in graph.node for use in _uses(Node(node, 0, []), ranks)]
    found: dict[str, Axes] = {}
    while pending:
        name, axes = pending.pop()
        if name and name not in found:
            found[name] = axes
            pending += _sources(producers[name], axes) if name in producers else []
    floats = {v.name for v in graph.input if v.type.tensor_type.elem_type not in INDICES}
    # What has fewer axes is only broadcast to the sequence, as a bias is.
    return {
        name: axes
        for name, axes in found.items()
        if ranks.get(name, 0) > max(axes.time or 0, axes.batch or 0)
        and not (name in floats and ranks[name] == 2 and axes == (0, 1))
    }


def _uses(node: Node, ranks: dict[str, int]) -> list[tuple[str, Axes]]:
    names = list(node.proto.input)
    if node.proto.op_type in RECURRENT:
        time = 1 if node.attribute("layout") else 0
        states = [(name, Axes(None, 1 - time)) for name in names[5:7]]
        return [*((name, Axes(time, 1 - time)) for name in names[:1]), *states]
    if node.proto.op_type == "Scan" and (count := node.attribute("num_scan_inputs")):
        axes = node.attribute("scan_input_axes", [0] * count)
        return [
            (name, Axes(axis, 1 - axis if axis or ranks.get(name, 3) > 2 else None))
            for name, axis in zip(names[-count:], axes, strict=False)
            if axis in (0, 1)
        ]
    return []


def _sources(proto: NodeProto, axes: Axes) -> list[tuple[str, Axes]]:
    node, names = Node(proto, 0, []), list(proto.input)
    if proto.op_type in _KEEP_AXES:
        return [(name, axes) for name in names]
    if proto.op_type in _KEEP_FIRST:
        return [(name, axes) for name in names[:1]]
    if proto.op_type == "Gather" and axes.time is not None and not node.attribute("axis"):
        return [(name, axes) for name in names[1:]]
    if proto.op_type == "Transpose" and len(order := node.attribute("perm", [])) > 2:
        moved = Axes(*(order[axis] if axis in range(len(order)) else None for axis in axes))
        return [(name, moved) for name in names]
    if proto.op_type == "Unsqueeze" and axes == (0, 1):  # PyTorch's, on an input without a batch
        return [(name, Axes(0, None)) for name in names[:1]]
    return []
