"""The most load that one fleet holds."""

import math
from collections.abc import Callable

from cyclebed.scenario.tables import Scenario
from cyclebed.sim.units import SECOND, ticks
from cyclebed.studies.planning.trial import Trial
from cyclebed.workloads.arrivals.tables import Profiled, Replayed

_PRECISION = 1.025
_WIDEST = 2.0**16


def scaled(settings: Scenario, factor: float) -> dict[str, object]:
    """The keys that multiply all load by that."""
    keys: dict[str, object] = {
        f"workloads.{name}.{key}": value
        for name, table in settings.workloads.items()
        for key, value in table.scaled(factor).items()
    }
    kinds = {type(getattr(table, "arrivals", None)) for table in settings.workloads.values()}
    if Replayed in kinds and Profiled not in kinds:
        # A trace is played faster. The same rows must be measured, and meet the same faults.
        times = {"warmup": settings.warmup, "duration": settings.duration}
        times |= {f"faults.{index}.at": fault.at for index, fault in enumerate(settings.faults)}
        keys |= {key: f"{ticks(x) / factor / SECOND:.9g} s" for key, x in times.items() if x}
    return keys


def most_load(trial: Callable[[float, bool], Trial]) -> tuple[float, float]:
    """The largest multiple of the load that was met in a whole run, and the least that was not.

    `trial(factor, may_pass_early)` tries one. They are 0 or infinite where none was found.
    """
    met, missed = bisect(lambda factor: trial(factor, True).met, 0, math.inf)
    if met and not trial(met, False).met:  # it only looked safe, so the answer is not far below
        met, missed = bisect(lambda factor: trial(factor, False).met, 0, met, step=1.1)
    return met, missed


def bisect(
    holds: Callable[[float], bool], met: float, missed: float, step: float = 2
) -> tuple[float, float]:
    while missed > met * _PRECISION and met < _WIDEST and missed > 1 / _WIDEST**0.5:
        upwards, downwards = met * step or 1, missed / step
        factor = upwards if missed == math.inf else math.sqrt(met * missed) or downwards
        factor = float(f"{factor:.4g}")
        met, missed = (factor, missed) if holds(factor) else (met, factor)
    return met, missed
