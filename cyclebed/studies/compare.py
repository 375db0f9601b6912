"""`cyclebed.compare`: what differs between runs, and which differences exceed the noise?"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cyclebed.reports import conditions, saved, wording
from cyclebed.reports.analysis import estimates, significance
from cyclebed.reports.analysis.estimates import Estimate
from cyclebed.reports.findings import verdict
from cyclebed.reports.result import Result
from cyclebed.reports.study import Study
from cyclebed.reports.summary import RunSummary, Table, is_profile
from cyclebed.sim.errors import InputError

_ONLY_WORDS = ("name", "description")


def compare(*runs: str | Path | Result) -> Study:
    """Set runs, or profiles, beside the first: folders, result.json files or `Result`s."""
    if len(runs) < 2:
        raise InputError("Give at least two runs to compare, as in: cyclebed compare before after")
    stored = [_summary(run) for run in runs]
    labels, of_profiles = _labels(runs, stored), is_profile(stored[0])
    if any(is_profile(each) != of_profiles for each in stored):
        raise InputError(
            "A profile times one call on an idle machine, and a run many under load. Compare "
            "profiles with profiles, and runs with runs."
        )
    try:
        summaries = list(map(saved.with_kinds, stored))
        described = list(map(_describe, labels, summaries))
        measured = list(map(estimates.of_profile if of_profiles else estimates.of_run, summaries))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"One of {', '.join(labels)} is damaged ({error!r}). Run its scenario again."
        ) from None
    _match_only_workloads(measured, summaries)
    rows = list(_rows(labels, measured))
    summary: dict[str, Any] = {
        "runs": described,
        "conditions": {} if of_profiles else _conditions(labels, summaries),
        "differences": _differences([summary["scenario"] for summary in summaries]),
        "rows": rows,
        "notes": [] if of_profiles else list(_notes(summaries)),
    }
    if len(generators := sorted({each["generator"] for each in summaries})) > 1:
        summary["notes"].append(f"They come from {' and '.join(generators)}, which may differ.")
    return Study("compare", summary, rows)


def _summary(run: object) -> Table:
    if not isinstance(run, str | Path | Result | Study):
        raise InputError(
            f"compare takes folders, result.json files or Results, one by one, and not a "
            f"{type(run).__name__}."
        )
    summary: Table = saved.read_summary(run) if isinstance(run, str | Path) else run.summary
    if "study" in summary:
        raise InputError(f"{run} is a {summary['study']}. Only runs and profiles can be compared.")
    return summary


def _labels(runs: Sequence[object], summaries: Sequence[Table]) -> list[str]:
    names = []
    for run, summary in zip(runs, summaries, strict=True):
        if isinstance(run, str | Path):
            path = Path(run).expanduser().resolve()
            names.append(path.parent.name if path.name == "result.json" else path.name)
        else:
            names.append(summary["scenario"]["name"])
    is_distinct = len(set(names)) == len(names)
    return names if is_distinct else [f"{name} ({n})" for n, name in enumerate(names, start=1)]


def _describe(label: str, summary: RunSummary) -> dict[str, Any]:
    return {
        "label": label,
        "name": summary["scenario"]["name"],
        "setting": wording.setting(summary),
        "workloads": {
            name: {
                "slo_met": each["slo_met"],
                "overloaded": each["overloaded"],
                "outcome": verdict.outcome(each),
            }
            for name, each in summary["workloads"].items()
        },
        "headline": verdict.headline(summary)._asdict(),
        "cost_per_hour": summary["cost"]["per_hour"],
        "warnings": wording.warnings(summary),
    }


def _conditions(labels: Sequence[str], summaries: Sequence[RunSummary]) -> dict[str, str]:
    scenarios = [each["scenario"] for each in summaries]
    if len({(*x["machines"], *x.get("workloads", ())) for x in scenarios}) == 1:
        return conditions.of(*scenarios)
    return {
        f"{label}, {name}": text
        for label, scenario in zip(labels, scenarios, strict=True)
        for name, text in conditions.of(scenario).items()
    }


def _match_only_workloads(
    measured: list[dict[str, dict[str, Estimate]]], summaries: Sequence[RunSummary]
) -> None:
    """Workloads are matched by name, unless each run has just one."""
    if all(len(summary["workloads"]) == 1 for summary in summaries):
        names = [next(iter(summary["workloads"])) for summary in summaries]
        shared = " / ".join(dict.fromkeys(names))
        for index, name in enumerate(names):
            measured[index] = {shared if k == name else k: v for k, v in measured[index].items()}


def _rows(
    labels: Sequence[str], measured: Sequence[dict[str, dict[str, Estimate]]]
) -> Iterator[dict[str, Any]]:
    """One for each workload, metric and run. The whole run's metrics have no workload."""
    for subject in sorted(dict.fromkeys(k for run in measured for k in run), key=lambda k: not k):
        tables = [run.get(subject, {}) for run in measured]
        for metric in dict.fromkeys(name for table in tables for name in table):
            first, *others = across = [table.get(metric, Estimate(None)) for table in tables]
            if all(each.value is None for each in across):
                continue
            judged = [
                significance.BASELINE,
                *(significance.judge(first, other) for other in others),
            ]
            for label, each, judgement in zip(labels, across, judged, strict=True):
                yield {
                    "workload": subject or None,
                    "metric": metric,
                    "run": label,
                    "value": each.value,
                    "low": each.low,
                    "high": each.high,
                    **judgement._asdict(),
                }


def _differences(scenarios: Sequence[Table]) -> dict[str, list[object]]:
    flat = [dict(_flatten(scenario)) for scenario in scenarios]
    keys = dict.fromkeys(key for each in flat for key in each if key not in _ONLY_WORDS)
    across = {key: [each.get(key) for each in flat] for key in keys}
    return {key: values for key, values in across.items() if values.count(values[0]) < len(values)}


def _flatten(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Under the keys that `--set` takes."""
    for key, value in table.items():
        if isinstance(value, list) and all(isinstance(each, Mapping) for each in value):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _notes(summaries: Sequence[RunSummary]) -> Iterator[str]:
    first, *others = (summary["scenario"].get("seed") for summary in summaries)
    if first in others:
        yield (
            "Runs with one seed share their random draws, which the intervals do not allow for. "
            "So a small difference that is within the noise here may still be real."
        )
