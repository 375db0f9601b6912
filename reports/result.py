"""`Result`: what a run gave."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cyclebed.reports import folder, paths, tables
from cyclebed.reports.analysis import replications
from cyclebed.reports.findings import findings
from cyclebed.reports.metrics.cost import cost
from cyclebed.reports.metrics.recording import Recording
from cyclebed.reports.plots import charts, panel
from cyclebed.reports.summary import RunSummary, Table
from cyclebed.reports.trace import trace_json
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import MS, SECOND

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT = 1

Rows = list[tables.Columns]
"""The requests of each workload in one replication."""


class Result:
    """A snapshot of a run. `summary` is what result.json holds."""

    def __init__(self, recorder: Recorder, about: Table) -> None:
        self._recording = recording = Recording.of(recorder)
        summary = {
            "format": FORMAT,
            "generator": f"{folder.GENERATOR} {version('cyclebed')}",
            **about,
            "simulated_s": recorder.clock.now / SECOND,
            "workloads": {each.name: each.summary for each in recording.requests},
            "resources": recording.resources,
            **{key: make() for key, make in recorder.sections.items()},
            "api_calls": {
                name: {"count": calls.count, "failed": calls.failed, "time_ms": calls.time_ps / MS}
                for name, calls in sorted(recorder.calls.items())
            },
            "failed_calls": [
                {
                    "function": call.function,
                    "status": call.status,
                    "reason": call.reason,
                    "thread": call.thread,
                    "first_at_s": call.time_ps / SECOND,
                    "count": call.count,
                }
                for call in recorder.failures.values()
            ],
        }
        self.summary = cast(RunSummary, summary)
        self._later_rows: list[Rows] = []
        self._conclude()

    def _rows(self) -> Rows:
        return list(map(tables.rows, self._recording.requests))

    def _requests(self) -> tables.Columns:
        return tables.requests([self._rows(), *self._later_rows])

    def _conclude(self) -> None:
        self.summary["cost"] = cost(self.summary)
        self.summary["findings"] = findings(self.summary, self._recording)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.summary['scenario']['name']!r}>"

    def _repr_html_(self) -> str:
        from cyclebed.reports.html import framed, render  # matplotlib is slow to import

        return framed(render(self.summary, self._charts))

    def figures(self) -> dict[str, "Figure"]:
        """The report's plots by name, as new matplotlib figures."""
        from cyclebed.reports.plots import figures, style

        with style.style():
            return {
                f"{plot.subject}: " * (plot.section == "workload") + plot.name: plot.figure
                for plot in figures.of(self.summary, self._charts)
            }

    @cached_property
    def _charts(self) -> dict[str, Any]:
        return charts.of(self._recording)

    @cached_property
    def requests(self) -> "pd.DataFrame":
        """A row for each request that arrived after the warm-up, as in requests.csv.

        Of a workload with over 500,000 it is a sample, and `one_in` says how thin a one.
        """
        return tables.frame(self._requests())

    @cached_property
    def utilization(self) -> "pd.DataFrame":
        """A row for each resource, as in utilization.csv."""
        return tables.frame(tables.utilization(self.summary["resources"]))

    def to_json(self) -> str:
        return tables.to_json(self.summary)

    def save(self, out: str | Path, *, trace: bool = False, page: bool = True) -> Path:
        """Write result.json, the tables and the report to a folder, and return it.

        An earlier result there is replaced. Anything else is left alone. `page=False` leaves out
        the report and what it plots, which take longer than a short run.
        """
        path = Path(out).expanduser()
        folder.check(path)
        with _no_garbage_collection():
            files = {name: make() for name, make in self._files().items()}
            files[folder.SUMMARY] = saved_json(self.summary, path)
            if page:
                from cyclebed.reports.html import render  # matplotlib is slow to import

                files[folder.CHARTS] = tables.to_compact_json(self._charts)
                files[folder.PAGE] = render(self.summary, self._charts)
            if trace:
                files[folder.TRACE] = trace_json(self._recording)
        folder.write(path, files, self.summary["scenario"])
        return path

    def _files(self) -> dict[str, Callable[[], str]]:
        return {
            "requests.csv": lambda: tables.to_csv(self._requests()),
            "utilization.csv": lambda: tables.to_csv(tables.utilization(self.summary["resources"])),
        }


def saved_json(summary: Table, path: Path) -> str:
    """What result.json holds in that folder."""
    own = {"scenario": paths.relative(summary["scenario"], path)} if "scenario" in summary else {}
    return tables.to_json({**summary, **own})


def as_replication(result: Result) -> tuple[RunSummary, Rows]:
    """All that `pool` needs of it, in a form that can pass between processes."""
    return result.summary, result._rows()


def as_panel(result: Result) -> dict[str, Any]:
    return panel.of(result.summary, result._recording)


def pool(
    first: Result, later: Sequence[tuple[RunSummary, Rows]], amend: Callable[[RunSummary], object]
) -> None:
    """Have a result stand for all replications. Its plots and timelines stay its own.

    `amend` may add to the summary before findings are drawn from it.
    """
    if later:
        first.summary = replications.pooled([first.summary, *(summary for summary, _ in later)])
        first._later_rows = [rows for _, rows in later]
    amend(first.summary)
    first._conclude()


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Each collection walks the whole simulation, which was a fifth of the time of saving."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
