"""A scenario at another load, and the search for the most that a fleet holds."""

import math
from collections.abc import Callable

from cyclebed.scenario.tables import Scenario
from cyclebed.sim.units import SECOND, ticks
from cyclebed.workloads.arrivals.tables import Closed, Profiled, Replayed
from cyclebed.workloads.distributions import mean_ps
from cyclebed.workloads.serving.queued import RoutedWorkload
from cyclebed.workloads.workload import Workload

_PRECISION, _ROUGH = 1.025, 1.055
_WIDEST = 2.0**16


def scaled(settings: Scenario, factor: float, slower: float = 1) -> dict[str, object]:
    """The keys that multiply all load by `factor`, on machines that are so many times `slower`.

    Slower machines are the same machines on a faster clock: more comes, and less time is allowed.
    """
    keys: dict[str, object] = {}
    for name, table in settings.workloads.items():
        times = factor if _never_pauses(table) else factor * slower
        own = table.scaled(times) if times != 1 else {}
        if slower != 1:
            allowed_ps = {f"slo.{key}": ps for key, ps in table.objective.bounds_ps.items()}
            for key in ("timeout", "max_wait"):
                if wait_ps := ticks(getattr(table, key, None) or 0):
                    allowed_ps[key] = wait_ps
            own |= {key: seconds(time_ps / slower) for key, time_ps in allowed_ps.items()}
        keys |= {f"workloads.{name}.{key}": value for key, value in own.items()}
    kinds = {type(getattr(table, "arrivals", None)) for table in settings.workloads.values()}
    if Replayed in kinds and Profiled not in kinds and factor * slower != 1:
        # A trace is played faster. The same rows must be measured, and meet the same faults.
        marks = {"warmup": settings.warmup, "duration": settings.duration}
        marks |= {f"faults.{index}.at": fault.at for index, fault in enumerate(settings.faults)}
        keys |= {key: seconds(ticks(x) / factor / slower) for key, x in marks.items() if x}
    return keys


def seconds(time_ps: float) -> str:
    return f"{time_ps / SECOND:.9g} s"


def _never_pauses(table: Workload) -> bool:
    """Such clients keep pace with any clock."""
    arrivals = getattr(table, "arrivals", None)
    if isinstance(arrivals, Profiled):  # of streams, it counts sessions that no answer ends
        return arrivals.is_concurrent and isinstance(table, RoutedWorkload)
    return isinstance(arrivals, Closed) and not mean_ps(arrivals.think)


def bisect(
    holds: Callable[[float], bool],
    met: float,
    missed: float,
    *,
    is_near: bool,
    is_rough: bool = False,
) -> tuple[float, float]:
    """Bring two multiples of the load together. They stay 0 or infinite if none is found.

    If the answer `is_near` the one that was missed, the first steps down from that are small.
    """
    step = _PRECISION**2 if is_near else 2
    precision = _ROUGH if is_rough else _PRECISION
    while missed > met * precision and met < _WIDEST and missed > 1 / _WIDEST**0.5:
        if missed == math.inf:
            factor = 2 * met or 1
        else:
            factor, step = max(math.sqrt(met * missed), missed / step), min(step**2, 2)
        factor = float(f"{factor:.4g}")
        met, missed = (factor, missed) if holds(factor) else (met, factor)
    return met, missed
