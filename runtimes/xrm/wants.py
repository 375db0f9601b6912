"""What a client asks for, whichever struct it came in."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from cyclebed.runtimes.xrm.constants import XRM_MAX_CU_LOAD_GRANULARITY_1000000

FULL_LOAD = XRM_MAX_CU_LOAD_GRANULARITY_1000000


class Policy(IntEnum):
    DEFAULT = 0
    CU_MOST_USED = 1
    CU_LEAST_USED = 2
    DEVICE_MOST_USED = 3
    DEVICE_LEAST_USED = 4


@dataclass(frozen=True, slots=True)
class Want:
    """A share of one CU. A name that is empty matches any."""

    kernel: str = ""
    alias: str = ""
    cu_name: str = ""
    load: int = FULL_LOAD
    """In millionths of the CU."""
    device: int | None = None
    virtual_device: int | None = None
    """In a list, wants with one number share a device, and those with another get another."""
    bank: int | None = None
    exclusive: bool = False
    pool_id: int = 0
    """The pool to draw on."""
    for_pool: int = 0
    """The pool to reserve the share for, in place of opening a channel."""
    policy: Policy = Policy.DEFAULT
    """Lists ignore it."""
    request_load: int = 0
    """The load as the caller wrote it, which is how XRM gives it back."""
    unknown_constraint: int = 0
    """A type of device constraint that XRM lacks. A list fails only on reaching it."""

    @property
    def names(self) -> str:
        return " and ".join(repr(name) for name in (self.kernel, self.alias, self.cu_name) if name)

    def __str__(self) -> str:
        bank = "" if self.bank is None else f" on bank {self.bank}"
        device = "" if self.device is None else f" on device {self.device}"
        pool = f" from pool {self.pool_id}" if self.pool_id else ""
        alone = " with the device to itself" if self.exclusive else ""
        return f"{100 * self.load / FULL_LOAD:g}% of {self.names}{bank}{device}{pool}{alone}"


@dataclass(frozen=True, slots=True)
class PoolWant:
    """Whole devices by id, whole devices by their xclbin, and copies of a list."""

    device_ids: Sequence[int] = ()
    uuid: bytes = b""
    xclbins: int = 0
    wants: Sequence[Want] = ()
    copies: int = 0


def in_words(wants: Sequence[Want]) -> str:
    return ", ".join(map(str, wants))
