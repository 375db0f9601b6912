"""Streams arrive, take their CUs through XRM, run for their session, and leave."""

import math
from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial
from heapq import heappop, heappush
from itertools import count
from typing import Any

from cyclebed.devices.fpga.video import Format
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.arrivals import Open, arrival_times, start_arrivals
from cyclebed.workloads.distributions import draws_ps, mean_ps
from cyclebed.workloads.group import Group
from cyclebed.workloads.video.fleet import Booking, Fleet, VideoDevice
from cyclebed.workloads.video.frames import FrameLog, InBulk, OneByOne, Stream
from cyclebed.workloads.video.ladder import Ladder, in_words
from cyclebed.workloads.video.summary import Entry, summarise
from cyclebed.workloads.video.table import LadderTable, TranscodeTable

_STAGES = ("admission", "session")
_SESSIONS_TO_SETTLE = 10  # mean sessions, after which an empty start is forgotten


class _Site:
    """What the transcode workloads of one group share."""

    def __init__(self, group: Group, simulation: Simulation) -> None:
        self.fleet = Fleet(group, simulation)
        self.one_by_one = group.machines[0].detail == "tile"
        self._recorder = simulation.recorder

    @cached_property
    def frames(self) -> OneByOne | InBulk:
        """First asked for when the run has begun, and all workloads have had their say."""
        return (OneByOne if self.one_by_one else InBulk)(self._recorder)


class Transcode:
    def __init__(
        self, name: str, table: TranscodeTable, group: Group, simulation: Simulation
    ) -> None:
        if _Site not in group.servers:
            group.servers[_Site] = _Site(group, simulation)
        self._site: _Site = group.servers[_Site]
        self._fleet: Fleet = self._site.fleet
        self._name, self._table, self._simulation = name, table, simulation
        self._clock, self._recorder = simulation.clock, simulation.recorder

        self._entries = [self._entry(each, group) for each in table.ladders]
        if len({entry.ladder.name for entry in self._entries}) < len(self._entries):
            raise InputError("Two ladders of the mix are alike, or have one name. Name them apart.")
        self._site.one_by_one |= any(entry.ladder.can_outrun_its_load for entry in self._entries)
        self._waiting: dict[Entry, deque[tuple[int, int]]] = {e: deque() for e in self._entries}
        """For each ladder, the numbers and sessions of the streams that wait for room."""
        self._fleet.on_release.append(self._offer_room)
        self._running = self._recorder.level()
        self._peak = 0
        self._warned = False

        self._log = self._recorder.request_log(name, _STAGES)
        self._log.labels = {"ladder": [], "limit": []}
        self._log.summarise = self._summarise
        self._log.series = {"streams running": self._running}
        self._offers = self._draw(name)
        self._arrivals = start_arrivals(
            table.arrivals, f"{name}/arrivals", simulation, self._arrive
        )
        if table.steady_start:
            if simulation.cold_start:
                raise InputError("steady_start and cold_start contradict each other. Choose one.")
            self._clock.at(0, self._start_steady, rank=0)

    def _entry(self, table: LadderTable, group: Group) -> Entry:
        outputs = table.outputs or [table.input]
        lookahead = self._table.lookahead if table.lookahead is None else table.lookahead
        name = table.name or f"{table.input} to {', '.join(outputs)}"
        formats = [Format.parse(each) for each in outputs]
        ladder = Ladder(group.spec, name, Format.parse(table.input), formats, lookahead)
        if resource := ladder.impossible:
            self._recorder.warn(
                f"{name} can never run: it needs more {in_words(resource)} than a stream can have."
            )
        self._fleet.watch(ladder)
        return Entry(ladder, table.weight, FrameLog(ticks(self._table.frame_deadline)))

    def _draw(self, stream: str) -> Iterator[tuple[Entry, int]]:
        """Each stream's ladder and session. They are drawn on arrival, so what-ifs see the same."""
        streams = self._simulation.streams
        ladders = streams.choices(f"{stream}/mix", [entry.weight for entry in self._entries])
        sessions_ps = draws_ps(self._table.session, streams, f"{stream}/session")
        return zip((self._entries[index] for index in ladders), sessions_ps, strict=True)

    def _choose(self, ladder: Ladder) -> list[VideoDevice] | str:
        devices, placement = self._fleet.devices, self._table.placement
        if placement != "first-fit":
            sign = 1 if placement == "least-used" else -1
            devices = sorted(devices, key=lambda device: sign * device.load)
        return self._fleet.choose(ladder, devices)

    def _arrive(self) -> None:
        entry, session_ps = next(self._offers)
        request = self._log.arrive(self._clock.now)
        self._log.labels["ladder"].append(entry.ladder.name)
        self._log.labels["limit"].append("")
        entry.offered += self._is_measured(request)
        if self._waiting[entry]:
            self._waiting[entry].append((request, session_ps))
        else:
            self._ask(entry, request, session_ps)

    def _ask(self, entry: Entry, request: int, session_ps: int) -> None:
        choice = self._choose(entry.ladder)
        if not isinstance(choice, str):
            choice[0].daemon.request(partial(self._admit, entry, request, session_ps, choice))
        elif self._table.wait and not entry.ladder.impossible:
            line = self._waiting[entry]
            line.insert(sum(earlier < request for earlier, _ in line), (request, session_ps))
        else:  # it is the daemon that says no, which takes its time
            fragmented = self._fleet.is_fragmented_for(entry.ladder)
            reject = partial(self._reject, entry, request, choice, fragmented)
            self._fleet.devices[0].daemon.request(reject)

    def _admit(
        self, entry: Entry, request: int, session_ps: int, devices: list[VideoDevice]
    ) -> None:
        booking = self._fleet.book(entry.ladder, devices)
        if booking is None:
            self._ask(entry, request, session_ps)
            return
        entry.admitted += self._is_measured(request)
        now, machine = self._clock.now, devices[0].machine.name
        self._log.finish([request], machine, Status.IN_FLIGHT, [now, math.nan])
        stream = self._run(entry, booking, now, session_ps)

        def complete() -> None:
            self._log.finish([request], machine, Status.COMPLETED, [now, self._clock.now])
            stream.booking.devices[0].daemon.request(partial(self._arrivals.answered, 1))

        self._clock.after(session_ps, complete)
        self._offer_room()

    def _reject(self, entry: Entry, request: int, resource: str, fragmented: bool) -> None:
        if self._is_measured(request):
            entry.rejected[resource] += 1
            entry.fragmented += fragmented
        self._log.labels["limit"][request] = in_words(resource)
        self._log.finish([request], "", Status.REJECTED, [self._clock.now] * len(_STAGES))
        self._arrivals.answered(1)

    def _run(self, entry: Entry, booking: Booking, start_ps: int, left_ps: int) -> Stream:
        stream = Stream(booking, start_ps, entry.frames)
        self._site.frames.start(stream)
        self._running.change(+1)
        self._peak = max(self._peak, round(self._running.value))
        self._check_rating(booking)

        def leave() -> None:
            self._site.frames.stop(stream)
            self._running.change(-1)
            booking.devices[0].daemon.request(partial(self._fleet.release, booking))

        self._clock.after(left_ps, leave)
        return stream

    def _offer_room(self) -> None:
        """To the stream that has waited longest, of those that now fit."""
        heads = sorted(
            (line[0], index) for index, line in enumerate(self._waiting.values()) if line
        )
        for _, index in heads:
            entry = self._entries[index]
            if not isinstance(self._choose(entry.ladder), str):
                self._ask(entry, *self._waiting[entry].popleft())
                return

    def _start_steady(self) -> None:
        """Play admissions and departures through a past without frames, and keep who is left."""
        arrivals, past = self._table.arrivals, f"{self._name}/past"
        assert isinstance(arrivals, Open)
        past_ps = round(_SESSIONS_TO_SETTLE * mean_ps(self._table.session))
        times_ps = arrival_times(arrivals, self._simulation.streams, f"{past}/arrivals")
        running: list[tuple[int, int, int, Entry, Booking]] = []
        for number, time_ps, (entry, session_ps) in zip(count(), times_ps, self._draw(past)):
            while running and running[0][0] <= min(time_ps, past_ps):
                self._fleet.release(heappop(running)[-1])
            if time_ps >= past_ps:
                break
            choice = self._choose(entry.ladder)
            if not isinstance(choice, str) and (booking := self._fleet.book(entry.ladder, choice)):
                heappush(running, (time_ps + session_ps, number, time_ps, entry, booking))
        for end_ps, _, start_ps, entry, booking in running:
            self._run(entry, booking, start_ps - past_ps, end_ps - past_ps)

    def _check_rating(self, booking: Booking) -> None:
        if not self._warned and any(device.rated_share > 1 + 1e-6 for device in booking.devices):
            self._warned = True
            ladder = booking.ladder
            rating = f" For {ladder.name}, that is {ladder.rating} a card." if ladder.rating else ""
            self._recorder.warn(
                f"{self._name}: XRM admitted more streams than the card is rated for.{rating} "
                "Real cards may not keep up, so this density is too hopeful."
            )

    def _is_measured(self, request: int) -> bool:
        return self._log.arrival_ps[request] >= self._recorder.warmup_ps

    def _summarise(self) -> dict[str, Any]:
        waiting = sum(map(len, self._waiting.values()))
        return summarise(self._table, self._entries, self._fleet, self._clock.now) | {
            "streams_running": {"mean": self._running.mean(), "peak": self._peak},
            "waiting": waiting,
            # Streams are meant to pile up while they run. Only a long line for room is overload.
            "overloaded": waiting > 2 * math.sqrt(len(self._log.outcome)),
        }
