"""The operator graph: shapes and kinds of work, with no values and no hardware."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from math import prod

DTYPE_BYTES = {
    "fp64": 8, "fp32": 4, "fp16": 2, "bf16": 2, "fp8": 1,
    "int64": 8, "int32": 4, "int16": 2, "int8": 1,
    "uint64": 8, "uint32": 4, "uint16": 2, "uint8": 1, "bool": 1,
}  # fmt: skip

# A pointwise function that is not listed here is a curve of one input: gelu, exp, erf, sqrt...
LINEAR = frozenset({"add", "sub", "mul", "affine"})
"""Sums and products. `affine` is x * scale + shift, as batch normalisation is in inference."""
LOGIC = frozenset({"max", "min", "compare", "logic", "select", "cast"})
"""One ALU step that is not linear. `select` takes (condition, a, b). A `cast` may also rescale,
as quantising does."""
DIVISION = frozenset({"div", "reciprocal"})
"""Division by a value that is computed. Division by a constant is `mul`."""

LAYOUT = "layout"
"""The function of a TRANSPOSE that a channels-last device does not need."""


class Kind(StrEnum):
    """What an operator does. Each member says how its `inputs` and fields are read."""

    MATMUL = "matmul"
    """(a, b[, bias]) as numpy.matmul, both of rank 2 or more. Either may be a constant."""
    CONV = "conv"
    """(x, weights[, bias]); x is (batch, channels, *space). `function` is `conv`, with weights
    (out, in / groups, *window), or `transposed`, with weights (in, out / groups, *window)."""
    POOL = "pool"
    """(x,) laid out as for CONV. Each output is the `max` or `mean` of a `window`, or for
    a resize its `bilinear` or `bicubic` interpolation."""
    POINTWISE = "pointwise"
    """`function` of the inputs, which broadcast to the output as in NumPy."""
    SOFTMAX = "softmax"
    """(x,) over `axes`. `function` is `softmax`, or `causal` to hide later positions first."""
    NORM = "norm"
    """(x[, scale[, shift]]) over `axes`. `function` is `layer` (mean and variance) or `rms`."""
    REDUCE = "reduce"
    """(x,) over `axes`, which the output keeps as 1 or drops: `sum`, `mean`, `max`, `scan`...
    A `scan` is a running total, and keeps the shape. `argmax` is the position of the largest or
    the smallest. `nms` takes each box's best class score, and suppresses boxes that overlap."""
    GATHER = "gather"
    """(table, indices): slices of the table along `axes[0]`, as in an embedding."""
    RESHAPE = "reshape"
    """(x,): the same elements in the same order."""
    TRANSPOSE = "transpose"
    """(x,): output axis i is input axis `axes[i]`. With the `function` `layout`, it is there only
    because CONV and POOL are channels-first, and a channels-last device has nothing to do."""
    SLICE = "slice"
    """(x,): a regular part of x, of the same rank."""
    COPY = "copy"
    """Elements of the inputs, rearranged or repeated: `concat`, `pad`, a `nearest` resize..."""
    OPAQUE = "opaque"
    """Work that we cannot cost. `function` is its type in the file."""


@dataclass(frozen=True, slots=True)
class Tensor:
    """A value in the graph. Names are unique, except that views of one constant share its name."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "fp32"
    constant: bool = False

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.elements * DTYPE_BYTES[self.dtype]


@dataclass(frozen=True, slots=True)
class Operator:
    """One step. At least one input is not a constant, and the output never is."""

    name: str
    kind: Kind
    inputs: tuple[Tensor, ...]
    output: Tensor
    function: str = ""
    axes: tuple[int, ...] = ()  # never negative
    window: tuple[int, ...] = ()
    groups: int = 1

    @property
    def macs(self) -> int:
        """Multiply-accumulates of a convolution or matrix product, without bias additions."""
        if self.kind is Kind.MATMUL:
            return self.output.elements * self.inputs[0].shape[-1]
        if self.kind is Kind.CONV:
            swept = self.inputs[0] if self.function == "transposed" else self.output
            return swept.elements * prod(self.inputs[1].shape[1:])
        return 0

    @property
    def weights(self) -> tuple[Tensor, ...]:
        """The weights and bias of a convolution or matrix product."""
        if self.kind in (Kind.MATMUL, Kind.CONV):
            return tuple(tensor for tensor in self.inputs if tensor.constant)
        return ()

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Operator":
        """The same step, on what `change` makes of each input and of the output."""
        return replace(self, inputs=tuple(map(change, self.inputs)), output=change(self.output))


@dataclass(frozen=True, slots=True)
class Graph:
    """A network at fixed shapes. Operators stand in an order in which they can run."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    warnings: tuple[str, ...] = ()
    """What the reader had to assume, in sentences for the user."""

    @property
    def macs(self) -> int:
        return sum(operator.macs for operator in self.operators)

    @property
    def params(self) -> int:
        """Weights and biases of convolutions and matrix products. Shared ones count once."""
        sizes = {w.name: w.elements for operator in self.operators for w in operator.weights}
        return sum(sizes.values())

    @property
    def constants(self) -> tuple[Tensor, ...]:
        """Everything that a loaded copy keeps in memory, once each."""
        by_name: dict[str, Tensor] = {}
        for operator in self.operators:
            for tensor in operator.inputs:
                if tensor.constant and tensor.elements >= by_name.get(tensor.name, tensor).elements:
                    by_name[tensor.name] = tensor
        return tuple(by_name.values())
