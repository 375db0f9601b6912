"""Shorthand for the statuses that most calls return, and checks of arguments."""

from typing import TypeVar

from cyclebed.runtimes.api import ArgumentChecks, Refusal
from cyclebed.runtimes.arrays import c_length
from cyclebed.runtimes.xrm.constants import Status

T = TypeVar("T")

SUCCESS = Status.XRM_SUCCESS

_checks = ArgumentChecks(Status.XRM_ERROR_INVALID)
invalid, given = _checks.invalid, _checks.given


def failed(reason: str) -> Refusal:
    return Refusal(Status.XRM_ERROR, reason)


def no_kernel(reason: str) -> Refusal:
    return Refusal(Status.XRM_ERROR_NO_KERNEL, reason)


def connect_fail(reason: str) -> Refusal:
    return Refusal(Status.XRM_ERROR_CONNECT_FAIL, reason)


def named(text: str | None, name: str) -> str:
    if not text:
        raise invalid(f"{name} is empty.")
    return text


def within(number: int, least: int, most: int, name: str) -> int:
    if not least <= number <= most:
        raise invalid(f"{name} is {number}, but must be from {least} to {most}.")
    return number


def counted(items: list[T], count: int, name: str, *, least: int = 1) -> list[T]:
    """The items in use, going by the struct's field `name`, whose value is `count`."""
    return items[: within(count, least, c_length(items), name)]
