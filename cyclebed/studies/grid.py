"""The points of a study: every combination of the values that it varies."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path

import numpy as np

from cyclebed import scenario as scenarios
from cyclebed.devices import catalog
from cyclebed.devices.families import FAMILIES
from cyclebed.scenario.tables import MachinesTable, Scenario
from cyclebed.sim.errors import InputError, suggest

Point = dict[str, object]

MOST_POINTS = 100_000


def points(
    scenario: scenarios.Source,
    vary: Mapping[str, Iterable[object]],
    set: Mapping[str, object] | None = None,
) -> list[Point]:
    """Each point's varied keys, in full, with their values. The last key changes fastest.

    A point is run as `load(scenario, {**set, **point})`. Some may be wrong, but not all.
    """
    fixed = dict(set or {})
    given = {key: _values(key, values) for key, values in vary.items()}
    if (size := math.prod(map(len, given.values()))) > MOST_POINTS:
        raise InputError(f"vary: {size:,} points are more than {MOST_POINTS:,}. Split the grid.")
    keys = _full_keys(scenario, list(given), fixed)
    grid = [dict(zip(keys, values, strict=True)) for values in product(*given.values())]
    _refuse_if_all_are_wrong(scenario, grid, fixed)
    return grid


def _values(key: str, given: Iterable[object]) -> list[object]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"vary: {key}: give a list of values, like [{given!r}].")
    values = [_plain(value) for value in given]
    if not values:
        raise InputError(f"vary: {key}: give at least one value.")
    return list({repr(value): value for value in values}.values())


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, Path) else value


def _full_keys(scenario: scenarios.Source, keys: list[str], fixed: Point) -> list[str]:
    short = [key for key in keys if key.partition(".")[0] not in Scenario.model_fields]
    settings = scenarios.load(scenario, fixed) if short else None
    full = [_full_key(key, settings) if settings and key in short else key for key in keys]
    for key in full:
        if full.count(key) > 1 or key in fixed:
            raise InputError(f"vary: {key} is given twice. Vary it once, and do not also set it.")
    return full


def _full_key(key: str, settings: Scenario) -> str:
    meanings: dict[str, list[str]] = {}
    for table, name, rest, short in _places(settings):
        for written in dict.fromkeys((rest, short, f"{name}.{rest}", f"{name}.{short}")):
            meanings.setdefault(written, []).append(f"{table}.{name}.{rest}")
    # What lies within a table, as slo.p99 does, is checked when the scenario is loaded.
    head = max((x for x in meanings if f"{key}.".startswith(f"{x}.")), key=len, default=None)
    found = [full + key[len(head) :] for full in meanings[head]] if head else []
    if len(found) > 1:
        raise InputError(f"vary: {key} could mean {' or '.join(found)}. Write one of those.")
    if not found:
        raise InputError(
            f"vary: {key}: the scenario and its machines have no such key."
            f"{suggest(key, [*Scenario.model_fields, *meanings], list_up_to=0)} In full, a key "
            "reads workloads.NAME.batch or machines.GROUP.set.hbm.bandwidth."
        )
    return found[0]


def _places(settings: Scenario) -> Iterator[tuple[str, str, str, str]]:
    """Each key that a short one may mean: its table, whose it is, the key there, and in short."""
    for name, group in settings.machines.items():
        for key in MachinesTable.model_fields:
            yield "machines", name, key, key
        for key in FAMILIES[catalog.load(group.type).family].figures:
            if key not in MachinesTable.model_fields:
                yield "machines", name, f"set.{key}", key
    for name, workload in settings.workloads.items():
        for key in type(workload).model_fields:
            yield "workloads", name, key, key
        written = workload.model_dump(exclude_none=True)
        for inner in ("arrivals", "params"):
            for key in written.get(inner, ()):
                yield "workloads", name, f"{inner}.{key}", key


def _refuse_if_all_are_wrong(scenario: scenarios.Source, grid: list[Point], fixed: Point) -> None:
    first: InputError | None = None
    for point in grid:
        try:
            scenarios.load(scenario, fixed | point)
        except InputError as error:
            first = first or error
        else:
            return
    raise InputError(str(first))
