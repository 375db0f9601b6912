"""Where activations live. All are made in SBUF; when it fills, those needed last go to HBM."""

from bisect import bisect_left, insort
from dataclasses import dataclass, field
from operator import attrgetter

from cyclebed.devices.neuron.instructions import Dma
from cyclebed.devices.neuron.mapper.layout import Span, Split
from cyclebed.devices.neuron.mapper.pool import Pool
from cyclebed.devices.neuron.program import Buffer, Program, Space

WEIGHT_QUEUE, LOAD_QUEUE, STORE_QUEUE = range(3)

_SLACK = 1e-9  # spans are fractions, and ones that only touch must not count as overlapping
_START = attrgetter("span.start")


@dataclass(slots=True, eq=False)
class Piece:
    """What one step wrote of a value."""

    span: Span
    transfer: Dma
    """What moving it takes."""
    sbuf: Buffer | None
    hbm: Buffer | None = None
    pins: int = 0
    """The steps in progress that use it."""


@dataclass(slots=True, eq=False)
class Value:
    """The data behind a tensor and its views."""

    uses: list[int]
    """The stages that will read it, the next one last."""
    split: Split
    pieces: list[Piece] = field(default_factory=list)
    held: list[Piece] = field(default_factory=list)
    """The pieces in SBUF."""
    widest: float = 0.0

    def overlapping(self, span: Span) -> list[Piece]:
        first = bisect_left(self.pieces, span.start - self.widest, key=_START)
        last = bisect_left(self.pieces, span.end - _SLACK, key=_START)
        return [piece for piece in self.pieces[first:last] if piece.span.end > span.start + _SLACK]


class Residency:
    def __init__(self, program: Program, pool: Pool, headroom: int) -> None:
        self.pool = pool
        self.peak_scratch_bytes = 0
        """The most that was spilled at once."""
        self._program = program
        self._headroom = headroom
        self._scratch_bytes = 0
        self._resident: dict[Value, None] = {}

    def make_room(self, partition_bytes: int) -> None:
        """Spill until that much is free, with room beside it for the next step's loads."""
        while self.pool.free < partition_bytes + self._headroom and self._spill_one():
            pass

    def take(self, partition_bytes: int) -> Buffer:
        self.make_room(partition_bytes)
        return self.pool.take(partition_bytes)

    def add(self, value: Value, piece: Piece) -> None:
        insort(value.pieces, piece, key=_START)
        value.held.append(piece)
        value.widest = max(value.widest, piece.span.end - piece.span.start)
        self._resident[value] = None

    def in_hbm(self, piece: Piece) -> Buffer:
        """The piece's copy in HBM, which is written now if there is none."""
        if piece.hbm is None:
            assert piece.sbuf, "a piece was read after its last use"
            piece.hbm = Buffer(Space.HBM)
            self._program.dma(piece.transfer, (piece.sbuf,), piece.hbm, STORE_QUEUE)
            self._scratch_bytes += piece.transfer.size_bytes
            self.peak_scratch_bytes = max(self.peak_scratch_bytes, self._scratch_bytes)
        return piece.hbm

    def drop_before(self, value: Value, start: float) -> None:
        """Free the SBUF of the pieces that the value's last reader has passed."""
        for piece in [p for p in value.held if p.span.end <= start + _SLACK and not p.pins]:
            self._vacate(value, piece)

    def drop(self, value: Value) -> None:
        self.drop_before(value, 1.0)
        self._scratch_bytes -= sum(piece.transfer.size_bytes for piece in value.pieces if piece.hbm)
        value.pieces.clear()

    def _spill_one(self) -> bool:
        for value in sorted(self._resident, key=lambda value: value.uses[-1:], reverse=True):
            if idle := [piece for piece in value.held if not piece.pins]:
                piece = max(idle, key=_START)  # readers sweep from the start, and reach it last
                self.in_hbm(piece)
                self._vacate(value, piece)
                return True
        return False

    def _vacate(self, value: Value, piece: Piece) -> None:
        assert piece.sbuf
        self.pool.give_back(piece.sbuf)
        piece.sbuf = None
        value.held.remove(piece)
        if not value.held:
            del self._resident[value]
