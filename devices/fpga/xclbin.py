"""What an xclbin says of the design in it: compute units, memories and their connections."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple

from cyclebed.devices.fpga.ports import Port

MAX_CUS = 144

_DRAM_TYPES, _HBM_TYPE, _SRAM_TYPES = (0, 1, 2), 6, (7, 8)

BankKind = Literal["ddr", "hbm", "sram"]


class CuType(IntEnum):
    HARDWARE = 1
    SOFT = 2
    PS = 3


@dataclass(frozen=True, slots=True)
class Bank:
    """An entry of the memory topology. Streams and host memory are listed there too."""

    tag: str
    type: int
    size_kb: int
    base_address: int = 0
    used: bool = True

    @property
    def kind(self) -> BankKind | None:
        """None unless it is memory on the card. Files mislabel types, so the tag counts too."""
        tag = self.tag.upper()
        if tag.startswith("PLRAM") or self.type in _SRAM_TYPES:
            return "sram"
        if tag.startswith("HBM") or self.type == _HBM_TYPE:
            return "hbm"
        return "ddr" if self.type in _DRAM_TYPES and not tag.startswith("HOST") else None


@dataclass(frozen=True, slots=True)
class Cu:
    """A compute unit, as its xclbin describes it."""

    kernel: str
    instance: str = ""
    """Empty for a soft kernel."""
    type: CuType = CuType.HARDWARE
    alias: str = ""
    max_capacity: int = 0
    plugin: str = ""
    base_address: int = 0
    connections: tuple[tuple[int, int], ...] = ()
    """(argument, index into the banks), in the file's order."""
    bundles: Mapping[int, str] = field(default_factory=dict)
    """The name of each argument's port, where the file gives it. Arguments may share one."""
    ports: Mapping[str, Port] = field(default_factory=dict)
    free_running: bool = False
    """It has no control interface, and so cannot be started."""

    def bundle_of(self, argument: int) -> Hashable:
        """Which port it is on. Unless the file says, arguments on the same banks share one."""
        reached = (bank for each, bank in self.connections if each == argument)
        return self.bundles.get(argument) or frozenset(reached)

    def port_of(self, argument: int) -> Port:
        return self.ports.get(self.bundles.get(argument, "")) or Port()

    @property
    def name(self) -> str:
        return f"{self.kernel}:{self.instance}" if self.instance else self.kernel


class Stream(NamedTuple):
    """From one CU to another, each by its index and its argument, if the file gives that."""

    producer: tuple[int, int | None]
    consumer: tuple[int, int | None]
    width_bytes: int
    depth: int | None = None


@dataclass(frozen=True, slots=True)
class Xclbin:
    uuid: bytes
    banks: tuple[Bank, ...]
    cus: tuple[Cu, ...]
    """In the order of their ids."""
    clock_hz: float | None = None
    """Of ordinary kernels, where the file gives it."""
    platform: str = ""
    streams: tuple[Stream, ...] = ()

    def number_of(self, index: int) -> int:
        """Of a bank among those of its kind: that in a tag like HBM[12], or else its place."""
        bank = self.banks[index]
        tagged = re.search(r"\[(\d{1,3})\]", bank.tag)
        return int(tagged[1]) if tagged else sum(x.kind == bank.kind for x in self.banks[:index])
