"""The `cyclebed` command.

Every command's module is imported for `--help`, so each imports the simulator only when it runs.
"""

import logging
import sys
from typing import Annotated

import typer

from cyclebed.cli import (
    calibrate,
    compare,
    compile,
    exec,
    listings,
    plan,
    profile,
    report,
    run,
    schema,
    size,
    sweep,
    validate,
)
from cyclebed.sim.errors import Deadlock, InputError
from cyclebed.sim.text import printable

BAD_INPUT = 2

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    size.size,
    run.run,
    profile.profile,
    plan.plan,
    sweep.sweep,
    compare.compare,
    report.report,
    compile.compile,
    exec.exec,
    exec.flags,
    validate.validate,
    calibrate.calibrate,
    listings.examples,
    listings.machines,
    listings.servers,
    listings.models,
    schema.schema,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"cyclebed {version('cyclebed')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A simulated accelerator testbed. Start with: cyclebed run bert-on-inf2"""


def main(arguments: list[str] | None = None) -> None:
    logger, handler = logging.getLogger("cyclebed"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger.addHandler(handler)
    try:
        app(arguments, prog_name="cyclebed")
    except (InputError, Deadlock) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    finally:
        logger.removeHandler(handler)
