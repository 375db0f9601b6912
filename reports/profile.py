"""`Profile`: the result of one call of one model."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from cyclebed.reports import tables, wording
from cyclebed.reports.findings import networks, stalls
from cyclebed.reports.metrics.resources import LABELS, by_kind, hbm_holds_up_dma, in_use
from cyclebed.reports.result import Result
from cyclebed.reports.summary import Finding, ProfileSummary, Table
from cyclebed.sim.recorder import Recorder

if TYPE_CHECKING:
    import pandas as pd

_OUTSIDE_THE_CORE = {
    "launch": "the launch",
    "host": "the host's work between calls",
    "host_copies": "copying to and from the host",
    "layer_starts": "the starting of layers",
}


class Profile(Result):
    """Its `summary` also has `latency_ms`, `macs`, `params`, `fits`, `bottleneck` and more."""

    summary: ProfileSummary

    def __init__(
        self,
        recorder: Recorder,
        about: Table,
        instructions: Callable[[], tables.Columns] | None = None,
    ) -> None:
        super().__init__(recorder, about)
        self._instructions = instructions
        summary = self.summary
        resources = summary["resources"]
        summary["resources"] = {name: resources[name] for name in in_use(resources)}
        call = next(iter(summary["workloads"].values()), None)
        summary["latency_ms"] = call["latency_ms"]["mean"] if call else None
        summary["breakdown_ms"] = call["breakdown_ms"] if call else {}
        summary["bottleneck"] = None
        found = list(stalls.findings(summary["kernel"])) if "kernel" in summary else []
        found += networks.dma_bound(self._recording.networks)
        if summary["latency_ms"]:
            kind, subject, waited_ms = _bottleneck(summary)
            share = waited_ms / summary["latency_ms"]
            text = f"The bottleneck is {subject}: {share:.0%} of the call's critical path."
            summary["bottleneck"] = kind
            evidence = {"part": kind, "critical_path_share": share}
            found.append(Finding("bottleneck", kind, text, evidence))
        summary["findings"] = [finding._asdict() for finding in found]

    @cached_property
    def operators(self) -> "pd.DataFrame":
        """A row for each operator, with those fused into it, as in operators.csv."""
        return tables.frame(tables.operators(self.summary["operators"]))

    @cached_property
    def instructions(self) -> "pd.DataFrame":
        """For a kernel, a row for each instruction with its stall, as in instructions.csv."""
        return tables.frame(self._instructions() if self._instructions else {})

    def _files(self) -> dict[str, Callable[[], str]]:
        if columns := self._instructions:
            return super()._files() | {"instructions.csv": lambda: tables.to_csv(columns())}
        operators = tables.operators(self.summary["operators"])
        return super()._files() | {"operators.csv": lambda: tables.to_csv(operators)}


def _bottleneck(summary: ProfileSummary) -> tuple[str, str, float]:
    """What the call waits on for longest: its key, its name, and for how many milliseconds."""
    stage_ms = summary["breakdown_ms"]
    if not summary["critical_path_ms"]:
        stage = max(stage_ms, key=stage_ms.__getitem__)
        return stage, f"the {wording.stage(stage)} stage", stage_ms[stage]
    waits_ms = summary["critical_path_ms"] | {
        "launch": stage_ms.get("launch", 0),
        "host_copies": stage_ms.get("copy_in", 0) + stage_ms.get("copy_out", 0),
    }
    kind, waited_ms = max(waits_ms.items(), key=lambda pair: pair[1])
    if kind == "dma" and any(map(hbm_holds_up_dma, by_kind(summary["resources"]).values())):
        kind = "hbm"
    return kind, _OUTSIDE_THE_CORE.get(kind) or f"the {LABELS.get(kind, kind)}", waited_ms
