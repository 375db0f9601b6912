"""The `sweep` command."""

import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated

import typer

import cyclebed
from cyclebed.cli import arguments
from cyclebed.cli.arguments import Json, Out
from cyclebed.cli.delivery import RUNS, deliver
from cyclebed.reports import folder


def sweep(
    scenario: Annotated[str, typer.Argument(help="A scenario file, or a bundled example's name.")],
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=A,B", help="A key and its values: batch=1,4,8. Repeat for a grid."
        ),
    ] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key at every point."),
    ] = None,
    scheduler: arguments.Scheduler = None,
    jobs: arguments.Jobs = None,
    price: arguments.Prices = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Run a scenario over a grid of values. If it is interrupted, the same command resumes."""
    varied, fixed = arguments.varied(vary), arguments.settings(set_, price)
    with _folder(out, scenario, repr((scenario, varied, fixed))) as out:
        try:
            study = cyclebed.sweep(
                scenario, vary=varied, set=fixed, scheduler=scheduler, jobs=jobs, out=out
            )
        except KeyboardInterrupt:
            print(f"Interrupted. The same command resumes from {out}.", file=sys.stderr)
            raise
    deliver(study, out, json=json)


def _folder(out: Path | None, scenario: str, question: str) -> AbstractContextManager[Path]:
    """Without `out`, the folder that the same command left unfinished, or else a new one."""
    from cyclebed.studies.executors import journal
    from cyclebed.studies.executors.jobs import digest

    mark = f"sweep-{digest(question.encode())[:6]}"
    begun = sorted(each.parent for each in RUNS.glob(f"*{mark}-*/{journal.FOLDER}"))
    unfinished = [each for each in begun if not (each / folder.SUMMARY).exists()]
    name = f"{Path(scenario).stem[:40]}-{mark}"
    return folder.claimed(out or max(unfinished, default=None), RUNS, name)
