"""The points of a study: every combination of the values that it varies."""

import math
from collections.abc import Iterable, Mapping
from itertools import chain, product
from pathlib import Path

import numpy as np

from cyclebed import scenario as scenarios
from cyclebed.scenario.short_keys import full_key, is_short
from cyclebed.sim.errors import InputError

Point = dict[str, object]

MOST_POINTS = 100_000


def points(
    scenario: scenarios.Source,
    vary: Mapping[str, Iterable[object]],
    set: Mapping[str, object] | None = None,
) -> list[Point]:
    """Each point's varied keys, in full, with their values. The last key changes fastest.

    A point is run as `load(scenario, set, point)`. Some may be wrong, but not all. Keys that are
    joined by colons change together, and each of their values has a part for each.
    """
    fixed = dict(set or {})
    given = {key: _values(key, values) for key, values in vary.items()}
    if (size := math.prod(map(len, given.values()))) > MOST_POINTS:
        raise InputError(f"vary: {size:,} points are more than {MOST_POINTS:,}. Split the grid.")
    keys = _full_keys(scenario, [part for key in given for part in key.split(":")], fixed)
    parts = ([_parts(key, value) for value in values] for key, values in given.items())
    grid = [dict(zip(keys, chain(*values), strict=True)) for values in product(*parts)]
    _refuse_if_all_are_wrong(scenario, grid, fixed)
    return grid


def _values(key: str, given: Iterable[object]) -> list[object]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"vary: {key}: give a list of values, like [{given!r}].")
    values = [_plain(value) for value in given]
    if not values:
        raise InputError(f"vary: {key}: give at least one value.")
    return list({repr(value): value for value in values}.values())


def _parts(key: str, value: object) -> list[object]:
    if ":" not in key:
        return [value]
    if not isinstance(value, list) or len(value) != len(key.split(":")):
        raise InputError(f"vary: {key}: {value!r} must have one part for each of these keys.")
    return list(map(_plain, value))


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, tuple):
        return list(value)
    return str(value) if isinstance(value, Path) else value


def _full_keys(scenario: scenarios.Source, keys: list[str], fixed: Point) -> list[str]:
    short = list(filter(is_short, keys))
    settings = scenarios.load(scenario, fixed, limited=False) if short else None
    full = [full_key(key, settings, "vary") if settings and key in short else key for key in keys]
    for key in full:
        if full.count(key) > 1 or key in fixed:
            raise InputError(f"vary: {key} is given twice. Vary it once, and do not also set it.")
    return full


def _refuse_if_all_are_wrong(scenario: scenarios.Source, grid: list[Point], fixed: Point) -> None:
    first: InputError | None = None
    for point in grid:
        try:
            scenarios.load(scenario, fixed, point, limited=False)
        except InputError as error:
            first = first or error
        else:
            return
    raise InputError(str(first))
