"""A still copy of what the recorder holds, so that a result does not change as the run goes on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from cyclebed.reports.metrics.requests import Requests
from cyclebed.reports.metrics.resources import History, describe, in_use
from cyclebed.reports.summary import Table
from cyclebed.sim.recorder import Fault, Flow, Recorder, Span


class Memory(NamedTuple):
    kind: str
    limit_bytes: int
    peak_bytes: int


@dataclass(frozen=True)
class Recording:
    warmup_ps: int
    now_ps: int
    requests: list[Requests]
    resources: Mapping[str, Table]
    history: History
    series: dict[str, History]
    """For each workload, its quantities over time."""
    fleet: History
    """Quantities of the whole run over time."""
    spans: list[Span]
    instructions: list[Span]
    flows: list[Flow]
    memories: dict[str, Memory]
    """Those that ever held anything."""
    occupancy: History
    """The bytes in each of them over time."""
    networks: list[dict[str, Any]]
    """As `Recorder.network` describes them, each with its `group`."""
    faults: list[Fault]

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
        for name, entry in resources.items() if recorder.banks else ():
            if banks := recorder.banks.get((name.partition("/")[0], entry["kind"])):
                entry["banks"] = banks
        held = {name: each for name, each in recorder.memories.items() if each.peak_bytes}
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
            {name: History.of(log.series, now_ps) for name, log in recorder.requests.items()},
            History.of(recorder.series, now_ps),
            list(recorder.spans),
            list(recorder.details),
            list(recorder.flows),
            {name: Memory(x.kind, x.limit_bytes, x.peak_bytes) for name, x in held.items()},
            History.of({name: x for name, x in held.items() if x.over_time}, now_ps),
            [{"group": group, **make()} for (group, _), make in recorder.networks.items()],
            list(recorder.faults),
        )
