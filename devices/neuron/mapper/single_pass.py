"""Stages that pass over a tensor once: pointwise work, pools, copies, lookups and outputs."""

from collections.abc import Callable, Sequence
from math import ceil, prod

from cyclebed.devices.neuron.instructions import Form, GpSimd, Vector
from cyclebed.devices.neuron.mapper.chain import Chain
from cyclebed.devices.neuron.mapper.layout import (
    FLAT,
    Block,
    Span,
    axis_after,
    cut_evenly,
    lanes,
    needs_turn,
)
from cyclebed.devices.neuron.mapper.residency import LOAD_QUEUE, STORE_QUEUE
from cyclebed.devices.neuron.mapper.stages import Stage
from cyclebed.devices.neuron.mapper.step import Step
from cyclebed.devices.neuron.mapper.tiler import Tiler
from cyclebed.devices.neuron.program import Buffer, Space
from cyclebed.models.graph import DTYPE_BYTES, Kind, Operator, Tensor

Kernel = Callable[[Sequence[Buffer], Block, Buffer], None]
"""Emits the anchor's own instructions for a block: (inputs, block, target)."""


def map_pointwise(tiler: Tiler, stage: Stage) -> None:
    source = _main_input(stage.anchor)
    axis = axis_after(stage.anchor, source, tiler.place(source).axis)
    chain = Chain(tiler, stage.operators, source, tiler.place(source).axis)
    _sweep(tiler, stage, [source], axis, chain, None)


def map_pool(tiler: Tiler, stage: Stage) -> None:
    def kernel(inputs: Sequence[Buffer], block: Block, target: Buffer) -> None:
        n = tiler.slabs(block.features) * block.columns * prod(stage.anchor.window)
        tiler.program.vector(Vector(Form.REDUCE, n, tiler.dtype), inputs, target)

    # A window cannot reach across partitions. Of the axes that none spans, take the longest.
    source, window = stage.anchor.inputs[0], stage.anchor.window
    unspanned = [1, 0, *(index for index, size in enumerate(window, 2) if size == 1)]
    axis = max(unspanned, key=source.shape.__getitem__)
    if tiler.place(source).axis == 1 and source.shape[1] > 1:  # as a convolution left it
        axis = 1
    chain = Chain(tiler, stage.operators[1:], stage.anchor.output, axis)
    _sweep(tiler, stage, [source], axis, chain, kernel, turn=True)


def map_copy(tiler: Tiler, stage: Stage) -> None:
    def kernel(inputs: Sequence[Buffer], block: Block, target: Buffer) -> None:
        n = tiler.slabs(block.features) * block.columns
        tiler.program.vector(Vector(Form.ONE_INPUT, n, tiler.dtype), inputs, target)

    _sweep_in_place(tiler, stage, kernel)


def map_general(tiler: Tiler, stage: Stage) -> None:
    """Work for GpSimd: the time that the user gave, or else one pass over the data."""
    anchor, costs = stage.anchor, tiler.options.op_costs_ps
    given_ps = costs.get(anchor.name, costs.get(anchor.function))
    passes = max(1.0, sum(_shares(anchor, anchor.inputs)))

    def kernel(inputs: Sequence[Buffer], block: Block, target: Buffer) -> None:
        n = ceil(tiler.slabs(block.features) * block.columns * passes)
        share = min(1.0, prod(block) * tiler.options.lnc / anchor.output.elements)
        tiler.program.gpsimd(GpSimd(n, given_ps and round(given_ps * share)), inputs, target)

    _sweep_in_place(tiler, stage, kernel)


def map_lookup(tiler: Tiler, stage: Stage) -> None:
    """An embedding: GpSimd turns indices into descriptors, and DMA puts a row in each partition."""
    anchor = stage.anchor
    table, indices = anchor.inputs
    if not table.constant:
        map_general(tiler, stage)
        return
    row_shape = table.shape[anchor.axes[0] + 1 :]
    chain = Chain(tiler, stage.operators[1:], anchor.output, FLAT)
    bytes_each = (2 + chain.scratch_tiles) * tiler.item_bytes + chain.bytes_each
    lengths = cut_evenly(prod(row_shape), int(tiler.step_bytes / bytes_each))
    blocks = tiler.row_tiles(anchor.output.elements // prod(row_shape), lengths)
    value = tiler.declare(stage.output, chain.axis)
    with chain:
        for span, block in blocks:
            with Step(tiler) as step:
                source = step.fetch(indices, span, Block(1, block.features), None)
                descriptors = step.scratch(DTYPE_BYTES[indices.dtype])
                tiler.program.gpsimd(GpSimd(1), source, descriptors)
                target = step.produce(value, span, block)
                rows = step.scratch(target.partition_bytes) if chain else target
                work = tiler.transfer(block, tiler.options.precision.weight_bytes)
                tiler.program.dma(work, (descriptors,), rows, LOAD_QUEUE)
                if chain:
                    bound = chain.bind(step, span, block, block.columns)
                    bound.apply((rows,), block.columns, target)


def map_output(tiler: Tiler, stage: Stage) -> None:
    """Write a result row-major, which needs its last axis along the free one."""
    (tensor,) = stage.anchor.inputs
    axis, length = tiler.place(tensor).axis, prod(tensor.shape[-1:])
    bytes_each = 2 * tiler.item_bytes
    wanted = None
    if needs_turn(tensor, axis, FLAT) and tensor.elements > length:
        wanted = FLAT
        lengths = cut_evenly(length, tiler.step_bytes // bytes_each)
        # Short rows are stacked, so that each partition has a long run of consecutive ones.
        stacked = max(1, min(tiler.block_bytes, tiler.step_bytes) // (length * bytes_each))
        blocks = tiler.row_tiles(tensor.elements // length, lengths, stacked)
    else:
        tiler.divide_as(tensor)
        features = lanes(tensor, axis, tiler.partitions)
        blocks = tiler.blocks(Block(features, ceil(tensor.elements / features)), bytes_each)
    for span, block in blocks:
        with Step(tiler) as step:
            source = step.fetch(tensor, span, block, wanted)
            strided = wanted is None and axis != FLAT and block.columns > 1
            work = tiler.transfer(block, DTYPE_BYTES[tensor.dtype], strided=strided)
            tiler.program.dma(work, source, Buffer(Space.HBM), STORE_QUEUE)


def _shares(operator: Operator, inputs: Sequence[Tensor]) -> list[float]:
    """How much of each input is read for one element of the output."""
    shares = [tensor.elements / operator.output.elements for tensor in inputs]
    return [min(share, 1) for share in shares] if operator.kind is Kind.GATHER else shares


def _main_input(operator: Operator) -> Tensor:
    return max(operator.inputs, key=lambda tensor: (not tensor.constant, tensor.elements))


def _sweep_in_place(tiler: Tiler, stage: Stage, kernel: Kernel) -> None:
    """A sweep whose result lies as its main input does."""
    anchor, source = stage.anchor, _main_input(stage.anchor)
    axis = axis_after(anchor, source, tiler.place(source).axis)
    chain = Chain(tiler, stage.operators[1:], anchor.output, axis)
    _sweep(tiler, stage, anchor.inputs, axis, chain, kernel)


def _sweep(
    tiler: Tiler,
    stage: Stage,
    inputs: Sequence[Tensor],
    axis: int,
    chain: Chain,
    kernel: Kernel | None,
    *,
    turn: bool = False,
) -> None:
    """Bring each block's share of the inputs, run the kernel if any, and then the chain."""
    output = stage.anchor.output
    tiler.divide_as(_main_input(stage.anchor))
    value = tiler.declare(stage.output, chain.axis)
    shares = _shares(stage.anchor, inputs)
    copies = sum(shares) + 1 + bool(chain and kernel) + chain.scratch_tiles
    features = lanes(output, axis, tiler.partitions)
    whole = Block(features, ceil(output.elements / features))
    with chain:
        for span, block in tiler.blocks(whole, copies * tiler.item_bytes + chain.bytes_each):
            with Step(tiler) as step:
                source = _gather(step, inputs, shares, span, block, axis if turn else None)
                target = step.produce(value, span, block)
                n, repeats = tiler.slabs(block.features) * block.columns, 1
                if kernel:
                    result = step.scratch(target.partition_bytes) if chain else target
                    kernel(source, block, result)
                    source = [result]
                if chain.differs_by_slab:
                    n, repeats = block.columns, tiler.slabs(block.features)
                if chain or not kernel:
                    bound = chain.bind(step, span, block, n)
                    for _ in range(repeats):
                        bound.apply(source, n, target)


def _gather(
    step: Step,
    inputs: Sequence[Tensor],
    shares: list[float],
    span: Span,
    block: Block,
    axis: int | None,
) -> list[Buffer]:
    """The inputs of one block. One far larger than its result is read through in parts."""
    tiler, buffers = step.tiler, []
    most = max(1, tiler.step_bytes // (2 * tiler.item_bytes))
    for tensor, share in zip(inputs, shares, strict=True):
        *earlier, last = cut_evenly(ceil(block.columns * share), most)
        for columns in earlier:
            with Step(tiler, final=False) as part:
                part.fetch(tensor, span, Block(block.features, columns), axis)
        buffers += step.fetch(tensor, span, Block(block.features, last), axis)
    return buffers
