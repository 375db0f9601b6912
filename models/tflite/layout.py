"""Turning a channels-last graph into one whose convolutions and pools are channels-first.

Operators that work in either layout take the one that their largest input comes in. So a network
is transposed where it enters its first convolution, and again only where the order of the elements
matters: at a reshape, a product, a gather or an output.
"""

from dataclasses import replace

from cyclebed.models.graph import LAYOUT, Graph, Kind, Operator, Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shape_rules import permuted, with_rank
from cyclebed.models.shapes import Shape

_WINDOWED = (Kind.CONV, Kind.POOL)
_BROADCASTING = (Kind.POINTWISE, Kind.NORM)
_INDIFFERENT = (*_BROADCASTING, Kind.SOFTMAX, Kind.REDUCE, Kind.SLICE, Kind.COPY)


def channels_first(graph: Graph) -> Graph:
    """The inputs and outputs stay as they are. Convolutions' weights must be in order already."""
    return _Relayout(graph).graph()


class _Relayout:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._builder = Builder(graph.inputs, [t.name for t in graph.outputs], graph.constants)
        # Each tensor of the old graph is in one of these, and in both once it has been transposed.
        self._last = {tensor: tensor for tensor in graph.inputs}
        self._first: dict[Tensor, Tensor] = {}
        self._made_first: set[Tensor] = set()

    def graph(self) -> Graph:
        for operator in self._graph.operators:
            if operator.kind in _WINDOWED or self._can_follow(operator):
                self._add_first(operator)
            else:
                inputs = tuple(map(self._as_last, operator.inputs))
                self._last[operator.output] = self._emit(operator, inputs, operator.output.shape)
        outputs = self._graph.outputs
        results = list(map(self._as_last, outputs))
        return self._builder.graph(self._graph.name, results, [t.dtype for t in outputs])

    def _can_follow(self, operator: Operator) -> bool:
        if operator.kind not in _INDIFFERENT:
            return False
        computed = [tensor for tensor in operator.inputs if not tensor.constant]
        main = max(computed, key=lambda tensor: (tensor.elements, tensor in self._made_first))
        if main not in self._made_first:
            return False
        rank = len(main.shape)
        if len(operator.output.shape) != rank:
            kept = [axis for axis in _order(rank) if axis not in operator.axes]
            return operator.kind is Kind.REDUCE and kept == sorted(kept)
        return operator.kind in _BROADCASTING or all(len(t.shape) == rank for t in operator.inputs)

    def _add_first(self, operator: Operator) -> None:
        output = operator.output
        data = operator.inputs[:1] if operator.kind is Kind.CONV else operator.inputs
        rank = max(len(tensor.shape) for tensor in data)
        inputs = (
            *(self._as_first(tensor, rank) for tensor in data),
            *map(self._as_last, operator.inputs[len(data) :]),
        )
        turned = replace(operator, axes=tuple(sorted(map(_order(rank).index, operator.axes))))
        if len(output.shape) < rank:  # a reduction, whose remaining axes are in the file's order
            self._last[output] = self._emit(turned, inputs, output.shape)
        else:
            self._first[output] = self._emit(turned, inputs, permuted(output.shape, _order(rank)))
            self._made_first.add(output)

    def _as_first(self, tensor: Tensor, rank: int) -> Tensor:
        if len(tensor.shape) == rank and not tensor.constant:
            if tensor not in self._first:
                self._builder.label = f"{tensor.name}/channels_first"
                self._first[tensor] = reorder(self._builder, self._last[tensor], _order(rank))
            return self._first[tensor]
        if tensor.elements == 1:
            return self._as_last(tensor)
        narrow = self._as_last(tensor)
        self._builder.label = f"{tensor.name}/channels_first"
        wide = self._builder.reshape(narrow, with_rank(tensor.shape, rank))
        return reorder(self._builder, wide, _order(rank))

    def _as_last(self, tensor: Tensor) -> Tensor:
        if tensor.constant:
            return tensor
        if tensor not in self._last:
            self._builder.label = f"{tensor.name}/channels_last"
            back = (0, *range(2, len(tensor.shape)), 1)
            self._last[tensor] = reorder(self._builder, self._first[tensor], back)
        return self._last[tensor]

    def _emit(self, operator: Operator, inputs: tuple[Tensor, ...], shape: Shape) -> Tensor:
        self._builder.label = operator.name
        return self._builder.repeat(operator, inputs, shape)


def reorder(b: Builder, x: Tensor, axes: Shape) -> Tensor:
    """A transpose for the sake of the layout alone, or a reshape if it would move no element."""
    moved = [axis for axis in axes if x.shape[axis] > 1]
    if moved == sorted(moved):
        return b.reshape(x, permuted(x.shape, axes))
    return b.transpose(x, axes, LAYOUT)


def _order(rank: int) -> Shape:
    """The file's axes as they stand when the channels come first."""
    return (0, rank - 1, *range(1, rank - 1))
