"""The utilization of every resource, by itself and gathered by kind."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cyclebed.sim.meter import Floats, Meter, bin_width_ps

LABELS = {
    "core": "NeuronCore",
    "tensor": "Tensor engine",
    "vector": "Vector engine",
    "scalar": "Scalar engine",
    "gpsimd": "GpSimd engine",
    "dma": "DMA engines",
    "hbm": "HBM bandwidth",
    "pcie_in": "PCIe to device",
    "pcie_out": "PCIe to host",
    "copy": "Copies in HBM",
    "cpu": "Host CPU",
    "memory": "Host memory bandwidth",
}
"""For each kind of resource, in the order in which reports show them."""


@dataclass(frozen=True)
class History:
    """Utilization over time, from time 0."""

    edges_ps: Floats
    by_resource: dict[str, Floats]

    @classmethod
    def of(cls, meters: Mapping[str, Meter], now_ps: int) -> "History":
        edges_ps = np.append(np.arange(0, now_ps, bin_width_ps(now_ps), dtype=np.float64), now_ps)
        widths_ps = np.diff(edges_ps)
        return cls(
            edges_ps,
            {
                name: meter.binned()[: len(widths_ps)] / (widths_ps * meter.capacity)
                for name, meter in meters.items()
            },
        )


class KindUse(NamedTuple):
    """The resources of one kind in one group, leaving out those on idle cores and chips."""

    kind: str
    number: int
    mean: float
    most: float

    @property
    def label(self) -> str:
        return LABELS.get(self.kind, self.kind)


def in_use(resources: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The resources that did any work, and the engines of the cores that did."""

    def worked(name: str) -> bool:
        return name in resources and resources[name]["utilization"] > 0

    return [name for name in resources if worked(name) or worked(name.rpartition("/")[0])]


def by_kind(resources: Mapping[str, Mapping[str, Any]]) -> dict[str, list[KindUse]]:
    """For each group of machines, its kinds of resource."""
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name in in_use(resources):
        groups[name.partition("/")[0]][resources[name]["kind"]].append(
            resources[name]["utilization"]
        )
    return {
        group: [
            KindUse(kind, len(kinds[kind]), sum(kinds[kind]) / len(kinds[kind]), max(kinds[kind]))
            for kind in sorted(kinds, key=rank)
        ]
        for group, kinds in groups.items()
    }


def rank(kind: str) -> int:
    return list(LABELS).index(kind) if kind in LABELS else len(LABELS)


def busiest(kinds: list[KindUse]) -> KindUse | None:
    """The part that works hardest. A core is left out, as the sum of its parts."""
    skipped = ("core", "dma") if hbm_holds_up_dma(kinds) else ("core",)
    parts = [use for use in kinds if use.kind not in skipped and use.most]
    return max(parts, key=lambda use: use.most, default=None)


def hbm_holds_up_dma(kinds: list[KindUse]) -> bool:
    """DMA engines count as busy while a saturated stack keeps them waiting."""
    most = {use.kind: use.most for use in kinds}
    return most.get("hbm", 0) > 0.9 * most.get("dma", 1)
