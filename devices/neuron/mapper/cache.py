"""Attention of a few queries to a long cache in HBM, as when a decoder writes a token.

One head's queries would fill a few partitions, and a softmax takes as long for those as for all.
So the keys stream past as weights do, the rows of many heads share one softmax, and then the values
stream past. The cache is loaded when its product can start, and not ahead of time as weights are:
measured steps grow with the context by the time of the loads plus that of the softmax.
"""

from math import prod

from cyclebed.devices.neuron.instructions import ITEM_BYTES, Form, Matmul, Vector
from cyclebed.devices.neuron.mapper import rows
from cyclebed.devices.neuron.mapper.layout import Block, cut_evenly, spans
from cyclebed.devices.neuron.mapper.residency import WEIGHT_QUEUE
from cyclebed.devices.neuron.mapper.stages import Stage
from cyclebed.devices.neuron.mapper.step import Step
from cyclebed.devices.neuron.mapper.tiler import Tiler
from cyclebed.devices.neuron.program import Buffer


def reads_cache(tiler: Tiler, stage: Stage) -> bool:
    """Whether an attention is bare, with few queries, and keys and values that are inputs."""
    first, last = stage.operators[0], stage.operators[-1]
    queries, keys = first.output.shape[-2:]
    return (
        len(stage.operators) == 3
        and queries < min(keys, tiler.partitions)
        and not any(tiler.place(operator.inputs[1]).value for operator in (first, last))
    )


def map_cache(tiler: Tiler, stage: Stage) -> None:
    _CacheMapper(tiler, stage).emit()


class _CacheMapper:
    def __init__(self, tiler: Tiler, stage: Stage) -> None:
        first, softmax, last = stage.operators
        self._tiler, self._q = tiler, first.inputs[0]
        self._is_narrow = first.inputs[1].dtype == "fp8"
        self._masked = softmax.function == "causal"
        self._depth, self._width = self._q.shape[-1], last.output.shape[-1]
        *lead, self._queries, self._keys = first.output.shape
        self._heads = prod(lead)
        # Paired cores divide the heads if they can, and else the cache.
        if self._heads % tiler.options.lnc:
            self._keys = tiler.share(self._keys)
        else:
            self._heads = tiler.share(self._heads)
        self._value = tiler.declare(stage.output, len(stage.output.shape) - 1)

    def emit(self) -> None:
        tiler = self._tiler
        # The scores and their exponentials are wide, the weights are not, and two tiles are turned.
        score_bytes = 3 * rows.WIDE_BYTES + 2 * tiler.item_bytes
        head_bytes = tiler.slabs(max(self._depth, self._width)) * tiler.item_bytes
        most = min(2 * tiler.step_bytes // score_bytes, tiler.block_bytes // head_bytes)
        for span, heads in spans(cut_evenly(self._heads, tiler.partitions // self._queries)):
            with Step(tiler) as step:
                columns = heads * self._queries
                axis = len(self._q.shape) - 1
                queries = step.fetch(self._q, span, Block(self._depth, columns), axis)
                context = step.produce(self._value, span, Block(self._width, columns))
                for keys in cut_evenly(self._keys, most):
                    with Step(tiler, final=False, partition_bytes=keys * score_bytes) as part:
                        self._attend(part, heads, keys, queries, context)

    def _attend(
        self, step: Step, heads: int, keys: int, queries: list[Buffer], context: Buffer
    ) -> None:
        """Some heads, against one stretch of the cache."""
        tiler, by_key = self._tiler, Block(keys, heads * self._queries)
        tiles = tiler.slabs(keys)
        scores = step.scratch(tiles * by_key.columns * rows.WIDE_BYTES)
        for _ in range(heads):
            self._multiply(keys, self._depth, queries, scores, tiles * self._queries)
        by_row = self._turned(step, scores, by_key, rows.WIDE_BYTES)
        weights = step.scratch(keys * tiler.item_bytes)
        for _ in rows.softmax(step, (by_row,), keys, rows.WIDE, weights, causal=self._masked):
            pass  # there is no other tile to take turns with
        turned = self._turned(step, weights, Block(by_key.columns, keys), tiler.item_bytes)
        for _ in range(heads):
            self._multiply(keys, self._width, [turned], context, self._queries)

    def _multiply(
        self, keys: int, depth: int, moving: list[Buffer], target: Buffer, n: int
    ) -> None:
        """Load one head's keys or values, which are stationary, and copy out `n` results a lane."""
        tiler = self._tiler
        work = tiler.transfer(Block(depth, keys), tiler.item_bytes)
        cached = tiler.weights.take(work.partition_bytes)
        if self._is_narrow:
            work = tiler.transfer(Block(depth, keys), ITEM_BYTES["fp8"])
        tiler.program.dma(work, moving, cached, WEIGHT_QUEUE)
        if self._is_narrow:
            tiler.widen(cached, tiler.slabs(depth) * keys)
        passes = tiler.slabs(keys) * tiler.slabs(depth)
        parts = cut_evenly(n, tiler.tile_columns)
        for part in parts:
            bank = tiler.banks.take()
            share = max(1, passes // len(parts))
            product = Matmul(min(keys, tiler.partitions), self._queries, tiler.dtype, share)
            tiler.matmul(product, [cached, *moving], bank)
            tiler.program.vector(Vector(Form.ONE_INPUT, part, rows.WIDE, True), (bank,), target)
            tiler.banks.give_back(bank)
        tiler.weights.give_back(cached)

    def _turned(self, step: Step, source: Buffer, block: Block, item_bytes: int) -> Buffer:
        tiler = self._tiler
        target = step.scratch(tiler.slabs(block.columns) * block.features * item_bytes)
        for bank, n in step.transposed((source,), block):
            tiler.program.vector(Vector(Form.ONE_INPUT, n, tiler.dtype, True), (bank,), target)
        return target
