"""When requests arrive."""

import math
from collections.abc import Iterator
from itertools import accumulate, count, islice
from typing import Annotated, Literal

from pydantic import Field

from cyclebed.sim.clock import Action
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.streams import Streams
from cyclebed.sim.units import RATE, SECOND, ticks
from cyclebed.workloads.distributions import Duration, Spread, draws_ps
from cyclebed.workloads.settings import Count, Rate, Table


class Open(Table):
    """Requests come at a rate, whatever becomes of them."""

    kind: Literal["poisson", "fixed"]
    rate: Rate
    count: Count | None = None


class Closed(Table):
    """Each client sends a request, waits for its answer, thinks, and sends the next."""

    kind: Literal["closed"]
    clients: Count
    think: Duration = "0 s"
    count: Count | None = None


ArrivalsTable = Annotated[Open | Closed, Field(discriminator="kind")]


def arrival_times(table: Open, streams: Streams, name: str) -> Iterator[int]:
    """Endless, whatever the table's count."""
    gap_ps = SECOND / RATE.parse(table.rate)
    if table.kind == "poisson":
        return accumulate(streams.exponential(name, gap_ps))
    return (round(index * gap_ps) for index in count())


class Arrivals:
    """Calls `arrive` for each request."""

    def __init__(self, simulation: Simulation, arrive: Action) -> None:
        self._clock = simulation.clock
        self._end_ps = math.inf if simulation.end_ps is None else simulation.end_ps
        self._arrive = arrive

    def answered(self, requests: int) -> None:
        """Hear that this many requests have ended."""


def start_arrivals(
    table: Open | Closed, stream: str, simulation: Simulation, arrive: Action
) -> Arrivals:
    kind = _OpenArrivals if isinstance(table, Open) else _ClosedArrivals
    return kind(table, stream, simulation, arrive)  # type: ignore[arg-type]


class _OpenArrivals(Arrivals):
    def __init__(self, table: Open, stream: str, simulation: Simulation, arrive: Action) -> None:
        super().__init__(simulation, arrive)
        self._times = islice(arrival_times(table, simulation.streams, stream), table.count)
        self._plan_next()

    def _plan_next(self) -> None:
        time_ps = next(self._times, None)
        if time_ps is not None and time_ps < self._end_ps:
            self._clock.at(time_ps, self._next)

    def _next(self) -> None:
        self._plan_next()
        self._arrive()


class _ClosedArrivals(Arrivals):
    def __init__(self, table: Closed, stream: str, simulation: Simulation, arrive: Action) -> None:
        super().__init__(simulation, arrive)
        self._left = table.count or math.inf
        self._thoughts = draws_ps(table.think, simulation.streams, stream)
        if isinstance(table.think, Spread):
            self.answered(table.clients)
        else:
            think_ps = ticks(table.think)
            for client in range(table.clients):  # out of step, as they would be in steady state
                self._send(client * think_ps // table.clients)

    def answered(self, requests: int) -> None:
        for think_ps in islice(self._thoughts, requests):
            self._send(think_ps)

    def _send(self, delay_ps: int) -> None:
        if self._left and self._clock.now + delay_ps < self._end_ps:
            self._left -= 1
            self._clock.after(delay_ps, self._arrive)
