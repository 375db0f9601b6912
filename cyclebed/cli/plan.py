"""The `plan` command."""

from typing import Annotated

import typer

import cyclebed
from cyclebed.cli import arguments
from cyclebed.cli.arguments import Json, Out
from cyclebed.cli.delivery import RUNS, deliver, simulating
from cyclebed.cli.run import SLO_MISSED, Scenario, Set
from cyclebed.reports import folder


def plan(
    scenario: Scenario,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="Also choose among these: batch=1,4,8."),
    ] = None,
    spare: Annotated[
        int, typer.Option(metavar="N", help="Hold the SLOs with N machines of any group lost.")
    ] = 0,
    max_rate: Annotated[
        bool, typer.Option("--max-rate", help="Keep the fleet, and find the load that it holds.")
    ] = False,
    set_: Set = None,
    price: arguments.Prices = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Find the cheapest fleet that meets every SLO. Exits with 1 if there is none."""
    with simulating(out, json):
        study = cyclebed.plan(
            scenario,
            vary=arguments.varied(vary),
            set=arguments.settings(set_, price),
            spare=spare,
            max_rate=max_rate,
        )
    out = out or folder.fresh(RUNS, f"plan {study.summary['name']}")
    deliver(study, study.save(out), json=json)
    if not study.summary["best"]:
        raise typer.Exit(SLO_MISSED)
