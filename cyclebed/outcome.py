"""What a result says of its machines, and of the figures and measurements that it rests on."""

from collections.abc import Mapping, Sequence
from typing import Any

from cyclebed.published.statements import statement
from cyclebed.sim.recorder import logger
from cyclebed.sim.simulation import Simulation
from cyclebed.workloads.fleet.group import Group


def about(
    simulation: Simulation,
    groups: Sequence[Group],
    scenario: Mapping[str, Any],
    subjects: Mapping[str, tuple[Group, str]],
) -> dict[str, Any]:
    """The parts of a result that come from the scenario and the catalog, not from the recorder.

    `subjects` has the group and the accuracy family of each workload.
    """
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
        "accuracy": [
            statement(
                name,
                family,
                scenario.get("workloads", {}).get(name, {}),
                scenario["machines"][group.name],
                group.spec,
            )
            for name, (group, family) in subjects.items()
        ],
    }


def _used(groups: Sequence[Group], origin: str) -> list[dict[str, object]]:
    return [
        {"group": group.name, "key": key, "value": figure.written, "source": figure.source}
        for group in groups
        for key, figure in sorted(group.spec.figures.items())
        if figure.origin == origin and key in group.spec.used
    ]
