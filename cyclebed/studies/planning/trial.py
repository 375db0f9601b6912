"""Does one fleet meet its SLOs? The run stops as soon as that is clear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cyclebed.reports import wording
from cyclebed.reports.metrics.requests import Requests, is_hopeless, turned_away
from cyclebed.reports.summary import WorkloadSummary
from cyclebed.reports.views import view_of
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import SECOND
from cyclebed.studies.run import Run, simulate, started

_STEPS = 64  # of the measured time
_CHECKPOINTS = (1, 2, 4, 8, 16, 32, 48)
_ENOUGH_TO_PASS = 3000  # requests of each workload
MOST_SHED = 0.01
_ROOM_TO_PASS = 0.9  # of each bound, for the upper end of its interval


class Undeployable(InputError):
    """A choice that can be simulated, but that the real software would not run."""


@dataclass(frozen=True)
class Trial:
    settings: Scenario
    workloads: Mapping[str, WorkloadSummary]
    share_run: float
    measured_s: float
    demand: Mapping[str, float]
    """For each group, the most machines that its requests were seen to fill, or to wait for."""
    summary: Mapping[str, Any] | None = None
    """Of a run that went on to its end."""
    is_final: bool = False
    """Whether it was lengthened as far as its verdict needs."""
    too_close: Sequence[str] = ()
    """Workloads whose verdict the longest run left open. They count as missed."""

    @property
    def missed(self) -> list[str]:
        """The workloads that missed an SLO, or that did not keep up, with an SLO or without."""
        return [
            name
            for name, each in self.workloads.items()
            if each["slo_met"] is False
            or each["overloaded"]
            or _sheds(each)
            or name in self.too_close
        ]

    @property
    def met(self) -> bool:
        return not self.missed

    @property
    def why(self) -> str:
        """What it missed, in words."""
        reasons = []
        for name in self.missed:
            each = self.workloads[name]
            missed = [
                wording.bound_text(k, bound) for k, bound in each["slo"].items() if not bound["met"]
            ]
            if each["overloaded"]:
                missed = [f"its queue grows, and it serves {view_of(each).throughput()}"]
            elif _sheds(each):
                missed = [f"it turns {wording.percent(turned_away(each) / each['offered'])} away"]
            elif name in self.too_close:
                missed = [f"too close to call after {each['offered']:,} requests, so taken to miss"]
            reasons.append(f"{name}: {'; '.join(missed) or 'its queues grow'}")
        early = " (stopped early, with no way left to meet it)" * (self.share_run < 1)
        return ". ".join(reasons) + early if reasons else ""


def _sheds(workload: WorkloadSummary) -> bool:
    """Whether, with no SLO to say how many it may lose, it keeps up by turning requests away."""
    return not workload["slo"] and turned_away(workload) > MOST_SHED * workload["offered"]


def attempt(settings: Scenario, where: str, *, may_pass_early: bool) -> Trial:
    """A miss is certain for this run. An early pass is only likely, and has no `summary`."""
    with started(settings, where) as run:
        recorder = run.simulation.recorder
        recorder.tracing = False
        for log in recorder.requests.values():
            if log.obstacles:
                raise Undeployable(f"{log.name} cannot be deployed: {'; '.join(log.obstacles)}")
        may_pass_early &= _is_steady(run)
        measured_ps = run.length_ps - recorder.warmup_ps
        demand = dict.fromkeys(run.groups, 0.0)
        for step in range(1, _STEPS) if measured_ps > 0 else ():
            share = step / _STEPS
            if not run.advance(recorder.warmup_ps + round(share * measured_ps)):
                break
            for name, group in run.groups.items():
                demand[name] = max(demand[name], sum(each.demand() for each in group.tenants))
            if step not in _CHECKPOINTS:
                continue
            logs = recorder.requests.values()
            hopeless = any(is_hopeless(log, recorder, settings.replications) for log in logs)
            if hopeless or (may_pass_early and all(x.arrived >= _ENOUGH_TO_PASS for x in logs)):
                workloads = {log.name: Requests.of(log, recorder).summary for log in logs}
                trial = Trial(settings, workloads, share, share * measured_ps / SECOND, demand)
                if (hopeless and not trial.met) or all(map(_is_safe, workloads.values())):
                    return trial
        if settings.replications == 1:
            run.advance()
            summary = run.result().summary
    if settings.replications > 1:
        summary = simulate(settings, where).summary
    measured_s = (summary["simulated_s"] - recorder.warmup_ps / SECOND) * settings.replications
    return Trial(settings, summary["workloads"], 1, measured_s, demand, summary)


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
