"""Users' traffic files: traces, with a row for each request, and profiles of load over time."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path

from cyclebed.inputs.traffic.prefixes import Prefixes
from cyclebed.inputs.traffic.profile import Profile, load_profile
from cyclebed.inputs.traffic.source import Source
from cyclebed.inputs.traffic.trace import Trace, load_trace
from cyclebed.sim.errors import InputError

__all__ = ["Prefixes", "Profile", "Trace", "read_profile", "read_trace"]

# A plan runs one scenario many times.
_cached_trace = lru_cache(maxsize=4)(load_trace)
_cached_profile = lru_cache(maxsize=4)(load_profile)


def read_trace(
    path: Path,
    *,
    columns: Mapping[str, str | int] = {},
    time_unit: str | None = None,
    date_order: str | None = None,
    needs: Collection[str] = (),
    prefixes: bool = False,
    block_tokens: int | None = None,
) -> Trace:
    """The requests in a log. The result is shared between callers, so its arrays are read-only.

    `columns` maps a role to a header, or to a column's number from 1. `needs` names the sizes that
    the workload will use: a row is dropped if one of those is not above zero. `prefixes` asks for
    the `hash_ids`, each of which stands for `block_tokens`: by default, what the lengths suggest.
    """
    if block_tokens is not None and block_tokens < 1:
        raise InputError(f"{path}: block_tokens = {block_tokens} must be at least 1.")
    source = _source(path, columns, time_unit, date_order)
    return _cached_trace(source, frozenset(needs), prefixes, block_tokens)


def read_profile(
    path: Path,
    *,
    columns: Mapping[str, str | int] = {},
    time_unit: str | None = None,
    date_order: str | None = None,
) -> Profile:
    """The load over time in a dashboard's export. The roles in `columns` are time and value."""
    return _cached_profile(_source(path, columns, time_unit, date_order))


def _source(
    path: Path, columns: Mapping[str, str | int], time_unit: str | None, date_order: str | None
) -> Source:
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    version = (status.st_ino, status.st_size, status.st_mtime_ns)
    chosen = tuple(sorted((role, str(header)) for role, header in columns.items()))
    return Source(path, version, chosen, time_unit, date_order)
