"""Pools: load that is set aside, for any client to draw channels from."""

from dataclasses import dataclass, field, replace

from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.xrm.allocator import Allocator, count_successes, undo
from cyclebed.runtimes.xrm.records import Client, Cu, Device, Reservation
from cyclebed.runtimes.xrm.status import failed, invalid
from cyclebed.runtimes.xrm.wants import PoolWant, Want


@dataclass
class Pool:
    id: int
    client: Client
    reservations: list[Reservation] = field(default_factory=list)
    xclbin_devices: list[int] = field(default_factory=list)
    list_devices: list[list[int]] = field(default_factory=list)
    """For each copy of the list, the device of each entry."""

    @property
    def cus(self) -> list[Cu]:
        return sorted({each.cu for each in self.reservations}, key=lambda cu: (cu.device.id, cu.id))


class Pools:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._pools: dict[int, Pool] = {}
        self._last_id = 0

    def reserve(self, client: Client, wanted: PoolWant) -> Pool:
        pool = self._gather(client, wanted)
        self._pools[pool.id] = pool
        return pool

    def count(self, client: Client, wanted: PoolWant) -> int:
        """How many such pools could be reserved."""
        return count_successes(lambda: self._gather(client, wanted).reservations)

    def cus(self, pool_id: int) -> list[Cu]:
        pool = self._known(pool_id)
        return pool.cus if pool else []

    def relinquish(self, pool_id: int) -> None:
        if pool := self._known(pool_id):
            if any(cu.slices[pool_id].drawn for cu in pool.cus):
                raise failed(f"Pool {pool_id} still has channels drawn from it.")
            self._dissolve(pool)

    def recycle(self, client: Client) -> None:
        for pool in [pool for pool in self._pools.values() if pool.client is client]:
            self._dissolve(pool)

    def _known(self, pool_id: int) -> Pool | None:
        if not pool_id:
            raise invalid("poolId is 0, which no reserved pool has.")
        return self._pools.get(pool_id)

    def _dissolve(self, pool: Pool) -> None:
        del self._pools[pool.id]
        for cu in pool.cus:
            cu.drop_slice(pool.id)

    def _gather(self, client: Client, wanted: PoolWant) -> Pool:
        pool = Pool(self._last_id + 1, client)
        wants = [replace(w, exclusive=False, pool_id=0, for_pool=pool.id) for w in wanted.wants]
        try:
            for device_id in wanted.device_ids:
                self._take_whole(pool, self._allocator.device(device_id))
            for _ in range(wanted.xclbins):
                device = self._idle_device(wanted.uuid)
                self._take_whole(pool, device)
                pool.xclbin_devices.append(device.id)
            for _ in range(wanted.copies):
                copy = self._allocator.place(client, wants, Reservation)
                pool.reservations += copy
                pool.list_devices.append([each.cu.device.id for each in copy])
        except Refusal as refusal:
            undo(pool.reservations)
            raise failed(refusal.reason) from None
        self._last_id = pool.id
        return pool

    def _idle_device(self, uuid: bytes) -> Device:
        for device in self._allocator.devices:
            is_idle = not (device.is_busy or device.usable.is_down)
            if device.cus and device.has_image(uuid) and is_idle:
                return device
        raise failed(f"Too few idle devices have the xclbin {uuid.hex()}.")

    def _take_whole(self, pool: Pool, device: Device) -> None:
        if device.usable.is_down:
            raise failed(f"Device {device.id} is down.")
        if not device.cus or device.is_busy:
            raise failed(f"Device {device.id} is {'busy' if device.cus else 'not loaded'}.")
        whole = Want(for_pool=pool.id)
        pool.reservations += [Reservation(pool.client, cu, whole) for cu in device.cus]
