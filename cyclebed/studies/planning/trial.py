"""Does one fleet meet its SLOs? The run stops as soon as that is clear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, cast

from cyclebed.reports import wording
from cyclebed.reports.metrics.requests import (
    Requests,
    fails,
    is_hopeless,
    is_over_capacity,
    load_share,
    turned_away,
)
from cyclebed.reports.summary import RequestMetrics, WorkloadSummary
from cyclebed.reports.views import view_of
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.units import SECOND
from cyclebed.studies.executors.jobs import Outcome
from cyclebed.studies.simulator import Run, started
from cyclebed.workloads.camera import Camera

_STEPS = 64  # of the measured time
_CHECKPOINTS = (1, 2, 4, 8, 16, 32, 48)
_ENOUGH_TO_PASS = 3000  # requests of each workload
MOST_SHED = 0.01
_ROOM_TO_PASS = 0.9  # of each bound, for the upper end of its interval


@dataclass(frozen=True)
class Trial:
    settings: Scenario
    summary: Mapping[str, Any] = field(default_factory=dict)
    """A run's, without its resources and findings."""
    is_whole: bool = False
    """Whether it went on to its end."""
    measured_s: float = 0
    demand: Mapping[str, float] = field(default_factory=dict)
    """For each group, the most machines that its requests were seen to fill, or to wait for."""
    refusal: str = ""
    """Why it could not be run, if it could not."""
    is_final: bool = False
    """Whether it was lengthened as far as its verdict needs."""
    too_close: Sequence[str] = ()
    """Workloads whose verdict the longest run left open. They count as missed."""

    @property
    def workloads(self) -> Mapping[str, WorkloadSummary]:
        return cast(Mapping[str, WorkloadSummary], self.summary.get("workloads", {}))

    @property
    def missed(self) -> list[str]:
        """The workloads that missed an SLO, or that did not keep up, with an SLO or without."""
        return [
            name
            for name, each in self.workloads.items()
            if fails(each) or _sheds(each) or name in self.too_close
        ]

    @property
    def met(self) -> bool:
        return not (self.missed or self.refusal)

    @property
    def why(self) -> str:
        """What it missed, in words."""
        reasons = []
        for name in self.missed:
            each = self.workloads[name]
            missed = [
                wording.bound_text(wording.stage(k), bound)
                for k, bound in each["slo"].items()
                if not bound["met"]
            ]
            if is_over_capacity(each):
                missed = [view_of(each).shortfall()]
            elif each["overloaded"]:
                missed = [f"its queue grows, and it serves {view_of(each).throughput()}"]
            elif _sheds(each):
                missed = [f"it turns {wording.percent(turned_away(each) / each['offered'])} away"]
            elif name in self.too_close:
                load = (
                    f" at {wording.percent(x)} of its capacity" if (x := load_share(each)) else ""
                )
                missed = [f"too close to call{load}, so taken to miss"]
            reasons.append(f"{name}: {'; '.join(missed) or 'its queues grow'}")
        is_over = any(map(is_over_capacity, self.workloads.values()))
        is_cut_short = not (self.is_whole or self.too_close or is_over)
        early = " (stopped early, with no way left to meet it)" if is_cut_short else ""
        return ". ".join(reasons) + early if reasons else self.refusal


def waiting_ms(requests: RequestMetrics) -> float:
    """The mean time in queues."""
    stages = requests["breakdown_ms"].items()
    return float(sum(ms for stage, ms in stages if stage == "queue" or stage.endswith("_wait")))


def _sheds(workload: WorkloadSummary) -> bool:
    """Whether, with no SLO to say how many it may lose, it keeps up by turning requests away."""
    return not workload["slo"] and turned_away(workload) > MOST_SHED * workload["offered"]


def survey(settings: Scenario, where: str) -> Outcome:
    """What is known of a scenario once it is set up, whatever its number of machines."""
    with started(settings, where) as run:
        logs = run.simulation.recorder.requests.values()
        obstacles = [f"{x.name} cannot be deployed: {'; '.join(x.obstacles)}" for x in logs]
        return {
            "obstacles": ". ".join(compress(obstacles, (log.obstacles for log in logs))),
            "offered_per_s": {log.name: log.offered_per_s for log in logs},
            "machines_filled": {log.name: log.machines_filled for log in logs},
            "warnings": list(run.simulation.recorder.warnings),
            "accuracy": run.about()["accuracy"],
        }


def attempt(
    settings: Scenario, where: str, replication: int, may_miss_early: bool, may_pass_early: bool
) -> Outcome:
    """The fields of a `Trial`. A miss is certain for this run, and an early pass only likely."""
    with started(settings, where, replication) as run:
        recorder = run.simulation.recorder
        recorder.only_requests()
        may_pass_early &= _is_steady(run)
        measured_ps = run.length_ps - recorder.warmup_ps
        demand = dict.fromkeys(run.groups, 0.0)
        for name, table in settings.workloads.items():
            if isinstance(table, Camera):  # which is no tenant of its group
                demand[settings.group_of(name)] += recorder.requests[name].machines_filled

        def so_far(is_whole: bool) -> Outcome:
            summary: dict[str, Any] = run.about() | {"api_calls": {}}
            summary["workloads"] = {
                name: Requests.of(log, recorder).summary for name, log in recorder.requests.items()
            }
            measured_s = (recorder.clock.now - recorder.warmup_ps) / SECOND
            return {
                "summary": summary,
                "is_whole": is_whole,
                "measured_s": measured_s,
                "demand": demand,
            }

        for step in range(1, _STEPS) if measured_ps > 0 and may_miss_early else ():
            if not run.advance(recorder.warmup_ps + round(step / _STEPS * measured_ps)):
                break
            for name, group in run.groups.items():
                demand[name] = max(demand[name], sum(each.demand() for each in group.tenants))
            if step not in _CHECKPOINTS:
                continue
            logs = recorder.requests.values()
            hopeless = any(is_hopeless(log, recorder, settings.replications) for log in logs)
            if hopeless or (may_pass_early and all(x.arrived >= _ENOUGH_TO_PASS for x in logs)):
                trial = Trial(settings, **(outcome := so_far(is_whole=False)))
                if (hopeless and not trial.met) or all(map(_is_safe, trial.workloads.values())):
                    return outcome
        run.advance()
        return so_far(is_whole=True)


def _is_steady(run: Run) -> bool:
    """Whether the start of the run is like the rest."""
    settings, logs = run.settings, run.simulation.recorder.requests.values()
    return not (
        settings.faults
        or settings.cold_start
        or any(group.autoscale for group in settings.machines.values())
        or not all(table.SETTLES_QUICKLY for table in settings.workloads.values())
        or not all(log.is_steady for log in logs)
    )


def _is_safe(workload: Mapping[str, Any]) -> bool:
    def has_room(bound: Mapping[str, Any]) -> bool:
        if "bound_share" in bound:
            return not bound["value_share"]
        high_ms = (bound["ci_ms"] or [None])[-1]
        return high_ms is not None and high_ms < _ROOM_TO_PASS * bound["bound_ms"]

    is_behind = workload["overloaded"] or workload["in_flight"] > workload["offered"] / 20
    is_enough = workload["offered"] >= _ENOUGH_TO_PASS
    return is_enough and not is_behind and all(map(has_room, workload["slo"].values()))
