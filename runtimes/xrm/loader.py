"""Putting xclbins on devices and taking them off, also on demand for an allocation."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cyclebed.devices.fpga.images import read_xclbin
from cyclebed.devices.fpga.xclbin import Xclbin
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.xrm import search
from cyclebed.runtimes.xrm.allocator import Allocator
from cyclebed.runtimes.xrm.constants import XRM_MAX_LIST_CU_NUM, Status
from cyclebed.runtimes.xrm.records import Channel, Client, Cu, Device
from cyclebed.runtimes.xrm.status import failed, no_kernel
from cyclebed.runtimes.xrm.wants import Want
from cyclebed.sim.errors import InputError

ANY_DEVICE = -1

_WHOLE_CU = Want(request_load=100)


class Loader:
    """`stall_until` is told when each device that is loaded will be ready."""

    def __init__(self, allocator: Allocator, stall_until: Callable[[int], None]) -> None:
        self._allocator = allocator
        self._stall_until = stall_until
        self._free_ps = 0  # it loads one device at a time
        self._read = lru_cache(lambda path, version: read_xclbin(path))

    def load(self, device_id: int, file: str, *, instantly: bool = False) -> Device:
        try:
            image = self._image(file)
            device = self._any(image) if device_id == ANY_DEVICE else self._named(device_id, image)
            device.hardware.check(image)
        except InputError as error:
            raise failed(str(error)) from None
        if device_id == ANY_DEVICE or not device.cus:
            if not device.has_image(image.uuid):
                device.hardware.load(image, instantly=instantly, not_before=self._free_ps)
                self._free_ps = device.hardware.ready_ps
            device.adopt(file)
            if not instantly:
                self._stall_until(device.hardware.ready_ps)
        return device

    def unload(self, device: Device) -> None:
        if device.is_busy:
            raise Refusal(
                Status.XRM_ERROR_DEVICE_IS_BUSY,
                f"Device {device.id} has CUs that are allocated or reserved.",
            )
        if device.is_locked:
            raise Refusal(Status.XRM_ERROR_DEVICE_IS_LOCKED, _locked(device))
        device.unload()

    def allocate(self, client: Client, want: Want, file: str) -> Channel:
        """From a device as it is, or else from one that is loaded for the purpose."""
        cu = search.first_fit(self._allocator.admitting(client, want), want)
        return self._open(client, cu or self._fresh_cu(want, file), want, file)

    def allocate_least_used(self, client: Client, want: Want, file: str) -> Channel:
        """From devices loaded under this name. Another is loaded before any CU is shared."""

        def devices() -> list[Device]:
            return [each for each in self._allocator.admitting(client, want) if each.file == file]

        cu = search.first_idle(devices(), want)
        if cu is None:
            with suppress(Refusal):
                cu = self._fresh_cu(want, file)
        return self._open(client, cu or search.least_used(devices(), want), want, file)

    def allocate_all(self, client: Client, file: str) -> list[Channel]:
        cus = self.load(ANY_DEVICE, file).cus[:XRM_MAX_LIST_CU_NUM]
        return self._allocator.grant([Channel(client, cu, _WHOLE_CU) for cu in cus])

    def _fresh_cu(self, want: Want, file: str) -> Cu | None:
        return search.first_fit([self.load(ANY_DEVICE, file)], want)

    def _open(self, client: Client, cu: Cu | None, want: Want, file: str) -> Channel:
        if cu is None:
            raise no_kernel(f"No device that has or could load {file} can give {want}.")
        return self._allocator.grant([Channel(client, cu, want)])[0]

    def _image(self, file: str) -> Xclbin:
        path = Path(file)
        try:
            stat = path.stat()
        except (OSError, ValueError):  # the reader words the error, or has the image built in
            return self._read(path, None)
        return self._read(path, (path.absolute(), stat.st_mtime_ns, stat.st_size))

    def _any(self, image: Xclbin) -> Device:
        devices = [
            device
            for device in self._allocator.devices
            if device.enabled and not device.usable.is_down
        ]
        for device in devices:
            if not device.cus and (not device.is_locked or device.has_image(image.uuid)):
                return device
        for device in devices:
            if not device.is_busy and not device.is_locked:
                return device
        raise failed("No device can be loaded: each is disabled, down, busy or held through XRT.")

    def _named(self, device_id: int, image: Xclbin) -> Device:
        try:
            device = self._allocator.device(device_id)
        except Refusal as refusal:
            raise failed(refusal.reason) from None
        if not device.enabled:
            raise failed(f"Device {device_id} is disabled.")
        if device.usable.is_down:
            raise failed(f"Device {device_id} is down.")
        if not device.has_image(image.uuid):
            if device.cus:
                raise failed(f"Device {device_id} has {device.file} loaded. Unload it first.")
            if device.is_locked:
                raise failed(_locked(device))
        return device


def _locked(device: Device) -> str:
    return f"Device {device.id} has kernels or buffers open through XRT."
