"""The utilization of every resource, by itself and gathered by kind."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from cyclebed.reports.summary import Table
from cyclebed.sim.meter import Floats, Level, Meter, bin_width_ps

LABELS = {
    "core": "NeuronCore",
    "tensor": "Tensor engine",
    "vector": "Vector engine",
    "scalar": "Scalar engine",
    "gpsimd": "GpSimd engine",
    "dma": "DMA engines",
    "backend": "{}",
    "npu": "NPU",
    "mac": "NPU MAC array",
    "npu_vector": "NPU vector unit",
    "npu_link": "NPU memory link",
    "gpu": "GPU",
    "ace": "ACE",
    "cu": "{} CU",
    "soft_kernel": "{}",
    "hbm": "HBM bandwidth",
    "ddr": "DDR bandwidth",
    "sram": "On-chip RAM bandwidth",
    "lateral": "HBM switch's lateral links",
    "neuronlink": "NeuronLink",
    "network": "Network",
    "collective": "Collectives",
    "pcie_in": "PCIe to device",
    "pcie_out": "PCIe to host",
    "copy": "Copies in HBM",
    "daemon": "XRM daemon",
    "cpu": "Host CPU",
    "memory": "Host memory bandwidth",
}
"""For each kind of resource, in the order in which reports show them."""

MEMORIES = {"hbm": "HBM", "ddr": "DDR", "sram": "On-chip RAM", "memory": "Host memory"}

HOLDERS = ("core", "cu", "backend")
"""The kinds that run one piece of work at a time, and for which requests therefore wait."""

SATURATED = 0.9


@dataclass(frozen=True)
class History:
    """Utilization, or any other level, over time from time 0."""

    edges_ps: Floats
    by_resource: dict[str, Floats]

    @classmethod
    def of(cls, tallies: Mapping[str, Meter | Level], now_ps: int) -> "History":
        starts_ps = np.arange(0.0, float(now_ps), float(bin_width_ps(now_ps)))
        edges_ps = np.append(starts_ps, float(now_ps))
        widths_ps = np.diff(edges_ps)
        means = {
            name: tally.binned()[: len(widths_ps)] / (widths_ps * tally.capacity)
            for name, tally in tallies.items()
        }
        return cls(edges_ps, means)


def describe(meter: Meter) -> dict[str, Any]:
    # Rounding a transfer to whole picoseconds can leave a full link a hair above 1.
    entry: dict[str, Any] = {"kind": meter.kind, "utilization": round(meter.utilization(), 6)}
    if meter.reserved:
        entry |= {
            "kernel": meter.label,
            "reserved": round(meter.reserved.mean() / meter.capacity, 6),
        }
    return entry


class KindUse(NamedTuple):
    """The resources of one kind in one group, leaving out those on idle cores and chips."""

    kind: str
    label: str
    number: int
    mean: float
    most: float
    reserved: float | None
    """The mean, for what can be reserved."""
    among: int
    """How many there are, the idle ones too."""


def in_use(resources: Mapping[str, Table]) -> list[str]:
    """Those that did any work, with the engines of such cores and all CUs of such kernels."""

    def worked(entry: Table | None) -> bool:
        return bool(entry and (entry["utilization"] or entry.get("reserved")))

    def kernel(name: str) -> tuple[str, str | None]:
        return name.partition("/")[0], resources[name].get("kernel")

    kernels = {
        kernel(name) for name, entry in resources.items() if "kernel" in entry and worked(entry)
    }
    return [
        name
        for name, entry in resources.items()
        if worked(entry)
        or worked(resources.get(name.rpartition("/")[0]))
        or kernel(name) in kernels
    ]


def by_kind(resources: Mapping[str, Table]) -> dict[str, list[KindUse]]:
    """For each group of machines, its kinds of resource. Each kernel's CUs are a kind."""
    groups: dict[str, dict[tuple[str, str], list[Table]]] = defaultdict(lambda: defaultdict(list))
    for name in in_use(resources):
        entry = resources[name]
        groups[name.partition("/")[0]][entry["kind"], label_of(name, entry)].append(entry)
    totals = _totals(resources)
    return {
        group: [
            _use(kind, label, kinds[kind, label], totals[group, label])
            for kind, label in sorted(kinds, key=lambda key: rank(key[0]))
        ]
        for group, kinds in groups.items()
    }


def label_of(name: str, entry: Table) -> str:
    label: str = LABELS.get(entry["kind"]) or entry["kind"]
    return label.format(entry.get("kernel") or name.rpartition("/")[2]) if "{" in label else label


def machine_of(name: str) -> str:
    return "/".join(name.split("/", 2)[:2])


def _totals(resources: Mapping[str, Table]) -> Counter[tuple[str, str]]:
    """By group and label. An FPGA's idle banks are not among the resources, but count here."""
    parts: dict[tuple[str, str, str], int] = {}
    for name, entry in resources.items():
        where = name.rpartition("/")[0] if "banks" in entry else name
        parts[name.partition("/")[0], label_of(name, entry), where] = entry.get("banks", 1)
    totals = Counter[tuple[str, str]]()
    for (group, label, _), count in parts.items():
        totals[group, label] += count
    return totals


def _use(kind: str, label: str, entries: list[Table], among: int) -> KindUse:
    shares = [entry["utilization"] for entry in entries]
    reserved = fmean(entry["reserved"] for entry in entries) if "reserved" in entries[0] else None
    return KindUse(kind, label, len(entries), fmean(shares), max(shares), reserved, among)


def rank(kind: str) -> int:
    return list(LABELS).index(kind) if kind in LABELS else len(LABELS)


def busiest(kinds: list[KindUse]) -> KindUse | None:
    """The part that works hardest. A core is left out, as the sum of its parts."""
    skipped = ("core", "npu", "dma") if hbm_holds_up_dma(kinds) else ("core", "npu")
    parts = [use for use in kinds if use.kind not in skipped and use.most]
    # A CU also counts as busy while it waits for a bank, or for a link on the way to one.
    if full := [x for x in parts if x.kind in ("hbm", "ddr", "lateral") and x.most > SATURATED]:
        parts = full
    return max(parts, key=lambda use: use.most, default=None)


def hbm_holds_up_dma(kinds: list[KindUse]) -> bool:
    """DMA engines count as busy while a saturated stack keeps them waiting."""
    most = {use.kind: use.most for use in kinds}
    return most.get("hbm", 0) > SATURATED * most.get("dma", 1)
