"""Users' traffic files: traces, with a row for each request, and profiles of load over time."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

from cyclebed.inputs.traffic.profile import Profile, load_profile
from cyclebed.inputs.traffic.source import Source
from cyclebed.inputs.traffic.trace import Trace, load_trace

__all__ = ["Profile", "Trace", "read_profile", "read_trace"]

# A plan runs one scenario many times.
_cached_trace = lru_cache(maxsize=4)(load_trace)
_cached_profile = lru_cache(maxsize=4)(load_profile)


def read_trace(
    path: Path,
    *,
    needs: Collection[str] = (),
    prefixes: bool = False,
    block_tokens: int | None = None,
    timed: bool = True,
    **settings: Any,
) -> Trace:
    """The requests in a log. The result is shared between callers, so its arrays are read-only.

    A row is dropped if a size that the workload `needs` is not above zero. `prefixes` asks for the
    `hash_ids`, each of which stands for `block_tokens`. Unless it is `timed`, all times are 0.
    """
    source = Source.of(path, **settings)
    return _cached_trace(source, frozenset(needs), prefixes, block_tokens, timed)


def read_profile(path: Path, *, values: str = "auto", **settings: Any) -> Profile:
    """The load over time in a dashboard's export. `values` is what the scenario takes it to be."""
    return _cached_profile(Source.of(path, **settings), values)
