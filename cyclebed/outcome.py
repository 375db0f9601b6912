"""From a simulation and its machines to a Result."""

from collections.abc import Mapping, Sequence
from typing import Any

from cyclebed.published.statements import statement
from cyclebed.reports.result import Result
from cyclebed.sim.recorder import logger
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.fleet.group import Group


def result_of(
    simulation: Simulation, groups: Sequence[Group], scenario: Mapping[str, Any]
) -> Result:
    return Result(simulation.recorder, about(simulation, groups, scenario))


def about(
    simulation: Simulation, groups: Sequence[Group], scenario: Mapping[str, Any]
) -> dict[str, Any]:
    """The parts of a result that come from the scenario and the catalog, not from the recorder."""
    simulation.recorder.settle()
    unused = [
        f"{key} is set, but this run never used it on {group.name}."
        for group in groups
        for key in scenario["machines"][group.name]["set"]
        if key not in group.spec.used and key != "price"
    ]
    for warning in unused:  # not kept by the recorder: a run that goes on may yet use the figure
        logger.warning(warning)
    prices = [
        None if group.price_per_hour is None else group.price_per_hour * group.mean_count
        for group in groups
    ]
    return {
        "scenario": scenario,
        "machines": {group.name: group.describe() for group in groups},
        "cost": {"per_hour": None if None in prices else sum(filter(None, prices), 0.0)},
        "warnings": [*simulation.recorder.warnings, *unused],
        "assumptions": _used(groups, "assumed"),
        "fitted": _used(groups, "fitted"),
        "accuracy": _accuracy(groups, scenario),
    }


def _accuracy(groups: Sequence[Group], scenario: Mapping[str, Any]) -> list[dict[str, Any]]:
    specs = {group.name: group.spec for group in groups}
    # A decoder's profile and a Testbed name no workloads, and only a Testbed has a detail.
    is_decoder = "detail" not in scenario
    implied = {"call": {"kind": "llm"}} if is_decoder else {"host code": {"kind": "script"}}
    statements = []
    for name, table in (scenario.get("workloads") or implied).items():
        on = table.get("on") or groups[0].name
        statements.append(statement(name, table, scenario["machines"][on], specs[on]))
    return statements


def _used(groups: Sequence[Group], origin: str) -> list[dict[str, object]]:
    return [
        {"group": group.name, "key": key, "value": figure.written, "source": figure.source}
        for group in groups
        for key, figure in sorted(group.spec.figures.items())
        if figure.origin == origin and key in group.spec.used
    ]
