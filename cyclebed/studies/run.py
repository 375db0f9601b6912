"""`cyclebed.run`: what happens in a scenario?"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.reports.result import Result, as_replication, pool
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.recorder import logger
from cyclebed.studies import explain as explaining
from cyclebed.studies.capacity import Capacity
from cyclebed.studies.executors.executor import Executor, executing
from cyclebed.studies.executors.jobs import Outcome
from cyclebed.studies.progress import Progress, unlogged
from cyclebed.studies.simulator import started

_STEPS_SHOWN = 200


def run(
    scenario: str | Path | Mapping[str, Any],
    *,
    set: Mapping[str, object] | None = None,
    explain: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Run a scenario: a TOML or JSON file, a bundled example's name, or a dict.

    `set` changes keys first, as in {"machines.fleet.count": 8}. Nothing is written to disk.
    `explain` runs it again with each resource made 20% better and each setting changed, and ranks
    what would help most. Those runs, and replications after the first, are shared among `jobs`
    processes here, or on the Dask cluster at the address `scheduler`.
    """
    settings = scenarios.load(scenario, set)
    used: dict[str, Any] = {}
    with executing(settings, jobs, scheduler) as executor:
        with Progress("simulating", settings.replications * _STEPS_SHOWN) as progress:
            result = simulate(settings, executor, where_is(scenario), progress.advance, used)
        if explain:
            result.summary["explain"] = explaining.explain(settings, result.summary, used, executor)
    return result


def where_is(scenario: object) -> str:
    """What a message about that scenario starts with."""
    return "" if isinstance(scenario, Mapping) else f"{scenario}: "


def simulate(
    settings: Scenario,
    executor: Executor,
    where: str = "",
    on_step: Callable[[], object] | None = None,
    used: dict[str, set[str]] | None = None,
) -> Result:
    """`used` is filled with the figures that each group's machines used."""

    def first() -> Result:
        with started(settings, where) as under_way:
            for step in range(1, _STEPS_SHOWN) if on_step and under_way.length_ps else ():
                under_way.advance(under_way.length_ps * step // _STEPS_SHOWN)
                on_step()  # type: ignore[misc]
            under_way.advance()
        if used is not None:
            used.update({name: group.spec.used for name, group in under_way.groups.items()})
        return under_way.result()

    def later(replication: int) -> Outcome:
        outcome = executor.run(_replicate, settings, where, replication)
        for _ in range(_STEPS_SHOWN) if on_step else ():
            on_step()  # type: ignore[misc]
        return outcome

    runs: list[Any] = executor.map(
        lambda n: later(n) if n else first(), range(settings.replications)
    )
    result: Result = runs[0]
    logged, capacity = list(result.summary["warnings"]), Capacity(settings, executor)
    replications = [each["replication"] for each in runs[1:]]
    pool(result, replications, lambda summary: capacity.judge(settings, summary["workloads"]))
    for warning in result.summary["warnings"]:
        if warning not in logged:
            logger.warning(warning)
    return result


def _replicate(settings: Scenario, where: str, replication: int) -> Outcome:
    with unlogged():
        with started(settings, where, replication) as under_way:
            under_way.advance()
        return {"replication": as_replication(under_way.result())}
