"""How a larod call fails."""

import errno
from dataclasses import dataclass
from enum import IntEnum

from cyclebed.runtimes.api import ArgumentChecks, Refusal
from cyclebed.sim.ref import Ref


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


_checks = ArgumentChecks(Errno.EINVAL)  # for a misuse that no member of larodErrorCode names
invalid, given = _checks.invalid, _checks.given
