"""Keys and fixed choices mean the same in any letter case, and with hyphens or underscores."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def fold(name: object) -> str:
    return str(name).strip().lower().replace("-", "_")


def spelt(written: T, known: Iterable[str]) -> T | str:
    """The known name that matches `written`, if exactly one does. Otherwise `written` itself."""
    if not isinstance(written, str):
        return written
    folded = fold(written)
    alike = {name for name in known if fold(name) == folded}
    return alike.pop() if len(alike) == 1 else written


def respelt(
    entries: Iterable[tuple[Any, T]], spell: Callable[[Any], str], problems: list[str], at: str = ""
) -> dict[str, T]:
    """A table with each key normalised by `spell`. A key given twice is added to `problems`."""
    table: dict[str, T] = {}
    written: dict[str, object] = {}
    for key, value in entries:
        if (name := spell(key)) in table:
            problems.append(
                f"{at}{name} is given twice, as {written[name]!r} and as {key!r}. Remove one."
            )
        else:
            table[name], written[name] = value, key
    return table
