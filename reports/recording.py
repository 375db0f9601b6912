"""A still copy of what the recorder holds, so that a result does not change as the run goes on."""

from dataclasses import dataclass
from typing import Any

from cyclebed.reports.metrics import Requests
from cyclebed.reports.resources import History, in_use
from cyclebed.sim.recorder import Recorder, Span


@dataclass(frozen=True)
class Recording:
    warmup_ps: int
    now_ps: int
    requests: list[Requests]
    resources: dict[str, dict[str, Any]]
    history: History
    spans: list[Span]
    instructions: list[Span]

    @classmethod
    def of(cls, recorder: Recorder) -> "Recording":
        recorder.settle()
        warmup_ps, now_ps = recorder.warmup_ps, recorder.clock.now
        resources = {
            # Rounding a transfer to whole picoseconds can leave a full link a hair above 1.
            name: {"kind": meter.kind, "utilization": round(meter.utilization(), 6)}
            for name, meter in recorder.meters.items()
        }
        return cls(
            warmup_ps,
            now_ps,
            [Requests.of(log, recorder) for log in recorder.requests.values()],
            resources,
            History.of({name: recorder.meters[name] for name in in_use(resources)}, now_ps),
            list(recorder.spans),
            list(recorder.details),
        )
