"""Widening a graph that was read at a fixed batch.

An exporter writes a fixed batch into reshapes, where a 1 that is the batch looks like any other.
So the file is read as it is, and each operator then does the work of several independent runs.
The runs share an operator's first axis where it treats that axis as a batch, as nearly all do.
Elsewhere they get a new axis in front.
"""

from collections.abc import Mapping
from dataclasses import replace

from cyclebed.models.graph import Graph, Kind, Operator, Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shape_rules import resized, with_rank
from cyclebed.models.shapes import Shape
from cyclebed.sim.errors import InputError

_BROADCASTING = (Kind.MATMUL, Kind.POINTWISE, Kind.NORM)


def replicate(graph: Graph, copies: int, batch_axes: Mapping[str, int]) -> Graph:
    """`copies` runs as one, with the same weights. `batch_axes` is for time-major inputs."""
    if copies == 1:
        return graph

    def outside(tensor: Tensor) -> Shape:
        """A vector or a scalar has no batch axis to grow, unless it is a lone 1."""
        if axis := batch_axes.get(tensor.name):
            return resized(tensor.shape, axis, copies * tensor.shape[axis])
        has_batch = len(tensor.shape) > 1 or tensor.shape == (1,)
        return _shared(tensor.shape, copies) if has_batch else (copies, *tensor.shape)

    wide = {tensor: replace(tensor, shape=outside(tensor)) for tensor in graph.inputs}
    builder = Builder(
        list(wide.values()), [tensor.name for tensor in graph.outputs], graph.constants
    )

    def widen(tensor: Tensor, shape: Shape) -> Tensor:
        return tensor if tensor.constant else builder.reshape(wide[tensor], shape)

    for operator in graph.operators:
        shapes, output, axes = _layout(operator, copies)
        builder.label = f"{operator.name}/batch"
        inputs = list(map(widen, operator.inputs, shapes))
        builder.label = operator.name
        wide[operator.output] = builder.repeat(replace(operator, axes=axes), inputs, output)
    results = [widen(tensor, outside(tensor)) for tensor in graph.outputs]
    widened = builder.graph(graph.name, results, [tensor.dtype for tensor in graph.outputs])
    return replace(widened, warnings=graph.warnings)


def _layout(operator: Operator, copies: int) -> tuple[list[Shape], Shape, Shape]:
    """The widened operator's input shapes (ignored for constants), output shape and axes."""
    shapes = [tensor.shape for tensor in operator.inputs]
    output, axes = operator.output.shape, operator.axes
    if operator.kind is Kind.GATHER and not operator.inputs[1].constant:
        # Computed tables are laid end to end, and each run's indices point into its own.
        (table, indices), (axis,) = shapes, axes
        table, indices = resized(table, axis, copies * table[axis]), _shared(indices, copies)
        return [table, indices], resized(table, axis, *indices), axes
    if _first_axis_is_batch(operator):
        return [_shared(shape, copies) for shape in shapes], _shared(output, copies), axes
    if operator.kind is Kind.CONV:
        raise InputError(
            f"the batch cannot be changed, because the convolution {operator.name!r} has computed "
            "weights. Export the model at the batch that you need."
        )
    if operator.kind in _BROADCASTING:
        shapes = [with_rank(shape, len(output)) for shape in shapes]
    axes = tuple(axis + 1 for axis in axes)
    if operator.kind is Kind.TRANSPOSE:
        axes = (0, *axes)
    return [(copies, *shape) for shape in shapes], (copies, *output), axes


def _first_axis_is_batch(operator: Operator) -> bool:
    inputs, output = operator.inputs, operator.output.shape

    def follows_output(tensor: Tensor) -> bool:
        if tensor.constant:
            return len(tensor.shape) < len(output) or tensor.shape[:1] in ((), (1,))
        return len(tensor.shape) == len(output) and tensor.shape[:1] == output[:1]

    match operator.kind:
        case Kind.MATMUL if len(output) == 2:
            return inputs[1].constant
        case Kind.CONV:
            return all(tensor.constant for tensor in inputs[1:])
        case Kind.MATMUL | Kind.POINTWISE | Kind.NORM | Kind.SLICE:
            return 0 not in operator.axes and all(map(follows_output, inputs))
        case Kind.TRANSPOSE:
            return operator.axes[0] == 0
        case _:
            return 0 not in operator.axes


def _shared(shape: Shape, copies: int) -> Shape:
    return (copies * shape[0], *shape[1:]) if shape else (copies,)
