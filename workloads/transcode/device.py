"""One video device, and the room on it."""

from collections import defaultdict

from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.runtimes.xrm.constants import Status
from cyclebed.runtimes.xrm.daemon import Daemon
from cyclebed.runtimes.xrm.records import Channel, Client, Device
from cyclebed.runtimes.xrm.wants import FULL_LOAD, Want
from cyclebed.sim.clock import Action
from cyclebed.workloads.transcode.ladder import MEMORY, SCALER_OUTPUTS, SOFT_KERNELS, STAGES, Part

NO_DEVICE, NO_DAEMON = Status.XRM_ERROR_NO_DEV.name, Status.XRM_ERROR_CONNECT_FAIL.name
DRAINED = "drained"
CLOSURES = (NO_DEVICE, NO_DAEMON, DRAINED)
"""Why a device may take no stream at all, whatever room it has."""

Rooms = dict[str, list[int]]
"""For each resource, what is free: of each CU for a load, and else as one figure."""


class VideoDevice:
    """XRM counts load and soft kernels. Scaler outputs and memory run out behind its back."""

    def __init__(self, machine: FpgaMachine, device: Device, number: int) -> None:
        self.machine = machine
        self.daemon = machine.state(Daemon)
        self.hardware = device.hardware
        self.id = device.id
        self.number = number
        """Its place among the devices of the whole group."""
        self.is_serving = True
        self.rated_shares = defaultdict[object, float](float)
        """How much the streams on it take of each of their `Ladder.ceilings`."""
        self.on_outside_change: Action = lambda: None
        """Called when a program takes or frees something, and when a fault begins or ends."""
        self._device = device
        self._is_changing = False
        device.watcher = device.hardware.on_buffers = self._notice
        for part in (device.usable, self.daemon.health):
            part.watchers.append(self._notice)
        device.hardware.holders.add(self)  # or a script's load on demand could wipe it when idle
        self._client = machine.state(_connect)
        self._cus = {stage: device.matching(Want(kernel=stage)) for stage in STAGES}
        self._soft = {name: device.matching(Want(kernel=k)) for name, k in SOFT_KERNELS.items()}
        self._scaler_outputs = machine.spec.whole("video.scaler_outputs")
        bank = device.hardware.bank(0)
        assert bank
        self._memory = bank.capacity
        self._frame_bytes = self._memory.limit_bytes
        """What the streams' frames can still have, if programs leave that much of the bank."""
        if "video.frame_memory" in machine.spec.figures:
            self._frame_bytes = min(self._frame_bytes, machine.spec.whole("video.frame_memory"))
        outputs = min(self._scaler_outputs, machine.spec.whole("video.outputs_per_input"))
        self.most = dict.fromkeys(STAGES, FULL_LOAD)
        """What one stream can have of each resource, when it is alone."""
        self.most |= {name: len(cus) for name, cus in self._soft.items()}
        self.most |= {SCALER_OUTPUTS: outputs, MEMORY: self._frame_bytes}
        self._read_books()

    @property
    def closure(self) -> str:
        """One of `CLOSURES`, or nothing."""
        if not self.is_serving:
            return DRAINED
        if self.daemon.health.is_down:
            return NO_DAEMON
        return NO_DEVICE if self._device.usable.is_down else ""

    def rooms(self) -> Rooms:
        return self._cu_rooms | {
            SCALER_OUTPUTS: [self._scaler_outputs],
            MEMORY: [min(self._frame_bytes, self._memory.limit_bytes - self._memory.used_bytes)],
        }

    def lacks(self, part: Part) -> list[str]:
        """The resources that are short, or else its closure."""
        if closure := self.closure:
            return [closure]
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
        self._frame_bytes -= needs[MEMORY]
        self._memory.take(needs[MEMORY], "A stream")
        return channels

    def give_back(self, part: Part, channels: list[Channel]) -> None:
        self._is_changing = True
        for channel in channels:
            channel.close()
        self._read_books()
        self._scaler_outputs += part.needs.get(SCALER_OUTPUTS, 0)
        self._frame_bytes += part.needs[MEMORY]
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
    return machine.state(Daemon).connect_for_good()
