"""The `calibrate` command."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import cyclebed
from cyclebed.cli.arguments import Json, pairs
from cyclebed.cli.delivery import RUNS, deliver, simulating
from cyclebed.cli.validate import Columns, On
from cyclebed.reports import folder
from cyclebed.sim.errors import InputError


def calibrate(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="Your measurements, or a benchmark's JSON."),
    ] = None,
    on: On = None,
    set_: Columns = None,
    catalog: Annotated[
        bool, typer.Option("--catalog", help="Repeat the catalog's own fit, in place of a FILE.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A .toml file, or a folder for it and the report."),
    ] = None,
    json: Json = False,
) -> None:
    """Fit a machine to my measurements, and write its file."""
    from cyclebed.studies.calibrate import is_machine_file

    if catalog == bool(file):
        raise InputError("Give either a FILE of your measurements, or --catalog.")
    place = folder.claimed(out, RUNS, f"calibrate {file.stem}") if file else nullcontext(out)
    with place as out, simulating(None, json):
        study = cyclebed.calibrate(file, on=on, out=out, set=pairs("--set", set_))
    deliver(study, out if out and not is_machine_file(out) else None, json=json)
