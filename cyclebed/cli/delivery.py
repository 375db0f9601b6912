"""What the commands that simulate do before and after."""

import gc
import sys
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclebed.reports import folder
from cyclebed.sim.errors import Interrupted

if TYPE_CHECKING:
    from rich.console import Console

    from cyclebed import Result, Study

RUNS = Path("runs")


@contextmanager
def simulating(
    out: Path | None, json: bool, scenario: str = "", keys: Mapping[str, object] = {}
) -> Iterator[None]:
    _collect_less()
    if out:  # before the run, not after it
        from cyclebed.scenario import load

        is_used = scenario and (out / folder.SUMMARY).exists()
        folder.check(out, reads=is_used and load(scenario, keys, limited=False).resolved())
    try:
        # A script may print, or move to another folder.
        with redirect_stdout(sys.stderr if json else sys.stdout), chdir("."):
            yield
    except Interrupted as report:  # typer would swallow it, as it does any KeyboardInterrupt
        print(report, file=sys.stderr)
        raise


@cache
def _collect_less() -> None:
    """Modules live to the end, and so does most of a run. A library may not decide this for all."""
    gc.set_threshold(50_000, 5, 5)
    import_module("cyclebed.studies.run")
    gc.freeze()


def show(out: "Console", summary: Any) -> None:
    """Print the summary of a run, a profile or a study."""
    from cyclebed.reports import terminal
    from cyclebed.reports.pages import page_of
    from cyclebed.reports.summary import is_profile

    if "study" in summary:
        page_of(summary).print_summary(out, summary)
    elif is_profile(summary):
        terminal.print_profile(out, summary)
    else:
        terminal.print_run(out, summary)


def deliver(result: "Result | Study", saved: Path | None, *, json: bool) -> None:
    """Print a result, and where it is. Save it first, since a closed pipe ends the command."""
    from cyclebed.reports import terminal
    from cyclebed.reports.result import saved_json

    if json:
        sys.stdout.write(saved_json(result.summary, saved) if saved else result.to_json())
    else:
        show(terminal.console(), result.summary)
    if saved:
        page = saved / folder.PAGE
        where = f"Report: {page}" if page.exists() else f"Results: {saved}"
        print(where, file=sys.stderr if json else sys.stdout)
