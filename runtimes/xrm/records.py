"""The daemon's books: who holds how much of which CU. All loads are in millionths of a CU."""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush

from cyclebed.devices.fpga.compute_unit import ComputeUnit
from cyclebed.devices.fpga.device import FpgaDevice
from cyclebed.devices.fpga.xclbin import Xclbin
from cyclebed.runtimes.handles import Handle
from cyclebed.runtimes.xrm.constants import XRM_MAX_KERNEL_CHANNELS, XRM_MAX_KERNEL_RESERVES
from cyclebed.runtimes.xrm.wants import FULL_LOAD, Want


class Client(Handle):
    """One connection to the daemon. To a caller of the API it is an opaque xrmContext."""

    disconnect: Callable[["Client"], None]
    """Set by the library that gives it out as a context."""

    def __init__(self, number: int) -> None:
        self.what = f"XRM context {number}"
        self.channels: dict[Channel, None] = {}
        self.is_lost = False
        """Whether the daemon has stopped since it connected."""

    def release(self) -> None:
        self.disconnect(self)


@dataclass(slots=True)
class Slice:
    """What one pool has of one CU."""

    size: int = 0
    drawn: int = 0


class Cu:
    def __init__(self, device: "Device", id: int, unit: ComputeUnit, image: Xclbin) -> None:
        self.device = device
        self.id = id
        self.unit = unit
        self.info = unit.info
        self.image = image
        self.bank = self.info.connections[-1][1] if self.info.connections else None
        self.used = 0
        """Its slices, and the channels that draw on none."""
        self.channels: dict[int, Channel] = {}
        self.slices: dict[int, Slice] = {}
        """By pool id."""
        self.freed_ids: list[int] = []
        """A heap of the channel ids that have been given back."""

    def matches(self, kernel: str, alias: str, cu_name: str = "", bank: int | None = None) -> bool:
        info = self.info
        return (
            kernel in ("", info.kernel)
            and alias in ("", info.alias)
            and cu_name in ("", info.name)
            and bank in (None, self.bank)
        )

    def share(self, pool_id: int) -> tuple[int, int]:
        """What is taken, and of how much: of the pool's slice, or with pool 0 of the whole CU."""
        if not pool_id:
            return self.used, FULL_LOAD
        part = self.slices.get(pool_id)
        return (part.drawn, part.size) if part else (0, 0)

    def room(self, pool_id: int) -> int:
        taken, size = self.share(pool_id)
        return size - taken

    def fits(self, want: Want) -> bool:
        if want.load > (self.room(want.pool_id) if want.pool_id else FULL_LOAD - self.used):
            return False
        if want.for_pool:
            return want.for_pool in self.slices or len(self.slices) < XRM_MAX_KERNEL_RESERVES
        return len(self.channels) < XRM_MAX_KERNEL_CHANNELS

    def use(self, load: int) -> None:
        self.used += load
        self.unit.reserve(self.used / FULL_LOAD)
        if watcher := self.device.watcher:
            watcher()

    def draw(self, load: int, pool_id: int) -> None:
        if part := self.slices.get(pool_id):
            part.drawn += load
        self.use(0 if part else load)

    def drop_slice(self, pool_id: int) -> None:
        """Channels that drew on it live on, as ordinary ones."""
        part = self.slices.pop(pool_id)
        self.use(part.drawn - part.size)


class Device:
    def __init__(self, hardware: FpgaDevice) -> None:
        self.hardware = hardware
        self.id = hardware.index
        self.enabled = True
        self.usable = hardware.usable
        self.file = ""
        """The name under which its xclbin was loaded."""
        self.cus: list[Cu] = []
        """Empty unless XRM has loaded it."""
        self.owner: Client | None = None
        """The client that has it exclusively."""
        self.channel_counts: dict[Client, int] = {}
        self.watcher: Callable[[], None] | None = None
        """Called when its loads or its owner may have changed, even in a call that then fails."""
        self._matching: dict[tuple[str, str, str, int | None], list[Cu]] = {}

    @property
    def is_busy(self) -> bool:
        return any(cu.used for cu in self.cus)

    @property
    def is_locked(self) -> bool:
        """Whether something other than XRM relies on its image."""
        return bool(self.hardware.holders - {self})

    def has_image(self, uuid: bytes) -> bool:
        """Whether the hardware has it, whoever put it there."""
        return self.hardware.image is not None and self.hardware.image.uuid == uuid

    def is_open_to(self, client: Client) -> bool:
        return bool(self.cus) and self.owner in (None, client) and not self.usable.is_down

    def admits(self, client: Client, want: Want) -> bool:
        if want.exclusive and any(other is not client for other in self.channel_counts):
            return False
        return self.is_open_to(client)

    def adopt(self, file: str) -> None:
        """Take charge of the image that the hardware has."""
        image = self.hardware.image
        assert image
        self.file, self._matching = file, {}
        self.cus = [Cu(self, id, unit, image) for id, unit in enumerate(self.hardware.cus)]
        self.hardware.holders.add(self)

    def unload(self) -> None:
        if self.cus:
            self.file, self.cus, self._matching = "", [], {}
            self.hardware.holders.remove(self)
            self.hardware.unload()

    def matching(self, want: Want) -> list[Cu]:
        key = want.kernel, want.alias, want.cu_name, want.bank
        cus = self._matching.get(key)
        if cus is None:
            cus = self._matching[key] = [cu for cu in self.cus if cu.matches(*key)]
        return cus

    def candidates(self, want: Want) -> list[Cu]:
        """The CUs that match and have room, by id."""
        return [cu for cu in self.matching(want) if cu.fits(want)]


class Channel:
    """A client's share of a CU. Creating one takes it."""

    __slots__ = ("_previous_owner", "client", "cu", "id", "service_id", "want")

    def __init__(self, client: Client, cu: Cu, want: Want) -> None:
        self.client = client
        self.cu = cu
        self.want = want
        self.id = heappop(cu.freed_ids) if cu.freed_ids else len(cu.channels)
        self.service_id = 0
        """Given once the whole call has succeeded."""
        device = cu.device
        self._previous_owner = device.owner
        if want.exclusive:
            device.owner = client
        device.channel_counts[client] = device.channel_counts.get(client, 0) + 1
        client.channels[self] = None
        cu.channels[self.id] = self
        cu.draw(want.load, want.pool_id)

    def close(self) -> None:
        client, cu, device = self.client, self.cu, self.cu.device
        del client.channels[self], cu.channels[self.id]
        heappush(cu.freed_ids, self.id)
        device.channel_counts[client] -= 1
        if not device.channel_counts[client]:
            del device.channel_counts[client]
            device.owner = None  # an exclusive device has no other client's channels
        cu.draw(-self.want.load, self.want.pool_id)

    def undo(self) -> None:
        """Unlike closing, this also ends an exclusivity that began with the channel."""
        self.close()
        device = self.cu.device
        device.owner = self._previous_owner
        if device.watcher:
            device.watcher()


class Reservation:
    """A part of a pool's slice of a CU. Creating one takes it."""

    def __init__(self, client: Client, cu: Cu, want: Want) -> None:
        self.cu = cu
        self.want = want
        cu.slices.setdefault(want.for_pool, Slice()).size += want.load
        cu.use(want.load)

    def undo(self) -> None:
        cu, want = self.cu, self.want
        cu.use(-want.load)
        cu.slices[want.for_pool].size -= want.load
        if not cu.slices[want.for_pool].size:
            del cu.slices[want.for_pool]
