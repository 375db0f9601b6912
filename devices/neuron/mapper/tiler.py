"""The state that all stages are mapped with: the program, the memories and each tensor's place."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cyclebed.devices.neuron.instructions import (
    ITEM_BYTES,
    Dma,
    Form,
    Matmul,
    Scalar,
    Transpose,
    Vector,
)
from cyclebed.devices.neuron.mapper.layout import FLAT, Block, Span, Split, cut, cut_evenly, spans
from cyclebed.devices.neuron.mapper.pool import Banks, Pool
from cyclebed.devices.neuron.mapper.residency import WEIGHT_QUEUE, Residency, Value
from cyclebed.devices.neuron.options import Options
from cyclebed.devices.neuron.program import Buffer, Program
from cyclebed.devices.neuron.schema import PSUM_ITEM_BYTES
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import Tensor
from cyclebed.models.shapes import ceil_div


class Place(NamedTuple):
    value: Value | None
    """None for inputs and constants, which are in HBM from the start."""
    axis: int
    """The axis that lies across the partitions."""


def widener(spec: Spec) -> tuple[str, float]:
    """The engine that widens quantised weights faster, and how many a lane does in a second."""
    rates = {e: spec[f"{e}.clock"] * spec[f"{e}.speedup_16bit"] for e in ("scalar", "vector")}
    return max(rates.items(), key=lambda each: each[1])


class Tiler:
    """Sizes here are bytes in each partition, and counts are one physical core's share."""

    def __init__(self, spec: Spec, options: Options, *, merge: bool, split_weights: bool) -> None:
        self.spec = spec
        self.options = options
        self.program = Program()
        self.split_weights = split_weights
        """Whether paired cores divide a product's weights, where those outweigh its activations."""
        self._merge = merge

        self.partitions = spec.whole("core.partitions")
        self.dtype = options.precision.activations
        self.item_bytes = ITEM_BYTES[self.dtype]

        banks = spec.whole("psum.banks")
        bank_bytes = spec.whole("psum.capacity") // banks // self.partitions
        self.banks = Banks(banks, bank_bytes)
        self.tile_columns = bank_bytes // PSUM_ITEM_BYTES

        sbuf_bytes = spec.whole("sbuf.capacity") // self.partitions
        self.weights = Pool(int(sbuf_bytes * spec["compiler.weight_share"]))
        self.step_bytes = int(sbuf_bytes * spec["compiler.step_share"])
        self.block_bytes = min(spec.whole("compiler.block_size"), self.weights.capacity // 4)
        self.residency = Residency(
            self.program, Pool(sbuf_bytes - self.weights.capacity), self.step_bytes
        )

        self.places: dict[str, Place] = {}
        self.position = 0
        """Of the stage being mapped."""
        self.spent: set[Value] = set()
        """The inputs that it reads in one sweep, and nothing reads later."""
        self.split = Split.COLUMNS
        """How the cores divide the stage being mapped."""
        self.uses: dict[str, list[int]] = {}

    def place(self, tensor: Tensor) -> Place:
        return self.places.get(tensor.name) or Place(None, FLAT)

    def begin(self, position: int, label: int, inputs: Sequence[Tensor]) -> None:
        """Start on a stage."""
        self.position, self.program.label, self.split = position, label, Split.COLUMNS
        reads = Counter(value for tensor in inputs if (value := self.place(tensor).value))
        self.spent = {v for v, times in reads.items() if times == 1 and v.uses[:1] == [position]}

    def declare(self, tensor: Tensor, axis: int) -> Value:
        """Begin the current stage's output."""
        value = Value(self.uses.get(tensor.name, []), self.split)
        self.places[tensor.name] = Place(value, axis)
        return value

    def divide_as(self, tensor: Tensor) -> None:
        """Divide the stage among the cores as its input is."""
        value = self.place(tensor).value
        self.split = value.split if value else Split.COLUMNS

    def share(self, count: int) -> int:
        return ceil_div(count, self.options.lnc)

    def slabs(self, features: int) -> int:
        return ceil_div(features, self.partitions)

    def transfer(self, block: Block, item_bytes: int, *, strided: bool = False) -> Dma:
        """Moving a block. A partition's slabs are contiguous in HBM, unless it is `strided`."""
        row_bytes = block.columns * item_bytes
        partition_bytes = self.slabs(block.features) * row_bytes
        partitions = min(block.features, self.partitions)
        run_bytes = row_bytes if strided else partition_bytes
        return Dma(block.features * row_bytes, partitions, partition_bytes, run_bytes)

    def load_weights(self, work: Dma, partition_bytes: int) -> Buffer:
        buffer = self.weights.take(partition_bytes)
        self.program.dma(work, (), buffer, WEIGHT_QUEUE)
        return buffer

    def widen(self, weights: Buffer, n: int) -> None:
        """Cast and scale quantised weights where they lie."""
        if widener(self.spec)[0] == "vector":
            self.program.vector(Vector(Form.ONE_INPUT, n, self.dtype), (weights,), weights)
        else:
            self.program.scalar(Scalar(n, self.dtype), (weights,), weights)

    def matmul(self, work: Matmul | Transpose, reads: Sequence[Buffer], bank: Buffer) -> None:
        """Passes on the same buffers run back to back, so one instruction can stand for them."""
        if self._merge:
            self.program.matmul(work, reads, bank)
        else:
            for _ in range(work.passes):
                self.program.matmul(work._replace(passes=1), reads, bank)

    def blocks(self, whole: Block, bytes_each: float) -> Iterator[tuple[Span, Block]]:
        """Cut a tensor by columns, for work that takes `bytes_each` of SBUF for an element."""
        if self.split is Split.FEATURES:
            whole = Block(self.share(whole.features), whole.columns)
        else:
            whole = Block(whole.features, self.share(whole.columns))
        elements = max(
            1, min(int(self.step_bytes / bytes_each), self.block_bytes // self.item_bytes)
        )
        columns = max(elements // self.slabs(whole.features), min(elements, self.partitions))
        for span, width in spans(cut_evenly(whole.columns, columns)):
            for features in cut(whole.features, elements // width * self.partitions):
                yield span, Block(features, width)

    def row_tiles(
        self, rows: int, lengths: list[int], slabs: int = 1
    ) -> Iterator[tuple[Span, Block]]:
        """Cut a tensor whose rows lie across the partitions, each row into `lengths`."""
        for span, height in spans(cut(self.share(rows), slabs * self.partitions)):
            for length in lengths:
                yield span, Block(height, length)

    def pipeline(self, tiles: Iterable[Iterator[None]], bytes_each: int) -> None:
        """Emit several tiles' instructions in turn, as a compiler's software pipelining does.

        Engines run in order, so otherwise each would idle while its tile is with the others.
        Each tile is a generator that yields wherever its work passes to another engine.
        """
        depth = min(
            self.spec.whole("compiler.pipeline_depth"),
            self.banks.count // 2,
            max(1, self.step_bytes // bytes_each),
        )
        waiting = iter(tiles)
        active: deque[Iterator[None]] = deque()
        while True:
            if len(active) < depth and (tile := next(waiting, None)):
                active.appendleft(tile)
            if not active:
                return
            tile = active.popleft()
            if next(tile, True) is None:
                active.append(tile)
