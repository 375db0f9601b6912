"""Putting together the layers that exporters take apart, recognised by structure alone.

Each rewrite replaces only the last operator of a pattern. The others go when nothing else needs
them, so a pattern whose inner results have other readers still gives a correct graph.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from cyclebed.models.graph import Graph, Kind, Operator, Tensor
from cyclebed.models.importing.builder import prune


def _sigmoid(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2


_STEPS: dict[str, Callable[..., float]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "erf": math.erf,
    "tanh": math.tanh,
    "sigmoid": _sigmoid,
}
_CURVES: list[tuple[str, Callable[[float], float]]] = [
    ("gelu", lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
    ("gelu", lambda x: x * _sigmoid(1.702 * x)),
    ("silu", lambda x: x * _sigmoid(x)),
]
_PROBES = (-3.0, -1.5, -0.5, 0.7, 2.0, 4.0)
_TOLERANCE = 3e-3  # admits GELU's tanh form, and constants rounded to 16 bits
_LONGEST_CURVE = 9  # steps in a row, one more than GELU's tanh form has


def fuse(graph: Graph, scalars: Mapping[Tensor, float]) -> Graph:
    """`scalars` holds the values of the constants of one element."""
    for rewrite in (_nan_guard, _norm, _curve, _norm_scale, _norm_shift, _bias):
        graph = _Pass(graph, scalars).apply(rewrite)
    return graph


class _Pass:
    """A graph while one rewrite goes through it."""

    def __init__(self, graph: Graph, scalars: Mapping[Tensor, float]) -> None:
        self.graph = graph
        self.scalars = scalars
        self.producers = {operator.output: operator for operator in graph.operators}
        self.readers = Counter(t for operator in graph.operators for t in operator.inputs)
        self.readers.update(graph.outputs)

    def apply(self, rewrite: Callable[["_Pass", Operator], Operator | None]) -> Graph:
        for operator in self.graph.operators:
            if operator.kind is Kind.POINTWISE and (fused := rewrite(self, operator)):
                self.producers[operator.output] = replace(fused, output=operator.output)
        return prune(replace(self.graph, operators=tuple(self.producers.values())))

    def operands(self, tensor: Tensor, function: str) -> tuple[Tensor, ...]:
        """What `tensor` is this pointwise function of; nothing, if it is made another way."""
        producer = self.producers.get(tensor)
        if producer and (producer.kind, producer.function) == (Kind.POINTWISE, function):
            return producer.inputs
        return ()

    def mean(self, tensor: Tensor) -> Operator | None:
        """The operator that makes `tensor`, if it is a mean that keeps its axes."""
        producer = self.producers.get(tensor)
        if producer and (producer.kind, producer.function) == (Kind.REDUCE, "mean"):
            return producer if len(tensor.shape) == len(producer.inputs[0].shape) else None
        return None

    def private_producer(self, tensor: Tensor) -> Operator | None:
        """The operator that makes `tensor`, if only one other reads it."""
        return self.producers.get(tensor) if self.readers[tensor] == 1 else None


def _nan_guard(graph: _Pass, last: Operator) -> Operator | None:
    """where(isnan(p), 0, p) after a softmax, with which PyTorch clears fully masked rows."""
    if last.function != "select":
        return None
    condition, fill, x = last.inputs
    softmax = graph.producers.get(x)
    guards = graph.operands(condition, "compare") == (x, x) and fill.constant
    if guards and softmax and softmax.kind is Kind.SOFTMAX and x.shape == last.output.shape:
        return softmax if graph.readers[x] == 3 else None  # twice by the test, once by `last`
    return None


def _norm(graph: _Pass, last: Operator) -> Operator | None:
    """x / sqrt(mean(x * x) + epsilon), which is a layer norm if x is y - mean(y)."""
    for x, variance in _divisions_by_root(graph, last):
        for term, epsilon in _both_orders(graph.operands(variance, "add")):
            if epsilon.constant and epsilon.elements == 1:
                variance = term
        mean = graph.mean(variance)
        if not mean or graph.operands(mean.inputs[0], "mul") != (x, x):
            continue
        if x.shape != last.output.shape:
            continue
        match graph.operands(x, "sub"):
            case (y, centre) if (m := graph.mean(centre)) and (*m.inputs, m.axes) == (y, mean.axes):
                return Operator(last.name, Kind.NORM, (y,), last.output, "layer", mean.axes)
        return Operator(last.name, Kind.NORM, (x,), last.output, "rms", mean.axes)
    return None


def _divisions_by_root(graph: _Pass, last: Operator) -> Iterator[tuple[Tensor, Tensor]]:
    """Each (x, v) for which the operator computes x / sqrt(v)."""
    if last.function == "div":
        x, root = last.inputs
        yield from ((x, v) for v in graph.operands(root, "sqrt"))
    if last.function == "mul":
        for x, factor in _both_orders(last.inputs):
            yield from ((x, v) for v in graph.operands(factor, "rsqrt"))
            for root in graph.operands(factor, "reciprocal"):
                yield from ((x, v) for v in graph.operands(root, "sqrt"))


def _norm_scale(graph: _Pass, last: Operator) -> Operator | None:
    return _norm_parameter(graph, last, position=1) if last.function == "mul" else None


def _norm_shift(graph: _Pass, last: Operator) -> Operator | None:
    return _norm_parameter(graph, last, position=2) if last.function == "add" else None


def _norm_parameter(graph: _Pass, last: Operator, position: int) -> Operator | None:
    """A norm, then a constant that varies only along the axes that were normalised."""
    for x, parameter in _both_orders(last.inputs):
        norm = graph.private_producer(x)
        if not norm or norm.kind is not Kind.NORM or len(norm.inputs) != position:
            continue
        fits = x.shape == last.output.shape and _varying_axes(parameter, len(x.shape)) <= {
            *norm.axes
        }
        if fits and parameter.constant:
            return replace(norm, inputs=(*norm.inputs, parameter))
    return None


def _curve(graph: _Pass, last: Operator) -> Operator | None:
    """Arithmetic on one tensor that has the values of a known curve, in whatever order written."""
    if last.function != "mul":
        return None

    def value(tensor: Tensor, x: Tensor, at: float, depth: int = _LONGEST_CURVE) -> float:
        if tensor == x:
            return at
        step = graph.producers.get(tensor)
        if not (depth and step and step.kind is Kind.POINTWISE and step.function in _STEPS):
            return graph.scalars.get(tensor, math.nan)
        return _STEPS[step.function](*(value(t, x, at, depth - 1) for t in step.inputs))

    # Each curve is x times a gate, perhaps with a half on either: x is at most two steps back.
    factors = [*last.inputs, *(t for u in last.inputs for t in graph.operands(u, "mul"))]
    for x in factors:
        if x.constant or x.shape != last.output.shape:
            continue
        for name, curve in _CURVES:
            if all(abs(value(last.output, x, at) - curve(at)) < _TOLERANCE for at in _PROBES):
                return Operator(last.name, Kind.POINTWISE, (x,), last.output, name)
    return None


def _bias(graph: _Pass, last: Operator) -> Operator | None:
    """A product with constant weights, then a constant with one element for each channel."""
    if last.function != "add":
        return None
    for x, bias in _both_orders(last.inputs):
        rescale = graph.private_producer(x)
        layer = _integer_layer(graph, x) or rescale
        if not (layer and rescale and len(layer.inputs) == 2 and layer.weights and bias.constant):
            continue
        shape = layer.output.shape
        channel = 1 if layer.kind is Kind.CONV else len(shape) - 1
        fits = bias.elements == shape[channel] and _varying_axes(bias, len(shape)) <= {channel}
        if fits and shape == last.output.shape:
            biased = replace(layer, inputs=(*layer.inputs, replace(bias, shape=(bias.elements,))))
            if layer is rescale:
                return biased
            graph.producers[layer.output] = biased
            return rescale
    return None


def _integer_layer(graph: _Pass, rescaled: Tensor) -> Operator | None:
    """The layer behind cast(layer) * scale, which dynamic quantisation puts before the bias."""
    for converted in graph.operands(rescaled, "mul"):
        for total in graph.operands(converted, "cast"):
            if total.dtype == "int32" and graph.private_producer(converted):
                return graph.private_producer(total)
    return None


def _both_orders(operands: tuple[Tensor, ...]) -> list[tuple[Tensor, ...]]:
    return [operands, operands[::-1]] if len(operands) == 2 else []


def _varying_axes(tensor: Tensor, rank: int) -> set[int]:
    """The axes along which a tensor varies, once it is broadcast to `rank`."""
    return {axis for axis, n in enumerate(tensor.shape, rank - len(tensor.shape)) if n > 1}
