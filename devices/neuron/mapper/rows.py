"""Softmax, normalisation and reductions: work along rows, which must lie along the free axis."""

from collections.abc import Iterator, Sequence
from math import prod

from cyclebed.devices.neuron.instructions import ITEM_BYTES, Form, GpSimd, Scalar, Vector
from cyclebed.devices.neuron.mapper.chain import Chain
from cyclebed.devices.neuron.mapper.layout import FLAT, Block, Span, axis_after, cut, cut_evenly
from cyclebed.devices.neuron.mapper.stages import Stage
from cyclebed.devices.neuron.mapper.step import Step
from cyclebed.devices.neuron.mapper.tiler import Tiler
from cyclebed.devices.neuron.program import Buffer
from cyclebed.models.graph import Kind

WIDE = "fp32"
"""Exponentials and statistics keep full precision."""
WIDE_BYTES = ITEM_BYTES[WIDE]


def softmax(
    step: Step, source: Sequence[Buffer], n: int, dtype: str, target: Buffer, *, causal: bool
) -> Iterator[None]:
    """Subtract each row's maximum, exponentiate, and divide by the sum."""
    program = step.tiler.program
    values = step.scratch(n * WIDE_BYTES)
    row = step.scratch(2 * WIDE_BYTES)
    if causal:
        program.gpsimd(GpSimd(n), source, values)
        source = (values,)
        yield
    program.vector(Vector(Form.REDUCE, n, dtype), source, row)
    yield
    if step.tiler.spec["vector.has_exp"]:
        program.vector(Vector(Form.EXP, n, dtype), (*source, row), values)
    else:
        program.scalar(Scalar(n, WIDE, sums=True), (*source, row), values)
    yield
    program.vector(Vector(Form.RECIPROCAL, 1, WIDE), (values,), row)
    program.vector(Vector(Form.ONE_INPUT, n, WIDE), (values, row), target)
    yield


def normalise(step: Step, source: Sequence[Buffer], n: int, target: Buffer) -> Iterator[None]:
    """Gather each row's statistics, take the root, then shift and scale the row."""
    program, dtype = step.tiler.program, step.tiler.dtype
    row = step.scratch(2 * WIDE_BYTES)
    program.vector(Vector(Form.STATISTICS, n, dtype), source, row)
    program.vector(Vector(Form.ONE_INPUT, 1, WIDE), (row,), row)
    yield
    program.scalar(Scalar(1, WIDE), (row,), row)
    yield
    program.vector(Vector(Form.ONE_INPUT, n, dtype), (*source, row), target)
    yield


def map_rows(tiler: Tiler, stage: Stage) -> None:
    _RowMapper(tiler, stage).emit()


class _RowMapper:
    def __init__(self, tiler: Tiler, stage: Stage) -> None:
        self._tiler = tiler
        self._anchor = anchor = stage.anchor
        self._source = source = anchor.inputs[0]
        axis = tiler.place(source).axis
        self._length = prod(source.shape[index] for index in anchor.axes)
        self._axis: int | None = None
        """What the input must be transposed to, if anything."""
        # Where rows are spread over partitions, each covers its own part. Combining their results
        # is next to nothing.
        if axis == FLAT:
            idle = tiler.partitions // (source.elements // self._length)
            self._length //= max(1, min(idle, self._length // tiler.partitions))
        elif axis in anchor.axes and self._length > source.shape[axis]:
            self._length //= source.shape[axis]
        elif axis in anchor.axes:
            self._axis = axis - 1 if axis else 1

        self._shrinks = anchor.output.elements < source.elements
        # A normalised row is most often contracted next, so it goes back across the partitions.
        self._turns_back = len(anchor.axes) == 1 and anchor.kind is not Kind.REDUCE
        result_axis = anchor.axes[0] if self._turns_back else axis_after(anchor, source, axis)
        self._chain = Chain(
            tiler, stage.operators[1:], anchor.output, result_axis, anchor.inputs[1:]
        )
        self._value = tiler.declare(stage.output, self._chain.axis)

    def emit(self) -> None:
        tiler = self._tiler
        # An element is fetched, widened, finished, passed along the chain and kept.
        copies = 3 + self._chain.scratch_tiles
        bytes_each = copies * tiler.item_bytes + WIDE_BYTES + self._chain.bytes_each
        self._lengths = cut_evenly(self._length, int(2 * tiler.step_bytes / bytes_each))
        self._tile_bytes = int(max(self._lengths[0], tiler.partitions) * bytes_each)
        blocks = tiler.row_tiles(self._source.elements // self._length, self._lengths)
        with self._chain:
            tiler.pipeline((self._tile(*block) for block in blocks), self._tile_bytes)

    def _tile(self, span: Span, block: Block) -> Iterator[None]:
        tiler, anchor, n = self._tiler, self._anchor, block.columns
        if len(self._lengths) > 1 and anchor.kind is not Kind.REDUCE:
            # A row too long for SBUF is read twice: for its statistics, and to apply them.
            with Step(tiler, final=False, partition_bytes=self._tile_bytes) as step:
                step.fetch(self._source, span, block, self._axis)
        with Step(tiler, partition_bytes=self._tile_bytes) as step:
            source = step.fetch(self._source, span, block, self._axis)
            yield
            result = Block(block.features, 1) if self._shrinks else block
            finished = (
                step.scratch(result.columns * tiler.item_bytes)
                if self._turns_back or self._chain
                else step.produce(self._value, span, result)
            )
            if anchor.kind is Kind.SOFTMAX:
                causal = anchor.function == "causal"
                yield from softmax(step, source, n, tiler.dtype, finished, causal=causal)
            elif anchor.kind is Kind.NORM:
                yield from normalise(step, source, n, finished)
            else:
                form = Form.SCAN if anchor.function == "scan" else Form.REDUCE
                tiler.program.vector(Vector(form, n, tiler.dtype), source, finished)

            if self._turns_back:
                self._turn_back(step, span, result, finished)
            elif self._chain:
                chain = self._chain.bind(step, span, result, result.columns)
                chain.apply((finished,), result.columns, step.produce(self._value, span, result))

    def _turn_back(self, step: Step, span: Span, block: Block, rows: Buffer) -> None:
        tiler, turned = self._tiler, Block(block.columns, block.features)
        most = min(tiler.tile_columns, tiler.slabs(turned.features) * turned.columns)
        chain = self._chain.bind(step, span, turned, most)
        target = step.produce(self._value, span, turned)
        for bank, n in step.transposed((rows,), block):
            for part in cut(n, turned.columns) if self._chain.differs_by_slab else (n,):
                chain.apply((bank,), part, target, psum_dtype=tiler.dtype)
