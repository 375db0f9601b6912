"""API functions that make buffers and move their bytes (xrt_bo.h)."""

from cyclebed.runtimes.api import Buffer, Refusal
from cyclebed.runtimes.xrt.constants import XRT_BO_FLAGS_CACHEABLE, Errno, xclBOSyncDirection
from cyclebed.runtimes.xrt.handles import BufferObject, Device, check_usable
from cyclebed.runtimes.xrt.library import API, Library, host_bytes, invalid, library
from cyclebed.sim.threads import Waiter, current_thread

_NO_ADDRESS = 2**64 - 1


@API.function(library, on_failure=None)
def xrtBOAlloc(
    xrt: Library, dhdl: Device | None, size: int, flags: int, grp: int
) -> BufferObject | None:
    """Make a buffer of zeros, on the host and in the memory bank `grp`."""
    return _allocate(xrt, dhdl, size, flags, grp, None)


@API.function(library, on_failure=None)
def xrtBOAllocUserPtr(
    xrt: Library, dhdl: Device | None, userptr: Buffer, size: int, flags: int, grp: int
) -> BufferObject | None:
    """Make a buffer whose host side is the caller's own memory."""
    own = host_bytes(userptr, "userptr", size, writable=True)
    return _allocate(xrt, dhdl, size, flags, grp, own)


@API.function(library)
def xrtBOFree(xrt: Library, bhdl: BufferObject | None) -> int:
    """Give a buffer's room back."""
    xrt.free(xrt.live(bhdl, "bhdl"))
    return 0


@API.function(library, on_failure=0)
def xrtBOSize(xrt: Library, bhdl: BufferObject | None) -> int:
    """Its size in bytes, or 0 for a bad handle."""
    return xrt.live(bhdl, "bhdl").size_bytes


@API.function(library, on_failure=_NO_ADDRESS)
def xrtBOAddress(xrt: Library, bhdl: BufferObject | None) -> int:
    """Its address on the device, or all ones for a bad handle."""
    return xrt.live(bhdl, "bhdl").address


@API.function(library, on_failure=None)
def xrtBOMap(xrt: Library, bhdl: BufferObject | None) -> memoryview | None:
    """The host side's bytes, writable in place at no cost in time."""
    return xrt.live(bhdl, "bhdl").on_host.expose()[:]


@API.function(library)
def xrtBOWrite(xrt: Library, bhdl: BufferObject | None, src: Buffer, size: int, seek: int) -> int:
    """Copy into the host side. The device sees nothing of it until xrtBOSync."""
    buffer = xrt.live(bhdl, "bhdl")
    buffer.check_range(seek, size)
    source = host_bytes(src, "src", size)
    _spend_copying(xrt, size)
    buffer.on_host.write(seek, source)
    return 0


@API.function(library)
def xrtBORead(xrt: Library, bhdl: BufferObject | None, dst: Buffer, size: int, skip: int) -> int:
    """Copy out of the host side."""
    buffer = xrt.live(bhdl, "bhdl")
    buffer.check_range(skip, size)
    target = host_bytes(dst, "dst", size, writable=True)
    _spend_copying(xrt, size)
    if size:
        target[:] = buffer.on_host.read(skip, size)
    return 0


@API.function(library)
def xrtBOSync(
    xrt: Library, bhdl: BufferObject | None, dir: xclBOSyncDirection, size: int, offset: int
) -> int:
    """Copy from one side to the other over PCIe. The bytes change when the copy ends."""
    buffer = xrt.live(bhdl, "bhdl")
    buffer.check_range(offset, size)
    match dir:
        case xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE:
            queue, source, target = buffer.fpga.to_card, buffer.on_host, buffer.on_card
        case xclBOSyncDirection.XCL_BO_SYNC_BO_FROM_DEVICE:
            queue, source, target = buffer.fpga.from_card, buffer.on_card, buffer.on_host
        case _:
            raise invalid(f"dir is {dir}, which is not an xclBOSyncDirection.")
    check_usable(fpga := buffer.fpga)
    waiter, outages = Waiter(current_thread()), fpga.outages
    fpga.on_loss[waiter.wake] = None
    queue.move(size, [buffer.bank], waiter.wake)
    waiter.wait("its copy")
    fpga.on_loss.pop(waiter.wake, None)
    if fpga.outages != outages:
        raise Refusal(Errno.EIO, f"Device {fpga.index} went down during the copy.")
    source.copy_to(offset, target, offset, size)
    return 0


def _allocate(
    xrt: Library, dhdl: Device | None, size: int, flags: int, grp: int, own: memoryview | None
) -> BufferObject:
    device = xrt.live(dhdl, "dhdl")
    if size < 1:
        raise invalid(f"size is {size}, but must be at least 1.")
    if flags & ~XRT_BO_FLAGS_CACHEABLE:
        raise Refusal(
            Errno.EOPNOTSUPP,
            f"flags is {flags:#x}, but only XRT_BO_FLAGS_NONE and XRT_BO_FLAGS_CACHEABLE are "
            "simulated. The memory bank goes in grp.",
        )
    return xrt.keep(BufferObject(device, grp, size, xrt.machine.cpu.memory, own))


def _spend_copying(xrt: Library, size_bytes: int) -> None:
    cpu = xrt.machine.cpu
    cpu.work(current_thread(), round(size_bytes * cpu.copy_ps_per_byte))
