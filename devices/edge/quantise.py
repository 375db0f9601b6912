"""A float network as a converter would prepare it for a camera: 8 bits, and channels last."""

from dataclasses import replace

from cyclebed.models.graph import LAYOUT, Graph, Kind, Operator, Tensor

_MOST_COLOURS = 4


def is_float(tensor: Tensor) -> bool:
    return "f" in tensor.dtype


def quantised(graph: Graph) -> Graph:
    """Floats become int8, images uint8 and biases int32. What a detector finds stays as it is."""
    kept: set[str] = set()
    biases = {w.name for op in graph.operators for w in op.weights if len(w.shape) == 1}
    images = {tensor.name for tensor in graph.inputs if len(tensor.shape) == 4}

    def narrow(tensor: Tensor) -> Tensor:
        if not is_float(tensor) or tensor.name in kept:
            return tensor
        dtype = "int32" if tensor.name in biases else "uint8" if tensor.name in images else "int8"
        return replace(tensor, dtype=dtype)

    operators = []
    for op in graph.operators:
        if op.function == "nms" or any(tensor.name in kept for tensor in op.inputs):
            kept.add(op.output.name)
        operators.append(op.with_tensors(narrow))
    return replace(
        graph,
        inputs=tuple(map(narrow, graph.inputs)),
        outputs=tuple(map(narrow, graph.outputs)),
        operators=tuple(operators),
    )


def channels_last(graph: Graph) -> Graph:
    """Images that come in planes are taken interleaved."""
    inputs, operators, renamed = [], [], {}
    for x in graph.inputs:
        if len(x.shape) == 4 and x.shape[1] <= _MOST_COLOURS < x.shape[3]:
            planes = renamed[x] = replace(x, name=f"{x.name}.planes")
            x = replace(x, shape=(x.shape[0], *x.shape[2:], x.shape[1]))
            operators.append(
                Operator(planes.name, Kind.TRANSPOSE, (x,), planes, LAYOUT, (0, 3, 1, 2))
            )
        inputs.append(x)
    operators += [op.with_tensors(lambda x: renamed.get(x, x)) for op in graph.operators]
    return replace(graph, inputs=tuple(inputs), operators=tuple(operators))
