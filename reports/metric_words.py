"""How the pages of sweeps and comparisons name and write a metric or a key."""

import json
from collections import ChainMap
from collections.abc import Sequence

from cyclebed.reports import wording
from cyclebed.reports.views import VIEWS
from cyclebed.sim.units import format_count, format_size, significant

_NAMES = {
    "throughput_per_s": "throughput",
    "memory_bytes": "memory",
    "macs": "MACs",
    "params": "parameters",
}


def name(metric: str) -> str:
    if metric.endswith(" utilization"):  # it starts with a user's name
        return metric
    labels = ChainMap(_NAMES, *(dict(view.COLUMNS) for view in VIEWS.values()))
    return labels.get(metric) or wording.stage(metric.removesuffix("_ms"))


def amount(metric: str, value: float | None) -> str:
    if value is None:
        return "unknown" if metric.startswith("cost_") else "n/a"
    if metric.endswith("utilization"):
        return wording.percent(value)
    if metric.endswith("_ms"):
        return wording.time_ms(value)
    if metric.endswith("_bytes"):
        return format_size(value)
    if metric in ("macs", "params"):
        return format_count(value)
    if metric.startswith("cost_"):
        return wording.money(value)
    return significant(value) + "/s" * metric.endswith("_per_s")


def written(value: object) -> str:
    """A scenario's value, much as its file has it."""
    if value is None:
        return "not set"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """Each without its table and whose it is, if that leaves it distinct."""

    def short(key: str) -> str:
        if key.startswith("machines.") and ".set." in key:
            return key.partition(".set.")[2]
        is_owned = key.startswith(("machines.", "workloads."))
        return key.split(".", 2)[-1].removeprefix("arrivals.") if is_owned else key

    shorts = [short(key) for key in keys]
    return {
        key: each if shorts.count(each) == 1 else key.partition(".")[2] or key
        for key, each in zip(keys, shorts, strict=True)
    }
