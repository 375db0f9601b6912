"""The `schema` command."""

import json
from enum import StrEnum
from typing import Annotated

import typer


class Kind(StrEnum):
    SCENARIO = "scenario"
    MACHINE = "machine"


def schema(
    of: Annotated[Kind, typer.Argument(case_sensitive=False, help="The kind of file.")] = (
        Kind.SCENARIO
    ),
) -> None:
    """Print a JSON Schema, with which an editor completes and checks a file."""
    from cyclebed.scenario import schema as schemas

    print(json.dumps(schemas.scenario() if of is Kind.SCENARIO else schemas.machine(), indent=1))
