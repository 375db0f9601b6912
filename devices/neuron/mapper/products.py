"""Matrix products and convolutions on the Tensor engine.

One operand is stationary, a tile of at most partitions x partitions at a time, and the columns of
the other stream past it. Both need the contracted axis across the partitions, and the result has
the stationary operand's free axis there. A convolution keeps its channels across the partitions,
and makes one pass for each tap of its window over a shifted view of the input.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import NamedTuple

from cyclebed.devices.neuron.instructions import Dma, Matmul
from cyclebed.devices.neuron.mapper.chain import BoundChain, Chain
from cyclebed.devices.neuron.mapper.layout import (
    WHOLE,
    Block,
    Span,
    Split,
    cut,
    cut_evenly,
    needs_turn,
    spans,
)
from cyclebed.devices.neuron.mapper.stages import Stage
from cyclebed.devices.neuron.mapper.step import Step
from cyclebed.devices.neuron.mapper.tiler import Tiler
from cyclebed.devices.neuron.program import Buffer
from cyclebed.models.graph import Kind, Operator, Tensor
from cyclebed.models.shapes import ceil_div


@dataclass(frozen=True)
class Product:
    """`items` independent products, each giving `features` x `columns`."""

    moving: Tensor
    moving_axis: int
    stationary: Tensor
    stationary_axis: int
    output_axis: int
    features: int
    columns: int
    depth: int
    """The input features that one output feature sums over."""
    items: int = 1
    groups: int = 1
    taps: int = 1
    inputs_per_column: float = 1.0
    """Input columns for each output column: 4 at a stride of 2."""
    streamed_per_column: float = 1.0
    """Less than 1 in a transposed convolution, where a tap reaches only some outputs."""
    shares_moving: bool = False
    """Whether the moving operand is broadcast over items, so that each reads it again."""


def describe(operator: Operator) -> Product:
    a, b, output = *operator.inputs[:2], operator.output
    if operator.kind is Kind.CONV:
        features, groups = output.shape[1], operator.groups
        ratio = prod(a.shape[2:]) / prod(output.shape[2:])
        return Product(
            a, 1, b, 1, 1, features, output.elements // features, a.shape[1] // groups,
            groups=groups,
            taps=prod(b.shape[2:]),
            inputs_per_column=ratio,
            streamed_per_column=ratio if operator.function == "transposed" else 1.0,
        )  # fmt: skip
    # Weights are the stationary operand, on whichever side they stand.
    (moving, moving_back), (stationary, back) = ((b, 2), (a, 1)) if a.constant else ((a, 1), (b, 2))
    output_axis = len(output.shape) - moving_back
    features, items = output.shape[output_axis], prod(stationary.shape[:-2])
    return Product(
        moving, len(moving.shape) - moving_back, stationary, len(stationary.shape) - back,
        output_axis, features, output.elements // features // items, a.shape[-1], items=items,
        shares_moving=prod(moving.shape[:-2]) < prod(output.shape[:-2]),
    )  # fmt: skip


def map_product(tiler: Tiler, stage: Stage) -> None:
    anchor = stage.anchor
    product = _this_cores_share(tiler, describe(anchor))
    biases = [tensor for tensor in anchor.inputs[2:] if tensor.constant]
    # A bias that is computed is added like any other tensor.
    additions = [
        Operator(anchor.name, Kind.POINTWISE, (anchor.output, tensor), anchor.output, "add")
        for tensor in anchor.inputs[2:]
        if not tensor.constant
    ]
    operators = [*additions, *stage.operators[1:]]
    with Chain(tiler, operators, anchor.output, product.output_axis, biases) as chain:
        _ProductMapper(tiler, product, chain, stage.output).emit()


def _this_cores_share(tiler: Tiler, product: Product) -> Product:
    """Cores divide either the weights or the activations, and each reads all of the other."""
    if product.items > 1:
        return replace(product, items=tiler.share(product.items))
    if product.groups > 1 or product.columns >= product.features or not tiler.split_weights:
        return replace(product, columns=tiler.share(product.columns))
    tiler.split = Split.FEATURES
    return replace(product, features=tiler.share(product.features))


class _Plan(NamedTuple):
    band_columns: int
    group_tiles: int
    """The feature tiles whose outputs make one piece."""
    weights_stay: bool
    """Whether a group's weights stay while all bands pass, or a band while all weights do."""


class _ProductMapper:
    def __init__(self, tiler: Tiler, product: Product, chain: Chain, output: Tensor) -> None:
        self._tiler, self._product, self._chain = tiler, product, chain
        self._value = tiler.declare(output, chain.axis)
        side, precision = tiler.partitions, tiler.options.precision
        constant = product.stationary.constant

        # Small groups share the array along its diagonal; a depthwise layer fills only that.
        group_features = product.features // product.groups
        packed = max(1, min(side // max(group_features, product.depth), product.groups))
        self._depth = packed * product.depth
        per_pack = cut(packed * group_features, side)
        self._widths = per_pack * (product.groups // packed)
        self._widths += cut(product.groups % packed * group_features, side)

        self._dtype = precision.matmul if constant or precision.matmul != "fp8" else tiler.dtype
        self._weight_bytes = precision.weight_bytes if constant else tiler.item_bytes
        self._deeper = tiler.spec.whole("tensor.fp8_depth") if self._dtype == "fp8" else 1
        tile_bytes = self._widths[0] * self._weight_bytes
        slabs = product.taps * tiler.slabs(self._depth)
        self._chunks = cut_evenly(slabs, tiler.block_bytes // tile_bytes)
        """The contraction, in runs of slabs whose weights are loaded together."""
        self._stationary_bytes = slabs * tile_bytes
        self._panel_tiles = max(1, tiler.block_bytes // self._stationary_bytes)
        self._loaded: dict[tuple[int, int], Buffer] = {}

        self._room_bytes = tiler.residency.pool.capacity - tiler.step_bytes
        scratch_bytes = chain.scratch_tiles * tiler.tile_columns * tiler.item_bytes
        self._budget_bytes = tiler.step_bytes - scratch_bytes
        self._output_bytes = tiler.item_bytes + chain.bytes_each
        """For one column of one tile of features."""

    def emit(self) -> None:
        product, plan = self._product, self._plan()
        starts = range(0, len(self._widths), plan.group_tiles)
        groups = [self._widths[start : start + plan.group_tiles] for start in starts]
        for item, _ in spans([1] * product.items):
            bands = list(spans(self._bands(plan.band_columns), item))
            if plan.weights_stay:
                for index, group in enumerate(groups, 1):
                    for band in bands:
                        keep = band is not bands[-1]
                        self._band(item, *band, [group], keep=keep, final=index == len(groups))
            else:
                for band in bands:
                    self._band(item, *band, groups, keep=False, final=True)

    def _plan(self) -> _Plan:
        """Choose the loop order that moves fewer bytes."""
        product, streaming, staying = self._product, self._streaming(), self._staying()
        if staying is None or product.columns <= min(
            streaming.band_columns, self._tiler.tile_columns
        ):
            return streaming
        tiles = len(self._widths)
        inputs = self._input_bytes(product.features) * product.columns
        value, axis = self._tiler.place(product.moving)
        at_hand = (
            value
            and not needs_turn(product.moving, axis, product.moving_axis)
            and inputs <= self._room_bytes / 2
        )
        passes = 1 if at_hand or product.groups > 1 else ceil_div(tiles, staying.group_tiles)
        inputs_again = (passes - 1) * inputs
        weights_again = (
            (len(self._bands(streaming.band_columns)) - 1) * tiles * self._stationary_bytes
        )
        return staying if inputs_again <= weights_again else streaming

    def _streaming(self) -> _Plan:
        """A band stays while all weights pass. If need be it takes most of SBUF to fill a tile."""
        tiler, input_bytes = self._tiler, self._input_bytes(self._product.features)
        one_tile = min(tiler.tile_columns, self._room_bytes * 2 / 3 / input_bytes)
        columns = self._band_columns(max(one_tile, self._budget_bytes / 2 / input_bytes))
        tiles = int(self._budget_bytes / (columns * self._output_bytes))
        return _Plan(columns, max(1, tiles), weights_stay=False)

    def _staying(self) -> _Plan | None:
        """A group's weights stay while all bands pass, if any can beside a tile of columns."""
        tiler, product, tiles = self._tiler, self._product, len(self._widths)
        if not product.stationary.constant:
            return None
        # All of them may fill their pool. Else the next group must be able to load meanwhile.
        fit = (tiler.weights.capacity - tiler.block_bytes) // self._stationary_bytes
        held = tiles if tiles <= fit else tiler.weights.capacity // 2 // self._stationary_bytes
        # Tiles of a grouped convolution have inputs of their own. Others all read the same.
        shared, own = self._input_bytes(product.features), self._output_bytes
        if product.groups > 1:
            shared, own = 0, own + self._input_bytes(self._widths[0])
        per_column = self._budget_bytes / min(product.columns, tiler.tile_columns)
        held = min(held, int((per_column - shared) / own))
        if held < 1:
            return None
        held = ceil_div(tiles, ceil_div(tiles, held))
        return _Plan(self._band_columns(self._budget_bytes / (shared + held * own)), held, True)

    def _band_columns(self, fitting: float) -> int:
        """A band has a PSUM bank for each tile of columns, and leaves half to the band before."""
        banked = self._tiler.banks.count // 2 * self._tiler.tile_columns
        most = min(fitting, banked, self._product.columns, self._budget_bytes / self._output_bytes)
        return max(1, int(most))

    def _input_features(self, output_features: int) -> int:
        product = self._product
        groups = ceil_div(output_features * product.groups, product.features)
        return groups * product.depth

    def _input_bytes(self, output_features: int) -> float:
        """The SBUF that the input takes for one column of outputs."""
        tiler, product = self._tiler, self._product
        slabs = tiler.slabs(self._input_features(output_features))
        return slabs * product.inputs_per_column * tiler.item_bytes

    def _bands(self, most: int) -> list[int]:
        tile = self._tiler.tile_columns
        columns = self._product.columns
        return cut_evenly(columns, most if most < tile or most >= columns else most // tile * tile)

    def _band(
        self,
        item: Span,
        span: Span,
        columns: int,
        groups: list[list[int]],
        *,
        keep: bool,
        final: bool,
    ) -> None:
        tiler, product = self._tiler, self._product
        features = sum(map(sum, groups))
        block = Block(self._input_features(features), ceil(columns * product.inputs_per_column))
        tiles = cut_evenly(columns, tiler.tile_columns)
        read = WHOLE if product.shares_moving else span
        with Step(tiler, final=final) as outer:
            whole = tiler.split is Split.FEATURES
            moving = outer.fetch(product.moving, read, block, product.moving_axis, whole=whole)
            for widths in groups:
                with Step(tiler, final=False) as step:
                    result = Block(sum(widths), columns)
                    chain = self._chain.bind(step, span, result, tiles[0])
                    target = step.produce(self._value, span, result)
                    for width, stationary in self._stationary(widths, item, keep):
                        self._multiply(width, stationary, moving, tiles, chain, target)

    def _multiply(
        self,
        width: int,
        stationary: Iterator[tuple[int, Sequence[Buffer]]],
        moving: list[Buffer],
        tiles: list[int],
        chain: BoundChain,
        target: Buffer,
    ) -> None:
        """One tile of features: sum over the depth in PSUM, then copy out through the chain."""
        tiler, product = self._tiler, self._product
        banks = [tiler.banks.take() for _ in tiles]
        for slabs, weights in stationary:
            passes = ceil_div(slabs, min(self._deeper, tiler.slabs(self._depth)))
            for bank, columns in zip(banks, tiles, strict=True):
                work = Matmul(
                    width, ceil(columns * product.streamed_per_column), self._dtype, passes
                )
                tiler.matmul(work, [*weights, *moving], bank)
        for bank, columns in zip(banks, tiles, strict=True):
            chain.apply((bank,), columns, target)
            tiler.banks.give_back(bank)

    def _stationary(
        self, widths: list[int], item: Span, keep: bool
    ) -> Iterator[tuple[int, Iterator[tuple[int, Sequence[Buffer]]]]]:
        """For each tile of features, its width and its chunks of the stationary operand."""
        if not self._product.stationary.constant:
            yield from ((width, self._activations(width, item)) for width in widths)
            return
        for first in range(0, len(widths), self._panel_tiles):
            panel = widths[first : first + self._panel_tiles]
            for index, width in enumerate(panel, 1):
                yield width, self._weights(first, sum(panel), keep or index < len(panel))

    def _weights(
        self, panel: int, width: int, keep: bool
    ) -> Iterator[tuple[int, Sequence[Buffer]]]:
        tiler, product = self._tiler, self._product
        for index, slabs in enumerate(self._chunks):
            if (panel, index) not in self._loaded:
                values = width * product.taps * product.depth * slabs / sum(self._chunks)
                stored_bits = tiler.options.stored_bits
                size_bytes = ceil(values * (stored_bits / 8 if stored_bits else self._weight_bytes))
                partitions = min(self._depth, tiler.partitions)
                run_bytes = ceil_div(size_bytes, partitions)
                self._loaded[panel, index] = tiler.load_weights(
                    Dma(size_bytes, partitions, run_bytes, run_bytes),
                    slabs * width * self._weight_bytes,
                )
                if stored_bits:
                    tiler.widen(self._loaded[panel, index], slabs * width)
            yield slabs, (self._loaded[panel, index],)
            if not keep:
                tiler.weights.give_back(self._loaded.pop((panel, index)))

    def _activations(self, width: int, item: Span) -> Iterator[tuple[int, Sequence[Buffer]]]:
        tiler, product = self._tiler, self._product
        for slabs in self._chunks:
            block = Block(min(slabs * tiler.partitions, product.taps * self._depth), width)
            with Step(tiler, final=False) as step:
                yield slabs, step.fetch(product.stationary, item, block, product.stationary_axis)
