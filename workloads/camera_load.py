"""What a recorder's streams ask of their hosts in the long run, by the utilization law.

Buffers hide a slight overload for longer than a short run lasts, so a run alone cannot tell.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.runtimes.larod.lanes import Lane
from cyclebed.sim.units import SECOND
from cyclebed.workloads.camera_stream import Stream


class _Promised:
    """The share of each lane that a machine's applications need, less what they may drop."""

    def __init__(self, machine: EdgeMachine) -> None:
        self.shares = defaultdict[Lane, float](float)


class Load:
    """Of one application, which has to finish the share `kept` of its frames."""

    def __init__(
        self,
        streams: Mapping[EdgeMachine, list[Stream]],
        fps: float,
        detections: float,
        postprocess_ps: int,
        kept: float,
    ) -> None:
        self._fps, self._streams = fps, streams
        self._busiest: dict[EdgeMachine, float] = {}
        """The share of its fullest part that each machine is asked for."""
        self._shared: list[tuple[_Promised, Lane, float]] = []
        self.machines_filled = 0.0
        per_ps = fps * detections / SECOND
        for machine, (stream, *others) in streams.items():
            jobs, count = list(filter(None, (stream.preprocess, stream.inference))), 1 + len(others)
            asked = dict.fromkeys((job.lane for job in jobs), 0.0)
            for job in jobs:
                asked[job.lane] += count * per_ps * job.mean_ps / job.lane.width
            cores = count * per_ps * postprocess_ps / machine.spec.peek("cpu.cores")
            thread = per_ps * (sum(job.mean_ps for job in jobs) + postprocess_ps)
            self.machines_filled += (filled := max(cores, *asked.values()))
            self._busiest[machine] = max(filled, thread)
            promised = machine.state(_Promised)
            for lane, share in asked.items():
                promised.shares[lane] += share * kept
                self._shared.append((promised, lane, share * kept))

    def summary(self) -> dict[str, Any]:
        if not (most := max(self._busiest.values())):
            return {}
        # It is full once its busiest host is. Beyond that, the others still serve their own.
        offered = {machine: self._fps * len(each) for machine, each in self._streams.items()}
        served = (offered[each] / max(share, min(most, 1)) for each, share in self._busiest.items())
        found = {"offered_per_s": sum(offered.values()), "capacity_per_s": sum(served)}
        is_crowded_out = any(own <= 1 < x.shares[lane] for x, lane, own in self._shared)
        return found | ({"overloaded": True} if is_crowded_out else {})
