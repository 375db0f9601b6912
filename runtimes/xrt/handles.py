"""Open devices, buffers and kernels. The last two keep their device's image from being replaced."""

from cyclebed.devices.capacity import Capacity, OutOfMemory
from cyclebed.devices.fpga.compute_unit import ComputeUnit
from cyclebed.devices.fpga.device import FpgaDevice
from cyclebed.devices.fpga.memory import MemoryBank
from cyclebed.devices.fpga.xclbin import Xclbin
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.handles import Handle
from cyclebed.runtimes.xrt.constants import Errno
from cyclebed.runtimes.xrt.library import Library, invalid
from cyclebed.sim.storage import Storage
from cyclebed.sim.threads import current_thread

_PAGE_BYTES = 4096


def check_usable(fpga: FpgaDevice) -> None:
    if fpga.usable.is_down:
        state = "down" if fpga.health.is_down else "being reconfigured after a fault"
        raise Refusal(Errno.EIO, f"Device {fpga.index} is {state}.")


class Device(Handle):
    def __init__(self, fpga: FpgaDevice) -> None:
        self.what = f"device {fpga.index}"
        self.fpga = fpga

    def wait_until_ready(self) -> None:
        thread = current_thread()
        while thread.clock.now < self.fpga.ready_ps:
            thread.sleep_until(self.fpga.ready_ps, f"{self.what} to be reconfigured")
        if self.fpga.health.is_down:
            check_usable(self.fpga)

    def loaded_image(self) -> Xclbin:
        """Waits for a reconfiguration that is under way, whoever began it."""
        self.wait_until_ready()
        if self.fpga.image is None:
            raise invalid(f"No xclbin is loaded on {self.what}.")
        return self.fpga.image


class BufferObject(Handle):
    """Two copies of some bytes: the host's, which may be the caller's own, and the card's."""

    def __init__(
        self,
        device: Device,
        group: int,
        size_bytes: int,
        host_memory: Capacity,
        user_bytes: memoryview | None = None,
    ) -> None:
        image = device.loaded_image()
        self.fpga = device.fpga
        self.group = group
        self.bank = _bank(device.fpga, image, group)
        self.what = f"a buffer in {self.bank.tag}"
        self.size_bytes = size_bytes
        self.on_host = Storage(size_bytes, user_bytes)
        self._on_card, self._outages = Storage(size_bytes), self.fpga.outages
        self._base_address = image.banks[group].base_address
        self._offset: int | None = None
        self._rooms = [self.bank.capacity, *([host_memory] if user_bytes is None else [])]
        try:
            for room in self._rooms:
                room.check(size_bytes, "The buffer")
        except OutOfMemory as error:
            raise Refusal(Errno.ENOMEM, str(error)) from None
        for room in self._rooms:
            room.take(size_bytes, "The buffer")
        self.fpga.holders.add(self)
        self.fpga.on_buffers()

    @property
    def on_card(self) -> Storage:
        """An outage of the device wipes it."""
        if self._outages != self.fpga.outages:
            self._on_card, self._outages = Storage(self.size_bytes), self.fpga.outages
        return self._on_card

    @property
    def address(self) -> int:
        """The first gap in its bank, sought only when asked for, as few programs do."""
        if self._offset is None:
            taken = sorted(
                (other._offset, other.size_bytes)
                for other in self.fpga.holders
                if isinstance(other, BufferObject)
                and other.bank is self.bank
                and other._offset is not None
            )
            self._offset = 0
            for start, size_bytes in taken:
                if self._offset + self.size_bytes > start:
                    self._offset = start + size_bytes + -size_bytes % _PAGE_BYTES
        return self._base_address + self._offset

    def check_range(self, offset: int, size_bytes: int) -> None:
        if min(offset, size_bytes) < 0 or offset + size_bytes > self.size_bytes:
            raise invalid(
                f"{size_bytes} bytes at offset {offset} do not lie within the buffer, which has "
                f"{self.size_bytes}."
            )

    def release(self) -> None:
        for room in self._rooms:
            room.give_back(self.size_bytes)
        self.fpga.holders.remove(self)
        self.fpga.on_buffers()


class Kernel(Handle):
    """Some compute units of one kernel. Those opened exclusively are closed to other processes."""

    def __init__(
        self, owner: Library, fpga: FpgaDevice, cus: list[ComputeUnit], *, exclusive: bool
    ) -> None:
        assert fpga.image
        self.name = cus[0].info.kernel
        self.what = f"kernel {self.name}"
        self.fpga = fpga
        self.banks = fpga.image.banks
        self.cus = cus
        self._owner = owner
        self._exclusive = exclusive
        rivals = [each for each in fpga.holders if isinstance(each, Kernel) and self._clashes(each)]
        for cu in cus:
            if any(cu in rival.cus for rival in rivals):
                how = "already, so it cannot be had exclusively" if exclusive else "exclusively"
                raise Refusal(Errno.EBUSY, f"{cu.info.name} is open {how}.")
        fpga.holders.add(self)

    def groups(self, cu: ComputeUnit) -> dict[int, list[int]]:
        """The banks that each memory argument of a CU reaches. Streams are not memory."""
        groups: dict[int, list[int]] = {}
        for argument, group in cu.info.connections:
            if self.banks[group].kind:
                groups.setdefault(argument, []).append(group)
        return groups

    def release(self) -> None:
        self.fpga.holders.remove(self)

    def _clashes(self, other: "Kernel") -> bool:
        if self._exclusive and other._exclusive:
            return self._owner is not other._owner
        return self._exclusive or other._exclusive


def _bank(fpga: FpgaDevice, image: Xclbin, group: int) -> MemoryBank:
    if 0 <= group < len(image.banks) and image.banks[group].used and (bank := fpga.bank(group)):
        return bank
    usable = [f"{i} ({each.tag})" for i, each in enumerate(image.banks) if each.used and each.kind]
    raise invalid(
        f"grp is {group}, but the memory banks that the xclbin uses are: "
        f"{', '.join(usable) or 'none'}. xrtKernelArgGroupId gives an argument's."
    )
