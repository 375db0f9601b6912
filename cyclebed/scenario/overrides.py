"""Setting a dotted key in a scenario's document, as `--set` does."""

from pathlib import Path
from typing import Any

from cyclebed.inputs.files import absent
from cyclebed.scenario.spelling import Place
from cyclebed.scenario.tables import with_all_kinds
from cyclebed.sim.errors import InputError, suggest

_PATH_KEYS = ("model", "type", "file", "xclbin")


def override(
    document: dict[str, Any], key: str, value: object, folder: Path, problems: list[str]
) -> str:
    """Set a key in a document that is in canonical spelling. Returns the key in that spelling."""
    table: Any = document
    place, rest, passed = Place((with_all_kinds(),)), key, list[str]()
    while "." in rest and rest not in table and not place.is_dotted:
        # A name may itself hold dots, as a group called inf2.xlarge does.
        known = [name for name in table if rest.startswith(f"{name}.")]
        written = str(max(known, key=len, default=rest.partition(".")[0]))
        name, rest = place.key(written), rest[len(written) + 1 :]
        if not known and passed in (["machines"], ["workloads"]):
            raise InputError(
                f"set: {key}: there is no {name!r} in {passed[0]}.{suggest(name, table)}"
            )
        place = place.below(name)
        passed.append(name)
        if isinstance(entries := table.get(name), list):  # as in faults.0.at
            index, _, rest = rest.partition(".")
            tables = {str(n): each for n, each in enumerate(entries) if isinstance(each, dict)}
            if index not in tables or not rest:
                raise InputError(f"set: {key}: write {name}.N.KEY, with N counted from 0.")
            table, place = tables[index], place.below(0)
            passed.append(index)
            continue
        if not isinstance(entries, dict):
            table[name] = {}
        table = table[name]

    name = place.key(rest)
    canonical = ".".join([*passed, name])
    if name in _PATH_KEYS:
        value = _from_working_folder(value, folder)
    if place.is_dotted:
        table |= place.canonical({name: value}, problems)
    else:
        table[name] = place.below(name).canonical(value, problems, f"{canonical}.")
    return canonical


def _from_working_folder(value: object, folder: Path) -> object:
    """A file named outside the scenario may also be meant from where the user stands."""
    if isinstance(value, str | Path) and absent(folder / value) and not absent(Path(value)):
        return str(Path(value).absolute())
    return value
