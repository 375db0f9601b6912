"""What was run, in words: the model, machines, settings and traffic of each workload."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from cyclebed.reports import wording
from cyclebed.reports.summary import Table, group_of
from cyclebed.sim.text import shortened

_WORK = ("model", "xclbin", "file", "command", "input", "mix")
_TRAFFIC = ("arrivals", "fps", "streams", "total_streams")
_UNREMARKABLE = {
    "routing": "shared-queue", "backoff": "100 ms", "batching": "continuous", "tp": 1,
    "workers_per_core": 1, "workers_per_cu": 1, "load": "100%", "banks": "xclbin",
    "detections": 1, "format": "nv12", "buffers": 2, "access": "tracked", "priority": 50,
    "distribution": "constant", "placement": "first-fit", "burstiness": 1, "scale": 1, "speed": 1,
    "fan_out": 1, "between": "linear", "values": "rate", "weight": 1,
}  # fmt: skip
_MOST_LISTED, _LONGEST_VALUE = 4, 120


def of(*scenarios: Table) -> dict[str, str]:
    """By workload. Where several scenarios differ, it has the values of all."""
    scenario = _merged(scenarios)
    groups = {name: _machines(each) for name, each in scenario["machines"].items()}
    said = {}
    for name, table in scenario.get("workloads", {}).items():
        where = groups.get(group_of(table, groups), " or ".join(groups.values()))
        work = next((_work(key, table[key]) for key in _WORK if table.get(key)), table["kind"])
        keys = settings_of(table).keys() - _WORK
        settings = _listed({key: value for key, value in table.items() if key in keys})
        said[name] = f"{work} on {where}" + (f", with {settings}" if settings else "")
        said[name] += f". {traffic}." if (traffic := _traffic(table)) else "."
    return said


def settings_of(table: Table) -> dict[str, str]:
    """All that a workload's table says of how it is served, and nothing of its traffic or SLO."""
    return {
        key: _written(value)
        for key, value in sorted(table.items(), key=lambda x: x[0] in ("retries", *_UNREMARKABLE))
        if key not in ("kind", "on", "slo", *_TRAFFIC) and value not in ({}, [])
    }


def _merged(values: Sequence[Any]) -> Any:
    if all(isinstance(each, Mapping) for each in values):
        keys = dict.fromkeys(key for each in values for key in each)
        return {key: _merged([each.get(key) for each in values]) for key in keys}
    if values.count(values[0]) == len(values):
        return values[0]
    if any(isinstance(each, Mapping) for each in values) and None in values:
        return _merged([each for each in values if each is not None])
    *others, last = dict.fromkeys("unset" if x is None else _written(x) for x in values)
    if len(others) >= _MOST_LISTED:
        return f"{others[0]} to {last}"
    return f"{', '.join(others)} or {last}" if others else last


def _machines(table: Table) -> str:
    scaling = table.get("autoscale")
    count = f"{scaling['min']} to {scaling['max']}" if scaling else table.get("count", 1)
    changed = f" ({_listed(table['set'])})" if table.get("set") else ""
    return f"{count} x {_written(table['type'])}{changed}"


def _work(key: str, value: Any) -> str:
    if key == "mix" and isinstance(value, list):
        return ", ".join(each.get("name") or each["input"] for each in value)
    return f"A model of {_listed(value)}" if isinstance(value, Mapping) else _written(value)


def _traffic(table: Table) -> str:
    if "fps" in table:
        streams = (
            f"{x} in all" if (x := table.get("total_streams")) else f"{table['streams']} a machine"
        )
        return f"Streams at {_written(table['fps'])} fps, {streams}"
    if not isinstance(arrivals := table.get("arrivals"), Mapping):
        return f"Arrivals: {arrivals}" if arrivals else ""
    rest = {key: value for key, value in arrivals.items() if key not in ("kind", "points")}
    if arrivals["kind"] == "closed":
        text = f"Clients that wait for each answer: {rest.pop('clients')}"
    elif arrivals["kind"] == "after":
        text = f"Requests come from {rest.pop('workload')}"
    elif "rate" in rest:
        rate = rest.pop("rate")
        if worked_out := re.fullmatch(r"(\d+\.\d{3,})/s", rate):  # by a plan
            rate = wording.rate(float(worked_out[1]))
        text = f"{arrivals['kind'].capitalize()} arrivals at {rate}"
    else:
        file = f" {_written(rest.pop('file'))}" if "file" in rest else ""
        text = f"Arrivals follow the {arrivals['kind']}{file}"
    return f"{text}, with {more}" if (more := _listed(rest)) else text


def _listed(table: Table) -> str:
    return ", ".join(
        f"{key} = {shortened(_written(value), _LONGEST_VALUE)}"
        for key, value in table.items()
        if value and value not in ("0 s", "0 B", _UNREMARKABLE.get(key))
    )


def _written(value: Any) -> str:
    """Of a path, only the file's name."""
    if isinstance(value, Mapping):
        text = f"{{{', '.join(f'{key} = {_written(x)}' for key, x in value.items())}}}"
    elif isinstance(value, list):
        text = f"[{', '.join(map(_written, value))}]"
    elif isinstance(value, float | bool):
        text = f"{value:.10g}" if isinstance(value, float) else str(value).lower()
    elif (text := str(value)).startswith("/"):
        text = "/".join(text.split("/")[-2 if text.endswith("/config.json") else -1 :])
    return text
