"""A start in steady state: a past of admissions and departures, played without frames."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush, merge
from itertools import count, islice, takewhile
from typing import NamedTuple

import numpy as np

from cyclebed.sim.streams import Streams
from cyclebed.sim.units import RATE, SECOND
from cyclebed.workloads.arrivals.tables import Open
from cyclebed.workloads.arrivals.times import at_rate
from cyclebed.workloads.distributions import draws_ps, mean_ps
from cyclebed.workloads.video.fleet import Booking, Fleet
from cyclebed.workloads.video.offers import Offer, Source

# The past is this many of the longest mean sessions, but at most so many of a workload's own.
_SESSIONS_TO_SETTLE, _MOST_SESSIONS = 10, 100
_SESSIONS_SAMPLED = 1 << 16


class Survivor(NamedTuple):
    end_ps: int
    number: int
    start_ps: int
    offer: Offer
    booking: Booking


def play_past(sources: Sequence[Source], fleet: Fleet, streams: Streams) -> list[Survivor]:
    """The streams that run at time 0. All workloads compete for the room, as they will after it."""
    longest_ps = _SESSIONS_TO_SETTLE * max(mean_ps(each.table.session) for each in sources)
    pasts = [_arrivals(source, longest_ps, streams) for source in sources]
    running: list[Survivor] = []
    lines = defaultdict[object, deque[tuple[int, Offer]]](deque)
    numbers = count()

    def admit(offer: Offer, time_ps: int) -> bool:
        ladder = offer.entry.ladder
        choice = fleet.choose(ladder, offer.source.table.placement)
        if not isinstance(choice, str):
            end_ps, booking = time_ps + offer.session_ps, fleet.book(ladder, choice)
            heappush(running, Survivor(end_ps, next(numbers), time_ps, offer, booking))
        return not isinstance(choice, str)

    def depart_until(time_ps: int) -> None:
        while running and running[0].end_ps <= time_ps:
            left = heappop(running)
            fleet.release(left.booking)
            while True:
                oldest = sorted(filter(None, lines.values()), key=lambda line: line[0][0])
                line = next((each for each in oldest if admit(each[0][1], left.end_ps)), None)
                if line is None:
                    break
                line.popleft()

    for time_ps, offer in merge(*pasts, key=lambda arrival: arrival[0]):
        depart_until(time_ps)
        if not admit(offer, time_ps) and offer.source.table.wait:
            lines[offer.entry].append((time_ps, offer))
    depart_until(0)
    return running


def _arrivals(source: Source, longest_ps: float, streams: Streams) -> Iterator[tuple[int, Offer]]:
    """A workload's past, oldest first. It opens with the streams of all earlier time that would
    still run if none had been refused, since no past is long enough for the rare long sessions."""
    table, name = source.table, f"{source.name}/past"
    assert isinstance(table.arrivals, Open)
    session_ps = mean_ps(table.session)
    past_ps = round(min(longest_ps, _MOST_SESSIONS * session_ps))
    offers, generator = source.offers(streams, name), streams.generator(f"{name}/earlier")

    sample = islice(draws_ps(table.session, streams, f"{name}/sample"), _SESSIONS_SAMPLED)
    lengths_ps = np.fromiter(sample, float)
    earlier = generator.poisson(RATE.parse(table.arrivals.rate) * session_ps / SECOND)
    if lengths_ps.any():  # a session is met in proportion to its length, at any point of it
        for length_ps in generator.choice(lengths_ps, earlier, p=lengths_ps / lengths_ps.sum()):
            yield -past_ps, next(offers)._replace(session_ps=round(length_ps * generator.random()))

    # Counted back from time 0, so that evenly spaced arrivals keep their spacing across it.
    ages_ps = at_rate(table.arrivals, streams, f"{name}/arrivals")
    for age_ps in reversed(list(takewhile(lambda age_ps: age_ps < past_ps, ages_ps))):
        if age_ps:
            yield -age_ps, next(offers)
