"""Machine files: the bundled ones beside this module, and users' own of the same form.

A bundled file whose name starts with an underscore holds what several machines have in common.
_FAMILY-defaults.toml holds the figures that a machine file may leave out, and servers/ the settings
of LLM servers, which every Neuron machine has as figures too.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Any

import tomli_w

from cyclebed.devices.families import FAMILIES, Family
from cyclebed.devices.neuron.multicore.llm_server import SERVERS, prefix_of
from cyclebed.devices.spec import ORIGINS, Figure, Spec
from cyclebed.inputs.files import absent, check_document, check_format, expanded, read_toml
from cyclebed.inputs.spelling import fold, respelt, spelt
from cyclebed.inputs.validation import in_file
from cyclebed.sim import limits, units
from cyclebed.sim.errors import InputError, suggest

FORMAT = 1

_FOLDER = Path(__file__).parent
_HEADER_KEYS = ("format", "extends", "family", "description", "sources", "$schema")
_NUMBER_AND_UNIT = re.compile(r"(\d[\d._]*(?:[eE][-+]?\d+)?)\s*([^\d,]*)")
_RELATIVE = re.compile(r"[-+]\d+(\.\d+)? ?%")
_FIGURE_FIELDS = ("value", "origin", "source")
# The figures for which the simulator builds that many objects.
_PARTS = (
    ("cpu.cores",), ("chips", "chip.cores"), ("dma.engines",), ("dma.queues",), ("psum.banks",),
    ("neuronlink.links",), ("runtime.tensor_queues",), ("ddr.banks",), ("hbm.banks",),
)  # fmt: skip


def names() -> list[str]:
    return [name for name in _files() if not name.startswith("_")]


@cache
def _files() -> dict[str, Path]:
    """By name. A plugin's cannot replace a bundled one."""
    folders = [*filter(None, (family.catalog for family in FAMILIES.values())), _FOLDER]
    files = {path.stem: path for folder in folders for path in folder.glob("*.toml")}
    return dict(sorted(files.items()))


def is_file(machine: str | Path) -> bool:
    """Whether `machine` names a user's file, and not an entry of the catalog."""
    return isinstance(machine, Path) or machine.lower().endswith(".toml") or "/" in machine


def locate(machine: str | Path, folder: Path) -> str | Path:
    """The file that `machine` names, seen from `folder`, or else its name as the catalog has it."""
    if is_file(machine):
        return (folder / expanded(machine)).absolute()
    return spelt(machine, names())


def load(machine: str | Path, overrides: Mapping[str, object] | None = None) -> Spec:
    """The figures of a catalog machine or a machine file, with `overrides` laid over them."""
    path = _locate(machine, Path(), names())
    draft = _read(path, ())
    if draft.family not in FAMILIES:
        raise InputError(
            f'{path}: say which machine this one changes, as in extends = "inf2.xlarge", or give '
            f"its family and all its figures.{suggest(draft.family, FAMILIES)}"
        )
    check_document(overrides or {}, "set")
    repeats: list[str] = []
    changes = respelt(flatten(overrides or {}), fold, repeats)
    defaults = _defaults(draft.family)
    for key, entry in changes.items():
        usual = defaults.figures[key].written if key in defaults.figures else None
        draft.entries[key] = None, _changed(draft.entries.get(key, (None, usual))[1], entry)
    draft.problems += [(None, problem) for problem in repeats]

    family = FAMILIES[draft.family]
    figures = {**defaults.figures, **_figures(draft, family)}
    sources = {**draft.sources, **defaults.sources, **draft.sources}
    spec = Spec(path.stem, draft.family, draft.description, figures, sources)
    if missing := sorted(family.figures.keys() - spec.figures.keys() - {"price", *family.optional}):
        raise InputError(f"{path}: these figures are missing: {', '.join(missing)}.")
    for keys in _PARTS:
        if all(key in spec.figures for key in keys):
            limits.CORES.check(prod(map(spec.peek, keys)), f"{spec.name}: {' times '.join(keys)}")
    family.check(spec)
    spec.used.clear()
    return spec


def scaled(written: object, factor: float, digits: int = 9) -> object:
    """A figure times a factor, in its own unit. None if it is no quantity."""
    if not (found := _NUMBER_AND_UNIT.fullmatch(str(written).strip())):
        return None
    number = float(f"{float(found[1]) * factor:.{digits}g}")
    return f"{number:.12g} {found[2]}" if found[2] else number


def _changed(before: object, entry: object) -> object:
    """A change such as +50% is one from the value before."""
    if not _RELATIVE.fullmatch(str(entry)):
        return entry
    written = before.get("value") if isinstance(before, Mapping) else before
    if (after := scaled(written, 1 + float(str(entry)[:-1]) / 100)) is None:
        raise InputError(f"set: {entry} needs a figure that is a quantity, not {written!r}.")
    return after


def server_file(name: str) -> Path:
    return _FOLDER / "servers" / f"{name}.toml"


@cache
def _defaults(family: str) -> Spec:
    draft = _Draft()
    if path := _files().get(f"_{family}-defaults"):
        draft = _read(path, ())
    host = _bundled(_files()["_host-defaults"]).entries
    draft.entries |= {key: x for key, x in host.items() if key in FAMILIES[family].figures}
    for name in SERVERS if family == "neuron" else ():
        ideal, own = (_bundled(server_file(each)) for each in ("ideal", name))
        draft.entries |= {prefix_of(name) + k: v for k, v in (ideal.entries | own.entries).items()}
        draft.sources |= own.sources
    return Spec("", family, "", _figures(draft, FAMILIES[family]), draft.sources)


def spell(key: str, written: object) -> object:
    """A figure in canonical spelling. What is wrong with one is left for `load` to say."""
    read = next((each.figures[key] for each in FAMILIES.values() if key in each.figures), None)
    if read and isinstance(written, str) and not _RELATIVE.fullmatch(written):
        with suppress(InputError):
            if isinstance(value := read(written), str):
                return value
            for dimension in (*units.WITH_UNITS, units.NUMBER):
                with suppress(InputError):
                    if read(text := dimension.spell(written)) == value:
                        return text
    return written


def dump(spec: Spec) -> str:
    """A machine file that extends nothing. Of servers it holds only what is not the catalog's."""
    usual = _defaults(spec.family).figures
    shown = {
        key: dict(zip(_FIGURE_FIELDS, (each.written, each.origin, each.source), strict=True))
        for key, each in sorted(spec.figures.items())
        if not key.startswith("servers.") or each != usual.get(key)
    }
    return as_toml({"family": spec.family, "description": spec.description}, shown, spec.sources)


def as_toml(
    header: Mapping[str, str], figures: Mapping[str, object], sources: Mapping[str, str] = {}
) -> str:
    """A machine file with these figures, which are by their dotted keys."""
    document: dict[str, Any] = {"format": FORMAT, **header}
    for key, figure in figures.items():
        *parts, name = key.split(".")
        reduce(lambda table, part: table.setdefault(part, {}), parts, document)[name] = figure
    return tomli_w.dumps(document | ({"sources": sources} if sources else {}))


def flatten(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each figure of nested tables, under its dotted key."""
    for key, entry in table.items():
        if isinstance(entry, Mapping) and set(map(fold, entry)).isdisjoint(_FIGURE_FIELDS):
            yield from flatten(entry, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", entry


@dataclass
class _Draft:
    """A file with all that it extends, before its figures are checked."""

    family: str = ""
    description: str = ""
    sources: dict[str, str] = field(default_factory=dict)
    entries: dict[str, tuple[Path | None, object]] = field(default_factory=dict)
    """For each key, the file that gave it unless it was set, and what was written."""
    problems: list[tuple[Path | None, str]] = field(default_factory=list)


def _locate(machine: str | Path, folder: Path, known: list[str]) -> Path:
    if is_file(machine):
        if cause := absent(path := folder / expanded(machine)):
            raise InputError(cause)
        return path
    if (name := spelt(str(machine), known)) not in known:
        raise InputError(
            f"There is no machine {machine!r}.{suggest(name, names())} "
            "`cyclebed machines` lists them; a machine file's name ends in .toml."
        )
    return _files()[name]


def _read(path: Path, extended_by: tuple[Path, ...]) -> _Draft:
    if path.parent != _FOLDER:
        return _parse(path, extended_by)
    kept = _bundled(path)
    return replace(kept, sources=dict(kept.sources), entries=dict(kept.entries), problems=[])


@cache  # a plan loads the same machine hundreds of times
def _bundled(path: Path) -> _Draft:
    return _parse(path, ())


def _parse(path: Path, extended_by: tuple[Path, ...]) -> _Draft:
    if path.resolve() in extended_by:
        raise InputError(f"{path}: this file extends itself.")
    limits.NESTING.check(len(extended_by), f"{path}: extends")
    repeats: list[str] = []
    written = read_toml(path).items()
    document = respelt(((k, v) for k, v in written if fold(k) in _HEADER_KEYS), fold, repeats)
    body = {key: entry for key, entry in written if fold(key) not in _HEADER_KEYS}
    check_format(document.get("format", FORMAT), FORMAT, str(path))
    draft = _Draft()
    if "extends" in document:
        try:
            base = _locate(str(document["extends"]), path.parent, list(_files()))
        except InputError as error:
            raise InputError(in_file(path, [f"extends: {error}"])[0]) from None
        draft = _read(base, (*extended_by, path.resolve()))
    draft.family = spelt(str(document.get("family", draft.family)), FAMILIES)
    draft.description = str(document.get("description", draft.description))
    if not isinstance(sources := document.get("sources", {}), dict):
        raise InputError(f"{path}: sources must be a table of names and texts.")
    draft.sources |= {name: str(text) for name, text in sources.items()}
    draft.entries |= {
        k: (path, entry) for k, entry in respelt(flatten(body), fold, repeats).items()
    }
    draft.problems += [(path, problem) for problem in repeats]
    return draft


def _figures(draft: _Draft, family: Family) -> dict[str, Figure]:
    figures, problems = {}, list(draft.problems)
    for key, (path, entry) in draft.entries.items():
        try:
            figures[key] = _figure(key, entry, family)
        except InputError as error:
            problems.append((path, f"{key}: {error}"))
    lines: list[str] = []
    for path, of_file in groupby(problems, key=lambda problem: problem[0]):
        texts = [text for _, text in of_file]
        lines += in_file(path, texts) if path else [f"set: {text}" for text in texts]
    if lines:
        raise InputError("\n".join(lines))
    return figures


def _figure(key: str, entry: object, family: Family) -> Figure:
    if key not in family.figures:
        raise InputError(
            f"there is no such figure.{suggest(key, [*family.figures, *_HEADER_KEYS])} "
            "`cyclebed machines NAME` shows them all."
        )
    given: Mapping[str, Any] = entry if isinstance(entry, Mapping) else {"value": entry}
    fields = {fold(name): value for name, value in given.items()}
    if "value" not in fields or fields.keys() - set(_FIGURE_FIELDS) or len(fields) < len(given):
        raise InputError("give a value, or a table of value, origin and source, each once.")
    origin = fold(fields.get("origin", "user"))
    if origin not in ORIGINS:
        raise InputError(f"there is no origin {origin!r}.{suggest(origin, ORIGINS)}")
    value = family.figures[key](fields["value"])
    written = spell(key, fields["value"]) if origin == "user" else fields["value"]
    return Figure(written, value, origin, str(fields.get("source", "")))
