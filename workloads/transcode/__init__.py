"""The `transcode` workload: live video streams on the CUs of Alveo U30 devices."""

from typing import ClassVar

from cyclebed.devices.fpga.video import Format
from cyclebed.sim import limits
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import RATE, SECOND
from cyclebed.workloads.arrivals.tables import Open
from cyclebed.workloads.distributions import mean_ps
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.transcode.lifecycle import Lifecycle
from cyclebed.workloads.transcode.table import TranscodeTable
from cyclebed.workloads.workload import ExpectedSize, Scale


class Transcode(TranscodeTable):
    """Live video streams, each of which holds a share of a device for its session."""

    SETTLES_QUICKLY: ClassVar[bool] = False
    WORK_EACH: ClassVar[int] = 15

    def start(self, name: str, group: Group, simulation: Simulation) -> None:
        Lifecycle(name, self, group, simulation)

    def steady_start_keys(self) -> dict[str, bool]:
        return {"steady_start": True} if isinstance(self.arrivals, Open) else {}

    def expected_size(self, scale: Scale) -> ExpectedSize:
        size = ExpectedSize(service_ps=mean_ps(self.session or "0 s"))
        session_s = size.service_ps / SECOND
        if self.steady_start and isinstance(self.arrivals, Open):
            size.counts["steady_start"] = limits.CLIENTS, RATE.parse(self.arrivals.rate) * session_s
        if scale.detail == "tile":
            frames_per_s = min(
                sum(Format.parse(video).fps for video in (ladder.input, *(ladder.outputs or ())))
                for ladder in self.ladders
            )
            size.events_each = max(1, frames_per_s * min(session_s, scale.duration_s))
        return size
