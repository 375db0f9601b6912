"""Fused pointwise work, as passes of the Vector and Scalar engines over a tile."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from cyclebed.devices.neuron.instructions import ITEM_BYTES, Form, Scalar, Vector
from cyclebed.devices.neuron.mapper.layout import FLAT, WHOLE, Block, Span, axis_after
from cyclebed.devices.neuron.mapper.step import Step
from cyclebed.devices.neuron.mapper.tiler import Tiler
from cyclebed.devices.neuron.program import Buffer, Space
from cyclebed.models.graph import DIVISION, LINEAR, LOGIC, Kind, Operator, Tensor
from cyclebed.models.shape_rules import with_rank

_COMPARISONS = LOGIC | {"relu", "relu6", "clip", "abs"}  # within reach of Vector's ALU


class _Pass(NamedTuple):
    form: Form | None
    """None for the Scalar engine."""
    operands: tuple[int, ...]


class _Operand(NamedTuple):
    tensor: Tensor
    axis: int
    """The chain's partition axis where this operand joins it."""
    result: Tensor


class Chain:
    """The pointwise operators that follow `source`, whose partition axis is `axis`.

    A scale or shift with one value for each partition rides free on the next activation.
    `parameters` are such values that the anchor brings, as a bias.
    """

    def __init__(
        self,
        tiler: Tiler,
        operators: Sequence[Operator],
        source: Tensor,
        axis: int,
        parameters: Sequence[Tensor] = (),
    ) -> None:
        self._tiler = tiler
        self._passes: list[_Pass] = []
        self._operands: list[_Operand] = []
        self._parameters = list(parameters)
        self._table: list[Buffer] = []
        self._scaling = bool(parameters)  # a scale or shift is waiting for a pass
        self._unused = 0  # the first operand that no pass reads yet

        axes = {source.name: axis}
        for operator in operators:
            inner = next(tensor for tensor in operator.inputs if tensor.name in axes)
            axis = axes[operator.output.name] = axis_after(operator, inner, axes[inner.name])
            if operator.kind is Kind.POINTWISE:
                self._add(operator, axis, axes)
        self._scale_now()
        self.axis = axis
        """The partition axis of the result."""

    def __bool__(self) -> bool:
        return bool(self._passes)

    def __enter__(self) -> "Chain":
        """Load all the small constants, in one transfer."""
        tiler = self._tiler
        if values := sum(tensor.elements for tensor in self._parameters if tensor.elements > 1):
            block = Block(tiler.partitions, tiler.slabs(values))
            work = tiler.transfer(block, tiler.options.precision.weight_bytes)
            self._table = [tiler.load_weights(work, min(work.partition_bytes, tiler.block_bytes))]
        return self

    def __exit__(self, *exception: object) -> None:
        for buffer in self._table:
            self._tiler.weights.give_back(buffer)

    @property
    def differs_by_slab(self) -> bool:
        """Whether each slab of features needs instructions of its own."""
        return bool(self._table) or any(
            o.tensor.elements < o.result.elements for o in self._operands
        )

    @property
    def bytes_each(self) -> float:
        """The most SBUF that its operands take, for one element of the result."""
        copies = sum(each.tensor.elements / each.result.elements for each in self._operands)
        return copies * self._tiler.item_bytes

    @property
    def scratch_tiles(self) -> int:
        return min(max(len(self._passes) - 1, 0), 2)

    def bind(self, step: Step, span: Span, block: Block, n: int, dtype: str = "") -> "BoundChain":
        """Fetch the operands of a block, for tiles of up to `n` elements a partition."""
        dtype = dtype or self._tiler.dtype
        operands = [self._fetch(step, operand, span, block) for operand in self._operands]
        passes = [
            (form, [*self._table, *(buffer for index in read for buffer in operands[index])])
            for form, read in self._passes or [_Pass(Form.ONE_INPUT, ())]
        ]
        scratch = [step.scratch(n * ITEM_BYTES[dtype]) for _ in range(self.scratch_tiles)]
        return BoundChain(self._tiler, passes, scratch, dtype)

    def _add(self, operator: Operator, axis: int, inner: dict[str, int]) -> None:
        tiles = 0
        for tensor in operator.inputs:
            if tensor.name in inner:
                tiles += 1
                continue
            scalar = _one_value_a_partition(tensor, operator.output, axis)
            tiles += not scalar
            if tensor.constant and scalar:
                self._parameters.append(tensor)
            else:
                self._operands.append(_Operand(tensor, axis, operator.output))

        function = operator.function
        if function in DIVISION and operator.inputs[-1].elements == operator.output.elements:
            self._scale_now()
            self._emit(Form.RECIPROCAL)
        is_arithmetic = function in LINEAR or function in DIVISION
        for _ in range(tiles - 1):
            self._scale_now(keep_operands=True)
            self._emit(Form.ARITHMETIC if is_arithmetic else Form.TWO_INPUTS)
        if is_arithmetic:
            self._scaling |= tiles < len(operator.inputs)
        elif function not in _COMPARISONS:
            self._emit(None)
        elif tiles == 1:
            self._emit(self._either_engine())

    def _either_engine(self) -> Form | None:
        """Work that both can do stays on Vector if the tile is there, and else goes to Scalar."""
        return Form.ONE_INPUT if self._passes and self._passes[-1].form else None

    def _scale_now(self, *, keep_operands: bool = False) -> None:
        if self._scaling and keep_operands:
            self._passes.append(_Pass(self._either_engine(), ()))
            self._scaling = False
        elif self._scaling:
            self._emit(self._either_engine())

    def _emit(self, form: Form | None) -> None:
        self._passes.append(_Pass(form, tuple(range(self._unused, len(self._operands)))))
        self._scaling, self._unused = False, len(self._operands)

    def _fetch(self, step: Step, operand: _Operand, span: Span, block: Block) -> list[Buffer]:
        tensor, axis, result = operand
        if tensor.elements == result.elements:
            # The compiler stores a constant in whatever layout suits.
            as_is = tensor.constant or tensor.shape != result.shape
            return step.fetch(tensor, span, block, None if as_is else axis)
        shape = with_rank(tensor.shape, len(result.shape))
        share = tensor.elements / result.elements
        if axis != FLAT and shape[axis] < result.shape[axis]:
            block, share = Block(1, block.columns), share * result.shape[axis]
        block = Block(block.features, ceil(block.columns * share))
        return step.fetch(tensor, span if shape[0] > 1 else WHOLE, block, None)


class BoundChain(NamedTuple):
    """A chain whose operands are in SBUF."""

    tiler: Tiler
    passes: list[tuple[Form | None, list[Buffer]]]
    scratch: list[Buffer]
    dtype: str

    def apply(
        self, source: Sequence[Buffer], n: int, target: Buffer, psum_dtype: str = "fp32"
    ) -> None:
        """Run the passes over one tile. A chain of none copies it."""
        program = self.tiler.program
        for index, (form, operands) in enumerate(self.passes, 1):
            in_psum = source[0].space is Space.PSUM
            dtype = psum_dtype if in_psum else self.dtype
            result = target
            if index < len(self.passes):
                self.scratch.reverse()  # two tiles, used in turn
                result = self.scratch[0]
            if form is None:
                program.scalar(Scalar(n, dtype, in_psum), [*source, *operands], result)
            else:
                program.vector(Vector(form, n, dtype, in_psum), [*source, *operands], result)
            source = (result,)


def _one_value_a_partition(operand: Tensor, result: Tensor, axis: int) -> bool:
    """Whether the operand is the same along a tile's free axis."""
    free = [index for index, size in enumerate(result.shape) if size > 1 and index != axis]
    if free:
        return with_rank(operand.shape, len(result.shape))[free[-1]] == 1
    return operand.constant or operand.elements < result.elements
