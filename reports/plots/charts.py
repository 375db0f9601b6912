"""report.json: all that a page draws beyond the summary, as plain data of bounded size."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from cyclebed.inputs.files import check_format, read_json
from cyclebed.reports import folder
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.resources import (
    HOLDERS,
    MEMORIES,
    History,
    label_of,
    machine_of,
    rank,
)
from cyclebed.reports.plots import diagram, series, timelines
from cyclebed.reports.plots.series import rounded
from cyclebed.reports.summary import Table
from cyclebed.sim.errors import InputError
from cyclebed.sim.meter import Floats
from cyclebed.sim.units import SECOND

FORMAT = 1
MOST_WORKLOADS = 6

_MOST_HEAT_ROWS, _FEW_RESOURCES = 40, 20
_MOST_NETWORKS = 4


def of(recording: Recording) -> dict[str, Any]:
    """Series over time lie between `edges_s`, but for those of `series.of`."""
    described: list[dict[str, Any]] = []
    for network in recording.networks:
        if "name" in network and all(network | {"group": x["group"]} != x for x in described):
            described.append(network)
    return {
        "generator": folder.GENERATOR,
        "format": FORMAT,
        "warmup_s": recording.warmup_ps / SECOND,
        "edges_s": (recording.history.edges_ps / SECOND).tolist(),
        "workloads": {
            each.name: series.of(each) | {"series": _series(recording.series[each.name])}
            for each in recording.requests[:MOST_WORKLOADS]
        },
        "fleet": _series(recording.fleet),
        "memories": _memories(recording),
        "heat": _heat(recording),
        "roof": next((each["roof"] for each in recording.networks), None),
        "networks": described[:_MOST_NETWORKS],
        "down": diagram.outages(recording),
        "diagram": diagram.of(recording),
        "timeline": timelines.of(recording),
    }


def read(path: Path) -> dict[str, Any] | None:
    """Those saved in a folder, if it has any."""
    file = path / folder.CHARTS
    if not file.is_file():
        return None
    charts = read_json(file)
    if charts.get("generator") != folder.GENERATOR:
        raise InputError(f"{file} was not written by cyclebed. Move it, or run the scenario again.")
    check_format(charts.get("format"), FORMAT, str(file))
    return charts


def _series(history: History) -> dict[str, list[float]]:
    return {name: rounded(values) for name, values in history.by_resource.items() if values.any()}


def _memories(recording: Recording) -> list[dict[str, Any]]:
    """For each group and kind of memory, the one that came closest to full."""
    alike: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name, memory in recording.memories.items():
        alike[name.partition("/")[0], memory.kind].append(name)
    memories, timed, rows = recording.memories, recording.occupancy.by_resource, []
    for (group, kind), names in alike.items():
        name = max(names, key=lambda name: memories[name].peak_bytes / memories[name].limit_bytes)
        rows.append(
            {
                "group": group,
                "label": MEMORIES.get(kind, kind),
                "name": name,
                "in_use": len(names),
                "peak_bytes": memories[name].peak_bytes,
                "limit_bytes": memories[name].limit_bytes,
                "used_bytes": rounded(timed.get(name, ())),
            }
        )
    return rows


def _heat(recording: Recording) -> list[tuple[str, list[int]]]:
    """Each resource if they are few. Else the mean of each kind, and of each machine's cores."""
    history, resources = recording.history.by_resource, recording.resources
    if len(history) <= _FEW_RESOURCES:
        return [(name, diagram.percents(values)) for name, values in history.items()]
    groups = list(dict.fromkeys(name.partition("/")[0] for name in history))
    kinds: defaultdict[str, list[Floats]] = defaultdict(list)
    machines: defaultdict[str, list[Floats]] = defaultdict(list)
    for name in sorted(history, key=lambda name: _place(name, resources[name], groups)):
        prefix = f"{name.partition('/')[0]}: " * (len(groups) > 1)
        kinds[prefix + label_of(name, resources[name])].append(history[name])
    for name in history:
        if resources[name]["kind"] in HOLDERS:
            machines[machine_of(name)].append(history[name])
    rows = [*kinds.items(), *(machines.items() if len(machines) > len(groups) else ())]
    return [
        (label, diagram.percents(np.mean(alike, axis=0))) for label, alike in rows[:_MOST_HEAT_ROWS]
    ]


def _place(name: str, entry: Table, groups: list[str]) -> tuple[int, int]:
    return groups.index(name.partition("/")[0]), rank(entry["kind"])
