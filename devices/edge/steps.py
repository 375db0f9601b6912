"""What a job comes down to: steps, one after another, each on one unit."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple


class Step(NamedTuple):
    unit: str
    name: str
    time_ps: int
    """With the DRAM to itself."""
    traffic_bytes: float = 0
    mac_ps: float = 0
    """For how long it keeps the NPU's array busy."""
    vector_ps: float = 0


def merged(steps: Iterable[Step], name: str, *, apart: str = "") -> list[Step]:
    """Neighbours on one unit as one step, unless it is `apart`, and none that takes no time."""
    result: list[Step] = []
    for unit, run in groupby((step for step in steps if step.time_ps), key=lambda step: step.unit):
        if unit == apart:
            result += run
        else:
            result.append(Step(unit, name, *map(sum, zip(*(x[2:] for x in run), strict=True))))
    return result
