"""Choosing a kernel's CUs on a loaded device, and the banks that their ports reach."""

import re
from itertools import cycle
from typing import Literal

from cyclebed.devices.fpga.compute_unit import ComputeUnit, Traffic
from cyclebed.devices.fpga.device import FpgaDevice
from cyclebed.devices.fpga.ports import Port
from cyclebed.devices.fpga.xclbin import CuType
from cyclebed.sim.errors import InputError, suggest

Layout = Literal["xclbin", "spread", "shared"] | list[list[str | int]]
"""As built; each port on a bank of its own; all on one; or for each CU, its ports' banks."""


def runnable(device: FpgaDevice, kernel: str | None, most: int | None) -> list[ComputeUnit]:
    """The first CUs of a kernel, which need not be named if it is the only one."""
    cus = [cu for cu in device.cus if cu.info.type is not CuType.SOFT and not cu.info.free_running]
    kernels = list(dict.fromkeys(cu.info.kernel for cu in cus))
    if kernel is None and len(heads := {chain_of(cu)[0].info.kernel for cu in cus}) == 1:
        kernel = heads.pop()
    if kernel is None and len(kernels) != 1:
        raise InputError(f"Name the kernel. Those that can be started are: {', '.join(kernels)}.")
    if kernel is not None and kernel not in kernels:
        raise InputError(f"The xclbin has no kernel {kernel!r} to start.{suggest(kernel, kernels)}")
    cus = [cu for cu in cus if kernel in (None, cu.info.kernel)]
    cus = list({cu.dataflow or cu: cu for cu in cus}.values())  # joined ones work on one job
    if most and most > len(cus):
        raise InputError(f"cus = {most}, but the xclbin has {len(cus)} of that kernel.")
    return cus[:most]


def chain_of(cu: ComputeUnit) -> list[ComputeUnit]:
    """The CUs that must be started with it, itself included, since streams join them."""
    return [each for each in cu.joined if not each.info.free_running]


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
        chosen = [[_indices(device, bank) for bank in banks] for banks in layout]
    elif layout == "xclbin" or not any(built):
        chosen = [[banks for banks, _ in ports] for ports in built]
    else:
        kind = image.banks[next(banks[0] for ports in built for banks, _ in ports)].kind
        alike = [
            i
            for i, bank in enumerate(image.banks)
            if bank.kind == kind and device.has_bank(image, i)
        ]
        turns = cycle(alike[:1] if layout == "shared" else alike)
        chosen = [[(next(turns),) for _ in ports] for ports in built]
    return [
        [
            Traffic(tuple(filter(None, map(device.bank, banks))), 1 / len(ports), port, number)
            for (number, banks), port in zip(
                enumerate(ports), cycle([x for _, x in own] or [Port()])
            )
        ]
        for ports, own in zip(chosen, built, strict=True)
    ]


def _ports(device: FpgaDevice, cu: ComputeUnit) -> list[tuple[tuple[int, ...], Port]]:
    """The banks and settings of each."""
    assert device.image
    reached: dict[int, set[int]] = {}
    for argument, bank in cu.info.connections:
        if device.has_bank(device.image, bank):
            reached.setdefault(argument, set()).add(bank)
    ports: dict[object, tuple[tuple[int, ...], Port]] = {}
    for argument, banks in reached.items():
        name = cu.info.bundle_of(argument)
        earlier = ports[name][0] if name in ports else ()
        ports[name] = tuple(sorted({*earlier, *banks})), cu.info.port_of(argument)
    return list(ports.values())


def _indices(device: FpgaDevice, banks: str | int) -> tuple[int, ...]:
    """Of one bank, or of a range such as HBM[0:3]."""
    if not (span := re.fullmatch(r"(.+)\[(\d{1,3}):(\d{1,3})\]", str(banks))):
        return (_index(device, banks),)
    first, last = sorted(map(int, span.groups()[1:]))
    return tuple(_index(device, f"{span[1]}[{number}]") for number in range(first, last + 1))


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
