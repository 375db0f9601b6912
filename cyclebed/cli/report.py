"""The `report` command."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from cyclebed.cli.arguments import Json
from cyclebed.reports import folder, tables, terminal
from cyclebed.reports.pages import page_of, render_study
from cyclebed.reports.plots import charts
from cyclebed.reports.saved import read_summary
from cyclebed.sim.errors import InputError


def report(
    saved: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder of a run, a profile or a study.")
    ],
    json: Json = False,
) -> None:
    """Show a saved result, and draw its report.html again."""
    from jinja2 import TemplateError

    summary, saved = read_summary(saved), saved.expanduser()
    path = saved if saved.is_dir() else saved.parent
    # A summary that was copied elsewhere may lie beside the charts of another run.
    is_whole = saved.is_dir() or saved.name == folder.SUMMARY
    out = terminal.console()
    try:
        page = _page(summary, charts.read(path) if is_whole else None)
        with out.capture() as shown:
            _show(out, summary)
    except InputError:
        raise
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ImportError,
        TemplateError,
    ) as error:
        raise InputError(
            f"{saved} is damaged, or from another version of cyclebed ({error!r}). Run it again."
        ) from None
    name = folder.PAGE if is_whole else f"{saved.stem}.html"
    folder.add_page(path / name, page)
    sys.stdout.write(tables.to_json(summary) if json else shown.get())
    print(f"Report: {path / name}", file=sys.stderr if json else sys.stdout)


def _page(summary: Mapping[str, Any], drawn: Mapping[str, Any] | None) -> str:
    from cyclebed.reports.html import render  # matplotlib is slow to import

    return render_study(summary) if "study" in summary else render(summary, drawn)


def _show(out: Console, summary: Mapping[str, Any]) -> None:
    if "study" in summary:
        page_of(summary).print_summary(out, summary)
    else:
        (terminal.print_profile if "operators" in summary else terminal.print_run)(out, summary)
