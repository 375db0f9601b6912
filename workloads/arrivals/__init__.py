"""When requests arrive."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat, takewhile
from typing import Any

from cyclebed.sim.requests import Request, RequestLog
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import RATE, SECOND, format_time, ticks
from cyclebed.workloads.arrivals import pipeline, times
from cyclebed.workloads.arrivals.tables import After, Closed, Kind, Open, Profiled, Replayed
from cyclebed.workloads.distributions import Spread, draws_ps

Admit = Callable[[Request], object]


class Arrivals:
    """Enters each request in the log, and hands it to `admit`."""

    waits_for_answers = False

    def __init__(self, log: RequestLog, simulation: Simulation, admit: Admit) -> None:
        self._log, self._admit = log, admit
        self._clock = simulation.clock
        self._end_ps = math.inf if simulation.end_ps is None else simulation.end_ps

    def answered(self, requests: int) -> None:
        """Hear that this many requests have ended."""


def start_arrivals(
    table: Kind,
    log: RequestLog,
    simulation: Simulation,
    admit: Admit,
    *,
    needs: tuple[str, ...] = (),
    session_ps: float = 0,
) -> Arrivals:
    """`needs` names the sizes that a trace may give. With `session_ps`, the mean time for which a
    request stays, a number of concurrent ones becomes a rate."""
    stream, streams = f"{log.owner}/arrivals", simulation.streams
    if isinstance(table, After):
        before, fan_out = simulation.recorder.requests[table.workload], table.fan_out
        log.is_steady = before.is_steady
        log.expected = before.expected * (fan_out if isinstance(fan_out, int) else fan_out.average)
        pipeline.follow(table, log, simulation, admit)
        return Arrivals(log, simulation, admit)
    if isinstance(table, Closed):
        clients = _Clients(log, simulation, admit, draws_ps(table.think, streams, stream))
        clients.begin(table)
        return clients
    if isinstance(table, Open):
        log.offered_per_s = RATE.parse(table.rate)
        per_ps = log.offered_per_s / SECOND
        log.expected = min(table.count or math.inf, per_ps * (simulation.end_ps or math.inf))
        simulation.traffic_ps = max(simulation.traffic_ps, round((table.count or 0) / per_ps))
        times_ps = islice(times.at_rate(table, streams, stream), table.count)
        return _on_time(table, log, simulation, admit, times_ps)
    log.is_steady = False
    if isinstance(table, Replayed):
        replay = times.Replay.of(table, needs, streams.generator(stream))
        _tell(table, replay.about, float(replay.times_ps.max(initial=0)), log, simulation)
        log.expected = len(replay.times_ps)
        log.offered_per_s = replay.mean_per_s(simulation.recorder.warmup_ps, simulation.end_ps)
        admit = _with_sizes(admit, replay) if needs else admit
        return _on_time(table, log, simulation, admit, times.one_by_one(replay.times_ps))
    curve = times.Curve.of(table, simulation.end_ps)
    _tell(table, curve.about, curve.edges_ps[-1], log, simulation)
    if table.points and simulation.end_ps and curve.peaks_after(simulation.end_ps):
        simulation.recorder.warn(
            f"{log.name}: the run ends at {format_time(simulation.end_ps)}, before the peak of its "
            "profile. Leave duration out to run it all."
        )
    if table.is_concurrent and not session_ps:
        clients = _Clients(log, simulation, admit, draws_ps("0 s", streams, stream))
        clients.vary(curve)
        return clients
    if table.is_concurrent:  # by Little's law
        curve = times.Curve(curve.edges_ps, curve.levels * SECOND / session_ps, curve.about)
    log.expected = float(curve.totals[-1])
    return _on_time(table, log, simulation, admit, curve.times(table.burstiness, streams, stream))


def file_warnings(name: str, table: Replayed | Profiled, about: dict[str, Any]) -> Iterator[str]:
    """Of rows that were left out of a workload's file, and of what had to be supposed."""
    if dropped := about.get("dropped"):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        yield f"{name}: rows of its {table.kind} were dropped, of {about['rows']:,}: {reasons}."
    yield from (f"{name}: in {about['file']}, {text}" for text in about.get("warnings", ()))


def _tell(
    table: Replayed | Profiled,
    about: dict[str, Any],
    length_ps: float,
    log: RequestLog,
    simulation: Simulation,
) -> None:
    """Say what was made of a file."""
    warn, end_ps = simulation.recorder.warn, simulation.end_ps
    simulation.traffic_ps = max(simulation.traffic_ps, round(length_ps))
    if about:
        log.summaries.append(lambda: {"traffic": about})
    for warning in file_warnings(log.name, table, about):
        warn(warning)
    if table.file and end_ps and not 0.9 < length_ps / end_ps < 1.1:
        fate = "the rest is not run" if length_ps > end_ps else "the machines then stand idle"
        warn(
            f"{log.name}: its {table.kind} lasts {format_time(length_ps)} and the scenario "
            f"{format_time(end_ps)}, so {fate}. Leave duration out to run just the {table.kind}."
        )


def _on_time(
    table: Open | Replayed | Profiled,
    log: RequestLog,
    simulation: Simulation,
    admit: Admit,
    times_ps: Iterator[int],
) -> Arrivals:
    if simulation.end_ps is not None:
        times_ps = takewhile(simulation.end_ps.__gt__, times_ps)
    if table.max_in_flight:
        return _Capped(log, simulation, admit, times_ps, table.max_in_flight)
    return _OnTime(log, simulation, admit, times_ps)


def _with_sizes(admit: Admit, replay: times.Replay) -> Admit:
    def admit_sized(request: Request) -> None:
        request.sizes = {role: sizes[request.id].item() for role, sizes in replay.sizes.items()}
        if prefixes := replay.trace.prefixes:
            keys = prefixes.of(replay.first_row + request.id)
            request.prefix = list(zip(keys, repeat(prefixes.block_tokens)))
        admit(request)

    return admit_sized


class _OnTime(Arrivals):
    def __init__(
        self, log: RequestLog, simulation: Simulation, admit: Admit, times_ps: Iterator[int]
    ) -> None:
        super().__init__(log, simulation, admit)
        at, arrive, now = self._clock.at, log.arrive, next(times_ps, None)

        def come() -> None:  # a closure, since this is the hottest path of all
            nonlocal now
            request = arrive(now)  # type: ignore[arg-type]
            if (now := next(times_ps, None)) is not None:
                at(now, come)
            admit(request)

        if now is not None:
            at(now, come)


class _Capped(Arrivals):
    """A request that is due waits in the client for room. Its times count from when it is sent."""

    waits_for_answers = True

    def __init__(
        self,
        log: RequestLog,
        simulation: Simulation,
        admit: Admit,
        times_ps: Iterator[int],
        most: int,
    ) -> None:
        super().__init__(log, simulation, admit)
        self._times_ps, self._room = times_ps, most
        self._held_back = self._delayed = 0
        self._recorder, self._most = simulation.recorder, most
        self._recorder.before_reading(self._warn)
        log.summaries.append(lambda: {"delayed_by_cap": self._delayed})
        self._await_next()

    def answered(self, requests: int) -> None:
        self._room += requests
        self._clock.after(0, self._send)

    def _await_next(self) -> None:
        if (due_ps := next(self._times_ps, None)) is not None:
            self._clock.at(due_ps, self._become_due)

    def _become_due(self) -> None:
        self._delayed += self._held_back >= self._room
        self._held_back += 1
        self._log.most_held_back = max(self._log.most_held_back, self._held_back - self._room)
        self._await_next()
        self._send()

    def _send(self) -> None:
        while self._room and self._held_back and self._clock.now < self._end_ps:
            self._room -= 1
            self._held_back -= 1
            self._admit(self._log.arrive(self._clock.now))

    def _warn(self) -> None:
        if self._delayed:
            self._recorder.warn(
                f"{self._log.name}: max_in_flight = {self._most} held requests back. As with a "
                "load generator, that wait is in none of their times, which users would feel."
            )


class _Clients(Arrivals):
    waits_for_answers = True

    def __init__(
        self, log: RequestLog, simulation: Simulation, admit: Admit, thoughts_ps: Iterator[int]
    ) -> None:
        super().__init__(log, simulation, admit)
        log.is_closed = True
        self._thoughts_ps = thoughts_ps
        self._left: float = math.inf
        self._clients = self._leaving = self._returned = self._spacing_ps = 0
        self._wave = 1
        """How many must have their answers before any asks again."""

    def begin(self, table: Closed) -> None:
        self._left = table.count or math.inf
        if table.waves:
            self._wave, self._spacing_ps = table.clients, ticks(table.spacing or 0)
            for client in range(table.clients):
                self._send(client * self._spacing_ps)
        elif isinstance(table.think, Spread):
            self.answered(table.clients)
        else:
            think_ps = ticks(table.think)
            for client in range(table.clients):  # out of step, as they would be in steady state
                self._send(client * think_ps // table.clients)

    def vary(self, curve: times.Curve) -> None:
        for time_ps, level in zip(
            times.one_by_one(curve.edges_ps), [*curve.levels, 0], strict=True
        ):
            self._clock.at(time_ps, partial(self._become, round(level)))

    def answered(self, requests: int) -> None:
        waves, self._returned = divmod(self._returned + requests, self._wave)
        requests = waves * self._wave
        leaving = min(requests, self._leaving)
        self._leaving -= leaving
        for client, think_ps in enumerate(islice(self._thoughts_ps, requests - leaving)):
            self._send(think_ps + client * self._spacing_ps)

    def _become(self, clients: int) -> None:
        """Clients join at once, and leave when they have their answer."""
        more, self._clients = clients - self._clients, clients
        self._leaving += max(-more, 0)
        self.answered(max(more, 0))

    def _send(self, delay_ps: int) -> None:
        if self._left and self._clock.now + delay_ps < self._end_ps:
            self._left -= 1
            self._clock.after(delay_ps, self._come)

    def _come(self) -> None:
        self._admit(self._log.arrive(self._clock.now))
