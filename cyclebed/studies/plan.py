"""`cyclebed.plan`: what is the cheapest fleet that meets the SLOs, and how much does one hold?"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.reports.study import Study
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.studies import grid
from cyclebed.studies.executors.executor import executing
from cyclebed.studies.planning import answer, choice
from cyclebed.studies.planning.option import Option
from cyclebed.studies.planning.trials import Terms
from cyclebed.studies.progress import Progress, unlogged
from cyclebed.studies.run import where_is


def plan(
    scenario: str | Path | Mapping[str, Any],
    *,
    vary: Mapping[str, Sequence[object]] | None = None,
    set: Mapping[str, object] | None = None,
    spare: int = 0,
    max_rate: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Study:
    """Find the cheapest fleet that meets every SLO, over each group's count and the keys in `vary`.

    With `spare`, the SLOs must hold with that many machines of any group lost. With `max_rate`,
    the fleet stays as it is, and the most load that it holds is found. Runs are shared among `jobs`
    processes here, or on the Dask cluster at the address `scheduler`.
    """
    points, where = grid.points(scenario, vary or {}, set), where_is(scenario)
    settings = [scenarios.load(scenario, set, point, limited=False) for point in points]
    if not any(table.slo for table in settings[0].workloads.values()):
        raise InputError(
            f'{where}no workload has an SLO to plan for. Give one slo = {{ p99 = "20 ms" }}.'
        )
    with planning(settings[0], where, spare, max_rate, jobs, scheduler) as terms:
        options = [Option(*pair, terms) for pair in zip(settings, points, strict=True)]
        if spare and not any(option.least for option in options):
            raise InputError(
                f"{where}spare = {spare} needs a group that the plan sizes, and so not one that "
                'autoscales or runs only cameras and scripts. Add a fault of kind = "down" to see '
                "what losing a machine does."
            )
        if max_rate:
            found = answer.most_load(options, terms)
        else:
            choice.search(options, terms.executor)
            found = answer.cheapest_fleet(options)
    return answer.study(options, terms, found)


@contextmanager
def planning(
    settings: Scenario,
    where: str,
    spare: int,
    max_rate: bool,
    jobs: int | None,
    scheduler: str | None,
) -> Iterator[Terms]:
    if not isinstance(spare, int) or spare < 0:
        raise InputError(f"spare = {spare!r} must be a whole number of machines, or 0.")
    with executing(settings, jobs, scheduler) as executor, Progress("planning") as bar, unlogged():
        yield Terms(executor, where, bar.advance, spare, max_rate)
