"""`cyclebed.sweep`: how does a scenario change over a grid?"""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from cyclebed import scenario as scenarios
from cyclebed.reports import conditions, folder, wording
from cyclebed.reports.analysis import frontier, tidy
from cyclebed.reports.findings import verdict
from cyclebed.reports.pages.sweep import MOST_ON_SLIDERS
from cyclebed.reports.plots import panel
from cyclebed.reports.result import as_panel
from cyclebed.reports.study import Study
from cyclebed.reports.summary import Table
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.sim.recorder import logger
from cyclebed.studies import grid
from cyclebed.studies.executors import executor
from cyclebed.studies.executors.cluster import run_on_cluster
from cyclebed.studies.executors.inputs import Inputs
from cyclebed.studies.executors.jobs import Job, Outcome
from cyclebed.studies.executors.journal import Journal
from cyclebed.studies.executors.processes import run_locally
from cyclebed.studies.progress import Progress
from cyclebed.studies.run import simulate

_ERRORS_SHOWN = 5


def sweep(
    scenario: str | Path | Mapping[str, Any],
    *,
    vary: Mapping[str, Iterable[object]],
    set: Mapping[str, object] | None = None,
    scheduler: str | None = None,
    jobs: int | None = None,
    out: str | Path | None = None,
) -> Study:
    """Run a scenario at every combination of the values in `vary`, as in {"batch": [1, 8]}.

    Points run in `jobs` processes here, or on the Dask cluster at the address `scheduler`. With
    `out`, the study is saved there, and so is each point, which a later sweep to it reuses.
    """
    path = Path(out).expanduser().absolute() if out else None
    _check(vary, scheduler, jobs, path)
    points = grid.points(scenario, vary, set)
    inputs, work, outcomes = Inputs(), dict[int, Job](), dict[int, Outcome]()
    for number, point in enumerate(points):
        try:
            work[number] = inputs.job(scenarios.load(scenario, set, point), _run_point)
        except InputError as error:
            outcomes[number] = {"error": str(error)}

    if path:
        folder.check(path, reads=[job.scenario for job in work.values()])
    journal = Journal(path)

    def held(outcome: Outcome) -> Outcome:
        return outcome if len(points) <= MOST_ON_SLIDERS else {**outcome, "panel": None}

    reused = {number: held(kept) for number, job in work.items() if (kept := journal.recall(job))}
    if reused:
        logger.warning(f"Reusing {len(reused)} of {len(points)} points from {out}.")
    outcomes |= reused
    if left := {number: job for number, job in work.items() if number not in reused}:
        finished = run_on_cluster(left, inputs, scheduler) if scheduler else run_locally(left, jobs)
        with Progress("sweeping", len(left)) as progress, closing(finished):
            for number, outcome in finished:
                outcomes[number] = held(outcome)
                journal.keep(left[number], outcome)
                progress.advance()

    in_order = [outcomes[number] for number in range(len(points))]
    _refuse_if_none_ran(in_order)
    study = _study([job.scenario for job in work.values()], points, set or {}, in_order)
    if path:
        study.save(path)
    return study


def _run_point(settings: Scenario) -> Outcome:
    with executor.executing(settings, 1, None) as alone:
        result = simulate(settings, alone)
    summary = result.summary
    warnings = wording.warnings(summary)
    return {
        "workloads": tidy.workloads(summary),
        "warnings": warnings,
        "is_unsure": verdict.headline(summary).tone == "warning",
        "panel": as_panel(result),
    }


def _check(vary: object, scheduler: str | None, jobs: int | None, out: Path | None) -> None:
    if not (isinstance(vary, Mapping) and vary):
        raise InputError('Say what to vary, as in --vary batch=1,8 or vary={"batch": [1, 8]}.')
    executor.check(jobs, scheduler)
    if out:
        folder.check(out, (folder.SUMMARY, "table.csv", folder.PAGE, folder.CHARTS))


def _refuse_if_none_ran(outcomes: Sequence[Outcome]) -> None:
    if all("error" in outcome for outcome in outcomes):
        errors = list(dict.fromkeys(outcome["error"] for outcome in outcomes))
        raise InputError("\n".join(["No point of the sweep ran.", *errors[:_ERRORS_SHOWN]]))


def _study(
    resolved: Sequence[Table],
    points: Sequence[grid.Point],
    fixed: Mapping[str, object],
    outcomes: list[Outcome],
) -> Study:
    rows: list[dict[str, Any]] = []
    leading: dict[str, str] = {}
    bounds_ms: dict[str, list[Table]] = {}
    warnings: dict[str, list[int]] = {}
    for number, (point, outcome) in enumerate(zip(points, outcomes, strict=True)):
        start = {"point": number} | {key: _cell(value) for key, value in point.items()}
        if "error" in outcome:
            rows.append(start | {"workload": None, "status": "error", "error": outcome["error"]})
        for each in outcome.get("workloads", ()):
            rows.append(start | each["row"])
            if each["leading"]:
                leading.setdefault(each["row"]["workload"], each["leading"])
                bounds_ms.setdefault(each["row"]["workload"], []).append(each["bounds_ms"])
        for text in outcome.get("warnings", ()):
            warnings.setdefault(text, []).append(number)
    frontiers = {workload: frontier.of(rows, workload, by) for workload, by in leading.items()}
    for workload, (first, *others) in bounds_ms.items():
        shared = {key: ms for key, ms in first.items() if all(x.get(key) == ms for x in others)}
        frontiers[workload]["bounds_ms"] = shared
    for row in rows:
        row["on_frontier"] = row["point"] in frontiers.get(row["workload"], {}).get("points", ())
    columns = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    rows = [{key: row.get(key) for key in columns | {"error": None}} for row in rows]
    summary = {
        "name": resolved[0]["name"],
        "conditions": conditions.of(*resolved),
        "vary": {key: list(dict.fromkeys(row[key] for row in rows)) for key in points[0]},
        "set": {key: _cell(value) for key, value in fixed.items()},
        "rows": rows,
        "frontiers": frontiers,
        "unsure": [number for number, each in enumerate(outcomes) if each.get("is_unsure")],
        "best": frontier.best(rows, frontiers),
        "warnings": [{"text": text, "points": numbers} for text, numbers in warnings.items()],
    }
    panels = {number: each["panel"] for number, each in enumerate(outcomes) if each.get("panel")}
    return Study(
        "sweep", summary, rows, charts={"panels": panel.packed(panels)} if panels else None
    )


def _cell(value: object) -> object:
    """A list or a table becomes text, so that a column can be grouped by."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    is_plain = isinstance(value, str | int | None) or (isinstance(value, float) and value * 0 == 0)
    return value if is_plain else str(value)
