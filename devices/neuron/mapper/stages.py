"""Fusion: grouping operators into stages, whose inner results never leave the working tiles."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from heapq import heapify, heappop, heappush
from math import prod

from cyclebed.models.graph import Graph, Kind, Operator, Tensor

VIEWS = (Kind.RESHAPE, Kind.TRANSPOSE, Kind.SLICE)
"""Operators that only change how a tensor is addressed."""
OUTPUT = "output"
"""The function of the COPY that writes a result of the graph to its tensor in HBM."""


@dataclass(frozen=True)
class Stage:
    """One operator and the pointwise work that follows it, or a whole attention."""

    operators: tuple[Operator, ...]

    @property
    def anchor(self) -> Operator:
        return self.operators[0]

    @property
    def output(self) -> Tensor:
        return self.operators[-1].output

    @property
    def is_attention(self) -> bool:
        return len(self.operators) > 1 and self.operators[-1].kind is Kind.MATMUL

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        """What it reads from outside itself."""
        inner = {operator.output.name for operator in self.operators}
        return tuple(x for op in self.operators for x in op.inputs if x.name not in inner)


def fuse(graph: Graph) -> list[Stage]:
    """The graph's stages, in an order in which they can run."""
    operators = graph.operators
    fuser = _Fuser(graph)
    # Attention goes first, so that no other stage takes one of its operators.
    groups = [group for start in range(len(operators)) if (group := fuser.attention(start))]
    groups += [fuser.chain(start) for start in range(len(operators)) if start not in fuser.taken]

    # A stage stands where its last operator did: by then, all that it reads exists.
    results = {tensor.name for tensor in graph.outputs}
    stages = [_output(tensor) for tensor in graph.inputs if tensor.name in results]
    for group in sorted(groups, key=lambda group: group[-1]):
        stages.append(Stage(tuple(operators[index] for index in group)))
        if stages[-1].output.name in results:
            stages.append(_output(stages[-1].output))
    return stages


def _output(tensor: Tensor) -> Stage:
    name = f"{tensor.name} (to HBM)"
    stored = Tensor(name, tensor.shape, tensor.dtype)
    return Stage((Operator(name, Kind.COPY, (tensor,), stored, OUTPUT),))


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.taken: set[int] = set()
        self._operators = graph.operators
        self._results = {tensor.name for tensor in graph.outputs}
        self._readers: defaultdict[str, set[int]] = defaultdict(set)
        for index, operator in enumerate(graph.operators):
            for tensor in operator.inputs:
                self._readers[tensor.name].add(index)

    def chain(self, start: int) -> list[int]:
        group = [start] if self._operators[start].kind in VIEWS else self._grow(start)
        self.taken.update(group)
        return group

    def attention(self, start: int) -> list[int] | None:
        """A product, a softmax over its rows and a second product, with pointwise work between."""
        if start in self.taken or not self._multiplies_activations(start):
            return None
        scores, before = self._operators[start].output, self._grow(start)
        softmax = self._only_reader(before[-1])
        if softmax is None or self._operators[softmax].kind is not Kind.SOFTMAX:
            return None
        after = self._grow(softmax)
        context = self._only_reader(after[-1])
        if context is None or not self._multiplies_activations(context):
            return None
        inner = [self._operators[index] for index in before + after]
        over_rows, second = self._operators[softmax], self._operators[context]
        if (
            over_rows.axes != (len(over_rows.output.shape) - 1,)
            or second.inputs[0] != inner[-1].output
            or second.inputs[1] == inner[-1].output
            or prod(second.output.shape[:-1]) != prod(scores.shape[:-1])
            or any(operator.output.shape[-2:] != scores.shape[-2:] for operator in inner)
            or any(operator.kind is Kind.TRANSPOSE for operator in inner)
        ):
            return None
        self.taken.update(group := [*before, *after, context])
        return group

    def _grow(self, start: int) -> list[int]:
        """`start`, and the longest pointwise run after it of which only the end is read outside."""
        group, closed = [start], 1
        tail = self._operators[start].output
        pending = list(self._readers[tail.name])
        heapify(pending)
        while pending and tail.name not in self._results:
            index = heappop(pending)
            operator = self._operators[index]
            if index in self.taken or not _continues(operator, tail):
                break
            group.append(index)
            tail = operator.output
            if not pending and operator.kind is Kind.POINTWISE:
                closed = len(group)
            for reader in self._readers[tail.name].difference(pending):
                heappush(pending, reader)
        return group[:closed]

    def _only_reader(self, index: int) -> int | None:
        name = self._operators[index].output.name
        readers = self._readers[name]
        if len(readers) != 1 or name in self._results or readers <= self.taken:
            return None
        return min(readers)

    def _multiplies_activations(self, index: int) -> bool:
        operator = self._operators[index]
        return operator.kind is Kind.MATMUL and len(operator.inputs) == 2 and not operator.weights


def _continues(operator: Operator, tail: Tensor) -> bool:
    if operator.kind in (Kind.RESHAPE, Kind.TRANSPOSE):
        return operator.inputs[0] == tail
    return operator.kind is Kind.POINTWISE and operator.output.shape == tail.shape
