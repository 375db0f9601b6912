"""The diagram of the machines: boxes within boxes, each with its utilization over time."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np

from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.metrics.resources import HOLDERS, label_of, machine_of, rank
from cyclebed.sim.meter import Floats
from cyclebed.sim.units import SECOND

Box = dict[str, Any]
Outage = tuple[str, float, float]
"""What goes down, and from when until when in seconds."""

_MOST_GROUPS, _MOST_TILES = 4, 2000
_FEW_PARTS, _MANY_PARTS = 48, 160
_ENGINES = ("tensor", "vector", "scalar", "gpsimd", "dma", "copy")
_NAMES = {
    "cpu": "Host CPU", "memory": "Host memory", "pcie_in": "PCIe in", "pcie_out": "PCIe out",
    "tensor": "Tensor", "vector": "Vector", "scalar": "Scalar", "gpsimd": "GpSimd", "dma": "DMA",
    "npu": "NPU", "mac": "MAC array", "npu_vector": "Vector", "npu_link": "Link", "gpu": "GPU",
    "ace": "ACE", "neuronlink": "NeuronLink", "daemon": "XRM daemon",
}  # fmt: skip


def of(recording: Recording) -> dict[str, Any]:
    """For each group, its first machines part by part, and a tile for each of the others too.

    A box has a `mean` if it is a resource, and may have a `row` in `percents` and times `down`.
    """
    machines: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, entry in recording.resources.items():
        if entry["kind"] != "soft_kernel":
            machines[name.partition("/")[0]][machine_of(name)].append(name)
    drawing = _Drawing(recording)
    groups = [
        drawing.group(group, parts)
        for group, parts in machines.items()
        if any(map(drawing.worked, parts.values()))
    ]
    return {"groups": groups[:_MOST_GROUPS], "percents": drawing.rows}


def outages(recording: Recording) -> list[Outage]:
    now_ps = recording.now_ps
    return [
        (target, start_ps / SECOND, min(end_ps or now_ps, now_ps) / SECOND)
        for target, kind, start_ps, end_ps in recording.faults
        if kind == "down" and start_ps < now_ps
    ]


def down_s(name: str, outages: Iterable[Outage]) -> list[tuple[float, float]]:
    """When a machine or a part is down, by itself or with what holds it."""
    return [(start, end) for target, start, end in outages if f"{name}/".startswith(f"{target}/")]


def percents(shares: Floats) -> list[int]:
    whole: list[int] = np.rint(100 * shares).clip(0, 100).astype(int).tolist()
    return whole


class _Drawing:
    def __init__(self, recording: Recording) -> None:
        self._resources, self._history = recording.resources, recording.history.by_resource
        self.rows: list[list[int]] = []
        self._outages = outages(recording)

    def worked(self, names: Iterable[str]) -> bool:
        return any(self._resources[name]["utilization"] for name in names)

    def group(self, name: str, machines: dict[str, list[str]]) -> dict[str, Any]:
        working = [machine for machine, parts in machines.items() if self.worked(parts)]
        hit = {machine_of(target) for target, *_ in self._outages}
        most = max(min(_FEW_PARTS // len(machines[working[0]]), 2), 1)
        first = sorted(working, key=lambda machine: machine not in hit)[:most]
        shown = [machine for machine in working if machine in first]
        tiled = list(machines.items())[:_MOST_TILES] if len(machines) > len(shown) else []
        return {
            "name": name,
            "count": len(machines),
            "machines": [self._machine(machine, machines[machine]) for machine in shown],
            "tiles": [self._tile(machine, parts) for machine, parts in tiled],
        }

    def _machine(self, machine: str, parts: list[str]) -> Box:
        """A large one is drawn without idle links and CUs, and a very large one by its cores."""
        kinds = {name: self._resources[name]["kind"] for name in parts}
        if is_large := len(parts) > _FEW_PARTS:
            parts = [x for x in parts if kinds[x] in ("core", *_ENGINES) or self.worked([x])]
        if sum(self.worked([name]) for name in parts) > _MANY_PARTS:
            parts = [name for name in parts if kinds[name] not in (*_ENGINES, "collective")]
        return self._box(machine, parts) | {"label": machine, "is_large": is_large}

    def _box(self, name: str, within: list[str]) -> Box:
        """A box in which nothing worked is drawn closed."""
        box: Box = {"label": name.rpartition("/")[2], "title": name, "boxes": []}
        box |= self._down(name)
        if entry := self._resources.get(name):
            box["label"] = _NAMES.get(entry["kind"], box["label"])
            box["title"] = f"{name}: {label_of(name, entry)}"
            box |= self._use([name])
        inner: defaultdict[str, list[str]] = defaultdict(list)
        for part in within if self.worked(within) else ():
            if part != name:
                inner[f"{name}/{part[len(name) + 1 :].partition('/')[0]}"].append(part)
        order = sorted(
            inner, key=lambda key: rank(self._resources.get(key, {}).get("kind", "core"))
        )
        return box | {"boxes": [self._box(key, inner[key]) for key in order]}

    def _tile(self, machine: str, parts: list[str]) -> Box:
        holders = [name for name in parts if self._resources[name]["kind"] in HOLDERS]
        return {"title": machine} | self._use(holders or parts[:1]) | self._down(machine)

    def _down(self, name: str) -> Box:
        return {"down": times_s} if (times_s := down_s(name, self._outages)) else {}

    def _use(self, names: list[str]) -> Box:
        use: Box = {"mean": round(fmean(self._resources[name]["utilization"] for name in names), 6)}
        if timed := [self._history[name] for name in names if name in self._history]:
            use["row"] = len(self.rows)
            self.rows.append(percents(np.sum(timed, axis=0) / len(names)))
        return use
