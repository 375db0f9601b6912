"""Writing a graph by hand: the builder infers the shapes and keeps the names unique."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from cyclebed.models import shape_rules as rules
from cyclebed.models.graph import Graph, Kind, Operator, Tensor
from cyclebed.models.shapes import Shape, ceil_div

PerAxis = int | Sequence[int]
"""A figure for each spatial axis, or one for them all."""


class GraphBuilder:
    """Each method adds one operator and returns its output, so calls read like a forward pass.

    >>> net = GraphBuilder("tiny")
    >>> x = net.input("image", (1, 3, 32, 32))
    >>> with net.scope("stem"):
    ...     x = net.pointwise("relu", net.conv(x, 16, 3, stride=2, padding=1))
    >>> graph = net.build(logits=net.dense(net.reduce("mean", x, (2, 3)), 10))
    >>> [(operator.name, operator.output.shape) for operator in graph.operators[1:]]
    [('stem.relu', (1, 16, 16, 16)), ('mean', (1, 16)), ('dense', (1, 10))]

    An operator is called `name`, by default after what it does, behind the open scopes; a second
    of that name becomes `name_2`. Its weights are `<operator>.weight` and `<operator>.bias`.
    Axes may count from the end. Shapes that do not fit together raise ValueError.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._inputs: list[Tensor] = []
        self._operators: list[Operator] = []
        self._warnings: list[str] = []
        self._taken: set[str] = set()
        self._prefix = ""
        self._constant_prefix = ""

    @contextmanager
    def scope(self, name: str, *, weights: str | None = None) -> Iterator[None]:
        """Put `name.` before the names made inside. Scopes with the same `weights` share them."""
        outer = self._prefix, self._constant_prefix
        self._prefix += f"{name}."
        self._constant_prefix += f"{weights or name}."
        try:
            yield
        finally:
            self._prefix, self._constant_prefix = outer

    def input(self, name: str, shape: Sequence[int], dtype: str = "fp32") -> Tensor:
        """A tensor that the host supplies for each execution."""
        if name in self._taken:
            raise ValueError(f"The name {name!r} is taken.")
        self._taken.add(name)
        self._inputs.append(Tensor(name, tuple(shape), dtype))
        return self._inputs[-1]

    def constant(self, name: str, shape: Sequence[int] = (), dtype: str = "fp32") -> Tensor:
        """A stored tensor, by default a scalar. A name used again is a view of the same one."""
        return Tensor(self._constant_prefix + name, tuple(shape), dtype, constant=True)

    def conv(
        self,
        x: Tensor,
        channels: int,
        window: PerAxis,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        round_up: bool = False,
        name: str = "conv",
    ) -> Tensor:
        """Convolve (batch, channels, *space), with `padding` on both sides of each axis.

        With `round_up`, a last window that overhangs the edge counts too.
        """
        name, window = self._unused(name), _per_axis(window, x)
        space = _positions(x, window, stride, padding, round_up)
        shape = (channels, rules.per_group(x.shape[1], groups), *window)
        rules.per_group(channels, groups)
        inputs = (x, *self._weights(name, shape, channels, bias))
        output = (x.shape[0], channels, *space)
        return self._add(
            name, Kind.CONV, inputs, output, function="conv", window=window, groups=groups
        )

    def transposed_conv(
        self,
        x: Tensor,
        channels: int,
        window: PerAxis,
        *,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        name: str = "transposed_conv",
    ) -> Tensor:
        """Upsample: each side becomes (side - 1) * stride + window - 2 * padding."""
        name, window = self._unused(name), _per_axis(window, x)
        axes = zip(x.shape[2:], window, _per_axis(stride, x), _per_axis(padding, x), strict=True)
        space = [(side - 1) * step + span - 2 * pad for side, span, step, pad in axes]
        shape = (x.shape[1], rules.per_group(channels, groups), *window)
        rules.per_group(x.shape[1], groups)
        inputs = (x, *self._weights(name, shape, channels, bias))
        output = (x.shape[0], channels, *space)
        return self._add(
            name, Kind.CONV, inputs, output, function="transposed", window=window, groups=groups
        )

    def dense(self, x: Tensor, features: int, *, bias: bool = True, name: str = "dense") -> Tensor:
        """A fully connected layer on the last axis, with weights (in, `features`)."""
        name = self._unused(name)
        weights = self._weights(name, (x.shape[-1], features), features, bias)
        return self.matmul(x, *weights, name=name)

    def matmul(
        self, a: Tensor, b: Tensor, bias: Tensor | None = None, *, name: str = "matmul"
    ) -> Tensor:
        """(..., m, k) times (..., k, n). The leading axes broadcast."""
        shape = rules.multiplied(a.shape, b.shape)
        if bias and rules.broadcast(shape, bias.shape) != shape:
            raise ValueError(f"The bias {bias.shape} does not broadcast to the product {shape}.")
        return self._add(name, Kind.MATMUL, (a, b, bias) if bias else (a, b), shape)

    def pointwise(
        self, function: str, *inputs: Tensor, dtype: str | None = None, name: str | None = None
    ) -> Tensor:
        """`function` of inputs that broadcast. The type is the first one's unless given."""
        shape = rules.broadcast(*(x.shape for x in inputs))
        return self._add(name or function, Kind.POINTWISE, inputs, shape, dtype, function=function)

    def pool(
        self,
        function: str,
        x: Tensor,
        window: PerAxis,
        *,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        name: str = "pool",
    ) -> Tensor:
        """The `max` or `mean` of each window. Without a `stride`, windows lie side by side."""
        window = _per_axis(window, x)
        shape = (*x.shape[:2], *_positions(x, window, stride or window, padding))
        return self._add(name, Kind.POOL, (x,), shape, function=function, window=window)

    def adaptive_pool(
        self, function: str, x: Tensor, space: PerAxis, *, name: str = "pool"
    ) -> Tensor:
        """Pool to the given `space`. Where the windows differ in size, the largest is recorded."""
        space = _per_axis(space, x)
        window = tuple(
            max(ceil_div((i + 1) * side, parts) - i * side // parts for i in range(parts))
            for side, parts in zip(x.shape[2:], space, strict=True)
        )
        shape = (*x.shape[:2], *space)
        return self._add(name, Kind.POOL, (x,), shape, function=function, window=window)

    def softmax(
        self, x: Tensor, axis: int = -1, *, causal: bool = False, name: str = "softmax"
    ) -> Tensor:
        """Softmax over `axis`. `causal` hides later positions first."""
        function = "causal" if causal else "softmax"
        return self._add(name, Kind.SOFTMAX, (x,), x.shape, function=function, axes=_axes(x, axis))

    def norm(self, x: Tensor, function: str = "layer", *, name: str = "norm") -> Tensor:
        """Normalise the last axis: `layer` has a scale and a shift, `rms` only a scale."""
        name, width = self._unused(name), x.shape[-1]
        inputs = (x, *self._weights(name, (width,), width, bias=function == "layer"))
        return self._add(name, Kind.NORM, inputs, x.shape, function=function, axes=_axes(x, -1))

    def group_norm(self, x: Tensor, groups: int, *, name: str = "norm") -> Tensor:
        """Normalise each group of the channels of (batch, channels, *space), with all its space."""
        name, each = self._unused(name), rules.per_group(x.shape[1], groups)
        grouped = self.reshape(x, (x.shape[0], groups, each, -1), name=f"{name}.groups")
        inputs = (
            grouped,
            *(self.constant(f"{name}.{y}", (groups, each, 1)) for y in ("weight", "bias")),
        )
        result = self._add(name, Kind.NORM, inputs, grouped.shape, function="layer", axes=(2, 3))
        return self.reshape(result, x.shape, name=f"{name}.channels")

    def reduce(
        self,
        function: str,
        x: Tensor,
        axes: int | Sequence[int],
        *,
        keep: bool = False,
        name: str | None = None,
    ) -> Tensor:
        """The `sum`, `mean`, `max`... over `axes`, which `keep` leaves as 1. Or their `scan`."""
        axes = _axes(x, axes)
        shape = x.shape if function == "scan" else rules.reduced(x.shape, axes, keep=keep)
        return self._add(name or function, Kind.REDUCE, (x,), shape, function=function, axes=axes)

    def gather(
        self, table: Tensor, indices: Tensor, axis: int = 0, *, name: str = "gather"
    ) -> Tensor:
        """Look up slices of `table`: the shape of `indices` takes the place of `axis`."""
        (axis,) = _axes(table, axis)
        shape = rules.resized(table.shape, axis, *indices.shape)
        return self._add(name, Kind.GATHER, (table, indices), shape, axes=(axis,))

    def reshape(self, x: Tensor, shape: Sequence[int], *, name: str = "reshape") -> Tensor:
        """The same elements in a new shape, in which one -1 stands for what is left."""
        return self._add(name, Kind.RESHAPE, (x,), rules.reshaped(x.shape, shape))

    def transpose(
        self, x: Tensor, axes: Sequence[int], *, function: str = "", name: str = "transpose"
    ) -> Tensor:
        """Output axis i is input axis `axes[i]`."""
        axes = tuple(rules.axis_of(axis, len(x.shape)) for axis in axes)
        shape = rules.permuted(x.shape, axes)
        return self._add(name, Kind.TRANSPOSE, (x,), shape, function=function, axes=axes)

    def slice(self, x: Tensor, axis: int, size: int, *, name: str = "slice") -> Tensor:
        """`size` entries along `axis`. Which ones makes no difference to the work."""
        part = rules.resized(x.shape, rules.axis_of(axis, len(x.shape)), size)
        return self._add(name, Kind.SLICE, (x,), rules.sliced(x.shape, part))

    def concat(self, parts: Sequence[Tensor], axis: int, *, name: str = "concat") -> Tensor:
        """Join tensors that differ only along `axis`."""
        shape = rules.joined([part.shape for part in parts], axis)
        return self.copy("concat", parts, shape, name=name)

    def copy(
        self,
        function: str,
        inputs: Sequence[Tensor],
        shape: Sequence[int],
        *,
        name: str | None = None,
    ) -> Tensor:
        """Any other rearrangement of `inputs` into `shape`: `pad`, `tile`, `nearest`..."""
        return self._add(name or function, Kind.COPY, inputs, tuple(shape), function=function)

    def warn(self, sentence: str) -> None:
        """Tell the user of the graph about something that had to be assumed."""
        self._warnings.append(sentence)

    def build(self, *outputs: Tensor, **named: Tensor) -> Graph:
        """The graph that returns these tensors. One given by keyword takes that name."""
        for name, tensor in named.items():
            if name in self._taken and name != tensor.name:
                raise ValueError(f"The name {name!r} is taken.")
        renamed = {tensor: replace(tensor, name=name) for name, tensor in named.items()}

        def final(tensor: Tensor) -> Tensor:
            return renamed.get(tensor, tensor)

        operators = tuple(operator.with_tensors(final) for operator in self._operators)
        inputs, results = map(final, self._inputs), map(final, (*outputs, *named.values()))
        return Graph(self.name, tuple(inputs), tuple(results), operators, tuple(self._warnings))

    def _unused(self, name: str) -> str:
        candidate, count = name, 1
        while self._prefix + candidate in self._taken:
            count += 1
            candidate = f"{name}_{count}"
        return candidate

    def _weights(self, name: str, shape: Shape, features: int, bias: bool) -> tuple[Tensor, ...]:
        weight = self.constant(f"{name}.weight", shape)
        return (weight, self.constant(f"{name}.bias", (features,))) if bias else (weight,)

    def _add(
        self,
        name: str,
        kind: Kind,
        inputs: Sequence[Tensor],
        shape: Shape,
        dtype: str | None = None,
        **fields: Any,
    ) -> Tensor:
        name = self._prefix + self._unused(name)
        if all(tensor.constant for tensor in inputs):
            raise ValueError(f"{name} has only constant inputs: make its result a constant.")
        if any(size < 1 for size in shape):
            raise ValueError(f"{name} would have the empty shape {shape}.")
        output = Tensor(name, shape, dtype or inputs[0].dtype)
        self._taken.add(name)
        self._operators.append(Operator(name, kind, tuple(inputs), output, **fields))
        return output


def _per_axis(value: PerAxis, x: Tensor) -> Shape:
    return (value,) * (len(x.shape) - 2) if isinstance(value, int) else tuple(value)


def _positions(
    x: Tensor, window: Shape, stride: PerAxis, padding: PerAxis, round_up: bool = False
) -> Shape:
    both_ends = [2 * pad for pad in _per_axis(padding, x)]
    return rules.window_positions(
        x.shape[2:], window, _per_axis(stride, x), both_ends, _per_axis(1, x), round_up=round_up
    )


def _axes(x: Tensor, axes: int | Sequence[int]) -> Shape:
    return rules.distinct_axes((axes,) if isinstance(axes, int) else axes, len(x.shape))
