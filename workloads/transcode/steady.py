"""A start in steady state: a past of admissions and departures, played without frames."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush, merge
from itertools import count, islice, takewhile
from typing import NamedTuple

import numpy as np

from cyclebed.sim.streams import Streams
from cyclebed.sim.units import RATE, SECOND, ticks
from cyclebed.workloads.arrivals.tables import Bursty, Open, Profiled
from cyclebed.workloads.arrivals.times import Curve, at_rate
from cyclebed.workloads.transcode.pool import Booking, DevicePool
from cyclebed.workloads.transcode.sessions import Session, Source

# The past is this many of the longest mean sessions, but at most so many of a workload's own.
_SESSIONS_TO_SETTLE, _MOST_SESSIONS = 10, 100
_SESSIONS_SAMPLED = 1 << 16


class Survivor(NamedTuple):
    end_ps: int
    number: int
    start_ps: int
    session: Session
    booking: Booking


def play_past(sources: Sequence[Source], pool: DevicePool, streams: Streams) -> list[Survivor]:
    """The streams that run at time 0. All workloads compete for the room, as they will after it."""
    longest_ps = _SESSIONS_TO_SETTLE * max(each.mean_session_ps for each in sources)
    pasts = [_arrivals(source, longest_ps, streams) for source in sources]
    running: list[Survivor] = []
    lines = defaultdict[object, deque[tuple[int, Session]]](deque)
    numbers = count()

    def admit(session: Session, time_ps: int) -> bool:
        ladder = session.entry.ladder
        choice = pool.choose(ladder)
        if not choice.short:
            end_ps, booking = time_ps + session.length_ps, pool.book(ladder, choice)
            heappush(running, Survivor(end_ps, next(numbers), time_ps, session, booking))
        return not choice.short

    def expire(time_ps: int) -> None:
        for line in filter(None, lines.values()):
            timeout = line[0][1].source.table.timeout
            while timeout and line and line[0][0] + ticks(timeout) <= time_ps:
                line.popleft()

    def may_wait(source: Source) -> bool:
        limit, waiting = source.table.queue_limit, sum(len(lines[x]) for x in source.entries)
        return source.table.wait and (limit is None or waiting < limit)

    def depart_until(time_ps: int) -> None:
        while running and running[0].end_ps <= time_ps:
            left = heappop(running)
            pool.release(left.booking)
            expire(left.end_ps)
            while True:
                oldest = sorted(filter(None, lines.values()), key=lambda line: line[0][0])
                line = next((each for each in oldest if admit(each[0][1], left.end_ps)), None)
                if line is None:
                    break
                line.popleft()

    for time_ps, session in merge(*pasts, key=lambda arrival: arrival[0]):
        depart_until(time_ps)
        expire(time_ps)
        if not admit(session, time_ps) and may_wait(session.source):
            lines[session.entry].append((time_ps, session))
    depart_until(0)
    return running


def _at_first(source: Source) -> Open | None:
    """The arrivals of the past. Before a profile, its first level has always held."""
    table = source.table.arrivals
    if isinstance(table, Open):
        return table
    assert isinstance(table, Profiled)
    per_s = float(Curve.of(table, None).levels[0])
    if table.is_concurrent:  # by Little's law
        per_s *= SECOND / source.mean_session_ps
    return Bursty(kind="bursty", rate=f"{per_s}/s", burstiness=table.burstiness) if per_s else None


def _arrivals(source: Source, longest_ps: float, streams: Streams) -> Iterator[tuple[int, Session]]:
    """A workload's past, oldest first. It opens with the streams of all earlier time that would
    still run if none had been refused, since no past is long enough for the rare long sessions."""
    if (arrivals := _at_first(source)) is None:
        return
    name, session_ps = f"{source.name}/past", source.mean_session_ps
    past_ps = round(min(longest_ps, _MOST_SESSIONS * session_ps))
    sessions, generator = source.sessions(streams, name), streams.generator(f"{name}/earlier")

    sample = islice(source.sessions_ps(streams, f"{name}/sample"), _SESSIONS_SAMPLED)
    lengths_ps = np.fromiter(sample, float)
    earlier = generator.poisson(RATE.parse(arrivals.rate) * session_ps / SECOND)
    if lengths_ps.any():  # a session is met in proportion to its length, at any point of it
        for length_ps in generator.choice(lengths_ps, earlier, p=lengths_ps / lengths_ps.sum()):
            left_ps = round(length_ps * generator.random())
            yield -past_ps, next(sessions)._replace(length_ps=left_ps)

    # Counted back from time 0, so that evenly spaced arrivals keep their spacing across it.
    ages_ps = at_rate(arrivals, streams, f"{name}/arrivals")
    for age_ps in reversed(list(takewhile(lambda age_ps: age_ps < past_ps, ages_ps))):
        if age_ps:
            yield -age_ps, next(sessions)
