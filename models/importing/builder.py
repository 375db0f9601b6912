"""The graph builder of the file readers: it infers shapes, and folds work on constants."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from cyclebed.models import shape_rules as rules
from cyclebed.models.graph import Graph, Kind, Operator, Tensor
from cyclebed.models.shapes import Shape


class Builder:
    """Each method returns its result, and raises ValueError if the shapes do not fit.

    Work on constants alone, or with an empty result, gives a constant and leaves no operator.
    No result takes the name of an input, an output or one of `constants`, made elsewhere.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        output_names: Sequence[str],
        constants: Sequence[Tensor] = (),
    ) -> None:
        self.label = ""
        """What the next operators and their results are named after."""
        self.scalars: dict[Tensor, float] = {}
        """The values of constants of one element."""
        self.origin: Hashable = None
        self._constant_names: dict[Hashable, str] = {}
        self._constants_made = 0
        self._inputs = tuple(inputs)
        self._output_names = tuple(output_names)
        self.operators: list[Operator] = []
        self._reshaped_from: dict[Tensor, Tensor] = {}
        self._tensor_names = _Names([*(t.name for t in (*inputs, *constants)), *output_names])
        self._operator_names = _Names()

    def begin(self, label: str, origin: Hashable) -> None:
        """Start on a node. One of the same `origin`, in a later step, shares its constants."""
        self.label, self.origin, self._constants_made = label, origin, 0

    def constant(self, shape: Shape, dtype: str) -> Tensor:
        self._constants_made += 1
        key = (self.origin, self._constants_made)
        if key not in self._constant_names:
            self._constant_names[key] = self._tensor_names.fresh(self.label)
        return Tensor(self._constant_names[key], shape, dtype, constant=True)

    def scalar(self, value: float, dtype: str) -> Tensor:
        tensor = self.constant((), dtype)
        self.scalars[tensor] = value
        return tensor

    def emit(
        self,
        kind: Kind,
        inputs: Sequence[Tensor],
        shape: Shape,
        function: str = "",
        *,
        dtype: str | None = None,
        axes: Shape = (),
        window: Shape = (),
        groups: int = 1,
    ) -> Tensor:
        computed = [tensor for tensor in inputs if not tensor.constant and tensor.elements]
        dtype = dtype or (computed or inputs)[0].dtype
        if not computed or 0 in shape:
            return self.constant(shape, dtype)
        output = Tensor(self._tensor_names.fresh(self.label), shape, dtype)
        name = self._operator_names.fresh(self.label)
        self.operators.append(
            Operator(name, kind, tuple(inputs), output, function, axes, window, groups)
        )
        return output

    def repeat(self, operator: Operator, inputs: Sequence[Tensor], shape: Shape) -> Tensor:
        """An operator of another graph, on these `inputs` and with an output of this `shape`."""
        return self.emit(
            operator.kind,
            inputs,
            shape,
            operator.function,
            dtype=operator.output.dtype,
            axes=operator.axes,
            window=operator.window,
            groups=operator.groups,
        )

    def pointwise(self, function: str, *inputs: Tensor, dtype: str | None = None) -> Tensor:
        shape = rules.broadcast(*(tensor.shape for tensor in inputs))
        return self.emit(Kind.POINTWISE, inputs, shape, function, dtype=dtype)

    def convert(self, x: Tensor, dtype: str) -> Tensor:
        return replace(x, dtype=dtype) if x.constant else self.pointwise("cast", x, dtype=dtype)

    def scale(self, x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else self.pointwise("mul", x, self.scalar(factor, x.dtype))

    def matmul(
        self, a: Tensor, b: Tensor, bias: Tensor | None = None, *, dtype: str | None = None
    ) -> Tensor:
        """As numpy.matmul. A bias that is not a constant vector is added in a step of its own."""
        left = self.reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a
        right = self.reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b
        shape = rules.multiplied(left.shape, right.shape)
        inputs = [left, right]
        if bias and bias.constant and bias.shape[-1:] == shape[-1:] == (bias.elements,):
            inputs.append(self.reshape(bias, shape[-1:]))
            bias = None
        product = self.emit(Kind.MATMUL, inputs, shape, dtype=dtype)
        columns = b.shape[-1:] if len(b.shape) > 1 else ()
        product = self.reshape(product, (*shape[:-2], *a.shape[-2:-1], *columns))
        return self.pointwise("add", product, bias) if bias else product

    def conv(
        self, function: str, inputs: Sequence[Tensor], shape: Shape, dtype: str, groups: int
    ) -> Tensor:
        window = inputs[1].shape[2:]
        return self.emit(
            Kind.CONV, inputs, shape, function, dtype=dtype, window=window, groups=groups
        )

    def norm(self, function: str, x: Tensor, axes: Shape, *parameters: Tensor) -> Tensor:
        if rules.broadcast(x.shape, *(tensor.shape for tensor in parameters)) != x.shape:
            raise ValueError("the scale or the shift is larger than what is normalised")
        return self.emit(Kind.NORM, (x, *parameters), x.shape, function, axes=axes)

    def reduce(
        self, function: str, x: Tensor, axes: Shape, *, keep: bool = True, dtype: str | None = None
    ) -> Tensor:
        if not axes:
            return x
        shape = rules.reduced(x.shape, axes, keep=keep)
        return self.emit(Kind.REDUCE, [x], shape, function, axes=axes, dtype=dtype)

    def gather(self, table: Tensor, indices: Tensor, axis: int = 0, dtype: str = "") -> Tensor:
        shape, dtype = rules.resized(table.shape, axis, *indices.shape), dtype or table.dtype
        return self.emit(Kind.GATHER, (table, indices), shape, axes=(axis,), dtype=dtype)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        shape = rules.reshaped(x.shape, shape)
        if x.constant:
            return replace(x, shape=shape)
        if x.shape == shape:
            return x
        x = self._reshaped_from.get(x, x)
        if x.shape == shape:
            return x
        output = self.emit(Kind.RESHAPE, [x], shape)
        self._reshaped_from[output] = x
        return output

    def transpose(self, x: Tensor, axes: Shape, function: str = "") -> Tensor:
        shape = rules.permuted(x.shape, axes)
        if x.constant or list(axes) == sorted(axes):
            return self.reshape(x, shape)
        return self.emit(Kind.TRANSPOSE, [x], shape, function, axes=axes)

    def swap_last(self, x: Tensor) -> Tensor:
        rank = len(x.shape)
        return self.transpose(x, (*range(rank - 2), rank - 1, rank - 2)) if rank > 1 else x

    def slice(self, x: Tensor, shape: Shape) -> Tensor:
        shape = rules.sliced(x.shape, shape)
        # A slice of the same shape may reverse an axis, which its reader does for nothing.
        return x if shape == x.shape else self.emit(Kind.SLICE, [x], shape)

    def copy(self, function: str, inputs: Sequence[Tensor], shape: Shape) -> Tensor:
        filled = [tensor for tensor in inputs if tensor.elements]
        return self.emit(Kind.COPY, filled, shape, function, dtype=inputs[0].dtype)

    def grow(self, function: str, x: Tensor, shape: Shape) -> Tensor:
        """A copy that has nothing to do when it adds no elements."""
        if rules.with_rank(x.shape, len(shape)) == shape:
            return self.reshape(x, shape)
        return self.copy(function, [x], shape)

    def graph(self, name: str, results: Sequence[Tensor], dtypes: Sequence[str]) -> Graph:
        """The operators that lead to `results`, which take the outputs' names and `dtypes`."""
        renamed: dict[Tensor, Tensor] = {}
        outputs: dict[str, Tensor] = {}
        for label, result, dtype in zip(self._output_names, results, dtypes, strict=True):
            if result.name == label or label in outputs:
                outputs.setdefault(label, result)
                continue
            if result in self._inputs or result in renamed:  # it has a name to keep
                self.label = label
                result = self.emit(Kind.RESHAPE, [result], result.shape)
            outputs[label] = replace(result, name=label, dtype=dtype)
            if not result.constant:
                renamed[result] = outputs[label]
        operators = (op.with_tensors(lambda x: renamed.get(x, x)) for op in self.operators)
        return prune(Graph(name, self._inputs, tuple(outputs.values()), tuple(operators)))


def origin_of(place: Hashable, inputs: Iterable[Tensor]) -> Hashable:
    """All that decides the constants which the node at this `place` in a file makes."""
    return place, tuple(x if x.constant else x.shape for x in inputs)


def prune(graph: Graph) -> Graph:
    """The graph without the operators that no output needs."""
    needed = set(graph.outputs)
    kept = []
    for operator in reversed(graph.operators):
        if operator.output in needed:
            needed.update(operator.inputs)
            kept.append(operator)
    return replace(graph, operators=tuple(reversed(kept)))


class _Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}#{self._repeats[wanted] + 1}"
        self._taken.add(name)
        return name
