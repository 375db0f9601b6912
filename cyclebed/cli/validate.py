"""The `validate` command."""

from pathlib import Path
from typing import Annotated

import typer

import cyclebed
from cyclebed.cli.arguments import Json, Out, pairs
from cyclebed.cli.delivery import deliver, simulating

On = Annotated[
    str | None,
    typer.Option(metavar="MACHINE", help="A machine to take the place of those that FILE names."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="COLUMN=VALUE", help="Give what FILE leaves out: tp=8."),
]


def validate(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="A table or a benchmark's JSON. Left out, the published."
        ),
    ] = None,
    on: On = None,
    set_: Columns = None,
    held_out: Annotated[
        bool,
        typer.Option("--held-out", help="Refit the catalog without each architecture in turn."),
    ] = False,
    out: Out = None,
    json: Json = False,
) -> None:
    """How far is the model from measurements?"""
    with simulating(out, json):
        study = cyclebed.validate(file, on=on, held_out=held_out, set=pairs("--set", set_))
    deliver(study, study.save(out) if out else None, json=json)
