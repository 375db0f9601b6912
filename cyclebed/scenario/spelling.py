"""Bringing a document's keys and fixed choices to the spelling that the tables declare.

It follows their annotations, so a new table needs no code for it. The keys of a plain `dict`, and
any plain `str`, are the user's own and stay as they are.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cyclebed.devices.catalog import flatten
from cyclebed.inputs.spelling import fold, respelt, spelt
from cyclebed.workloads.settings import DOTTED, Table


@dataclass(frozen=True)
class Place:
    """A position in a document, as the types that a value there may have."""

    types: tuple[Any, ...]

    @property
    def is_dotted(self) -> bool:
        """Whether it holds keys of ours with dots in them, as `set` and `slo` do."""
        return any(each is DOTTED for each in self.types)

    def key(self, written: Any) -> str:
        if self.is_dotted:
            return fold(written)
        known = [name for table in self._tables for name in table.model_fields]
        return written if written in known else spelt(str(written), known)

    def below(self, key: str | int) -> "Place":
        fields = (each for table in self._tables for each in _field_types(table).get(str(key), ()))
        container = list if isinstance(key, int) else dict
        entries = (get_args(each)[-1] for each in self.types if get_origin(each) is container)
        return Place((*fields, *(each for entry in entries for each in _alternatives(entry))))

    def canonical(self, value: Any, problems: list[str], at: str = "") -> Any:
        """A copy of the value, respelt. Keys that turn out to be the same go to `problems`."""
        if isinstance(value, list):
            entry = self.below(0)
            return [entry.canonical(each, problems, f"{at}{n}.") for n, each in enumerate(value)]
        if not isinstance(value, Mapping):
            return self._choice(value)
        if self.is_dotted:
            return respelt(flatten(value), fold, problems, at)
        if not self._tables:
            return {k: self.below(k).canonical(v, problems, f"{at}{k}.") for k, v in value.items()}
        table = respelt(value.items(), self.key, problems, at)
        place = self._of_kind(table.get("kind"))
        return {k: place.below(k).canonical(v, problems, f"{at}{k}.") for k, v in table.items()}

    @property
    def _tables(self) -> list[type[Table]]:
        return [each for each in self.types if isinstance(each, type) and issubclass(each, Table)]

    @property
    def _choices(self) -> list[str]:
        literals = (each for each in self.types if get_origin(each) is Literal)
        return [choice for each in literals for choice in get_args(each) if isinstance(choice, str)]

    def _choice(self, value: object) -> object:
        if not isinstance(value, str) or str in self.types:
            return value
        if bool in self.types:
            return {"true": True, "false": False}.get(fold(value), value)
        return spelt(value, self._choices)

    def _of_kind(self, written: object) -> "Place":
        kind = self.below("kind")._choice(written)
        places = (Place((table,)) for table in self._tables)
        return next((place for place in places if kind in place.below("kind")._choices), self)


@cache
def _field_types(table: type[Table]) -> dict[str, tuple[Any, ...]]:
    fields = table.model_fields.items()
    return {name: tuple(_alternatives(field.rebuild_annotation())) for name, field in fields}


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) in (Annotated, Union, UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    else:
        yield annotation
