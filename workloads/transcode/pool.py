"""The video devices of a group and the room on them, which all workloads there share."""

from collections import Counter
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import permutations

from cyclebed.devices.fpga.compute_unit import ComputeUnit
from cyclebed.devices.fpga.images import TRANSCODE
from cyclebed.devices.machine import Machine
from cyclebed.runtimes.xrm.records import Channel
from cyclebed.sim.clock import Action
from cyclebed.sim.errors import InputError
from cyclebed.sim.meter import Level
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.backends.fpga import load_devices
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.transcode.device import Rooms, VideoDevice
from cyclebed.workloads.transcode.ladder import STAGES, Ladder, Part
from cyclebed.workloads.transcode.placement import SIGNS, Choice, Ranking


@dataclass(eq=False)
class Booking:
    """What one stream holds, for each part of its ladder."""

    ladder: Ladder
    devices: list[VideoDevice]
    channels: list[list[Channel]]

    def units(self) -> list[list[ComputeUnit | None]]:
        """For each part, the CU of each of `STAGES` that it uses."""
        found = [{each.cu.info.kernel: each.cu.unit for each in part} for part in self.channels]
        return [[units.get(stage) for stage in STAGES] for units in found]


class DevicePool:
    def __init__(self, group: Group, simulation: Simulation) -> None:
        if "video.pixel_rate" not in group.spec.figures:
            raise InputError(
                f"{group.spec.name} has no video CUs. Use alveo-u30, or a vt1 instance."
            )
        self._spec = group.spec
        self._machines = len(group.serving)
        self._recorder = simulation.recorder
        self.devices: list[VideoDevice] = []
        self.devices_of: dict[Machine, list[VideoDevice]] = {}
        for machine, loaded in load_devices(group, None, TRANSCODE, simulation).items():
            self.devices_of[machine] = [
                VideoDevice(machine, each, len(self.devices) + each.id) for each in loaded
            ]
            self.devices += self.devices_of[machine]
        self.on_room: Action = lambda: None
        """Called when there may be more room, other than by `release`. XRM may be in mid-call."""
        self.bookings = Counter[Machine]()
        self._empty = self.devices[0].rooms()
        self._closed: Rooms = {resource: [0] for resource in self._empty}
        self._rooms = dict.fromkeys(self.devices, self._closed)
        self._free = dict.fromkeys(self._empty, 0)
        self._open = self._recorder.level()
        self._fitting: dict[Part, int] = {}
        self._stranded: dict[Part, Level] = {}
        self._rankings: dict[Ladder, Ranking] = {}
        for device in self.devices:
            device.is_serving = device.machine in group.serving
            device.on_outside_change = partial(self._changed_outside, device)
        self._recount(self.devices)

    def add(self, ladder: Ladder, placement: str) -> None:
        """Keep its places in order, and count of the room for it that fragmentation strands."""
        if ladder.impossible:
            return
        self._rankings[ladder] = Ranking(ladder, placement, self.devices)
        if len(ladder.parts) == 1:
            part = ladder.parts[0]
            self._fitting[part] = sum(_fitting(part, rooms) for rooms in self._rooms.values())
            self._stranded[part] = self._recorder.level()
            self._recount([])

    def choose(self, ladder: Ladder) -> Choice:
        if ladder.impossible:
            return Choice(1, (0, 0), ladder.impossible, (0,))
        return self._rankings[ladder].best()

    def book(self, ladder: Ladder, choice: Choice) -> Booking:
        """Where it has just been found to fit."""
        devices = [self.devices[number] for number in choice.numbers]
        pairs = zip(devices, ladder.parts, strict=True)
        booking = Booking(ladder, devices, [device.take(part) for device, part in pairs])
        self._changed(booking, +1)
        return booking

    def release(self, booking: Booking) -> None:
        parts = zip(booking.devices, booking.ladder.parts, booking.channels, strict=True)
        for device, part, channels in parts:
            device.give_back(part, channels)
        self._changed(booking, -1)

    def set_serving(self, machine: Machine, is_serving: bool) -> None:
        for device in self.devices_of[machine]:
            device.is_serving = is_serving
            self._changed_outside(device)

    def machines_for(self, ladder: Ladder) -> float:
        """The share of a machine that a stream fills, among others like it."""
        if ladder.impossible:
            return 0
        devices = sum(1 / max(_fitting(part, self._empty), 1) for part in ladder.parts)
        return devices / self._spec["devices"]

    def fits(self, ladder: Ladder, placement: str) -> tuple[int, int]:
        """The streams of it alone that an empty card admits, and the fleet as it starts."""
        if ladder.impossible:
            return 0, 0
        devices = self._spec.whole("devices")
        card, machine = (
            _filling(ladder, SIGNS[placement], self._empty, count)
            for count in (min(devices, self._spec.whole("video.devices_per_card")), devices)
        )
        return card, machine * self._machines

    def stranded(self, ladder: Ladder) -> tuple[float, float] | None:
        """Its mean over time, in streams, and as a share of all that open devices could hold."""
        part = ladder.parts[0]
        if part not in self._stranded:
            return None
        streams, devices = self._stranded[part].mean(), round(self._open.mean(), 9)
        capacity = {resource: sum(free) * devices for resource, free in self._empty.items()}
        return streams, streams / max(_pooled(part, capacity), 1)

    def is_fragmented_for(self, ladder: Ladder) -> bool:
        level = self._stranded.get(ladder.parts[0])
        return level is not None and level.value >= 1

    def _changed(self, booking: Booking, streams: int) -> None:
        self.bookings[booking.devices[0].machine] += streams
        cards = streams * self._spec["video.devices_per_card"] / len(booking.devices)
        for device in booking.devices:
            for rated, ceiling in booking.ladder.ceilings.items():
                device.rated_shares[rated] += cards / ceiling
        self._recount(booking.devices)

    def _changed_outside(self, device: VideoDevice) -> None:
        self._recount([device])
        self.on_room()

    def _recount(self, devices: list[VideoDevice]) -> None:
        closed = self._closed
        for device in devices:
            before = self._rooms[device]
            after = self._rooms[device] = closed if device.closure else device.rooms()
            if opened := (before is closed) - (after is closed):
                self._open.change(opened)
            for resource, free in after.items():
                self._free[resource] += sum(free) - sum(before[resource])
            for part in self._fitting:
                self._fitting[part] += _fitting(part, after) - _fitting(part, before)
            for ranking in self._rankings.values():
                ranking.notice(device)
        for part, level in self._stranded.items():
            level.change(_pooled(part, self._free) - self._fitting[part] - level.value)


def _filling(ladder: Ladder, sign: int, empty: Rooms, count: int) -> int:
    """The streams that so many devices admit. If each takes two, their placement matters."""
    if len(ladder.parts) == 1:
        return count * _fitting(ladder.parts[0], empty)
    devices, streams = [deepcopy(empty) for _ in range(count)], 0
    while True:
        ranked = sorted(devices, key=lambda rooms: -sign * min(min(rooms[s]) for s in STAGES))
        places = (
            each for each in permutations(ranked, 2) if all(map(_fitting, ladder.parts, each))
        )
        if not (place := next(places, None)):
            return streams
        streams += 1
        for part, rooms in zip(ladder.parts, place, strict=True):
            for name, need in part.needs.items():
                rooms[name][next(cu for cu, free in enumerate(rooms[name]) if free >= need)] -= need


def _pooled(part: Part, free: Mapping[str, float]) -> float:
    """The streams that would fit, were all the free room on one device."""
    return min(free[resource] // need for resource, need in part.needs.items())


def _fitting(part: Part, rooms: Rooms) -> int:
    return min(sum(free // need for free in rooms[name]) for name, need in part.needs.items())
