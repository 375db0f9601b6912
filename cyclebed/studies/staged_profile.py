"""The profile of a model of several stages: one whole request."""

from collections import Counter
from typing import Any, cast

from cyclebed.outcome import about
from cyclebed.reports.profile import Profile
from cyclebed.scenario.tables import Scenario
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import MS
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.inference import Inference
from cyclebed.workloads.staged import StagedDeployment


def profile_stages(settings: Scenario, name: str, group: Group, simulation: Simulation) -> Profile:
    """`name` is that of the scenario's workload, which is given the cores of one copy."""
    table = cast(Inference, settings.workloads[name]).model_copy(update={"cores": None})
    cores = cast(StagedDeployment, table.stages_on(group.spec)).executable.cores
    table = table.model_copy(update={"cores": f"0-{cores - 1}"})
    deployment = StagedDeployment(table, group.spec)
    if not all(isinstance(count, int) for count in deployment.counts.values()):
        raise InputError("A profile is of one request, so each count must be one number.")
    model, needs, executable = deployment.model, deployment.needs, deployment.executable
    fits = sum(needs.values()) <= deployment.limit_bytes
    stages = list(deployment.stages()) if fits else []
    waits_ms, operators = Counter[str](), list[dict[str, Any]]()
    if fits:
        simulation.recorder.workloads[name] = table.kind, table.objective
        deployment.start(name, group, simulation)
        simulation.scheduler.run()
    else:
        simulation.recorder.warn(deployment.misfit())
    for stage, call in zip(stages, executable.calls if fits else (), strict=True):
        whole = call.cost.repeated(stage["calls"])
        waits_ms.update(
            whole.critical_path_ms() | {"host": stage["calls"] * call.cost.host_ps / MS}
        )
        operators += (
            row | {"name": f"{stage['name']}: {row['name']}"} for row in whole.operators()
        )
    where = "one core" if cores == 1 else f"{cores} cores"
    facts = {
        "memory_bytes": sum(needs.values()),
        "memory_limit_bytes": deployment.limit_bytes,
        "memory_breakdown_bytes": needs,
        "fits": fits,
        "runs_on": f"{where}, in {executable.options.dtype}",
        "critical_path_ms": dict(waits_ms),
        "operators": operators,
        "stages": stages,
        "macs": sum(stage["macs"] for stage in stages),
        "params": table.tp * sum(stage.params for stage in model.stages),
        "inputs": {tensor.name: list(tensor.shape) for tensor in executable.graph.inputs},
    }
    scenario: dict[str, Any] = settings.resolved() | {"name": f"{model.name} on {group.spec.name}"}
    scenario["workloads"][name]["cores"] = table.cores
    basis = about(simulation, [group], scenario, {name: (group, model.family)})
    return Profile(simulation.recorder, basis | facts)
