"""API functions for maps of parameters."""

from typing import Any

from cyclebed.runtimes.larod.connection import API
from cyclebed.runtimes.larod.errors import Error, given, invalid
from cyclebed.runtimes.larod.handles import larodMap, live, release
from cyclebed.sim.errors import suggest
from cyclebed.sim.ref import Ref

_MOST_BYTES = 128  # of a key or a text, with C's closing zero
_INT64 = range(-(2**63), 2**63)


def _text(text: str | None, name: str) -> str:
    text = given(text, name)
    if (size_bytes := len(text.encode()) + 1) > _MOST_BYTES:
        raise invalid(f"{name} takes {size_bytes} bytes with its final zero, of {_MOST_BYTES}.")
    return text


def _type(value: object) -> str:
    if isinstance(value, tuple):
        return f"IntArr{len(value)}"
    return "Str" if isinstance(value, str) else "Int"


def _set(map: larodMap | None, key: str | None, value: str | int | tuple[int, ...]) -> bool:
    values, key = live(map, "map").values, _text(key, "key")
    numbers = () if isinstance(value, str) else value if isinstance(value, tuple) else (value,)
    if not all(int(number) in _INT64 for number in numbers):
        raise invalid(f"{value} does not fit in 64 bits.")
    if key in values and _type(values[key]) != _type(value):
        raise invalid(f"{key!r} was set by larodMapSet{_type(values[key])}, and keeps its type.")
    values[key] = value
    return True


def _get(map: larodMap | None, key: str | None, wanted: str) -> Any:
    values, key = live(map, "map").values, _text(key, "key")
    if key not in values:
        raise invalid(f"The map has no key {key!r}.{suggest(key, values)}")
    if _type(values[key]) != wanted:
        raise invalid(f"{key!r} has another type: use larodMapGet{_type(values[key])}.")
    return values[key]


@API.plain(on_failure=None)
def larodCreateMap(error: Error = None) -> larodMap | None:
    return larodMap()


@API.plain(on_failure=None)
def larodDestroyMap(map: Ref[larodMap] | None) -> None:
    release(map, larodMap)


@API.plain(on_failure=False)
def larodMapSetStr(
    map: larodMap | None, key: str | None, value: str | None, error: Error = None
) -> bool:
    return _set(map, key, _text(value, "value"))


@API.plain(on_failure=False)
def larodMapSetInt(map: larodMap | None, key: str | None, value: int, error: Error = None) -> bool:
    return _set(map, key, value)


@API.plain(on_failure=False)
def larodMapSetIntArr2(
    map: larodMap | None, key: str | None, value0: int, value1: int, error: Error = None
) -> bool:
    return _set(map, key, (value0, value1))


@API.plain(on_failure=False)
def larodMapSetIntArr4(
    map: larodMap | None,
    key: str | None,
    value0: int,
    value1: int,
    value2: int,
    value3: int,
    error: Error = None,
) -> bool:
    return _set(map, key, (value0, value1, value2, value3))


@API.plain(on_failure=None)
def larodMapGetStr(map: larodMap | None, key: str | None, error: Error = None) -> str | None:
    return str(_get(map, key, "Str"))


@API.plain(on_failure=False)
def larodMapGetInt(
    map: larodMap | None, key: str | None, value: Ref[int] | None, error: Error = None
) -> bool:
    given(value, "value").value = _get(map, key, "Int")
    return True


@API.plain(on_failure=None)
def larodMapGetIntArr2(
    map: larodMap | None, key: str | None, error: Error = None
) -> list[int] | None:
    return list(_get(map, key, "IntArr2"))


@API.plain(on_failure=None)
def larodMapGetIntArr4(
    map: larodMap | None, key: str | None, error: Error = None
) -> list[int] | None:
    return list(_get(map, key, "IntArr4"))
