"""The view of a `camera` workload. docs/cameras.md defines its metrics."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from cyclebed.reports import wording
from cyclebed.reports.summary import Finding, Table, WorkloadSummary
from cyclebed.reports.views.base import Pooling, View
from cyclebed.sim.units import significant


class CameraSummary(WorkloadSummary):
    fps: float
    achieved_fps: float
    dropped_frames: int


class CameraView(View):
    summary: CameraSummary

    POOLING: ClassVar[Pooling] = {"dropped_frames": sum}
    COLUMNS: ClassVar[Mapping[str, str]] = {
        "achieved_fps": "frames a second",
        "dropped_frames": "dropped frames",
    }
    NOUN = "frames"
    RATE = "achieved_fps"

    def counts(self) -> str:
        return wording.counts(self.summary, rejected="dropped")

    def throughput(self) -> str:
        achieved, wanted = self.summary["achieved_fps"], self.summary["fps"]
        return f"{significant(achieved)} of {significant(wanted)} fps"

    def findings(self, name: str, table: Table) -> Iterator[Finding]:
        if not (dropped := self.summary["dropped_frames"]):
            return
        stage_ms = {key: ms for key, ms in self.summary["breakdown_ms"].items() if key != "queue"}
        period_ms = 1000 / self.summary["fps"]
        text = f"{name} dropped {wording.plural(dropped, 'frame')}."
        if stage_ms:
            longest = max(stage_ms, key=stage_ms.__getitem__)
            text += (
                f" One comes every {wording.time_ms(period_ms)} and takes "
                f"{wording.time_ms(sum(stage_ms.values()))} on average, of which "
                f"{wording.time_ms(stage_ms[longest])} is {wording.stage(longest)}."
            )
        evidence = {"dropped": dropped, "period_ms": period_ms, "stage_ms": stage_ms}
        yield Finding("dropped_frames", name, text, evidence)
