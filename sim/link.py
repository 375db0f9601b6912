"""The shared link: PCIe, an HBM stack, a DDR bank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from simpy import Event

from cyclebed.sim.clock import Action
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND


@dataclass(slots=True, eq=False)
class Transfer:
    """Bytes under way. Rates are in bytes a picosecond."""

    left_bytes: float
    max_rate: float
    done: Action
    rate: float = 0.0
    end_ps: int = 0


_MAX_RATE = attrgetter("max_rate")


class Link:
    """Bandwidth shared max-min fairly among the transfers under way.

    Each gets an equal share. What one cannot use, for a limit of its own, goes to the others.
    """

    def __init__(self, recorder: Recorder, name: str, kind: str, bytes_per_s: float) -> None:
        self.name = name
        self.bytes_per_s = bytes_per_s
        self._capacity = bytes_per_s / SECOND
        self.meter = recorder.meter(name, kind, self._capacity)
        self._clock = recorder.clock
        self._transfers: list[Transfer] = []
        self._settled_ps = 0
        self._timer: int | None = None
        self._alone: tuple[int, float, Action] | None = None
        """The start, size and end of one that `send` expects to have the link to itself."""
        self._announced = 0
        recorder.before_reading(self._settle)

    def send(self, start_ps: int, size_bytes: float, done: Action) -> None:
        """Start a transfer at a time to come. Most meet no other, and then take just one event."""
        if self._timer is None and not self._announced:
            self._alone = start_ps, size_bytes, done
            end_ps = start_ps + round(size_bytes / self._capacity)
            self._timer = self._clock.at(end_ps, self._finish_alone)
        else:
            self._announce(start_ps, size_bytes, done)

    def transfer(
        self, size_bytes: float, done: Action, max_bytes_per_s: float = math.inf
    ) -> Transfer:
        """Start a transfer. `done` is called when its last byte has passed."""
        self._settle()
        transfer = Transfer(size_bytes, max_bytes_per_s / SECOND, done)
        self._transfers.append(transfer)
        self._share()
        return transfer

    def carry(self, size_bytes: float, max_bytes_per_s: float = math.inf) -> Event:
        """The same for a SimPy process: `yield link.carry(...)` waits for the last byte."""
        return self._clock.until(lambda done: self.transfer(size_bytes, done, max_bytes_per_s))

    def abort(self, transfer: Transfer) -> None:
        """Drop a transfer, if it is still under way, without calling its `done`."""
        if transfer in self._transfers:
            self._settle()
            self._transfers.remove(transfer)
            self._share()

    def _finish_alone(self) -> None:
        assert self._alone
        start_ps, size_bytes, done = self._alone
        self._alone = self._timer = None
        self.meter.add(start_ps, self._clock.now, size_bytes)
        done()

    def _announce(self, start_ps: int, size_bytes: float, done: Action) -> None:
        def start() -> None:
            self._announced -= 1
            self.transfer(size_bytes, done)

        self._announced += 1
        self._clock.at(start_ps, start)

    def _settle(self) -> None:
        now = self._clock.now
        if self._alone:  # it has company after all, and becomes an ordinary transfer
            (start_ps, size_bytes, done), self._alone = self._alone, None
            assert self._timer is not None
            self._clock.cancel(self._timer)
            self._timer = None
            if start_ps > now:
                self._announce(start_ps, size_bytes, done)
            else:
                self._transfers.append(Transfer(size_bytes, math.inf, done, self._capacity))
                self._settled_ps = start_ps
                self._settle()
                self._share()
        elapsed_ps = now - self._settled_ps
        if elapsed_ps and self._transfers:
            moved_bytes = 0.0
            for transfer in self._transfers:
                step = min(transfer.rate * elapsed_ps, transfer.left_bytes)
                transfer.left_bytes -= step
                moved_bytes += step
            self.meter.add(self._settled_ps, now, moved_bytes)
        self._settled_ps = now

    def _share(self) -> None:
        clock, transfers = self._clock, self._transfers
        if self._timer is not None:
            clock.cancel(self._timer)
            self._timer = None
        if not transfers:
            return
        transfers.sort(key=_MAX_RATE)
        spare, sharers, first_end = self._capacity, len(transfers), -1
        for transfer in transfers:
            rate = transfer.rate = min(transfer.max_rate, spare / sharers)
            spare -= rate
            sharers -= 1
            end = transfer.end_ps = clock.now + round(transfer.left_bytes / rate)
            if first_end < 0 or end < first_end:
                first_end = end
        self._timer = clock.at(first_end, self._finish)

    def _finish(self) -> None:
        self._timer = None
        self._settle()
        now = self._clock.now
        ended = [transfer for transfer in self._transfers if transfer.end_ps <= now]
        for transfer in ended:
            self._transfers.remove(transfer)
        self._share()
        for transfer in ended:
            transfer.done()


def transfer_together(parts: Sequence[tuple[Link, float, float]], done: Action) -> list[Transfer]:
    """Start a transfer for each (link, bytes, most bytes a second). Call `done` after the last."""
    unfinished = len(parts)

    def passed() -> None:
        nonlocal unfinished
        unfinished -= 1
        if not unfinished:
            done()

    return [link.transfer(size_bytes, passed, rate) for link, size_bytes, rate in parts]
