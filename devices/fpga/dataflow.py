"""CUs that are joined by streams. Each goes as fast as it can while its FIFOs have data and room.

Their rates are constant until a run starts or ends, or a FIFO fills or empties, so each such
stretch is one event, or one transfer on each bank.
"""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from cyclebed.sim.clock import Action, Clock
from cyclebed.sim.link import Link, Transfer, transfer_together
from cyclebed.sim.meter import Meter
from cyclebed.sim.units import SECOND

_NEGLIGIBLE = 1e-9


@dataclass(eq=False)
class Fifo:
    producer: Hashable
    consumer: Hashable
    width_bytes: int
    depth: int
    held_bytes: float = 0
    passed_bytes: float = 0

    @property
    def room_bytes(self) -> float:
        return self.depth * self.width_bytes - self.held_bytes


@dataclass(eq=False)
class StreamingRun:
    alone_ps: float
    """Its time if its streams never held it up."""
    streamed_bytes: Mapping[Fifo, float]
    moved_bytes: Sequence[tuple[Link, float]] = ()
    done: Action = lambda: None
    left: float = 1
    """The share of it. A free-running CU has one run, for one word, with no end of it left."""
    meter: Meter | None = None
    """Of a CU that is not held by a job, and so is busy only while it works."""


class Dataflow:
    def __init__(self, clock: Clock, fifos: Sequence[Fifo]) -> None:
        self.fifos, self._clock = fifos, clock
        self.runs: dict[Hashable, StreamingRun] = {}
        self.worked_ps = Counter[Hashable]()
        self.flowed_ps = 0
        """The time for which anything moved, of which each CU has worked for a part."""
        self._speeds: dict[Hashable, float] = {}
        """In runs a picosecond."""
        self._began_ps, self._length_ps = 0, 0.0  # not rounded, or bytes would be lost
        self._timer: int | None = None
        self._transfers: list[tuple[Link, Transfer, float]] = []

    def start(self, cu: Hashable, run: StreamingRun) -> None:
        self._advance(self._stop())
        self.runs[cu] = run
        self._plan()

    def abort(self) -> None:
        """Drop all runs but the endless ones, and all data."""
        for run in self.runs.values():
            run.done = lambda: None
        self._advance(self._stop())
        self.runs = {cu: run for cu, run in self.runs.items() if run.left == math.inf}
        for fifo in self.fifos:
            fifo.held_bytes = 0

    def _stop(self) -> float:
        """Cut the stretch short. Returns the share of it that was done, by its slowest part."""
        if self._timer is not None:
            self._clock.cancel(self._timer)
        done = [(self._clock.now - self._began_ps) / self._length_ps if self._length_ps else 0]
        for link, transfer, size_bytes in self._transfers:
            link.abort(transfer)
            done.append(1 - transfer.left_bytes / size_bytes)
        self._timer, self._transfers = None, []
        return min(*done, 1)

    def _plan(self) -> None:
        self._speeds = speeds = {cu: 1 / run.alone_ps for cu, run in self.runs.items()}
        for _ in range(len(self.fifos) + 1):
            for fifo in self.fifos:
                made, taken = self._rates(fifo)
                if fifo.held_bytes <= _NEGLIGIBLE and taken > made:
                    speeds[fifo.consumer] *= made / taken
                if fifo.room_bytes <= _NEGLIGIBLE and made > taken:
                    speeds[fifo.producer] *= taken / made
        ends_ps = [run.left / speeds[cu] for cu, run in self.runs.items() if speeds[cu]]
        for fifo in self.fifos:
            made, taken = self._rates(fifo)
            until_bytes = fifo.room_bytes if made > taken else fifo.held_bytes
            if until_bytes > _NEGLIGIBLE and not math.isclose(made, taken):
                ends_ps.append(until_bytes / abs(made - taken))
        self._began_ps, self._length_ps = self._clock.now, 0
        if (length_ps := min(ends_ps, default=math.inf)) < math.inf:
            self._length_ps = length_ps
            self._begin()

    def _begin(self) -> None:
        parts = [
            (link, size_bytes * speed * self._length_ps, size_bytes * speed * SECOND)
            for cu, speed in self._speeds.items()
            for link, size_bytes in self.runs[cu].moved_bytes
            if speed
        ]
        if not parts:
            self._timer = self._clock.after(math.ceil(self._length_ps), self._end)
            return
        transfers = transfer_together(parts, partial(self._end, self._transfers))
        self._transfers += ((x[0], each, x[1]) for x, each in zip(parts, transfers, strict=True))

    def _end(self, transfers: object = None) -> None:
        if transfers is not None and transfers is not self._transfers:
            return  # cut short in the instant in which it ended
        self._timer, self._transfers = None, []
        self._advance(1)
        self._plan()

    def _advance(self, share: float) -> None:
        time_ps, now = share * self._length_ps, self._clock.now
        self.flowed_ps += now - self._began_ps if self._length_ps else 0
        for fifo in self.fifos:
            made, taken = self._rates(fifo)
            fifo.passed_bytes += made * time_ps
            fifo.held_bytes += min(max((made - taken) * time_ps, -fifo.held_bytes), fifo.room_bytes)
        for cu, speed in self._speeds.items():
            run = self.runs[cu]
            run.left -= speed * time_ps
            self.worked_ps[cu] += round(worked_ps := speed * time_ps * run.alone_ps)
            if run.meter and now > self._began_ps:
                run.meter.add(self._began_ps, now, min(worked_ps, now - self._began_ps))
            if run.left <= _NEGLIGIBLE:
                self._clock.after(0, self.runs.pop(cu).done)
        self._speeds, self._length_ps = {}, 0

    def _rates(self, fifo: Fifo) -> tuple[float, float]:
        """The bytes a picosecond that go in, and that come out."""
        made, taken = (
            self._speeds[cu] * self.runs[cu].streamed_bytes[fifo] if cu in self._speeds else 0
            for cu in (fifo.producer, fifo.consumer)
        )
        return made, taken
