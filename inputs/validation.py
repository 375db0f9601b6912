"""Putting pydantic's findings into the user's words: the key, the value and the likely mend."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cyclebed.inputs.files import read_text
from cyclebed.inputs.spelling import fold
from cyclebed.sim.errors import suggest

_KEY = r"""(?:[\w.\-\s]|"[^"]*+"|'[^']*+')++"""
_HEADER = re.compile(rf"\s*(\[\[?)({_KEY})\]\]?\s*(?:#.*)?")
_ASSIGNMENT = re.compile(rf"({_KEY})=")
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
    """One sentence for each key that is wrong."""
    problems: dict[str, str] = {}
    meant: set[str] = set()
    for detail in error.errors():
        keys, table = _follow(root, detail["loc"])
        key = ".".join(keys)
        if detail["type"] == "extra_forbidden":
            hint = suggest(keys[-1], table.model_fields, list_up_to=len(table.model_fields))
            meant |= {".".join([*keys[:-1], name]) for name in re.findall(r"'(.*)'", hint)}
            problems[key] = f"{key}: there is no such key.{hint}"
        else:
            is_curly = re.match("[\u2018-\u201f]", str(detail["input"])[:1])
            hint = " Leave out the curly quotes, or use straight ones." if is_curly else ""
            problems.setdefault(key, _sentence(key, detail) + hint)
    # A key that is missing only because it is misspelt has been reported already.
    return [
        problem
        for key, problem in problems.items()
        if not (key in meant and "is missing" in problem)
    ]


def in_file(path: Path, problems: Iterable[str], changed: Collection[str] = ()) -> list[str]:
    """Each problem after the file's name and, in TOML, the line of the key that it starts with.

    The keys in `changed` got their values elsewhere, so no line is to blame for them.
    """
    lines = {} if path.suffix.lower() == ".json" else _key_lines(read_text(path))
    lines |= dict.fromkeys(map(fold, changed), 0)
    located = []
    for problem in problems:
        text = fold(problem[:400]).replace(": ", ".") + "."
        keys = (text[: end.start()] for end in re.finditer("[. ]", text))
        line = [0, *(lines[key] for key in keys if key in lines)][-1]
        located.append(f"{path}, line {line}: {problem}" if line else f"{path}: {problem}")
    return located


def _key_lines(toml: str) -> dict[str, int]:
    """Where each dotted key first stands. An inline table counts as one value."""

    def plain(key: str) -> str:
        return fold(re.sub(r"""["']|\s++(?=\.)|(?<=\.)\s++""", "", key[:400]))

    lines: dict[str, int] = {}
    entries: Counter[str] = Counter()
    table, in_text = "", False
    for number, line in enumerate(toml.split("\n"), start=1):
        if not in_text and (header := _HEADER.fullmatch(line)):
            table = name = plain(header[2])
            if header[1] == "[[":
                table = f"{name}.{entries[name]}"
                entries[name] += 1
            lines.setdefault(table, number)
        elif not in_text and (assignment := _ASSIGNMENT.match(line)):
            lines.setdefault(f"{table}.{plain(assignment[1])}".lstrip("."), number)
        in_text ^= (line.count('"""') + line.count("'''")) % 2 == 1
    return lines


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
        if not choices:  # they are numbers
            return f"{key}: {value!r} must be {context['expected']}."
        return f"{key}: there is no choice {value!r}.{suggest(str(value), choices)}"
    if kind == "greater_than_equal":
        return f"{key}: {value!r} must be at least {context['ge']}."
    if kind == "greater_than":
        return f"{key}: {value!r} must be more than {context['gt']:g}."
    if kind == "less_than_equal":
        return f"{key}: {value!r} must be at most {context['le']}."
    if kind in _EXPECTED:
        return f"{key}: expected {_EXPECTED[kind]}, not {value!r:.80}."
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
