"""API functions that open devices and load xclbins (xrt_device.h)."""

from pathlib import Path

from cyclebed.devices.fpga.images import read_xclbin
from cyclebed.devices.fpga.machine import FpgaMachine
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.xrt.constants import Errno
from cyclebed.runtimes.xrt.handles import Device
from cyclebed.runtimes.xrt.library import API, Library, given, invalid, library
from cyclebed.sim.errors import InputError
from cyclebed.sim.ref import Ref


@API.function(library, on_failure=None)
def xrtDeviceOpen(xrt: Library, index: int) -> Device | None:
    """Open one of the machine's FPGAs. Any number of processes may."""
    machine = xrt.machine
    if not isinstance(machine, FpgaMachine):
        raise Refusal(Errno.ENODEV, f"The machine {machine.spec.name} has no FPGA.")
    if not 0 <= index < len(machine.devices):
        reason = f"There is no device {index}: this machine has 0 to {len(machine.devices) - 1}."
        raise Refusal(Errno.ENODEV, reason)
    return xrt.keep(Device(machine.devices[index]))


@API.function(library)
def xrtDeviceClose(xrt: Library, dhdl: Device | None) -> int:
    """Close the handle. The image stays loaded, and its kernels and buffers stay usable."""
    xrt.free(xrt.live(dhdl, "dhdl"))
    return 0


@API.function(library)
def xrtDeviceLoadXclbinFile(
    xrt: Library, dhdl: Device | None, xclbin_fnm: str | Path | None
) -> int:
    """Reconfigure the device, unless it has that uuid already."""
    device = xrt.live(dhdl, "dhdl")
    fpga = device.fpga
    try:
        image = read_xclbin(given(xclbin_fnm, "xclbin_fnm"))
    except InputError as error:
        is_missing = isinstance(error.__context__, FileNotFoundError)
        raise Refusal(Errno.ENOENT if is_missing else Errno.EINVAL, str(error)) from None
    try:
        fpga.check(image)
    except InputError as error:
        raise invalid(f"{xclbin_fnm}: {error}") from None

    device.wait_until_ready()
    if fpga.image is None or fpga.image.uuid != image.uuid:
        if fpga.holders:
            raise Refusal(
                Errno.EBUSY,
                f"Another xclbin is in use on {device.what}: kernels are open, buffers are "
                "allocated, runs are under way or XRM has loaded it.",
            )
        fpga.load(image)
        device.wait_until_ready()
    return 0


@API.function(library)
def xrtDeviceGetXclbinUUID(xrt: Library, dhdl: Device | None, out: Ref[bytes] | None) -> int:
    """The uuid of the loaded xclbin, or 16 zeros if there is none."""
    device, out = xrt.live(dhdl, "dhdl"), given(out, "out")
    device.wait_until_ready()
    out.value = device.fpga.image.uuid if device.fpga.image else bytes(16)
    return 0
