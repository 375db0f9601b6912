"""Where a stream goes. The choice takes no longer for there being more devices."""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from cyclebed.workloads.transcode.device import CLOSURES, VideoDevice
from cyclebed.workloads.transcode.ladder import LIMITS, Ladder

SIGNS = {"first-fit": 0, "least-used": 1, "most-used": -1}


class Choice(NamedTuple):
    """The best place for a stream. Lower ones are better."""

    distance: int
    """From fitting: how many resources are short. A closed device is further than any other."""
    rank: tuple[int, int]
    short: str
    """The first of those resources, or the closure. Empty if the stream fits."""
    numbers: tuple[int, ...]
    """Of the device for each part of the ladder, all in one machine."""


class Ranking:
    """The places for one ladder, in a heap. A place is a device, or a machine if it takes two.

    Only those that have changed are looked at again. What they were stays in the heap until it
    comes to the top, or there is too much of it.
    """

    def __init__(self, ladder: Ladder, placement: str, devices: Sequence[VideoDevice]) -> None:
        self._parts, self._sign, self._devices = ladder.parts, SIGNS[placement], devices
        self._width = 1 if len(ladder.parts) == 1 else len(devices[0].machine.devices)
        self._changed = set(range(len(devices) // self._width))
        self._latest: dict[int, tuple[Choice, int]] = {}
        self._heap: list[tuple[Choice, int]] = []

    def notice(self, device: VideoDevice) -> None:
        self._changed.add(device.number // self._width)

    def best(self) -> Choice:
        heap, latest = self._heap, self._latest
        for place in self._changed:
            if (entry := (self._best_in(place), place)) != latest.get(place):
                latest[place] = entry
                heappush(heap, entry)
        self._changed = set()
        if len(heap) > 2 * len(latest):
            heap[:] = latest.values()
            heapify(heap)
        while heap[0] is not latest[heap[0][-1]]:
            heappop(heap)
        return heap[0][0]

    def _best_in(self, place: int) -> Choice:
        devices = self._devices[place * self._width : (place + 1) * self._width]
        if len(self._parts) == 1:
            return self._alone(devices[0], 0)
        peers = sorted(self._alone(each, 1) for each in devices)
        return min(_paired(self._alone(each, 0), peers) for each in devices)

    def _alone(self, device: VideoDevice, part: int) -> Choice:
        lacking = device.lacks(self._parts[part])
        short, distance = lacking[0] if lacking else "", len(lacking)
        if short in CLOSURES:
            distance += len(LIMITS) + CLOSURES.index(short)
        return Choice(distance, (self._sign * device.load, device.number), short, (device.number,))


def _paired(first: Choice, peers: list[Choice]) -> Choice:
    """A device for the first part, with the best of the others for the second."""
    if first.short:
        return first
    peer = next(each for each in peers if each.numbers != first.numbers)
    return Choice(peer.distance, first.rank, peer.short, first.numbers + peer.numbers)
