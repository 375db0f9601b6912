"""Attention, fused: a tile of scores lives only from one product to the next."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from cyclebed.devices.neuron.instructions import Form, Matmul, Scalar, Vector
from cyclebed.devices.neuron.mapper import rows
from cyclebed.devices.neuron.mapper.chain import Chain
from cyclebed.devices.neuron.mapper.layout import Block, Span, Split, cut, cut_evenly, spans
from cyclebed.devices.neuron.mapper.stages import Stage
from cyclebed.devices.neuron.mapper.step import Step
from cyclebed.devices.neuron.mapper.tiler import Tiler
from cyclebed.devices.neuron.program import Buffer
from cyclebed.models.graph import Kind, Tensor
from cyclebed.models.shapes import ceil_div


class _Heads(NamedTuple):
    """A group of heads in SBUF."""

    span: Span
    queries: list[Buffer]
    keys: list[Buffer]
    values: list[Buffer]
    context: Buffer


def map_attention(tiler: Tiler, stage: Stage) -> None:
    _AttentionMapper(tiler, stage).emit()


class _AttentionMapper:
    def __init__(self, tiler: Tiler, stage: Stage) -> None:
        self._tiler = tiler
        first, last = stage.operators[0], stage.operators[-1]
        middle = next(i for i, op in enumerate(stage.operators) if op.kind is Kind.SOFTMAX)
        softmax, scores = stage.operators[middle], first.output
        (self._q, self._k), self._v = first.inputs, last.inputs[1]
        self._causal = softmax.function == "causal"
        self._depth, self._width = self._q.shape[-1], self._v.shape[-1]
        matmul = tiler.options.precision.matmul
        self._dtype = tiler.dtype if matmul == "fp8" else matmul

        *lead, self._queries, self._keys = scores.shape
        self._by_sample = len(lead) > 1
        self._samples = lead[0] if self._by_sample else 1
        self._heads = prod(lead) // self._samples
        self._all_keys = False
        """Whether the cores divide one sequence, so that each needs the other's keys and values."""
        self._take_this_cores_share()

        self._before = Chain(tiler, stage.operators[1:middle], scores, len(scores.shape) - 2)
        self._after = Chain(
            tiler, stage.operators[middle + 1 : -1], softmax.output, len(softmax.output.shape) - 2
        )
        self._value = tiler.declare(stage.output, len(stage.output.shape) - 1)

        # Scores and their exponentials are wide; the weights and their transpose are not.
        chains = (self._before, self._after)
        self._score_bytes = int(
            rows.WIDE_BYTES * (2 + self._before.scratch_tiles)
            + tiler.item_bytes * (2 + bool(self._after) + self._after.scratch_tiles)
            + sum(chain.bytes_each for chain in chains)
        )

    def _take_this_cores_share(self) -> None:
        tiler = self._tiler
        tiler.divide_as(self._q)
        if tiler.split is Split.COLUMNS and self._samples % tiler.options.lnc == 0:
            self._samples = tiler.share(self._samples)
        elif self._heads > 1:
            self._heads, tiler.split = tiler.share(self._heads), Split.FEATURES
        else:
            self._queries, self._all_keys = tiler.share(self._queries), True

    def emit(self) -> None:
        tiler = self._tiler
        samples, heads, queries, keys = self._samples, self._heads, self._queries, self._keys
        slabs = 2 * tiler.slabs(self._depth) + 2 * tiler.slabs(self._width)  # Q, K, V and context
        positions = max(1, 3 * tiler.step_bytes // 2 // (slabs * tiler.item_bytes))
        packed = max(1, tiler.partitions // max(self._depth, self._width))
        together = max(1, positions // max(queries, keys) * packed)
        key_ranges = cut_evenly(keys, positions)
        with self._before, self._after:
            for sample, _ in spans([1] * samples):
                for part, group in spans(cut_evenly(heads, together), sample):
                    # Heads cut across positions, unless they are the outermost axis.
                    span = sample if self._by_sample else part
                    for query_range in cut_evenly(queries, positions):
                        self._group(span, group, query_range, key_ranges)

    def _group(self, span: Span, heads: int, queries: int, key_ranges: list[int]) -> None:
        tiler, need = self._tiler, 5 * self._tiler.step_bytes // 2
        with Step(tiler, final=False) as output:
            context = output.produce(self._value, span, Block(heads * self._width, queries))
            for index, keys in enumerate(key_ranges):
                with Step(tiler, partition_bytes=need * (keys > tiler.tile_columns)) as step:
                    group = _Heads(
                        span,
                        self._fetch(step, self._q, span, Block(heads * self._depth, queries), 1),
                        self._fetch(step, self._k, span, Block(heads * self._depth, keys), 2),
                        self._fetch(step, self._v, span, Block(keys, heads * self._width), 2),
                        context,
                    )
                    lengths = cut_evenly(keys, tiler.step_bytes // self._score_bytes)
                    tiles = (
                        self._tile(group, Block(height, length), accumulate=index + part > 0)
                        for _ in range(heads)
                        for height in cut(queries, tiler.partitions)
                        for part, length in enumerate(lengths)
                    )
                    tiler.pipeline(tiles, max(lengths[0], tiler.partitions) * self._score_bytes)

    def _fetch(self, step: Step, x: Tensor, span: Span, block: Block, back: int) -> list[Buffer]:
        whole = self._all_keys and x is not self._q
        return step.fetch(x, span, block, len(x.shape) - back, whole=whole)

    def _tile(self, heads: _Heads, block: Block, *, accumulate: bool) -> Iterator[None]:
        """Some queries of one head against some keys."""
        tiler, (queries, keys) = self._tiler, block
        with Step(tiler, final=False) as step:
            scores = step.scratch(keys * rows.WIDE_BYTES)
            most = min(keys, tiler.tile_columns)
            before = self._before.bind(step, heads.span, block, most, rows.WIDE)
            for n in cut_evenly(keys, tiler.tile_columns):
                bank = tiler.banks.take()
                work = Matmul(queries, n, self._dtype, tiler.slabs(self._depth))
                tiler.matmul(work, [*heads.queries, *heads.keys], bank)
                yield
                before.apply((bank,), n, scores)
                tiler.banks.give_back(bank)
            yield

            weights = step.scratch(keys * tiler.item_bytes)
            if tiler.options.flash:
                # The copy has masked them and found their maxima. The sums divide the context.
                tiler.program.scalar(Scalar(keys, rows.WIDE, sums=True), (scores,), weights)
                yield
            else:
                causal = self._causal
                yield from rows.softmax(step, (scores,), keys, rows.WIDE, weights, causal=causal)
            if self._after:
                source, weights = weights, step.scratch(keys * tiler.item_bytes)
                self._after.bind(step, heads.span, block, keys).apply((source,), keys, weights)

            turned = step.scratch(ceil_div(keys, tiler.partitions) * queries * tiler.item_bytes)
            for bank, n in step.transposed((weights,), block):
                yield
                tiler.program.vector(Vector(Form.ONE_INPUT, n, tiler.dtype, True), (bank,), turned)
            yield

            for width in cut(self._width, tiler.partitions):
                bank = tiler.banks.take()
                work = Matmul(width, queries, self._dtype, tiler.slabs(keys))
                tiler.matmul(work, [*heads.values, turned], bank)
                yield
                if (
                    accumulate or tiler.options.flash
                ):  # rescale what earlier keys gave, and add to it
                    rescale = Vector(Form.ONE_INPUT, queries, rows.WIDE)
                    tiler.program.vector(rescale, (heads.context,), heads.context)
                form = Form.ARITHMETIC if accumulate else Form.ONE_INPUT
                tiler.program.vector(Vector(form, queries, rows.WIDE, True), (bank,), heads.context)
                tiler.banks.give_back(bank)
