"""How much of a resource was used, and when, in memory that does not grow with the run."""

from array import array
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cyclebed.sim.clock import Clock

Floats = NDArray[np.float64]

BINS = 256
_FOLD_EVERY = 3 * 512
_FOR_EVER_PS = 1 << 100
_NOTHING = 1e-9  # what rounding leaves of a level that has risen and fallen again


def bin_width_ps(end_ps: int) -> int:
    """The least power of two whose `BINS` bins reach `end_ps`."""
    return 1 << (max(end_ps - 1, 0) // BINS).bit_length()


class Tally:
    """Amounts, each spread evenly over an interval, which may reach into the future.

    Most are past and lie within the current bin, and are only summed. Others go to a log. Now and
    then the part of the log that is past is folded into a total and into bins, whose width doubles
    as the run grows. One that is not `over_time` has no bins, which is much cheaper.
    """

    def __init__(self, clock: Clock, warmup_ps: int, *, over_time: bool = True) -> None:
        self.over_time = over_time
        self._clock = clock
        self._warmup_ps = warmup_ps
        self._log = array("d")
        self._fold_at = _FOLD_EVERY
        self._total = 0.0
        self._width_ps = 1
        self._sum = 0.0
        self._sum_from = self._sum_until = 0
        self._followed: list[tuple[Tally, float]] = []

    def follow(self, tally: "Tally", amount_each: float) -> None:
        """Count `amount_each` for every unit in `tally`: one entry then feeds many meters."""
        self._followed.append((tally, amount_each))

    def add(self, start_ps: int, end_ps: int, amount: float) -> None:
        if self._sum_from <= start_ps < end_ps <= self._clock.now <= self._sum_until:
            self._sum += amount
            return
        self._log.fromlist([start_ps, end_ps, amount])
        if self._clock.now > self._sum_until:
            self._restart_sum()
        if len(self._log) >= self._fold_at:
            self._fold()

    def count(self, amount: float) -> None:
        """Add an amount that takes so little time that it can be put at this instant."""
        if self._clock.now >= self._sum_until:
            self._restart_sum()
            if len(self._log) >= self._fold_at:
                self._fold()
        self._sum += amount

    def _restart_sum(self) -> None:
        """Log the sum, and begin one for the current bin, on this side of the warm-up's end."""
        now, warmup_ps = self._clock.now, self._warmup_ps
        if self._sum and self.over_time:
            self._log.fromlist([self._sum_from, min(self._sum_until, now), self._sum])
        elif self._sum_from >= warmup_ps:
            self._total += self._sum
        width_ps = bin_width_ps(now) if self.over_time else _FOR_EVER_PS
        start_ps = now - now % width_ps
        self._sum, self._sum_from, self._sum_until = 0.0, start_ps, start_ps + width_ps
        if now < warmup_ps:
            self._sum_until = min(self._sum_until, warmup_ps)
        else:
            self._sum_from = max(start_ps, warmup_ps)

    def end_warmup(self) -> None:
        """Count from now."""
        self._fold()
        self._total, self._warmup_ps = 0.0, self._clock.now
        self._restart_sum()
        for tally, _ in self._followed:
            tally.end_warmup()

    def total(self) -> float:
        """The amount between the end of the warm-up and now."""
        self._fold()
        return self._total + sum(tally.total() * each for tally, each in self._followed)

    def binned(self) -> Floats:
        """The amount in each of `BINS` bins of `bin_width_ps(now)`, from time 0."""
        self._fold()
        self._widen()
        return sum((tally.binned() * each for tally, each in self._followed), self._bins)

    @cached_property
    def _bins(self) -> Floats:
        return np.zeros(BINS)

    def _widen(self) -> None:
        width_ps = bin_width_ps(self._clock.now)
        if (joined := min(width_ps // self._width_ps, BINS)) > 1:
            sums = self._bins.reshape(-1, joined).sum(axis=1)
            self._bins, self._width_ps = np.append(sums, np.zeros(BINS - len(sums))), width_ps

    def _fold(self) -> None:
        if self._sum:
            self._restart_sum()
        if not self._log:
            return
        now = float(self._clock.now)
        start, end, amount = np.array(self._log).reshape(-1, 3).T
        length = np.maximum(end - start, 1)

        def until(time: Floats | float) -> Floats:
            amounts: Floats = np.clip((np.minimum(time, now) - start) / length, 0, 1) * amount
            return amounts

        past = until(now)
        self._total += float(past.sum() - until(float(self._warmup_ps)).sum())
        if self.over_time:
            self._widen()
            first = min(int(start.min() // self._width_ps), BINS)
            last = min(int(end.max() // self._width_ps) + 1, BINS)
            edges = np.arange(first, last + 1, dtype=np.float64) * self._width_ps
            self._bins[first:last] += np.diff(until(edges[:, None]).sum(axis=1))

        future = np.column_stack([np.maximum(start, now), end, amount - past])[end > now]
        self._log = array("d", future.tobytes())
        self._fold_at = 2 * len(self._log) + _FOLD_EVERY


class Level(Tally):
    """A quantity that keeps its value between changes. Its total is the value times the time."""

    value = 0.0
    capacity = 1  # so that it is plotted as a meter is
    _since_ps = 0

    def change(self, by: float) -> None:
        now = self._clock.now
        if now > self._since_ps:
            if self.value > _NOTHING:
                self.add(self._since_ps, now, self.value * (now - self._since_ps))
            self._since_ps = now
        self.value += by

    def end_warmup(self) -> None:
        self.change(0)
        super().end_warmup()

    def binned(self) -> Floats:
        self.change(0)
        return super().binned()

    def mean(self) -> float:
        """Between the end of the warm-up and now."""
        self.change(0)
        window_ps = self._clock.now - self._warmup_ps
        return self.total() / window_ps if window_ps > 0 else 0.0


class Meter(Tally):
    """The use of one resource: busy picoseconds of a server, or bytes over a link."""

    def __init__(
        self, clock: Clock, warmup_ps: int, kind: str, capacity: float, *, over_time: bool = True
    ) -> None:
        super().__init__(clock, warmup_ps, over_time=over_time)
        self.kind = kind
        """What the resource is, shared by all of its like: `tensor`, `hbm`, `cpu`..."""
        self.capacity = capacity
        """The most that it can take in a picosecond."""
        self.label = ""
        """What tells it from others of its kind, as a compute unit's kernel does."""
        self.reserved: Level | None = None
        """How much of its capacity is promised to someone, if it can be."""
        self.share_on = 1.0
        """For how much of the measured time its machine was switched on."""

    def end_warmup(self) -> None:
        super().end_warmup()
        if self.reserved:
            self.reserved.end_warmup()

    def utilization(self) -> float:
        """From 0 to 1, between the end of the warm-up and now."""
        window_ps = (self._clock.now - self._warmup_ps) * self.share_on
        return self.total() / (self.capacity * window_ps) if window_ps > 0 else 0.0


def accumulated(starts: Floats, ends: Floats, amounts: Floats, times: Floats) -> Floats:
    """The total by each of `times`, of amounts spread over intervals that do not overlap."""
    order = np.argsort(starts)
    totals = np.cumsum(amounts[order])
    corners = np.column_stack([starts[order], ends[order]]).ravel()
    heights = np.column_stack([totals - amounts[order], totals]).ravel()
    result: Floats = np.interp(
        times, np.maximum.accumulate(np.append(0, corners)), np.append(0, heights)
    )
    return result
