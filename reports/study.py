"""`Study`: what a plan, a sweep, a comparison or a validation gave."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tomli_w

from cyclebed.reports import folder, paths, tables
from cyclebed.reports.pages import render_study
from cyclebed.reports.plots.charts import FORMAT as CHARTS_FORMAT
from cyclebed.reports.result import FORMAT, saved_json
from cyclebed.reports.summary import Table

if TYPE_CHECKING:
    import pandas as pd


class Study:
    """`summary` is what result.json holds, and `table` what table.csv does.

    `kind` names the module in `reports.pages` that draws it, from its summary alone. `reads` has
    the resolved scenarios whose inputs its files must not replace. `charts` is what report.json
    holds, for a page that draws more than its summary.
    """

    def __init__(
        self,
        kind: str,
        summary: Table,
        rows: Sequence[Mapping[str, object]],
        reads: object = None,
        charts: Table | None = None,
    ) -> None:
        self._charts = charts and {"generator": folder.GENERATOR, "format": CHARTS_FORMAT, **charts}
        self._reads = [summary.get("scenario"), reads]
        self.summary: dict[str, Any] = {
            "format": FORMAT,
            "generator": f"{folder.GENERATOR} {version('cyclebed')}",
            "study": kind,
            **summary,
        }
        names = dict.fromkeys(name for row in rows for name in row)
        self._columns: tables.Columns = {"row": np.arange(len(rows))} | {
            name: np.fromiter((row.get(name) for row in rows), object, len(rows)) for name in names
        }

    def __repr__(self) -> str:
        return f"<Study: a {self.summary['study']}>"

    def _repr_html_(self) -> str:
        from cyclebed.reports.html import framed  # matplotlib is slow to import

        return framed(render_study(self.summary, self._charts))

    @cached_property
    def table(self) -> "pd.DataFrame":
        return tables.frame(self._columns).set_index("row").infer_objects()

    def to_json(self) -> str:
        return tables.to_json(self.summary)

    def save(self, out: str | Path) -> Path:
        """Write result.json, table.csv and report.html to a folder, and return it.

        That of `size` also gets scenario.toml.
        """
        path = Path(out).expanduser()
        folder.check(path)
        files = {
            folder.SUMMARY: saved_json(self.summary, path),
            "table.csv": tables.to_csv(self._columns),
        }
        if self._charts:
            files[folder.CHARTS] = tables.to_compact_json(self._charts)
        if self.summary.get("made_scenario") and (scenario := self.summary["scenario"]):
            written = _without_empty(paths.relative(scenario, path))
            files[folder.SCENARIO] = folder.signed(tomli_w.dumps(written))
        folder.write(
            path, files | {folder.PAGE: render_study(self.summary, self._charts)}, self._reads
        )
        return path


def _without_empty(table: Table) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if value not in ("", [], {})}
    return {key: _without_empty(x) if isinstance(x, dict) else x for key, x in kept.items()}
