"""How a workload fared over time: its worst stretch, and what each fault did to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.sim.meter import Floats
from cyclebed.sim.recorder import Fault
from cyclebed.sim.rows import statistic
from cyclebed.sim.units import MS, SECOND

_STRETCHES, _LEAST_IN_A_STRETCH = 20, 50
_FINE_STRETCHES, _CALM_IN_A_ROW = 200, 5  # by which a recovery is timed
_USUAL = 1.2  # times the worst of those before any fault

Some = slice | NDArray[np.bool_]


@dataclass(frozen=True)
class Course:
    """The requests that arrived after the warm-up, in order."""

    arrival_ps: Floats
    end_ps: Floats
    """For one in flight, the present."""
    lost: NDArray[np.bool_]
    values_ps: Mapping[str, tuple[str, Floats]]
    """For each bound on a time, or else `p99`: its statistic, and the time of each request."""
    bounds_ps: Mapping[str, int]
    shares: Mapping[str, tuple[float, NDArray[np.bool_]]]
    """For each bound on a share, the requests that count against it."""
    span_ps: tuple[float, float]
    faults: Sequence[Fault]

    def worst_interval(self) -> dict[str, Any] | None:
        """The stretch of arrivals in which the SLO's statistic was highest."""
        if len(self.arrival_ps) < 2 * _LEAST_IN_A_STRETCH:
            return None
        stretches = self._stretches(_STRETCHES)
        lost = [self.lost[self._within(*each)] for each in stretches]
        most_lost = max(float(part.mean()) for part in lost if len(part))
        return self._worst(stretches) | {"most_lost_share": most_lost}

    def after(self, fault: Fault) -> dict[str, Any]:
        """All is None if it met no request. Those that a later fault meets count for that one."""
        start_ps, end_ps = fault.start_ps, min(fault.end_ps or np.inf, self.span_ps[1])
        next_ps = min((x.start_ps for x in self.faults if x.start_ps >= end_ps), default=np.inf)
        is_own = self.end_ps < next_ps
        during = (self.arrival_ps < end_ps) & (self.end_ps >= start_ps)
        if not during.any() or end_ps <= max(start_ps, self.span_ps[0]):
            return dict.fromkeys(("peak", "lost_share", "slo_held", "recovery_s"))
        if (during & is_own).any():
            during &= is_own
        values_ps = {
            k: (name, np.where(is_own, ps, np.nan)) for k, (name, ps) in self.values_ps.items()
        }
        own = replace(self, values_ps=values_ps)
        usual_ps = self._usual_ps
        calm_ps = own._calm_from(end_ps, next_ps, usual_ps) if usual_ps else None
        last_ps = next_ps if calm_ps is None else calm_ps
        hit = [(a, b) for a, b in self._stretches(_STRETCHES) if b > start_ps and a < last_ps]
        recovery = {"recovery_s": None if calm_ps is None else (calm_ps - end_ps) / SECOND}
        return {
            "peak": own._worst(hit),
            "lost_share": float(self.lost[during].mean()),
            "slo_held": self._holds(during),
        } | (recovery if usual_ps else {})

    def _holds(self, some: Some) -> bool | None:
        """None if there is no SLO, or if it also bounds what requests do not show."""
        known = self.bounds_ps.keys() & self.values_ps.keys()
        if self._loses(some) or any(self._value_ps(x, some) > self.bounds_ps[x] for x in known):
            return False
        return True if self.shares and known == self.bounds_ps.keys() else None

    def _loses(self, some: Some) -> bool:
        return any(counted[some].mean() > most for most, counted in self.shares.values())

    @cached_property
    def _usual_ps(self) -> dict[str, float]:
        """The most that counts as recovered, by the requests that had ended before any fault.

        What is over a bound is usual only if it was so then. Without them, only bounds tell.
        """
        first_ps = min(fault.start_ps for fault in self.faults)
        parts = (self._within(*each) for each in self._stretches(_FINE_STRETCHES))
        before = [x for x in parts if x.stop > x.start and self.end_ps[x].max() < first_ps]
        if not before:
            return {key: ps for key, ps in self.bounds_ps.items() if key in self.values_ps}
        worst_ps = {key: max(self._value_ps(key, x) for x in before) for key in self.values_ps}
        return {
            key: min(_USUAL * ps, max(ps, self.bounds_ps.get(key, np.inf)))
            for key, ps in worst_ps.items()
        }

    def _calm_from(
        self, start_ps: float, end_ps: float, usual_ps: Mapping[str, float]
    ) -> float | None:
        """From when, between those times, several stretches in a row are as usual."""
        parts = {a: self._within(a, b) for a, b in self._stretches(_FINE_STRETCHES)}
        later = {a: x for a, x in parts.items() if start_ps <= a < end_ps and x.stop > x.start}
        is_calm = [
            not self._loses(x)
            and all(0 <= self._value_ps(k, x) <= ps for k, ps in usual_ps.items())
            for x in later.values()
        ]
        calm = (a for n, a in enumerate(later) if all(is_calm[n : n + _CALM_IN_A_ROW]))
        return next(calm, None)

    def _stretches(self, most: int) -> list[tuple[float, float]]:
        """About equal, and cut where a fault starts or ends."""
        first_ps, last_ps = self.span_ps
        count = max(min(most, len(self.arrival_ps) // _LEAST_IN_A_STRETCH), 1)
        cuts_ps = {ps for x in self.faults for ps in x[2:] if ps and first_ps < ps < last_ps}
        stretches: list[tuple[float, float]] = []
        for a, b in pairwise([first_ps, *sorted(cuts_ps), last_ps]):
            own = max(round(count * (b - a) / max(last_ps - first_ps, 1)), 1)
            stretches += pairwise(np.linspace(a, b, own + 1).tolist())
        return stretches

    def _within(self, start_ps: float, end_ps: float) -> slice:
        start, end = np.searchsorted(self.arrival_ps, (start_ps, end_ps)).tolist()
        return slice(start, len(self.arrival_ps) if end_ps >= self.span_ps[1] else max(start, end))

    def _value_ps(self, key: str, some: Some) -> float:
        """-1 if all were lost."""
        name, values_ps = self.values_ps[key]
        known_ps = values_ps[some][~(self.lost[some] | np.isnan(values_ps[some]))]
        return statistic(name, known_ps) if len(known_ps) else -1

    def _worst(self, stretches: Sequence[tuple[float, float]]) -> dict[str, Any]:
        """By the first statistic that passes its bound in any of them, or else by the first."""
        parts = [self._within(*each) for each in stretches]
        found = {key: [self._value_ps(key, part) for part in parts] for key in self.values_ps}
        key = min(found, key=lambda key: max(found[key]) <= self.bounds_ps.get(key, np.inf))
        values_ps = found[key]
        worst = int(np.argmax(values_ps))
        start_s, end_s = (ps / SECOND for ps in stretches[worst])
        value_ms = values_ps[worst] / MS if values_ps[worst] >= 0 else None
        return {"start_s": start_s, "end_s": end_s, "statistic": key, "value_ms": value_ms}
