"""The times of arrivals that do not depend on what becomes of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.inputs import traffic
from cyclebed.sim.errors import InputError
from cyclebed.sim.meter import Floats
from cyclebed.sim.streams import Streams, whole
from cyclebed.sim.units import NS, RATE, SECOND, format_time
from cyclebed.workloads.arrivals.tables import Bursty, Open, Profiled, Replayed, parse_window

HASH_IDS = "hash_ids"

_BLOCK = 4096
_STEPS_IN_A_RAMP = 32
_LASTING_ROWS = 1000


def at_rate(table: Open, streams: Streams, name: str) -> Iterator[int]:
    """Endless, whatever the table's count."""
    gap_ps = SECOND / RATE.parse(table.rate)
    if isinstance(table, Bursty):
        variance = table.burstiness**2
        return accumulate(
            streams.times(name, lambda rng, size: rng.gamma(1 / variance, gap_ps * variance, size))
        )
    if table.kind == "poisson":
        return accumulate(streams.exponential(name, gap_ps))
    return (round(index * gap_ps) for index in count())


def one_by_one(times_ps: Floats) -> Iterator[int]:
    starts = range(0, len(times_ps), _BLOCK)
    return chain.from_iterable(whole(times_ps[start : start + _BLOCK]) for start in starts)


@dataclass(frozen=True)
class Curve:
    """A profile: a level from each edge to the next. Rates are in requests a second."""

    edges_ps: Floats
    levels: Floats
    about: dict[str, Any]

    @classmethod
    def of(cls, table: Profiled, end_ps: int | None) -> "Curve":
        about: dict[str, Any] = {}
        if table.file:
            profile = traffic.read_profile(Path(table.file), **table.reading)
            times_ps, levels, about = profile.times_ns * float(NS), profile.values, _about(profile)
            if table.values == "rate":
                levels = levels / (profile.value_unit_s or 1)
        else:
            times_ps, levels = np.array(table.parsed_points, np.float64).T
        if len(times_ps) < 2:
            raise InputError(f"{table.file}: a profile needs at least two rows.")
        edges_ps = np.append(times_ps, 2 * times_ps[-1] - times_ps[-2])
        if table.values == "count":
            levels = levels * SECOND / np.diff(edges_ps)
        if table.points and end_ps and not table.window:  # the last point holds to the end
            edges_ps[-1] = max(edges_ps[-1], end_ps * table.speed)
        if table.between == "linear":
            steps = np.linspace(times_ps[:-1], times_ps[1:], _STEPS_IN_A_RAMP, False, axis=1)
            edges_ps = np.append(steps, edges_ps[-2:])
            levels = np.interp((edges_ps[:-1] + edges_ps[1:]) / 2, times_ps, levels)
        curve = cls(edges_ps, levels * table.scale, about)
        curve = curve._within(table.window) if table.window else curve
        return cls(curve.edges_ps / table.speed, curve.levels, about)

    @property
    def totals(self) -> Floats:
        """The area under it up to each edge, in seconds times its levels."""
        return np.append(0, np.cumsum(self.levels * np.diff(self.edges_ps) / SECOND))

    def times(self, burstiness: float, streams: Streams, name: str) -> Iterator[int]:
        """Arrivals at a rate of 1, on a clock that runs as fast as the level is high."""
        generator, totals, variance = streams.generator(name), self.totals, burstiness**2
        reached = 0.0
        while reached < totals[-1]:
            counts = reached + np.cumsum(generator.gamma(1 / variance, variance, _BLOCK))
            yield from whole(np.interp(counts[counts < totals[-1]], totals, self.edges_ps))
            reached = counts[-1]

    def peaks_after(self, time_ps: float) -> bool:
        return bool(self.edges_ps[self.levels.argmax()] >= time_ps)

    def mean(self, start_ps: float, end_ps: float) -> float:
        area = np.diff(np.interp([start_ps, end_ps], self.edges_ps, self.totals)).item()
        return float(area * SECOND / (end_ps - start_ps))

    def busiest(self, length_ps: float) -> float:
        """The start of the busiest stretch of that length."""
        edges_ps = self.edges_ps
        starts_ps = np.append(edges_ps, edges_ps - length_ps)
        starts_ps = np.unique(np.clip(starts_ps, 0, max(edges_ps[-1] - length_ps, 0)))
        areas = np.interp([starts_ps, starts_ps + length_ps], edges_ps, self.totals)
        return float(starts_ps[np.diff(areas, axis=0).argmax()])

    def cut(self, start_ps: float, end_ps: float) -> "Curve":
        cut_ps = np.unique(np.clip(self.edges_ps, start_ps, end_ps))
        levels = self.levels[np.searchsorted(self.edges_ps, cut_ps[:-1], side="right") - 1]
        return Curve(cut_ps - start_ps, levels, self.about)

    def _within(self, window: str) -> "Curve":
        given_ps, length_ps = parse_window(window)
        start_ps = self.busiest(length_ps) if given_ps is None else given_ps
        _check_window(window, start_ps, self.edges_ps[-1])
        self.about["window_s"] = [start_ps / SECOND, (start_ps + length_ps) / SECOND]
        return self.cut(start_ps, start_ps + length_ps)


@dataclass(frozen=True)
class Replay:
    """The rows of a trace that a run will see."""

    times_ps: Floats
    sizes: dict[str, NDArray[Any]]
    about: dict[str, Any]
    trace: traffic.Trace
    first_row: int

    @classmethod
    def of(cls, table: Replayed, needs: tuple[str, ...]) -> "Replay":
        """`needs` names sizes, and may also name `HASH_IDS`."""
        prefixes, needs = HASH_IDS in needs, tuple(role for role in needs if role != HASH_IDS)
        trace = traffic.read_trace(
            Path(table.file), needs=needs, prefixes=prefixes, block_tokens=table.block_tokens,
            **table.reading,
        )  # fmt: skip
        times_ns, chosen, about = trace.times_ns, slice(None), _about(trace)
        start_ps = 0
        if table.window:
            given_ps, length_ps = parse_window(table.window)
            length_ns = min(math.ceil(length_ps / NS), int(times_ns[-1]) + 1)
            if given_ps is None:
                counts = np.searchsorted(times_ns, times_ns + length_ns) - np.arange(len(times_ns))
                given_ps = int(times_ns[counts.argmax()]) * NS
            _check_window(table.window, start_ps := given_ps, int(times_ns[-1]) * NS + 1)
            about["window_s"] = [start_ps / SECOND, (start_ps + length_ps) / SECOND]
            chosen = slice(*np.searchsorted(times_ns, [start_ps // NS, start_ps // NS + length_ns]))
        times_ps = (times_ns[chosen] - start_ps // NS).astype(np.float64) * (NS / table.speed)
        sizes = {role: trace.sizes[role][chosen] for role in needs if role in trace.sizes}
        return cls(times_ps, sizes, about, trace, int(chosen.start or 0))

    def mean_per_s(self, start_ps: int, end_ps: int | None) -> float | None:
        """None if its rows are too few to stand for a lasting load."""
        until_ps = end_ps or self.times_ps.max(initial=0)
        rows = np.diff(np.searchsorted(self.times_ps, [start_ps, until_ps])).item()
        return float(rows * SECOND / (until_ps - start_ps)) if rows >= _LASTING_ROWS else None


def _about(read: "traffic.Trace | traffic.Profile") -> dict[str, Any]:
    return {
        "rows": read.rows,
        "dropped": dict(read.dropped),
        "columns": dict(read.columns),
        "notes": list(read.notes),
    }


def _check_window(window: str, start_ps: float, end_ps: float) -> None:
    if start_ps >= end_ps:
        raise InputError(f"window = {window!r} starts after the end, at {format_time(end_ps)}.")
