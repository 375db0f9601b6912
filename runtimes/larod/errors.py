"""How a larod call fails."""

import errno
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

from cyclebed.runtimes.api import Refusal
from cyclebed.sim.ref import Ref

T = TypeVar("T")


class Errno(IntEnum):
    EINVAL = errno.EINVAL


@dataclass
class larodError:
    code: int = 0
    msg: str = ""


Error = Ref[larodError] | None


def error_of(refusal: Refusal) -> larodError:
    return larodError(refusal.status, refusal.reason)


def tell(refusal: Refusal, error: Error) -> None:
    if error is not None:
        error.value = error_of(refusal)


def invalid(reason: str) -> Refusal:
    """For a misuse that no member of larodErrorCode names."""
    return Refusal(Errno.EINVAL, reason)


def given(argument: T | None, name: str) -> T:
    if argument is None:
        raise invalid(f"{name} is None.")
    return argument
