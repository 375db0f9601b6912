"""What an xclbin says of the design in it: compute units, memories and their connections."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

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
    port_bytes: Mapping[int, int] = field(default_factory=dict)
    """The width of each memory argument's port, where the file gives it."""
    free_running: bool = False
    """It has no control interface, and so cannot be started."""

    @property
    def name(self) -> str:
        return f"{self.kernel}:{self.instance}" if self.instance else self.kernel


@dataclass(frozen=True, slots=True)
class Xclbin:
    uuid: bytes
    banks: tuple[Bank, ...]
    cus: tuple[Cu, ...]
    """In the order of their ids."""
    clock_hz: float | None = None
    """Of ordinary kernels, where the file gives it."""
    platform: str = ""
