"""A machine's figures: their values, where they come from, and which a run has used."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cyclebed.sim.errors import InputError, suggest

ORIGINS = ("published", "fitted", "assumed", "user")


@dataclass(frozen=True, slots=True)
class Figure:
    written: object
    """As in the file, with its unit."""
    value: Any
    """In picoseconds, bytes, bytes a second or hertz."""
    origin: str
    source: str


@dataclass(eq=False, repr=False)
class Spec:
    """The figures of one type of machine. Reading one marks it as used."""

    name: str
    family: str
    description: str
    figures: Mapping[str, Figure]
    sources: Mapping[str, str]
    used: set[str] = field(default_factory=set, init=False)

    def copy(self) -> "Spec":
        """With no figure used yet."""
        return replace(self)

    def __getitem__(self, key: str) -> float:
        self.used.add(key)
        return self.peek(key)

    def whole(self, key: str) -> int:
        return round(self[key])

    def value(self, key: str) -> Any:
        return self[key]

    def peek(self, key: str) -> float:
        """Read a figure only to build a part, which the run may never use."""
        try:
            value: float = self.figures[key].value
        except KeyError:
            hint = suggest(key, self.figures)
            raise InputError(f"{self.name} has no figure {key!r}.{hint}") from None
        return value

    def use(self, *keys: str) -> None:
        """Mark figures as used, once the part that was built from them is."""
        self.used.update(keys)

    @property
    def price_per_hour(self) -> float | None:
        return self.peek("price") if "price" in self.figures else None
