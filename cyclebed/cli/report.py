"""The `report` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cyclebed.cli.arguments import Json
from cyclebed.cli.delivery import show
from cyclebed.reports import folder
from cyclebed.sim.errors import InputError

_SIGNS_OF_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ImportError)


def report(
    saved: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder of a run, a profile or a study.")
    ],
    json: Json = False,
) -> None:
    """Show a saved result, and draw its report.html again."""
    from jinja2 import TemplateError

    from cyclebed.reports import terminal
    from cyclebed.reports.html import render
    from cyclebed.reports.pages import render_study
    from cyclebed.reports.plots import charts
    from cyclebed.reports.result import saved_json
    from cyclebed.reports.saved import read_summary, with_kinds

    stored, saved = read_summary(saved), saved.expanduser()
    path = saved if saved.is_dir() else saved.parent
    # A summary that was copied elsewhere may lie beside the charts of another run.
    is_whole = saved.is_dir() or saved.name == folder.SUMMARY
    out = terminal.console()
    try:
        summary, drawn = with_kinds(stored), charts.read(path) if is_whole else None
        page = (render_study if "study" in summary else render)(summary, drawn)
        with out.capture() as shown:
            show(out, summary)
    except InputError:
        raise
    except (*_SIGNS_OF_DAMAGE, TemplateError) as error:
        raise InputError(
            f"{saved} is damaged, or from another version of cyclebed ({error!r}). Run it again."
        ) from None
    name = folder.PAGE if is_whole else f"{saved.stem}.html"
    folder.add_page(path / name, page)
    sys.stdout.write(saved_json(stored, path) if json else shown.get())
    print(f"Report: {path / name}", file=sys.stderr if json else sys.stdout)
