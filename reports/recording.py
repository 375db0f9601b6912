"""A still copy of what the recorder holds, so that a result does not change as the run goes on."""

from dataclasses import dataclass
from typing import Any

from cyclebed.reports.metrics import Requests
from cyclebed.reports.resources import History, describe, in_use
from cyclebed.sim.recorder import Recorder, Span


@dataclass(frozen=True)
class Recording:
    warmup_ps: int
    now_ps: int
    requests: list[Requests]
    resources: dict[str, dict[str, Any]]
    history: History
    series: dict[str, History]
    """For each workload, its quantities over time."""
    fleet: History
    """Quantities of the whole run over time."""
    spans: list[Span]
    instructions: list[Span]

    @classmethod
    def of(cls, recorder: Recorder) -> "Recording":
        recorder.settle()
        warmup_ps, now_ps = recorder.warmup_ps, recorder.clock.now
        # Some parts are made only when first used, so each machine's are gathered here.
        by_machine: dict[tuple[str, ...], list[str]] = {}
        for name in recorder.meters:
            by_machine.setdefault(tuple(name.split("/")[:2]), []).append(name)
        meters = {name: recorder.meters[name] for names in by_machine.values() for name in names}
        resources = {name: describe(meter) for name, meter in meters.items()}
        timed = [
            name
            for name in in_use(resources)
            if meters[name].kind != "soft_kernel" and meters[name].over_time
        ]
        return cls(
            warmup_ps,
            now_ps,
            [Requests.of(log, recorder) for log in recorder.requests.values()],
            resources,
            History.of({name: meters[name] for name in timed}, now_ps),
            {
                name: History.of_levels(log.series, now_ps)
                for name, log in recorder.requests.items()
            },
            History.of_levels(recorder.series, now_ps),
            list(recorder.spans),
            list(recorder.details),
        )
