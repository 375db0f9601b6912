"""The `run` command."""

from typing import Annotated

import typer

import cyclebed
from cyclebed.cli import arguments
from cyclebed.cli.arguments import Json, Out, Trace
from cyclebed.cli.delivery import RUNS, deliver, simulating
from cyclebed.reports import folder

SLO_MISSED = 1

Scenario = Annotated[str, typer.Argument(help="A scenario file, or a bundled example's name.")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key: machines.fleet.count=4."),
]


def run(
    scenario: Scenario,
    set_: Set = None,
    price: arguments.Prices = None,
    out: Out = None,
    trace: Trace = False,
    no_page: Annotated[
        bool, typer.Option("--no-page", help="Write no report.html, which is slow to draw.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Rank what better resources and other settings gain.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 on a missed SLO, or overload.")
    ] = False,
    jobs: arguments.Jobs = None,
    scheduler: arguments.Scheduler = None,
    json: Json = False,
) -> None:
    """Simulate a scenario, and write its results to a new folder under runs/."""
    from cyclebed.reports.metrics.requests import fails

    keys = arguments.settings(set_, price)
    with simulating(out, json, scenario, keys):
        result = cyclebed.run(scenario, set=keys, explain=explain, jobs=jobs, scheduler=scheduler)
    with folder.claimed(out, RUNS, result.summary["scenario"]["name"]) as out:
        deliver(result, result.save(out, trace=trace, page=not no_page), json=json)
    if check and any(map(fails, result.summary["workloads"].values())):
        raise typer.Exit(SLO_MISSED)
