"""API functions that open kernels and run them (xrt_kernel.h)."""

from cyclebed.devices.fpga.compute_unit import ComputeUnit
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.xrt.constants import ERT_CMD_STATE_ABORT, Errno, ert_cmd_state
from cyclebed.runtimes.xrt.handles import Device, Kernel
from cyclebed.runtimes.xrt.library import API, Library, given, invalid, library
from cyclebed.runtimes.xrt.runs import Run
from cyclebed.sim.errors import suggest
from cyclebed.sim.units import MS


@API.function(library, on_failure=None)
def xrtPLKernelOpen(
    xrt: Library, deviceHandle: Device | None, xclbinId: bytes | None, name: str | None
) -> Kernel | None:
    """Open all CUs of "kernel", some as "kernel:{cu1,cu2}", or one by XRM's "kernel:cu1"."""
    return _open(xrt, deviceHandle, xclbinId, name, exclusive=False)


@API.function(library, on_failure=None)
def xrtPLKernelOpenExclusive(
    xrt: Library, deviceHandle: Device | None, xclbinId: bytes | None, name: str | None
) -> Kernel | None:
    """As xrtPLKernelOpen, but no other process can then open those CUs."""
    return _open(xrt, deviceHandle, xclbinId, name, exclusive=True)


@API.function(library)
def xrtKernelClose(xrt: Library, kernelHandle: Kernel | None) -> int:
    """Close a kernel. Its runs can still be waited for, but not started."""
    xrt.free(xrt.live(kernelHandle, "kernelHandle"))
    return 0


@API.function(library)
def xrtKernelArgGroupId(xrt: Library, kernelHandle: Kernel | None, argno: int) -> int:
    """The memory bank for an argument's buffer: the last that the kernel's first CU reaches."""
    kernel = xrt.live(kernelHandle, "kernelHandle")
    groups = kernel.groups(kernel.cus[0])
    if argno not in groups:
        raise invalid(
            f"Argument {argno} of {kernel.what} is not connected to memory. Those that are: "
            f"{', '.join(map(str, sorted(groups))) or 'none'}."
        )
    return groups[argno][-1]


@API.function(library, on_failure=None)
def xrtKernelRun(xrt: Library, kernelHandle: Kernel | None, *args: object) -> Run | None:
    """Open a run, set all its arguments and start it."""
    run = Run(xrt, xrt.live(kernelHandle, "kernelHandle"))
    for index, value in enumerate(args):
        run.set_argument(index, value)
    run.start()
    return xrt.keep(run)


@API.function(library, on_failure=None)
def xrtRunOpen(xrt: Library, kernelHandle: Kernel | None) -> Run | None:
    """Make a run that has no arguments yet. It can be started any number of times."""
    return xrt.keep(Run(xrt, xrt.live(kernelHandle, "kernelHandle")))


@API.function(library)
def xrtRunSetArg(xrt: Library, rhdl: Run | None, index: int, value: object) -> int:
    """Set an argument, a buffer or a scalar, for the starts that follow."""
    xrt.live(rhdl, "rhdl").set_argument(index, value)
    return 0


@API.function(library)
def xrtRunStart(xrt: Library, rhdl: Run | None) -> int:
    """Queue the run on the CU with the fewest jobs, of those that reach its buffers."""
    xrt.live(rhdl, "rhdl").start()
    return 0


@API.function(library, on_failure=ERT_CMD_STATE_ABORT)
def xrtRunWait(xrt: Library, rhdl: Run | None) -> ert_cmd_state:
    """Wait until the run has ended."""
    return xrt.live(rhdl, "rhdl").wait(None)


@API.function(library, on_failure=ERT_CMD_STATE_ABORT)
def xrtRunWaitFor(xrt: Library, rhdl: Run | None, timeout_ms: int) -> ert_cmd_state:
    """Wait at most that long, or without limit for 0. After a timeout the run goes on."""
    if timeout_ms < 0:
        raise invalid(f"timeout_ms is {timeout_ms}. For no limit, give 0.")
    return xrt.live(rhdl, "rhdl").wait(timeout_ms * MS or None)


@API.function(library, on_failure=ERT_CMD_STATE_ABORT)
def xrtRunState(xrt: Library, rhdl: Run | None) -> ert_cmd_state:
    """NEW until it is started, then RUNNING, then COMPLETED, or ERROR if its device fails."""
    return xrt.live(rhdl, "rhdl").state


@API.function(library)
def xrtRunClose(xrt: Library, rhdl: Run | None) -> int:
    """Close the handle. A run that has been started goes on to its end."""
    xrt.free(xrt.live(rhdl, "rhdl"))
    return 0


def _open(
    xrt: Library, handle: Device | None, uuid: bytes | None, name: str | None, *, exclusive: bool
) -> Kernel:
    device = xrt.live(handle, "deviceHandle")
    uuid, name = given(uuid, "xclbinId"), given(name, "name")
    if uuid != (loaded := device.loaded_image().uuid):
        raise invalid(f"xclbinId is {uuid.hex()}, but {device.what} has {loaded.hex()} loaded.")
    return xrt.keep(Kernel(xrt, device.fpga, _named(device.fpga.cus, name), exclusive=exclusive))


def _named(all_cus: list[ComputeUnit], name: str) -> list[ComputeUnit]:
    kernel, colon, listed = name.partition(":")
    cus = [cu for cu in all_cus if cu.info.kernel == kernel]
    if not cus:
        hint = suggest(kernel, (cu.info.kernel for cu in all_cus))
        raise Refusal(Errno.ENOENT, f"The xclbin has no kernel {kernel!r}.{hint}")
    if not colon:
        return cus
    wanted = [each.strip() for each in listed.removeprefix("{").removesuffix("}").split(",")]
    instances = [cu.info.instance for cu in cus]
    for instance in wanted:
        if instance not in instances:
            hint = suggest(instance, instances)
            raise Refusal(Errno.ENOENT, f"Kernel {kernel} has no CU {instance!r}.{hint}")
    return [cu for cu in cus if cu.info.instance in wanted]
