"""Short ways to the statuses that most calls end in."""

from typing import TypeVar

from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.nrt.constants import NRT_STATUS

T = TypeVar("T")

SUCCESS = NRT_STATUS.NRT_SUCCESS


def invalid(reason: str) -> Refusal:
    return Refusal(NRT_STATUS.NRT_INVALID, reason)


def given(pointer: T | None, name: str) -> T:
    if pointer is None:
        raise invalid(f"{name} is None.")
    return pointer
