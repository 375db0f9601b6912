"""`Profile`: the result of one call of one model."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cyclebed.reports import tables
from cyclebed.reports.findings import networks, stalls
from cyclebed.reports.findings.finding import Finding
from cyclebed.reports.metrics.resources import LABELS, by_kind, hbm_holds_up_dma, in_use
from cyclebed.reports.result import Result
from cyclebed.sim.recorder import Recorder

if TYPE_CHECKING:
    import pandas as pd

_OUTSIDE_THE_CORE = {
    "launch": "the launch",
    "host_copies": "copying to and from the host",
    "layer_starts": "the starting of layers",
}


class Profile(Result):
    """Its `summary` also has `latency_ms`, `macs`, `params`, `fits`, `bottleneck` and more."""

    def __init__(
        self,
        recorder: Recorder,
        about: Mapping[str, Any],
        instructions: Callable[[], tables.Columns] | None = None,
    ) -> None:
        super().__init__(recorder, about)
        self._instructions = instructions
        summary = self.summary
        summary["resources"] = {
            name: summary["resources"][name] for name in in_use(summary["resources"])
        }
        call = next(iter(summary["workloads"].values()), None)
        summary["latency_ms"] = call["latency_ms"]["mean"] if call else None
        summary["breakdown_ms"] = call["breakdown_ms"] if call else {}
        summary["bottleneck"] = None
        found = list(stalls.findings(summary["kernel"])) if "kernel" in summary else []
        found += networks.dma_bound(self._recording.networks)
        if summary["latency_ms"]:
            kind, share = _bottleneck(summary)
            subject = _OUTSIDE_THE_CORE.get(kind) or f"the {LABELS[kind]}"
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


def _bottleneck(summary: Mapping[str, Any]) -> tuple[str, float]:
    """What the call waits on for longest, and for what share of it."""
    stage_ms = summary["breakdown_ms"]
    waits_ms = summary["critical_path_ms"] | {
        "launch": stage_ms["launch"],
        "host_copies": stage_ms["copy_in"] + stage_ms["copy_out"],
    }
    kind = max(waits_ms, key=waits_ms.__getitem__)
    (uses,) = by_kind(summary["resources"]).values()
    return "hbm" if kind == "dma" and hbm_holds_up_dma(uses) else kind, waits_ms[kind] / summary[
        "latency_ms"
    ]
