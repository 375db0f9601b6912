"""What one step of a sharded decoder takes, added up from its parts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.multicore.algorithms import Collective
from cyclebed.devices.neuron.multicore.topology import Wire
from cyclebed.devices.neuron.operators import operator_table
from cyclebed.devices.neuron.solo import UNITS
from cyclebed.sim.units import MS

LINKS = "neuronlink"
"""What a step waits on during a collective."""


class Compute(NamedTuple):
    """A graph that each rank runs so many times."""

    executable: Executable
    times: float


class Communication(NamedTuple):
    """A collective that the ranks make so many times."""

    collective: Collective
    size_bytes: int
    exposed_ps: float
    """Its time, less what the next graph gains by loading weights meanwhile."""
    traffic: dict[Wire, float]
    times: float


@dataclass(frozen=True, eq=False)
class StepCost:
    """One prefill or decode step of the whole batch. All ranks do the same, at the same time."""

    host_ps: int
    """The time of one host core, which passes before the ranks start."""
    device_ps: int
    """For which the ranks' cores are held."""
    busy_ps: tuple[dict[str, float], ...]
    """For each physical core of a rank: tensor, vector, scalar, gpsimd and dma."""
    hbm_bytes: float
    """Of one rank."""
    link_bytes: dict[Wire, float]
    """Of all ranks, if the first is on core 0."""
    setup_ps: int
    """The part of the device's time that is in no graph or collective."""
    compute: list[Compute] = field(repr=False)
    communication: list[Communication] = field(repr=False)

    @classmethod
    def of(
        cls, parts: Iterable[Compute | Communication], lnc: int, host_ps: int, setup_ps: int
    ) -> "StepCost":
        compute, communication = [], []
        device_ps, hbm_bytes, busy_ps = float(setup_ps), 0.0, np.zeros((lnc, len(UNITS)))
        link_bytes: defaultdict[Wire, float] = defaultdict(float)
        for part in parts:
            if isinstance(part, Compute):
                compute.append(part)
                solo, cores = part.executable.solo, part.executable.cores
                device_ps += part.times * solo.duration_ps
                hbm_bytes += part.times * solo.hbm_bytes * cores
                busy_ps[:cores] += part.times * np.array(solo.busy_ps())
            else:
                communication.append(part)
                device_ps += part.times * part.exposed_ps
                for wire, size_bytes in part.traffic.items():
                    link_bytes[wire] += part.times * size_bytes
        busy = tuple(dict(zip(UNITS, core, strict=True)) for core in busy_ps.tolist())
        return cls(
            host_ps, round(device_ps), busy, hbm_bytes, dict(link_bytes), setup_ps, compute,
            communication,
        )  # fmt: skip

    def followed_by(self, other: "StepCost", times: int = 1) -> "StepCost":
        """One execution that also does the other's work, so many times."""
        parts: list[Compute | Communication] = [*self.compute, *self.communication]
        parts += [*other.compute, *other.communication] * times
        return StepCost.of(parts, len(self.busy_ps), self.host_ps, self.setup_ps)

    def repeated(self, times: int) -> "StepCost":
        """One execution that does its work so many times."""
        work: list[Compute | Communication] = [*self.compute, *self.communication]
        parts = (part._replace(times=part.times * times) for part in work)
        return StepCost.of(parts, len(self.busy_ps), self.host_ps, self.setup_ps)

    @property
    def duration_ps(self) -> int:
        return self.host_ps + self.device_ps

    def critical_path_ms(self) -> dict[str, float]:
        """For how long the step waits on each engine, on DMA and on the links."""
        waits_ps = sum(np.array(each.solo.critical_ps()) * times for each, times in self.compute)
        links_ps = sum(each.exposed_ps * each.times for each in self.communication)
        return dict(
            zip((*UNITS, LINKS), (np.append(waits_ps, links_ps) / MS).tolist(), strict=True)
        )

    def operators(self) -> list[dict[str, Any]]:
        """One rank's rows, as `operator_table` has them, each summed over all layers."""
        rows = [
            row
            | {
                "name": f"{executable.graph.name}.{row['name']}",
                "macs": round(row["macs"] * times),
                "traffic_bytes": round(row["traffic_bytes"] * times),
                "time_ms": row["time_ms"] * times,
                "busy_ms": {unit: ms * times for unit, ms in row["busy_ms"].items()},
            }
            for executable, times in self.compute
            for row in operator_table(executable)
        ]
        for collective in Collective:
            if alike := [each for each in self.communication if each.collective is collective]:
                rows.append(_collective_row(alike))
        return rows


def _collective_row(parts: list[Communication]) -> dict[str, Any]:
    port = next(wire for wire in parts[0].traffic if wire.kind != LINKS)
    return {
        "name": parts[0].collective.value,
        "kind": "collective",
        "fused": [],
        "shape": [],
        "macs": 0,
        "traffic_bytes": round(sum(each.traffic[port] * each.times for each in parts)),
        "time_ms": sum(each.exposed_ps * each.times for each in parts) / MS,
        "busy_ms": dict.fromkeys(UNITS, 0.0),
        "bound": LINKS,
    }
