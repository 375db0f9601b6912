"""Scenarios: reading them, changing keys in them, and checking them."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cyclebed import examples
from cyclebed.devices.catalog import flatten
from cyclebed.scenario.tables import FORMAT, Scenario
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.faults import describe
from cyclebed.sim.files import check_format, read_json, read_toml

Source = str | Path | Mapping[str, Any]

_PATH_KEYS = ("model", "type", "file", "xclbin")


def load(source: Source, overrides: Mapping[str, object] | None = None) -> Scenario:
    """The scenario in a file, a bundled example or a dict, with dotted keys set to other values."""
    if isinstance(source, Mapping):
        where, folder, document = "", Path(), copy.deepcopy(dict(source))
    else:
        path = _locate(source)
        where, folder = f"{path}: ", path.parent
        document = read_json(path) if path.suffix.lower() == ".json" else read_toml(path)
        if "generator" in document and isinstance(document.get("scenario"), dict):
            document = document["scenario"]  # a saved result runs again
        document.setdefault("name", path.stem)
    check_format(document.get("format", FORMAT), FORMAT, where.rstrip(": ") or "The scenario")
    for key, value in (overrides or {}).items():
        _set(document, key, _from_working_folder(key, value, folder))
    try:
        return Scenario.model_validate(document, context={"folder": folder})
    except ValidationError as error:
        faults = describe(error, Scenario)
        raise InputError("\n".join(where + fault for fault in faults)) from None


def _locate(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if str(source) in examples.names():
        return examples.path(str(source))
    near = [*examples.names(), *(file.name for file in path.parent.glob("*.toml"))]
    raise InputError(
        f"There is no scenario file or bundled example {str(source)!r}."
        f"{suggest(path.name, near, list_up_to=0)} `cyclebed examples` lists the examples."
    )


def _from_working_folder(key: str, value: object, folder: Path) -> object:
    """A file named outside the scenario may also be meant from where the user stands."""
    if key.rpartition(".")[2] in _PATH_KEYS and isinstance(value, str | Path):
        path = Path(value)
        if path.exists() and not (folder / path).exists():
            return str(path.absolute())
    return value


def _set(document: dict[str, Any], key: str, value: object) -> None:
    table, rest, passed = document, key, list[str]()
    while "." in rest and rest not in table:
        # A name may itself hold dots, as a group called inf2.xlarge does.
        known = [name for name in table if rest.startswith(f"{name}.")]
        name = max(known, key=len, default=rest.partition(".")[0])
        if not known and passed in (["machines"], ["workloads"]):
            raise InputError(
                f"set: {key}: there is no {name!r} in {passed[0]}.{suggest(name, table)}"
            )
        if not known and not passed and name not in Scenario.model_fields:
            raise InputError(
                f"set: {key}: a key starts at the top of the scenario, as in machines.GROUP.set."
                "dma.engine_bandwidth or workloads.NAME.batch."
                f"{suggest(name, Scenario.model_fields, list_up_to=0)}"
            )
        if isinstance(table.get(name), list) and not passed:  # as in faults.0.at
            index, _, rest = rest[len(name) + 1 :].partition(".")
            if not (index.isdecimal() and int(index) < len(table[name]) and rest):
                raise InputError(f"set: {key}: write {name}.N.KEY, with N counted from 0.")
            table, passed = table[name][int(index)], [name, index]
            continue
        if not isinstance(table.get(name), dict):
            table[name] = {}
        rest = rest[len(name) + 1 :]
        passed.append(name)
        if passed[0] == "machines" and passed[2:] == ["set"]:
            table[name] = dict(flatten(table[name])) | {rest: value}
            return
        table = table[name]
    table[rest] = value
