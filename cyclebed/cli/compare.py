"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

import cyclebed
from cyclebed.cli.arguments import Json, Out
from cyclebed.cli.delivery import deliver
from cyclebed.reports import folder
from cyclebed.sim.errors import InputError


def compare(
    runs: Annotated[
        list[Path], typer.Argument(help="Folders of runs or profiles, or their result.json files.")
    ],
    out: Out = None,
    json: Json = False,
) -> None:
    """Set saved runs beside the first, and say which differences exceed the noise."""
    homes = {(run.parent if run.name == folder.SUMMARY else run).resolve() for run in runs}
    if out and out.resolve() in homes:
        raise InputError(f"--out {out} would replace one of the runs. Choose another folder.")
    study = cyclebed.compare(*runs)
    deliver(study, study.save(out) if out else None, json=json)
