"""What the mappers take for granted of a graph, for one that was stored and may have changed."""

from math import prod

from cyclebed.models.graph import DTYPE_BYTES, Graph, Kind, Operator, Tensor

_LARGEST_RANK = 32
_MOST_ELEMENTS = 2**36


def check(graph: Graph) -> None:
    """Raises ValueError, with the first tensor or operator that cannot be right."""
    ready = set(graph.inputs)
    used = (tensor for op in graph.operators for tensor in (*op.inputs, op.output))
    for tensor in {*ready, *graph.outputs, *used}:
        if not _is_possible(tensor):
            raise ValueError(f"the tensor {tensor.name!r:.60} has an impossible type or shape")
    for op in graph.operators:
        computed = {tensor for tensor in op.inputs if not tensor.constant}
        if not (computed and computed <= ready) or op.output in ready or op.output.constant:
            raise ValueError(f"the operator {op.name!r:.60} is out of order")
        if not _fits(op):
            raise ValueError(f"the operator {op.name!r:.60} does not fit its tensors")
        ready.add(op.output)
    if not graph.outputs or not all(each.constant or each in ready for each in graph.outputs):
        raise ValueError("an output is missing")


def _is_possible(tensor: Tensor) -> bool:
    return (
        tensor.dtype in DTYPE_BYTES
        and len(tensor.shape) <= _LARGEST_RANK
        and min(tensor.shape, default=1) >= (0 if tensor.constant else 1)
        and prod(size or 1 for size in tensor.shape) <= _MOST_ELEMENTS
    )


def _fits(op: Operator) -> bool:
    x, out = op.inputs[0].shape, op.output.shape
    other = op.inputs[1].shape if len(op.inputs) > 1 else ()
    if op.groups < 1 or not all(0 <= axis < max(len(x), 1) for axis in op.axes):
        return False
    if not all(size >= 1 for size in op.window) or prod(op.window) > _MOST_ELEMENTS:
        return False
    match op.kind:
        case Kind.MATMUL:
            return min(len(x), len(other), len(out)) >= 2 and (
                (x[-1], out[-2:]) == (other[-2], (x[-2], other[-1])) and 0 not in x + other + out
            )
        case Kind.CONV if len(x) == len(other) == len(out) >= 3:
            wide, narrow = (x, out) if op.function == "transposed" else (out, x)
            channels = (wide[1], narrow[1]) == (other[0], other[1] * op.groups)
            return channels and x[0] == out[0] and 0 not in x + other + out
        case Kind.CONV:
            return False
        case Kind.POOL:
            return len(x) == len(out) >= 3
        case Kind.SOFTMAX | Kind.NORM:
            return x == out and bool(op.axes)
        case Kind.GATHER:
            return len(op.inputs) >= 2 and bool(op.axes) and bool(x)
        case Kind.RESHAPE:
            return prod(x) == prod(out)
        case Kind.TRANSPOSE:
            return sorted(op.axes) == list(range(len(x))) and out == tuple(x[n] for n in op.axes)
        case Kind.POINTWISE:
            return all(each.elements <= op.output.elements for each in op.inputs)
        case Kind.SLICE:
            return len(x) == len(out)
    return True
