"""The video devices of a group and the room on them, which all workloads there share."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cyclebed.devices.fpga.compute_unit import ComputeUnit
from cyclebed.devices.fpga.images import TRANSCODE
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.runtimes.xrm.records import Channel, Client, Device
from cyclebed.runtimes.xrm.wants import FULL_LOAD, Want
from cyclebed.sim.errors import InputError
from cyclebed.sim.meter import Level
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.fpga import fpga_machines, load_devices
from cyclebed.workloads.group import Group
from cyclebed.workloads.video.ladder import (
    MEMORY,
    SCALER_OUTPUTS,
    SOFT_KERNELS,
    STAGES,
    Ladder,
    Part,
)

Rooms = dict[str, list[int]]
"""For each resource, what is free: of each CU for a load, and else as one figure."""


class VideoDevice:
    """XRM counts load and soft kernels. Scaler outputs and memory run out behind its back."""

    def __init__(self, machine: FpgaMachine, device: Device) -> None:
        self.machine = machine
        self.daemon = machine.state(Daemon)
        self.id = device.id
        self.rated_shares = defaultdict[object, float](float)
        """How much the streams on it take of each of their `Ladder.ceilings`."""
        self.on_outside_change: Callable[[], None] = lambda: None
        """Called when another client of XRM takes or frees something."""
        self._device = device
        self._is_changing = False
        device.watcher = self._notice
        device.hardware.holders.add(self)  # or a script's load on demand could wipe it when idle
        self._client = machine.state(_connect)
        self._cus = {stage: device.matching(Want(kernel=stage)) for stage in STAGES}
        self._soft = {name: device.matching(Want(kernel=k)) for name, k in SOFT_KERNELS.items()}
        self._scaler_outputs = machine.spec.whole("video.scaler_outputs")
        bank = device.hardware.bank(0)
        assert bank
        self._memory = bank.capacity
        self.most = (
            dict.fromkeys(STAGES, FULL_LOAD)
            | {name: len(cus) for name, cus in self._soft.items()}
            | {
                SCALER_OUTPUTS: min(
                    self._scaler_outputs, machine.spec.whole("video.outputs_per_input")
                ),
                MEMORY: self._memory.limit_bytes,
            }
        )
        """What one stream can have of each resource, when it is alone."""
        self._read_books()

    def rooms(self) -> Rooms:
        return self._cu_rooms | {
            SCALER_OUTPUTS: [self._scaler_outputs],
            MEMORY: [self._memory.limit_bytes - self._memory.used_bytes],
        }

    def lacks(self, part: Part) -> list[str]:
        rooms = self.rooms()
        return [resource for resource, need in part.needs.items() if max(rooms[resource]) < need]

    def take(self, part: Part) -> list[Channel]:
        """Call this only when the device lacks nothing."""
        needs = part.needs
        wants = [Want(kernel=s, load=needs[s], device=self.id) for s in STAGES if s in needs]
        for name, kernel in SOFT_KERNELS.items():
            wants += [Want(kernel=kernel, device=self.id)] * needs.get(name, 0)
        self._is_changing = True
        channels = self.daemon.allocator.allocate(self._client, wants)
        self._read_books()
        self._scaler_outputs -= needs.get(SCALER_OUTPUTS, 0)
        self._memory.take(needs[MEMORY], "A stream")
        return channels

    def give_back(self, part: Part, channels: list[Channel]) -> None:
        self._is_changing = True
        for channel in channels:
            self.daemon.allocator.release(channel)
        self._read_books()
        self._scaler_outputs += part.needs.get(SCALER_OUTPUTS, 0)
        self._memory.give_back(part.needs[MEMORY])

    def _notice(self) -> None:
        if not self._is_changing:
            self._read_books()
            self.on_outside_change()

    def _read_books(self) -> None:
        self._is_changing = False
        is_open = self._device.is_open_to(self._client)
        self._cu_rooms = {
            stage: [(FULL_LOAD - cu.used) * is_open for cu in cus]
            for stage, cus in self._cus.items()
        } | {name: [sum(not cu.used for cu in cus)] for name, cus in self._soft.items()}
        self.load = max(cu.used for cus in self._cus.values() for cu in cus)
        """Of its fullest CU."""


def _connect(machine: FpgaMachine) -> Client:
    return machine.state(Daemon).connect()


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


class Fleet:
    def __init__(self, group: Group, simulation: Simulation) -> None:
        if "video.pixel_rate" not in group.spec.figures:
            raise InputError(
                f"{group.spec.name} has no video CUs. Use alveo-u30, or a vt1 instance."
            )
        self._spec = group.spec
        self._recorder = simulation.recorder
        self.devices = [
            VideoDevice(machine, device)
            for machine in fpga_machines(group)
            for device in load_devices(
                machine,
                list(range(len(machine.devices))),
                TRANSCODE,
                cold_start=simulation.cold_start,
            )
        ]
        self.on_room: Callable[[], None] = lambda: None
        """Called when there may be more room than before."""
        for device in self.devices:
            device.on_outside_change = partial(self._changed_outside, device)
        self._rooms = {device: device.rooms() for device in self.devices}
        self._free = sum(map(_totals, self._rooms.values()), Counter[str]())
        self._capacity = Counter(self._free)
        self._fitting: dict[Part, int] = {}
        self._stranded: dict[Part, Level] = {}

    def choose(self, ladder: Ladder, placement: str) -> list[VideoDevice] | str:
        """A device for each part, all in one machine; or else the resource that is short."""
        if resource := ladder.impossible:
            return resource
        ranked = self.devices
        if placement != "first-fit":
            sign = 1 if placement == "least-used" else -1
            ranked = sorted(ranked, key=lambda device: sign * device.load)
        first, *others = ladder.parts
        nearest: list[str] = []
        for device in ranked:
            chosen, lacking = [device], device.lacks(first)
            if others and not lacking:
                peers = [d for d in ranked if d.machine is device.machine and d is not device]
                lacks = {peer: peer.lacks(others[0]) for peer in peers}
                peer = min(lacks, key=lambda peer: len(lacks[peer]), default=None)
                chosen, lacking = ([device, peer], lacks[peer]) if peer else (chosen, ["encoder"])
            if not lacking:
                return chosen
            nearest = min(nearest or lacking, lacking, key=len)
        return nearest[0]

    def book(self, ladder: Ladder, devices: list[VideoDevice]) -> Booking:
        """On the devices that have just been chosen."""
        pairs = zip(devices, ladder.parts, strict=True)
        booking = Booking(ladder, devices, [device.take(part) for device, part in pairs])
        self._changed(booking, +1)
        return booking

    def release(self, booking: Booking) -> None:
        parts = zip(booking.devices, booking.ladder.parts, booking.channels, strict=True)
        for device, part, channels in parts:
            device.give_back(part, channels)
        self._changed(booking, -1)
        self.on_room()

    def watch(self, ladder: Ladder) -> None:
        """Keep count of the room that fragmentation strands, in streams of this ladder."""
        part = ladder.parts[0]
        if len(ladder.parts) == 1 and not ladder.impossible:
            self._fitting[part] = sum(_fitting(part, rooms) for rooms in self._rooms.values())
            self._stranded[part] = self._recorder.level()
            self._stranded[part].change(self._pooled(part, self._free) - self._fitting[part])

    def stranded(self, ladder: Ladder) -> tuple[float, float] | None:
        """Its mean over time, in streams, and as a share of all that the devices could hold."""
        part = ladder.parts[0]
        if part not in self._stranded:
            return None
        streams = self._stranded[part].mean()
        return streams, streams / max(self._pooled(part, self._capacity), 1)

    def is_fragmented_for(self, ladder: Ladder) -> bool:
        level = self._stranded.get(ladder.parts[0])
        return level is not None and level.value >= 1

    def _pooled(self, part: Part, free: Counter[str]) -> int:
        """The streams that would fit, were all the free room on one device."""
        return min(free[resource] // need for resource, need in part.needs.items())

    def _changed(self, booking: Booking, streams: int) -> None:
        cards = streams * self._spec["video.devices_per_card"] / len(booking.devices)
        for device in booking.devices:
            for rated, ceiling in booking.ladder.ceilings.items():
                device.rated_shares[rated] += cards / ceiling
        self._recount(booking.devices)

    def _changed_outside(self, device: VideoDevice) -> None:
        self._recount([device])
        self.on_room()

    def _recount(self, devices: list[VideoDevice]) -> None:
        for device in devices:
            before, after = self._rooms[device], device.rooms()
            self._rooms[device] = after
            self._free.update(_totals(after))
            self._free.subtract(_totals(before))
            for part in self._fitting:
                self._fitting[part] += _fitting(part, after) - _fitting(part, before)
        for part, level in self._stranded.items():
            level.change(self._pooled(part, self._free) - self._fitting[part] - level.value)


def _totals(rooms: Rooms) -> Counter[str]:
    return Counter({resource: sum(free) for resource, free in rooms.items()})


def _fitting(part: Part, rooms: Rooms) -> int:
    return min(sum(free // need for free in rooms[name]) for name, need in part.needs.items())
