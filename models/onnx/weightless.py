"""Telling the weights from the real inputs, in a file that was saved without its weights."""

import re
from collections.abc import Container, Iterator
from math import prod

from onnx import GraphProto, NodeProto, TensorProto

from cyclebed.models.onnx.loading import all_graphs
from cyclebed.models.onnx.node import INDICES
from cyclebed.models.onnx.time_axes import RECURRENT

_SIZEABLE_ELEMENTS = 1024
_PARAMETER = re.compile(
    r"(^|\.)(weight|bias)(_\w+)?$|\.(running_(mean|var)|gamma|beta)$|^[pb]_|^onnx::\w+_\d+$"
)
_MEMBER = re.compile(r"\.[A-Za-z_]\w*$|^val_\d+$|_token$")
"""A module's buffer or an exporter's constant, though only beside other evidence."""
_DATA = re.compile(r"past|cache|present|^(attention_|p_)?mask$|^(k|v|keys?|values?)$", re.I)
_SLOTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "GroupNormalization"), (1, 2)),
    **dict.fromkeys(("InstanceNormalization", "LayerNormalization"), (1, 2)),
    **dict.fromkeys(("PRelu", "RMSNormalization", "SimplifiedLayerNormalization"), (1,)),
    **dict.fromkeys(RECURRENT, (1, 2, 3, 7)),
    "BatchNormalization": (1, 2, 3, 4),
}
_VIEWS = {
    "Cast", "DequantizeLinear", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose",
    "Unsqueeze",
}  # fmt: skip


def absent_weights(graph: GraphProto, real: Container[str]) -> list[str]:
    """The inputs that stand for weights. Those in `real` do not, and nor does the first."""
    graphs = list(all_graphs(graph))
    nodes = [node for each in graphs for node in each.node]
    producers = {name: node for node in nodes for name in node.output}
    stored = {tensor.name: tensor for each in graphs for tensor in each.initializer}
    inputs = {v.name: v.type.tensor_type for v in graph.input if v.name not in stored}
    ranks = {name: len(type_.shape.dim) for name, type_ in inputs.items()}

    def origins(names: list[str]) -> set[str]:
        seen: set[str] = set()
        while names:
            if (name := names.pop()) not in seen:
                seen.add(name)
                if (node := producers.get(name)) and node.op_type in (*_VIEWS, "Concat"):
                    names += node.input if node.op_type == "Concat" else node.input[:1]
        return seen

    def slots(node: NodeProto, *indices: int) -> list[str]:
        return [name for index, name in enumerate(node.input) if index in indices]

    layers = origins([name for n in nodes for name in slots(n, *_SLOTS.get(n.op_type, ()))])
    matrices = origins([x for n in nodes if n.op_type in ("MatMul", "Gemm") for x in slots(n, 1)])
    if any(map(_is_sizeable, stored.values())) or any(
        _makes_weights(producers[name]) for name in (layers | matrices) & producers.keys()
    ):
        return []

    # In PyTorch's older exporter, a real input without a name is numbered by its position.
    candidates = [
        name
        for position, (name, type_) in enumerate(inputs.items())
        if position
        and name not in real
        and not (_DATA.search(name) and not name.endswith((".weight", ".bias")))
        and not re.fullmatch(rf"onnx::\w+_{position}", name)
        and type_.HasField("shape")
        and all(dim.dim_value > 0 for dim in type_.shape.dim)
    ]
    biases = origins([name for node in nodes for name in _biases(node, producers)])
    tables = origins([node.input[0] for node in nodes if _looks_up(node, producers, stored)])
    sure = {
        name
        for name in candidates
        if _PARAMETER.search(name)
        or name in layers
        or (name in biases and ranks[name] == 1)
        or (name in tables and ranks[name] == 2 and inputs[name].elem_type not in INDICES)
    }
    operands = {name for name in candidates if name in matrices and ranks[name] == 2}
    if not sure and len(operands) < 2:  # a bare product
        return []
    return [name for name in candidates if name in sure | operands or _MEMBER.search(name)]


def _is_sizeable(tensor: TensorProto) -> bool:
    return tensor.data_type not in INDICES and prod(tensor.dims) > _SIZEABLE_ELEMENTS


def _makes_weights(node: NodeProto) -> bool:
    return node.op_type == "ConstantOfShape" or (
        node.op_type == "Constant" and any(_is_sizeable(each.t) for each in node.attribute)
    )


def _biases(node: NodeProto, producers: dict[str, NodeProto]) -> Iterator[str]:
    if node.op_type == "Gemm":
        yield from node.input[2:]
    elif node.op_type == "Add" and any(
        name in producers and producers[name].op_type == "MatMul" for name in node.input
    ):
        yield from node.input


def _looks_up(node: NodeProto, producers: dict[str, NodeProto], stored: Container[str]) -> bool:
    """A Gather at a fixed index only picks a part of its data."""
    if node.op_type != "Gather" or len(node.input) != 2 or any(a.i for a in node.attribute):
        return False
    source = producers.get(node.input[1])
    return node.input[1] not in stored and not (source and source.op_type == "Constant")
