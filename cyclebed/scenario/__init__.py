"""Scenarios: reading them, changing keys in them, and checking them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cyclebed import examples
from cyclebed.inputs.files import check_document, check_format, read_json, read_toml
from cyclebed.inputs.validation import describe, in_file
from cyclebed.reports import paths
from cyclebed.scenario import size
from cyclebed.scenario.overrides import override
from cyclebed.scenario.references import References, named_tables
from cyclebed.scenario.short_keys import full_key, is_short
from cyclebed.scenario.spelling import Place
from cyclebed.scenario.tables import FORMAT, Scenario, with_all_kinds
from cyclebed.sim.errors import InputError, suggest
from cyclebed.workloads.workload import Workload

Source = str | Path | Mapping[str, Any]


def load(
    source: Source,
    overrides: Mapping[str, object] | None = None,
    varied: Mapping[str, object] | None = None,
    *,
    limited: bool = True,
) -> Scenario:
    """The scenario in a file, a bundled example or a dict, with dotted keys set to other values.

    Those in `varied` are set last. A key of `overrides` may be short, as `batch` is. One that will
    not be run as it is need not be `limited` in size.
    """
    check_document(overrides or {}, "set")
    overrides = dict(overrides or {})
    if short := [key for key in overrides if is_short(key)]:
        # A fault may name a machine that only a short key brings.
        whole = {k: v for k, v in overrides.items() if k not in (*short, "faults")}
        settings = load(source, whole, limited=False)
        overrides = {
            full_key(k, settings, "set") if k in short else k: v for k, v in overrides.items()
        }
    path = None if isinstance(source, Mapping) else _locate(source)
    where, folder = (str(path), path.parent) if path else ("The scenario", Path())
    written = source if isinstance(source, Mapping) else _read(path or Path())
    check_document(written, where)
    check_document(varied or {}, "vary")

    problems: list[str] = []
    document = Place((with_all_kinds(),)).canonical(written, problems)
    document.pop("$schema", None)
    if path:
        document.setdefault("name", path.stem)
    check_format(document.get("format", FORMAT), FORMAT, where)
    changed = _change(document, overrides, folder, problems)
    changed |= _change(document, varied or {}, folder, problems)

    scenario = _checked(document, folder, problems, limited)
    if problems or not scenario:
        raise InputError("\n".join(in_file(path, problems, changed) if path else problems))
    return scenario


def _change(
    document: dict[str, Any], keys: Mapping[str, object], folder: Path, problems: list[str]
) -> dict[str, str]:
    """Returns each key as it was written, by its canonical spelling."""
    changed: dict[str, str] = {}
    types = {name: table.get("type") for name, table in named_tables(document, "machines").items()}
    for key, value in keys.items():
        try:
            changed[override(document, key, value, folder, problems)] = key
        except InputError as error:
            problems.append(str(error))
    for name, table in named_tables(document, "machines").items():
        # A price is that of the type beside it.
        if types.get(name) and str(table.get("type")).lower() != str(types[name]).lower():
            if f"machines.{name}.price" not in changed:
                table.pop("price", None)
            if isinstance(table.get("set"), dict) and f"machines.{name}.set.price" not in changed:
                table["set"].pop("price", None)
    return changed


def _locate(source: str | Path) -> Path:
    path, near = Path(source), examples.names()
    with suppress(OSError, RuntimeError):  # a name that is too long, or an unknown ~user
        if (path := path.expanduser()).is_file():
            return path
        near = [*near, *(file.name for file in path.parent.glob("*.toml"))]
    if str(source) in examples.names():
        return examples.path(str(source))
    raise InputError(
        f"There is no scenario file or bundled example {str(source)!r}."
        f"{suggest(path.name, near, list_up_to=0)} `cyclebed examples` lists the examples."
    )


def _read(path: Path) -> dict[str, Any]:
    document = read_json(path) if path.suffix.lower() == ".json" else read_toml(path)
    if "generator" in document and isinstance(saved := document.get("scenario"), dict):
        return dict(paths.whole(saved, path.parent))  # a result runs again
    return document


def _checked(
    document: dict[str, Any], folder: Path, problems: list[str], limited: bool
) -> Scenario | None:
    """Add to `problems` all that can be found without running."""
    references = References(document, folder)
    try:
        scenario = with_all_kinds().model_validate(document, context={"folder": folder})
    except ValidationError as error:
        problems += describe(error, with_all_kinds())
        problems += references.problems(_sound_workloads(document, folder))
        return None
    problems += references.problems(scenario.workloads)
    if limited and not problems:
        problems += size.excesses(scenario, references.specs)
    return scenario


def _sound_workloads(document: dict[str, Any], folder: Path) -> dict[str, Workload]:
    sound: dict[str, Workload] = {}
    workloads = document.get("workloads")
    for name, table in workloads.items() if isinstance(workloads, dict) else ():
        alone = {"machines": {"any": {"type": ""}}, "workloads": {name: table}}
        with suppress(ValidationError):
            sound |= with_all_kinds().model_validate(alone, context={"folder": folder}).workloads
    return sound
