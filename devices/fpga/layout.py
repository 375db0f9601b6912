"""Choosing a kernel's CUs on a loaded device, and the banks that their ports reach."""

from itertools import cycle
from typing import Literal

from cyclebed.devices.fpga.compute_unit import ComputeUnit, Traffic
from cyclebed.devices.fpga.device import FpgaDevice
from cyclebed.devices.fpga.xclbin import CuType
from cyclebed.sim.errors import InputError, suggest

Layout = Literal["xclbin", "spread", "shared"] | list[list[str | int]]
"""As built; each port on a bank of its own; all on one; or for each CU, its ports' banks."""


def runnable(device: FpgaDevice, kernel: str | None, most: int | None) -> list[ComputeUnit]:
    """The first CUs of a kernel, which need not be named if it is the only one."""
    cus = [cu for cu in device.cus if cu.info.type is not CuType.SOFT and not cu.info.free_running]
    kernels = list(dict.fromkeys(cu.info.kernel for cu in cus))
    if kernel is None and len(kernels) != 1:
        raise InputError(f"Name the kernel. Those that can be started are: {', '.join(kernels)}.")
    if kernel is not None and kernel not in kernels:
        raise InputError(f"The xclbin has no kernel {kernel!r} to start.{suggest(kernel, kernels)}")
    cus = [cu for cu in cus if kernel in (None, cu.info.kernel)]
    if most and most > len(cus):
        raise InputError(f"cus = {most}, but the xclbin has {len(cus)} of that kernel.")
    return cus[:most]


def banks_of(device: FpgaDevice, cus: list[ComputeUnit], layout: Layout) -> list[list[Traffic]]:
    """For each CU, its traffic for one byte, which is spread evenly over its ports."""
    assert device.image
    image = device.image
    built = [_ports(device, cu) for cu in cus]
    chosen: list[list[tuple[int, ...]]]
    if isinstance(layout, list):
        if len(layout) != len(cus):
            raise InputError(
                f"banks has {len(layout)} entries, for {len(cus)} CUs. Give one for each."
            )
        chosen = [[(_index(device, bank),) for bank in banks] for banks in layout]
    elif layout == "xclbin" or not any(built):
        chosen = [list(ports) for ports in built]
    else:
        kind = image.banks[next(port[0] for ports in built for port in ports)].kind
        alike = [
            i
            for i, bank in enumerate(image.banks)
            if bank.kind == kind and device.has_bank(image, i)
        ]
        turns = cycle(alike[:1] if layout == "shared" else alike)
        chosen = [[(next(turns),) for _ in ports] for ports in built]
    return [
        [
            traffic
            for port, width in zip(ports, cycle(list(widths.values()) or [None]))
            for traffic in _through(device, cu, port, width, 1 / len(ports))
        ]
        for cu, ports, widths in zip(cus, chosen, built, strict=True)
    ]


def _ports(device: FpgaDevice, cu: ComputeUnit) -> dict[tuple[int, ...], int | None]:
    """The banks of each port, with its width. Arguments on the same banks share a port."""
    assert device.image
    reached: dict[int, set[int]] = {}
    for argument, bank in cu.info.connections:
        if device.has_bank(device.image, bank):
            reached.setdefault(argument, set()).add(bank)
    return {tuple(sorted(banks)): cu.info.port_bytes.get(arg) for arg, banks in reached.items()}


def _through(
    device: FpgaDevice, cu: ComputeUnit, port: tuple[int, ...], width: int | None, size_bytes: float
) -> list[Traffic]:
    banks = [bank for index in port if (bank := device.bank(index))]
    each_width = width if len(banks) == 1 else cu.width_across(banks, width)
    return [Traffic(bank, size_bytes / len(banks), each_width) for bank in banks]


def _index(device: FpgaDevice, bank: str | int) -> int:
    assert device.image
    image = device.image
    present = {each.tag: i for i, each in enumerate(image.banks) if device.has_bank(image, i)}
    if bank in present.values():
        return int(bank)
    if bank not in present:
        raise InputError(
            f"The xclbin lists no bank {bank!r} that this device has.{suggest(str(bank), present)}"
        )
    return present[str(bank)]
