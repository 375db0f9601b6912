"""The `plan` command."""

import sys
from pathlib import Path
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
    spare: arguments.Spare = 0,
    max_rate: Annotated[
        bool, typer.Option("--max-rate", help="Keep the fleet, and find the load that it holds.")
    ] = False,
    set_: Set = None,
    price: arguments.Prices = None,
    jobs: arguments.Jobs = None,
    scheduler: arguments.Scheduler = None,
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
            jobs=jobs,
            scheduler=scheduler,
        )
    deliver_plan(study, out, json=json)


def deliver_plan(study: "cyclebed.Study", out: Path | None, *, json: bool) -> None:
    with folder.claimed(out, RUNS, f"plan {study.summary['name']}") as out:
        saved = study.save(out)
    deliver(study, saved, json=json)
    if study.summary.get("made_scenario") and study.summary["best"]:
        print(f"Scenario to edit: {saved / folder.SCENARIO}", file=sys.stderr if json else None)
    if not study.summary["best"]:
        raise typer.Exit(SLO_MISSED)
