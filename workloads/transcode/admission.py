"""What the transcode workloads of one group share: the pool, and the lines for its room."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, islice
from operator import attrgetter
from typing import Protocol

from cyclebed.devices.machine import Machine
from cyclebed.sim.requests import Request
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.transcode.device import VideoDevice
from cyclebed.workloads.transcode.frames import Stream
from cyclebed.workloads.transcode.pacing import Pacing
from cyclebed.workloads.transcode.placement import Choice
from cyclebed.workloads.transcode.pool import Booking, DevicePool
from cyclebed.workloads.transcode.sessions import Session, Source
from cyclebed.workloads.transcode.steady import play_past
from cyclebed.workloads.transcode.summary import Entry


@dataclass(eq=False, slots=True)
class Ticket:
    """One stream, from its arrival to its end, through any retries."""

    session: Session
    request: Request | None
    """None for a stream of a steady start."""
    start_ps: int | None = None
    """Its first admission. It is live, so its session runs from then, on air or not."""
    retries: int = 0
    turn: int = 0
    """While it waits, its place among the streams of all workloads of the group."""
    since_ps: int = 0
    """When it joined its line."""
    timer: int | None = None
    """For the end of its wait, or of its session."""

    @property
    def end_ps(self) -> int | None:
        return None if self.start_ps is None else self.start_ps + self.session.length_ps


class StreamOwner(Protocol):
    def place(self, ticket: Ticket, choice: Choice) -> None:
        """Give a stream the room that it has waited for."""

    def run(self, ticket: Ticket, booking: Booking, start_ps: int) -> None: ...

    def cut_off(self, ticket: Ticket, stream: Stream) -> None: ...


class Admission:
    """To an autoscaler, it is one tenant."""

    def __init__(self, group: Group, simulation: Simulation) -> None:
        self.pool = DevicePool(group, simulation)
        self.workloads: dict[Source, StreamOwner] = {}
        self.lines: defaultdict[Entry, OrderedDict[Ticket, None]] = defaultdict(OrderedDict)
        """For each ladder of each workload, the streams that wait for room."""
        self._running: defaultdict[VideoDevice, dict[Stream, Ticket]] = defaultdict(dict)
        self._is_detailed = group.machines[0].detail == "tile"
        self._simulation, self._clock, self._turns = simulation, simulation.clock, count()
        self.pool.on_room = self._offer_room_soon
        for device in self.pool.devices:
            device.hardware.usable.watchers.append(partial(self._cut_off, device))
            device.hardware.health.on_speed = partial(self._speed_changed, device)
        self._clock.at(0, self._start_steady, rank=0)
        group.tenants.append(self)

    def demand(self) -> float:
        return sum(each.present * self.pool.machines_for(each.ladder) for each in self._entries)

    def use(self, machine: Machine) -> None:
        self.pool.set_serving(machine, True)

    def drain(self, machine: Machine) -> None:
        self.pool.set_serving(machine, False)

    def is_using(self, machine: Machine) -> bool:
        return (
            bool(self.pool.bookings[machine]) or not self.pool.devices_of[machine][0].daemon.is_idle
        )

    def line_up(self, ticket: Ticket) -> None:
        ticket.turn, ticket.since_ps = next(self._turns), self._clock.now
        self.lines[ticket.session.entry][ticket] = None

    def offer_room(self) -> None:
        """To the streams that have waited longest, of those that now fit."""
        heads = [next(iter(line)) for line in self.lines.values() if line]
        while heads:
            heads.remove(ticket := min(heads, key=attrgetter("turn")))
            if not (choice := self.pool.choose(ticket.session.entry.ladder)).short:
                del (line := self.lines[ticket.session.entry])[ticket]
                self.workloads[ticket.session.source].place(ticket, choice)
                heads += islice(line, 1)

    def release(self, booking: Booking) -> None:
        self.pool.release(booking)
        self.offer_room()

    def start(self, stream: Stream, ticket: Ticket) -> None:
        self._pacing.start(stream)
        for device in stream.booking.devices:
            self._running[device][stream] = ticket

    def stop(self, stream: Stream) -> None:
        self._pacing.stop(stream)
        for device in stream.booking.devices:
            del self._running[device][stream]

    @property
    def _entries(self) -> list[Entry]:
        return [entry for source in self.workloads for entry in source.entries]

    @cached_property
    def _pacing(self) -> Pacing:
        """First asked for when the run has begun, and all workloads have had their say."""
        ladders = [entry.ladder for entry in self._entries]
        return Pacing(
            self._simulation.recorder,
            one_by_one=self._is_detailed or any(each.can_outrun_its_load for each in ladders),
            spans_devices=any(len(each.parts) > 1 for each in ladders),
        )

    def _offer_room_soon(self) -> None:
        """After the rest of this instant's XRM call, or of its fault."""
        if any(self.lines.values()):
            self._clock.after(0, self.offer_room)

    def _speed_changed(self, device: VideoDevice) -> None:
        self._pacing.speed_changed(device)

    def _cut_off(self, device: VideoDevice) -> None:
        for stream, ticket in list(self._running[device].items()):
            self.workloads[ticket.session.source].cut_off(ticket, stream)

    def _start_steady(self) -> None:
        if sources := [source for source in self.workloads if source.table.steady_start]:
            for each in play_past(sources, self.pool, self._simulation.streams):
                each.session.entry.present += 1
                ticket = Ticket(each.session, None, each.start_ps)
                self.workloads[each.session.source].run(ticket, each.booking, each.start_ps)
