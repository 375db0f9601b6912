"""The times of arrivals that do not depend on what becomes of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.sim.errors import InputError
from cyclebed.sim.meter import Floats
from cyclebed.sim.streams import Streams, whole
from cyclebed.sim.units import NS, RATE, SECOND, format_span, format_time
from cyclebed.workloads.arrivals.tables import Bursty, Open, Profiled, Replayed, parse_window

if TYPE_CHECKING:
    from cyclebed.inputs.traffic import Profile, Trace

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
        if profile := table.file and table.profile:
            edges_ps = np.append(profile.times_ns, profile.end_ns) * float(NS)
            times_ps, levels = edges_ps[:-1], profile.values / (profile.unit_s or 1)
            is_by_row = profile.kind == "count" and not profile.unit_s
        else:
            times_ps, levels = np.array(table.parsed_points, np.float64).T
            edges_ps = np.append(times_ps, 2 * times_ps[-1] - times_ps[-2])
            is_by_row = table.values == "count"
        if is_by_row:
            levels = levels * SECOND / np.diff(edges_ps)
        about = (
            _about_profile(str(table.file), profile, cls(edges_ps, levels, {})) if profile else {}
        )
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
    trace: "Trace"
    first_row: int

    @classmethod
    def of(
        cls, table: Replayed, needs: tuple[str, ...], chance: "np.random.Generator | None" = None
    ) -> "Replay":
        """`needs` names sizes, and may also name `HASH_IDS`."""
        from cyclebed.inputs.traffic import read_trace  # pandas is slow to import

        prefixes, needs = HASH_IDS in needs, tuple(role for role in needs if role != HASH_IDS)
        trace = read_trace(
            Path(table.file), needs=needs, prefixes=prefixes, block_tokens=table.block_tokens,
            timed=not table.rate, **table.reading,
        )  # fmt: skip
        times_ns, chosen, about = trace.times_ns, slice(None), _about_trace(table, trace)
        if table.rate:  # evenly, unless there is chance to draw on
            gaps = (
                np.ones(len(times_ns)) if chance is None else chance.exponential(1, len(times_ns))
            )
            times_ns = np.cumsum(gaps * (SECOND / NS / RATE.parse(table.rate))).astype(np.int64)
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


def _about(file: str, read: "Trace | Profile", **figures: object) -> dict[str, Any]:
    return {
        "rows": read.rows,
        "dropped": dict(read.dropped),
        "columns": dict(read.columns),
        "notes": list(read.notes),
        "warnings": list(read.warnings),
        "file": Path(file).name,
        **figures,
    }


def _about_profile(file: str, profile: "Profile", curve: Curve) -> dict[str, Any]:
    span_ps = float(curve.edges_ps[-1])
    each_ps = profile.unit_s * SECOND if profile.unit_s else np.median(np.diff(curve.edges_ps))
    each = format_span(float(each_ps))
    unit, per = {
        "rate": (f"requests per {each}".replace("per 1 s", "a second"), "_per_s"),
        "count": (f"counts of the requests in {each}", "_per_s"),
        "concurrent": ("requests in flight", ""),
    }[profile.kind]
    unit += f" ({name!r})" if (name := profile.columns.get("value")) else ""
    levels = {f"mean{per}": curve.mean(0, span_ps), f"peak{per}": float(curve.levels.max())}
    return _about(file, profile, span_s=span_ps / SECOND, unit=unit, **levels)


@lru_cache(maxsize=4)
def _rates(trace: "Trace") -> dict[str, float]:
    span_s = int(trace.times_ns[-1]) * NS / SECOND
    over_s = trace.peak_over_s
    starts_ns = trace.times_ns[:: len(trace.times_ns) // 100_000 + 1]
    ends, starts = np.searchsorted(trace.times_ns, [starts_ns + over_s * SECOND // NS, starts_ns])
    rates = {"mean_per_s": (len(trace.times_ns) - 1) / span_s} if span_s else {}
    if span_s >= 2 * over_s:
        rates |= {"peak_per_s": int((ends - starts).max()) / over_s, "peak_over_s": over_s}
    return {"span_s": span_s, **rates}


def _about_trace(table: Replayed, trace: "Trace") -> dict[str, Any]:
    if not table.rate:
        unit = f"requests (times: {trace.unit})"
        return _about(table.file, trace, unit=unit, **_rates(trace))
    per_s, unit = RATE.parse(table.rate), "requests at the scenario's rate"
    return _about(
        table.file, trace, unit=unit, span_s=len(trace.times_ns) / per_s, mean_per_s=per_s
    )


def _check_window(window: str, start_ps: float, end_ps: float) -> None:
    if start_ps >= end_ps:
        raise InputError(f"window = {window!r} starts after the end, at {format_time(end_ps)}.")
