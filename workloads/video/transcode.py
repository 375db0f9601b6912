"""Streams arrive, take their CUs through XRM, run for their session, and leave."""

import math
from bisect import insort
from collections import deque
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

from cyclebed.devices.fpga.video import Format
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Request, Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import ticks
from cyclebed.workloads.arrivals import start_arrivals
from cyclebed.workloads.arrivals.tables import Closed
from cyclebed.workloads.distributions import mean_ps
from cyclebed.workloads.group import Group
from cyclebed.workloads.video.fleet import Booking, Fleet, VideoDevice
from cyclebed.workloads.video.frames import FrameLog, InBulk, OneByOne, Stream
from cyclebed.workloads.video.ladder import Ladder, in_words
from cyclebed.workloads.video.offers import Offer, Source
from cyclebed.workloads.video.steady import play_past
from cyclebed.workloads.video.summary import Entry, summarise
from cyclebed.workloads.video.table import LadderTable, TranscodeTable

_STAGES = ("admission", "session")


class _Request(NamedTuple):
    turn: int
    """Its place among the arrivals of all workloads of the site."""
    request: Request
    offer: Offer


class _Site:
    """What the transcode workloads of one group share."""

    def __init__(self, group: Group, simulation: Simulation) -> None:
        self.fleet = Fleet(group, simulation)
        self.one_by_one = group.machines[0].detail == "tile"
        self.workloads: dict[Source, Transcode] = {}
        self.turns = count()
        self.lines: dict[Entry, deque[_Request]] = {}
        """For each ladder of each workload, the streams that wait for room."""
        self._simulation = simulation
        self.fleet.on_room = self.offer_room
        simulation.clock.at(0, self._start_steady, rank=0)

    @cached_property
    def frames(self) -> OneByOne | InBulk:
        """First asked for when the run has begun, and all workloads have had their say."""
        return (OneByOne if self.one_by_one else InBulk)(self._simulation.recorder)

    def offer_room(self) -> None:
        """To the stream that has waited longest, of those that now fit."""
        for request in sorted(line[0] for line in self.lines.values() if line):
            workload = self.workloads[request.offer.source]
            if not isinstance(choice := workload.choose(request), str):
                workload.ask(self.lines[request.offer.entry].popleft(), choice[0].daemon)
                return

    def _start_steady(self) -> None:
        if sources := [source for source in self.workloads if source.table.steady_start]:
            for each in play_past(sources, self.fleet, self._simulation.streams):
                self.workloads[each.offer.source].run(each.offer, each.booking, each.start_ps)


class Transcode:
    def __init__(
        self, name: str, table: TranscodeTable, group: Group, simulation: Simulation
    ) -> None:
        if _Site not in group.servers:
            group.servers[_Site] = _Site(group, simulation)
        self._site: _Site = group.servers[_Site]
        self._fleet: Fleet = self._site.fleet
        self._name, self._table = name, table
        self._clock, self._recorder = simulation.clock, simulation.recorder

        self._entries = [self._entry(each, group) for each in table.ladders]
        if len({entry.ladder.name for entry in self._entries}) < len(self._entries):
            raise InputError("Two ladders of the mix are alike, or have one name. Name them apart.")
        self._site.one_by_one |= any(entry.ladder.can_outrun_its_load for entry in self._entries)
        self._site.lines |= {entry: deque() for entry in self._entries}
        source = Source(name, table, self._entries)
        self._site.workloads[source] = self
        self._running = self._recorder.level()
        self._peak = 0
        self._warned = False

        self._log = self._recorder.request_log(name, _STAGES)
        self._log.columns = ("ladder",)
        self._log.summaries.append(self._summarise)
        self._log.series = {"streams running": self._running}
        self._offers = source.offers(simulation.streams, name)
        self._arrivals = start_arrivals(
            table.arrivals, self._log, simulation, self._arrive, session_ps=mean_ps(table.session)
        )
        if table.steady_start and simulation.cold_start:
            raise InputError("steady_start and cold_start contradict each other. Choose one.")

    def _entry(self, table: LadderTable, group: Group) -> Entry:
        outputs = table.outputs or [table.input]
        lookahead = self._table.lookahead if table.lookahead is None else table.lookahead
        name = table.name or f"{table.input} to {', '.join(outputs)}"
        formats = [Format.parse(each) for each in outputs]
        most = self._fleet.devices[0].most
        ladder = Ladder(group.spec, name, Format.parse(table.input), formats, lookahead, most)
        if ladder.size_warning:
            self._recorder.warn(ladder.size_warning)
        if resource := ladder.impossible:
            self._recorder.warn(
                f"{name} can never run: it needs more {in_words(resource)} than a stream can have."
            )
        self._fleet.watch(ladder)
        return Entry(ladder, table.weight, FrameLog(ticks(self._table.frame_deadline)))

    def choose(self, request: _Request) -> list[VideoDevice] | str:
        return self._fleet.choose(request.offer.entry.ladder, self._table.placement)

    def ask(self, request: _Request, daemon: Daemon) -> None:
        daemon.request(partial(self._decide, request, daemon))

    def run(self, offer: Offer, booking: Booking, start_ps: int) -> None:
        stream = Stream(booking, start_ps + offer.phase_ps, offer.entry.frames)
        self._site.frames.start(stream)
        self._change_running(+1)
        self._check_rating(booking)

        def leave() -> None:
            self._site.frames.stop(stream)
            self._change_running(-1)
            booking.devices[0].daemon.request(partial(self._fleet.release, booking))

        self._clock.at(start_ps + offer.session_ps, leave)

    def _arrive(self, arrived: Request) -> None:
        offer, now = next(self._offers), self._clock.now
        request, entry = _Request(next(self._site.turns), arrived, offer), offer.entry
        arrived.values = (entry.ladder.name,)
        if now >= self._recorder.warmup_ps:
            entry.offered += 1
            entry.unanswered[arrived.id] = now
        if line := self._site.lines[entry]:
            line.append(request)
            self._site.offer_room()  # XRM does not hear of memory that a program has freed
        else:  # even a no comes from a daemon, and takes its time
            choice = self.choose(request)
            self.ask(
                request, (self._fleet.devices if isinstance(choice, str) else choice)[0].daemon
            )

    def _decide(self, request: _Request, daemon: Daemon) -> None:
        """Choose anew: the requests that were served before this one have changed the loads."""
        choice, entry = self.choose(request), request.offer.entry
        if not isinstance(choice, str):
            if choice[0].daemon is daemon:
                self._admit(request, choice)
            else:
                self.ask(request, choice[0].daemon)
        elif self._table.wait and not entry.ladder.impossible:
            insort(self._site.lines[entry], request)
        else:
            self._reject(request, choice)

    def _admit(self, request: _Request, devices: list[VideoDevice]) -> None:
        _, arrived, offer = request
        entry, now, machine = offer.entry, self._clock.now, devices[0].machine.name
        if arrived.id in entry.unanswered:
            entry.admitted += 1
            entry.wait_ps.add(now - entry.unanswered.pop(arrived.id))
        arrived.progress = machine, [now]
        self.run(offer, self._fleet.book(entry.ladder, devices), now)

        def complete() -> None:
            self._log.finish([arrived], machine, Status.COMPLETED, [now, self._clock.now])
            devices[0].daemon.request(partial(self._arrivals.answered, 1))

        self._clock.after(offer.session_ps, complete)
        self._site.offer_room()

    def _reject(self, request: _Request, resource: str) -> None:
        _, arrived, offer = request
        entry, arrivals = offer.entry, self._table.arrivals
        if entry.unanswered.pop(arrived.id, None) is not None:
            entry.rejected[resource] += 1
            entry.fragmented += self._fleet.is_fragmented_for(entry.ladder)
        marks_ps = self._log.ending_now((), self._clock.now)
        self._log.finish([arrived], "", Status.REJECTED, marks_ps, in_words(resource))
        if isinstance(arrivals, Closed) and not mean_ps(arrivals.think):
            # Asking again at once, it would be rejected thousands of times a second.
            self._clock.after(offer.session_ps, partial(self._arrivals.answered, 1))
        else:
            self._arrivals.answered(1)

    def _change_running(self, by: int) -> None:
        if self._clock.now > self._recorder.warmup_ps:
            self._peak = max(self._peak, round(self._running.value))
        self._running.change(by)

    def _check_rating(self, booking: Booking) -> None:
        shares = (share for device in booking.devices for share in device.rated_shares.values())
        if not self._warned and any(share > 1 + 1e-6 for share in shares):
            self._warned = True
            ladder = booking.ladder
            most = ladder.rating or f"at most {min(ladder.ceilings.values())}"
            self._recorder.warn(
                f"{self._name}: XRM admitted more streams than the card is rated for. For "
                f"{ladder.name}, that is {most} a card. Real cards may not keep up, so this "
                "density is too hopeful."
            )

    def _summarise(self) -> dict[str, Any]:
        in_line = sum(len(self._site.lines[entry]) for entry in self._entries)
        peak = max(self._peak, round(self._running.value))
        return summarise(self._table, self._entries, self._fleet, self._clock.now) | {
            "streams_running": {"mean": self._running.mean(), "peak": peak},
            # Streams are meant to pile up while they run. Only a long line for room is overload.
            "overloaded": in_line > 2 * math.sqrt(self._log.arrived),
        }
