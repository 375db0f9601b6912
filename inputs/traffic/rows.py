"""Gathers a file's usable rows into arrays in order of time, and accounts for all the others."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.inputs.tables import Chunk, Table
from cyclebed.inputs.traffic.clocks import Clock
from cyclebed.inputs.traffic.headers import UNITS_NS
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import NS, format_time

_LONGEST_GAP_NS = 366 * UNITS_NS["d"]

Mask = NDArray[np.bool_]


class Sieve:
    """The rows of a chunk that are still kept. A row is counted once, for its first fault."""

    def __init__(self, chunk: Chunk, dropped: Counter[str], examples: dict[str, str]) -> None:
        self.chunk = chunk
        self.kept = np.ones(len(chunk.lines), np.bool_)
        self._dropped = dropped
        self._examples = examples

    def drop(self, faulty: Mask, reason: str, cells: Sequence[str]) -> None:
        if len(rows := np.flatnonzero(faulty & self.kept)):
            self.kept[rows] = False
            self._dropped[reason] += len(rows)
            example = f"{cells[rows[0]]!r:.60} on line {self.chunk.lines[rows[0]]}"
            self._examples.setdefault(reason, example)

    def drop_unreadable(self, faulty: Mask, name: str, kind: str, cells: Sequence[str]) -> None:
        if faulty.any():
            self.drop(np.array([not cell.strip() for cell in cells]), f"{name} is empty", cells)
            self.drop(faulty, f"{name} is not {kind}", cells)


@dataclass(frozen=True, slots=True)
class Rows:
    times_ns: NDArray[np.int64]
    values: dict[str, NDArray[Any]]
    count: int
    dropped: dict[str, int]
    notes: list[str]


def gather(
    table: Table,
    clock: Clock,
    columns: Collection[int],
    read_values: Callable[[Sieve], Mapping[str, NDArray[Any]]],
) -> Rows:
    """Read the file. `read_values` gives a chunk's values by role, and may drop rows of it."""
    dropped: Counter[str] = Counter()
    examples: dict[str, str] = {}
    # These grow in place. Joining a list of chunks would take twice the memory.
    buffers: defaultdict[str, bytearray] = defaultdict(bytearray)
    types = {}
    kept = 0
    for chunk in table.chunks([*clock.used, *columns], dropped):
        sieve = Sieve(chunk, dropped, examples)
        readings, readable = clock.read(chunk)
        sieve.drop_unreadable(~readable, clock.name, "a time", clock.cells(chunk))
        for role, values in {"time": readings, **read_values(sieve)}.items():
            buffers[role] += values[sieve.kept].tobytes()
            types[role] = values.dtype
        kept += int(sieve.kept.sum())
        limits.ROWS.check(kept, str(table.path), "Replay a part of the file.")
    _check_enough(table, kept, dropped, examples)

    arrays = {role: np.frombuffer(buffers.pop(role), dtype) for role, dtype in types.items()}
    arrays["time"] = clock.since_first_ns(arrays["time"])
    notes = [*table.notes, *clock.notes]
    if (arrays["time"][1:] < arrays["time"][:-1]).any():
        order = np.argsort(arrays["time"], kind="stable")
        for role in arrays:
            arrays[role] = arrays[role][order]
        notes.append("The rows were not in order of time, and have been sorted.")
    for array in arrays.values():
        array.flags.writeable = False
    times_ns = arrays.pop("time")
    notes += _check_gaps(table, times_ns)
    return Rows(times_ns, arrays, kept + dropped.total(), dict(dropped), notes)


def format_span(span_ns: float) -> str:
    for unit in ("days", "h", "min"):
        if span_ns >= 2 * UNITS_NS[unit]:
            return f"{span_ns / UNITS_NS[unit]:,.1f} {unit}".replace(".0 ", " ")
    return format_time(float(span_ns) * NS)


def _check_enough(table: Table, kept: int, dropped: Counter[str], examples: dict[str, str]) -> None:
    if not kept and not dropped:
        raise InputError(f"{table.path}: there are no rows below the header.")
    if dropped.total() > kept:
        reasons = "; ".join(
            f"{reason} ({count:,}{f', such as {examples[reason]}' if reason in examples else ''})"
            for reason, count in dropped.most_common()
        )
        raise InputError(
            f"{table.path}: {dropped.total():,} of {kept + dropped.total():,} rows cannot be used: "
            f"{reasons}. Mend them, or choose other `columns`."
        )


def _check_gaps(table: Table, times_ns: NDArray[np.int64]) -> list[str]:
    """One stray time, such as a 0 among Unix times, would thin the average load to nothing."""
    if len(times_ns) < 2:
        return []
    gaps_ns = np.diff(times_ns)
    before = int(gaps_ns.argmax()) + 1
    gap_ns = int(gaps_ns[before - 1])
    gap = (
        f"{format_span(gap_ns)} pass between the earliest {before:,} of the rows "
        f"and the other {len(times_ns) - before:,}"
    )
    if gap_ns > _LONGEST_GAP_NS:
        raise InputError(f"{table.path}: {gap}. Remove the stray times, or check `time_unit`.")
    if len(times_ns) >= 20 and gap_ns > times_ns[-1] // 2:
        return [f"{gap}, which is most of the file's span. Check for stray times."]
    return []
