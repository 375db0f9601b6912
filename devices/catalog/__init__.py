"""Machine files: the bundled ones beside this module, and users' own of the same form.

A bundled file whose name starts with an underscore holds what several machines have in common.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from cyclebed.devices.families import FAMILIES, Family
from cyclebed.devices.figures import ORIGINS, Figure, Spec
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.files import check_format, read_toml

FORMAT = 1

_FOLDER = Path(__file__).parent
_HEADER_KEYS = ("format", "extends", "family", "description", "sources")
_FIGURE_FIELDS = ("value", "origin", "source")


def names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("[!_]*.toml"))


def is_file(machine: str | Path) -> bool:
    """Whether `machine` names a user's file, and not an entry of the catalog."""
    return isinstance(machine, Path) or machine.lower().endswith(".toml") or "/" in machine


def load(machine: str | Path, overrides: Mapping[str, object] | None = None) -> Spec:
    """The figures of a catalog machine or a machine file, with `overrides` laid over them."""
    path = _locate(machine, Path(), names())
    draft = _read(path, ())
    if draft.family not in FAMILIES:
        raise InputError(
            f'{path}: say which machine this one changes, as in extends = "inf2.xlarge", or give '
            f"its family and all its figures.{suggest(draft.family, FAMILIES)}"
        )
    for key, entry in flatten(overrides or {}):
        draft.entries[key] = ("set", entry)

    family = FAMILIES[draft.family]
    spec = Spec(path.stem, draft.family, draft.description, _figures(draft, family), draft.sources)
    if missing := sorted(family.figures.keys() - spec.figures.keys() - {"price", *family.optional}):
        raise InputError(f"{path}: these figures are missing: {', '.join(missing)}.")
    family.check(spec)
    spec.used.clear()
    return spec


def dump(spec: Spec) -> str:
    """A machine file that holds all of `spec`, and extends nothing."""
    lines = [
        f"format = {FORMAT}",
        f"family = {_toml(spec.family)}",
        f"description = {_toml(spec.description)}",
    ]

    def table(key: str) -> str:
        return key.rpartition(".")[0]

    for name, keys in groupby(sorted(spec.figures, key=table), key=table):
        lines += ["", f"[{name}]"] if name else []
        for key in keys:
            figure = spec.figures[key]
            fields = zip(
                _FIGURE_FIELDS, (figure.written, figure.origin, figure.source), strict=True
            )
            body = ", ".join(f"{name} = {_toml(value)}" for name, value in fields)
            lines.append(f"{key.rpartition('.')[2]} = {{ {body} }}")
    lines += ["", "[sources]", *(f"{_toml(k)} = {_toml(v)}" for k, v in spec.sources.items())]
    return "\n".join(lines) + "\n"


def flatten(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each figure of nested tables, under its dotted key."""
    for key, entry in table.items():
        if isinstance(entry, Mapping) and not entry.keys() & set(_FIGURE_FIELDS):
            yield from flatten(entry, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", entry


@dataclass
class _Draft:
    """A file with all that it extends, before its figures are checked."""

    family: str = ""
    description: str = ""
    sources: dict[str, str] = field(default_factory=dict)
    entries: dict[str, tuple[str, object]] = field(default_factory=dict)
    """For each key, where it was given and what was written."""


def _locate(machine: str | Path, folder: Path, known: list[str]) -> Path:
    if is_file(machine):
        return folder / Path(machine).expanduser()
    name = str(machine).strip().lower()
    if name not in known:
        raise InputError(
            f"There is no machine {machine!r}.{suggest(name, names())} "
            "`cyclebed machines` lists them; a machine file's name ends in .toml."
        )
    return _FOLDER / f"{name}.toml"


def _read(path: Path, extended_by: tuple[Path, ...]) -> _Draft:
    if path.resolve() in extended_by:
        raise InputError(f"{path}: this file extends itself.")
    document = read_toml(path)
    check_format(document.get("format", FORMAT), FORMAT, str(path))
    draft = _Draft()
    if "extends" in document:
        known = [entry.stem for entry in _FOLDER.glob("*.toml")]
        try:
            base = _locate(str(document["extends"]), path.parent, known)
        except InputError as error:
            raise InputError(f"{path}: extends: {error}") from None
        draft = _read(base, (*extended_by, path.resolve()))
    draft.family = str(document.get("family", draft.family))
    draft.description = str(document.get("description", draft.description))
    if not isinstance(sources := document.get("sources", {}), dict):
        raise InputError(f"{path}: sources must be a table of names and texts.")
    draft.sources |= {name: str(text) for name, text in sources.items()}
    body = {key: entry for key, entry in document.items() if key not in _HEADER_KEYS}
    draft.entries |= {key: (str(path), entry) for key, entry in flatten(body)}
    return draft


def _figures(draft: _Draft, family: Family) -> dict[str, Figure]:
    figures, faults = {}, []
    for key, (where, entry) in draft.entries.items():
        try:
            figures[key] = _figure(key, entry, family)
        except InputError as error:
            faults.append(f"{where}: {key}: {error}")
    if faults:
        raise InputError("\n".join(faults))
    return figures


def _figure(key: str, entry: object, family: Family) -> Figure:
    if key not in family.figures:
        raise InputError(
            f"there is no such figure.{suggest(key, [*family.figures, *_HEADER_KEYS])} "
            "`cyclebed machines NAME` shows them all."
        )
    fields: Mapping[str, Any] = entry if isinstance(entry, Mapping) else {"value": entry}
    if "value" not in fields or fields.keys() - set(_FIGURE_FIELDS):
        raise InputError("give a value, or a table of value, origin and source.")
    origin = str(fields.get("origin", "user"))
    if origin not in ORIGINS:
        raise InputError(f"there is no origin {origin!r}.{suggest(origin, ORIGINS)}")
    value = family.figures[key](fields["value"])
    return Figure(fields["value"], value, origin, str(fields.get("source", "")))


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # text, numbers and lists are the same in both
