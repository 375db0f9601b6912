"""Which replica's queue a request joins. Only affinity takes longer for there being more."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from operator import attrgetter

from cyclebed.sim.requests import Request
from cyclebed.workloads.serving.station import Station

RANDOM_RANGE = 1 << 40

_REMEMBERED = 1 << 16  # parts of prefixes, in each of two generations
_OVER_THE_MEAN, _SLACK = 1.25, 2


class Router:
    """`numbers` are random, and below `RANDOM_RANGE`."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self.stations: list[Station] = []
        self._numbers = numbers

    def add(self, station: Station) -> None:
        self.stations.append(station)

    def remove(self, station: Station) -> None:
        self.stations.remove(station)

    def count(self, station: Station, requests: int) -> None:
        """Hear that a station has that many more requests, or fewer."""
        station.load += requests

    def choose(self, request: Request) -> Station:
        return self.stations[next(self._numbers) % len(self.stations)]


class RoundRobin(Router):
    _turn = -1

    def choose(self, request: Request) -> Station:
        self._turn = (self._turn + 1) % len(self.stations)
        return self.stations[self._turn]


class PowerOfTwo(Router):
    def choose(self, request: Request) -> Station:
        stations, total = self.stations, len(self.stations)
        first = next(self._numbers) % total
        second = (first + 1 + next(self._numbers) % max(total - 1, 1)) % total
        return stations[second] if stations[second].load < stations[first].load else stations[first]


class LeastLoaded(Router):
    """Stations are kept by their load. Among equals, the one that has had it longest is chosen."""

    def __init__(self, numbers: Iterator[int]) -> None:
        super().__init__(numbers)
        self._by_load: defaultdict[int, dict[Station, None]] = defaultdict(OrderedDict)
        self._least = 0
        """No station has less."""

    def add(self, station: Station) -> None:
        super().add(station)
        self._enter(station)

    def remove(self, station: Station) -> None:
        super().remove(station)
        del self._by_load[station.load][station]

    def count(self, station: Station, requests: int) -> None:
        is_listed = self._by_load[station.load].pop(station, False) is None
        station.load += requests
        if is_listed:
            self._enter(station)

    def choose(self, request: Request) -> Station:
        while not self._by_load[self._least]:
            self._least += 1
        return next(iter(self._by_load[self._least]))

    def _enter(self, station: Station) -> None:
        self._by_load[station.load][station] = None
        self._least = min(self._least, station.load)


class PrefixAffinity(LeastLoaded):
    """The least loaded of the stations that were sent the longest part of a request's prefix.

    If even that has far more than the mean load, it is the least loaded of all. As with real
    routers, it does not hear of evictions.
    """

    def __init__(self, numbers: Iterator[int]) -> None:
        super().__init__(numbers)
        self._recent: dict[int, tuple[Station, ...]] = {}
        self._older: dict[int, tuple[Station, ...]] = {}
        self._total = 0

    def count(self, station: Station, requests: int) -> None:
        super().count(station, requests)
        self._total += requests

    def choose(self, request: Request) -> Station:
        recent, older = self._recent, self._older
        holders = [recent.get(key) or older.get(key, ()) for key, _ in request.prefix]
        deepest = next(filter(None, reversed(holders)), ())
        most = _OVER_THE_MEAN * self._total / len(self.stations) + _SLACK
        able = [each for each in deepest if each.load <= most and each in self._by_load[each.load]]
        station = min(able, key=attrgetter("load")) if able else super().choose(request)
        alone = (station,)
        for (key, _), known in zip(request.prefix, holders, strict=True):
            recent[key] = known if station in known else known + alone
        if len(recent) > _REMEMBERED:
            self._recent, self._older = {}, recent
        return station


ROUTERS = {
    "random": Router,
    "round-robin": RoundRobin,
    "power-of-two": PowerOfTwo,
    "least-loaded": LeastLoaded,
    "prefix-affinity": PrefixAffinity,
}
