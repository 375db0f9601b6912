"""Putting pydantic's findings into the user's words: the key, the value and the likely mend."""

import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cyclebed.sim.errors import suggest

_EXPECTED = {
    "int_type": "a whole number, without quotes",
    "string_type": "text in quotes",
    "bool_type": "true or false",
    "dict_type": "a table",
    "model_type": "a table",
    "model_attributes_type": "a table",
    "list_type": "a list",
    "too_short": "at least one entry in it",
    "float_type": "a number, without quotes",
}


def describe(error: ValidationError, root: type[BaseModel]) -> list[str]:
    """One sentence for each key at fault."""
    faults: dict[str, str] = {}
    meant: set[str] = set()
    for detail in error.errors():
        keys, table = _follow(root, detail["loc"])
        key = ".".join(keys)
        if detail["type"] == "extra_forbidden":
            hint = suggest(keys[-1], table.model_fields, list_up_to=len(table.model_fields))
            meant |= {".".join([*keys[:-1], name]) for name in re.findall(r"'(.*)'", hint)}
            faults[key] = f"{key}: there is no such key.{hint}"
        else:
            faults.setdefault(key, _sentence(key, detail))
    # A key that is missing only because it is misspelt has been reported already.
    return [fault for key, fault in faults.items() if not (key in meant and "is missing" in fault)]


def _sentence(key: str, detail: ErrorDetails) -> str:
    kind, value, context = detail["type"], detail["input"], detail.get("ctx", {})
    if kind == "value_error":
        return f"{key}: {context['error']}" if key else str(context["error"])
    if kind == "missing":
        return f"{key} is missing."
    if kind == "union_tag_not_found":
        near = [str(name) for name in value if suggest(str(name), ["kind"], list_up_to=0)]
        return f"{key}.kind is missing." + (f" Is {near[0]!r} meant to be it?" if near else "")
    if kind == "union_tag_invalid":
        choices = re.findall(r"'(.*?)'", context["expected_tags"])
        return f"{key}.kind: there is no kind {context['tag']!r}.{suggest(context['tag'], choices)}"
    if kind == "literal_error":
        choices = re.findall(r"'(.*?)'", context["expected"])
        return f"{key}: there is no choice {value!r}.{suggest(str(value), choices)}"
    if kind == "greater_than_equal":
        return f"{key}: {value!r} must be at least {context['ge']}."
    if kind == "greater_than":
        return f"{key}: {value!r} must be more than {context['gt']:g}."
    if kind == "less_than_equal":
        return f"{key}: {value!r} must be at most {context['le']}."
    if kind in _EXPECTED:
        return f"{key}: expected {_EXPECTED[kind]}, not {value!r}."
    return f"{key}: {value!r}: {detail['msg']}."


def _follow(root: type[BaseModel], loc: tuple[int | str, ...]) -> tuple[list[str], type[BaseModel]]:
    """The keys on a path, without the labels of union members, and the table of the last key."""
    keys: list[str] = []
    table, candidates, in_mapping = root, [root], False
    for step in loc:
        part = str(step)
        tagged = [each for each in candidates if len(candidates) > 1 and part in _kinds(each)]
        if in_mapping or isinstance(step, int):
            keys.append(part)
            in_mapping = False
        elif tagged:
            candidates = tagged
        elif candidates and not part.startswith("<"):
            keys.append(part)
            table = candidates[0]
            annotation = field.annotation if (field := table.model_fields.get(part)) else None
            candidates = list(_tables(annotation))
            in_mapping = getattr(annotation, "__origin__", None) is dict
    return keys, table


def _tables(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for member in get_args(annotation):
        yield from _tables(member)


def _kinds(table: type[BaseModel]) -> tuple[str, ...]:
    field = table.model_fields.get("kind")
    return get_args(field.annotation) if field else ()
