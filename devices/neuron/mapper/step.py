"""One step of a stage: the tiles that it brings in, works in and leaves behind."""

from collections.abc import Iterator, Sequence
from math import ceil

from cyclebed.devices.neuron.instructions import Form, Transpose, Vector
from cyclebed.devices.neuron.mapper.layout import FLAT, Block, Span, cut, needs_turn
from cyclebed.devices.neuron.mapper.residency import LOAD_QUEUE, Piece, Value
from cyclebed.devices.neuron.mapper.tiler import Tiler
from cyclebed.devices.neuron.program import Buffer
from cyclebed.models.graph import DTYPE_BYTES, Tensor
from cyclebed.models.shapes import ceil_div


class Step:
    """A context in which all that is fetched or made stays in SBUF.

    A step is `final` unless its stage will sweep over the same inputs again. `partition_bytes`
    is its need, where that may pass the usual limit.
    """

    def __init__(self, tiler: Tiler, *, final: bool = True, partition_bytes: int = 0) -> None:
        self.tiler = tiler
        self._residency = tiler.residency
        self._final = final
        self._scratch: list[Buffer] = []
        self._pinned: list[Piece] = []
        self._reached: dict[Value, float] = {}
        self._residency.make_room(max(0, partition_bytes - tiler.step_bytes))

    def __enter__(self) -> "Step":
        return self

    def __exit__(self, *exception: object) -> None:
        for buffer in self._scratch:
            self._residency.pool.give_back(buffer)
        for piece in self._pinned:
            piece.pins -= 1
        if self._final:
            for value, start in self._reached.items():
                if value in self.tiler.spent:
                    self._residency.drop_before(value, start)

    def scratch(self, partition_bytes: int) -> Buffer:
        buffer = self._residency.take(partition_bytes)
        self._scratch.append(buffer)
        return buffer

    def produce(self, value: Value, span: Span, block: Block) -> Buffer:
        """Room for a block of the stage's output."""
        transfer = self.tiler.transfer(block, self.tiler.item_bytes)
        buffer = self._residency.take(transfer.partition_bytes)
        piece = Piece(span, transfer, buffer, pins=1)
        self._residency.add(value, piece)
        self._pinned.append(piece)
        return buffer

    def fetch(
        self, tensor: Tensor, span: Span, block: Block, axis: int | None, *, whole: bool = False
    ) -> list[Buffer]:
        """The buffers that hold a block, with `axis` across the partitions; None takes any.

        It is loaded and transposed as far as needed. With `whole`, the block also covers what
        the other physical cores hold.
        """
        tiler = self.tiler
        value, present_axis = tiler.place(tensor)
        if value:
            self._reached[value] = min(span.start, self._reached.get(value, 1.0))
        if axis is None or not needs_turn(tensor, present_axis, axis):
            return self._bring(tensor, span, block, whole, strided=axis not in (None, FLAT))

        # The block passes through in parts, so that only its transposed copy takes much room.
        target = self.scratch(tiler.slabs(block.features) * block.columns * tiler.item_bytes)
        side, most = tiler.partitions, max(1, tiler.block_bytes // tiler.item_bytes)
        for length in cut(block.features, most // side * side or most):
            for rows in cut(block.columns, most // length * side):
                with Step(tiler, final=False) as part:
                    flipped = Block(rows, length)
                    source = part._bring(tensor, span, flipped, whole)
                    for bank, n in part.transposed(source, flipped):
                        copy = Vector(Form.ONE_INPUT, n, tiler.dtype, psum=True)
                        tiler.program.vector(copy, (bank,), target)
        return [target]

    def transposed(self, source: Sequence[Buffer], block: Block) -> Iterator[tuple[Buffer, int]]:
        """Transpose a block into PSUM. Yields each bank to be emptied, and how much it holds."""
        tiler, side = self.tiler, self.tiler.partitions
        slabs = tiler.slabs(block.features)
        height = ceil_div(block.features, slabs)
        tiles = slabs * ceil_div(block.columns, side)
        for count in cut(tiles, tiler.tile_columns // height):
            bank = tiler.banks.take()
            tiler.matmul(
                Transpose(height, min(block.columns, side), tiler.dtype, count), source, bank
            )
            yield bank, count * height
            tiler.banks.give_back(bank)

    def _bring(
        self, tensor: Tensor, span: Span, block: Block, whole: bool, *, strided: bool = False
    ) -> list[Buffer]:
        tiler = self.tiler
        value = tiler.place(tensor).value
        if value is None:
            return [self._load_external(tensor, block, strided)]

        pieces = value.overlapping(span)
        # The cores of a pair share HBM but not SBUF. They run the same program in step, so this
        # core's store of its own part stands for the other's.
        lnc = tiler.options.lnc
        remote = 1 - 1 / lnc if whole or value.split is not tiler.split else 0
        if remote or not all(piece.sbuf for piece in pieces):
            self._residency.make_room(tiler.transfer(block, tiler.item_bytes).partition_bytes)

        buffers, sources, held_bytes, all_bytes = [], [], 0.0, 0.0
        for piece in pieces:
            start, end = piece.span
            covered = (min(end, span.end) - max(start, span.start)) / (end - start)
            all_bytes += covered * piece.transfer.size_bytes
            if piece.sbuf:
                held_bytes += covered * piece.transfer.size_bytes
                buffers.append(piece.sbuf)
                piece.pins += 1
                self._pinned.append(piece)
            if remote or not piece.sbuf:
                sources.append(self._residency.in_hbm(piece))
        if sources:
            missing = 1 - (1 - remote) * held_bytes / all_bytes
            part = Block(block.features, max(1, ceil(block.columns * missing)))
            work = tiler.transfer(part, tiler.item_bytes)
            buffers.append(self.scratch(work.partition_bytes))
            tiler.program.dma(work, sources, buffers[-1], LOAD_QUEUE)
        return buffers

    def _load_external(self, tensor: Tensor, block: Block, strided: bool) -> Buffer:
        tiler = self.tiler
        if tensor.constant:
            work = tiler.transfer(block, tiler.options.precision.weight_bytes)
        else:
            work = tiler.transfer(block, DTYPE_BYTES[tensor.dtype], strided=strided)
        # DMA casts on the way, so in SBUF the block has the size of an activation.
        buffer = self.scratch(tiler.slabs(block.features) * block.columns * tiler.item_bytes)
        tiler.program.dma(work, (), buffer, LOAD_QUEUE)
        return buffer
