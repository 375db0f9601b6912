"""`cyclebed.profile`: where does one execution spend its time, and does it fit?"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from cyclebed import scenario as scenarios
from cyclebed.devices.neuron import compiler
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.operators import critical_path, operator_table
from cyclebed.outcome import about
from cyclebed.reports.profile import Profile
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.memory import CoreMemory
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import format_size
from cyclebed.studies.run import build_group
from cyclebed.workloads.group import Group
from cyclebed.workloads.inference import InferenceTable, start_inference

_MACHINE, _CALL = "machine", "call"


def profile(
    model: str | Path,
    *,
    on: str | Path,
    batch: int = 1,
    seq_len: int | None = None,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    dtype: str = "bf16",
    tp: int = 1,
    lnc: int | None = None,
    op_costs: Mapping[str, str] | None = None,
    set: Mapping[str, object] | None = None,
    merge: bool = True,
) -> Profile:
    """Time one call of a model, copies included, on one core of an otherwise idle machine.

    The options are those of `compile`. `set` overrides the machine's figures, and `merge=False`
    simulates every tile and layer by itself.
    """
    workload = {
        "kind": "inference",
        "model": model,
        "batch": batch,
        "seq_len": seq_len,
        "shapes": {k: v if isinstance(v, int) else list(v) for k, v in (shapes or {}).items()},
        "dtype": dtype,
        "tp": tp,
        "lnc": lnc,
        "op_costs": dict(op_costs or {}),
        "cores": 0,
        "arrivals": {"kind": "closed", "clients": 1, "count": 1},
    }
    try:
        # Alone on its core, an execution at `request` detail is the tile-level run itself.
        settings = scenarios.load(
            {
                "machines": {_MACHINE: {"type": on, "set": dict(set or {})}},
                "workloads": {_CALL: workload},
            }
        )
    except InputError as error:
        raise InputError(str(error).replace(f"workloads.{_CALL}.", "")) from None
    simulation = Simulation(settings.seed)
    group = build_group(_MACHINE, settings, simulation)
    table = cast(InferenceTable, settings.workloads[_CALL])
    executable = table.compile(group, merge=merge)
    facts = _facts(executable, group, simulation)
    if facts["fits"]:
        start_inference(_CALL, table, group, simulation, executable)
        simulation.scheduler.run()
    scenario = settings.resolved() | {"name": f"{executable.graph.name} on {group.spec.name}"}
    return Profile(simulation.recorder, about(simulation, [group], scenario) | facts)


def _facts(executable: Executable, group: Group, simulation: Simulation) -> dict[str, Any]:
    graph, lnc = executable.graph, executable.options.lnc
    for warning in compiler.warnings(graph, executable.options):
        simulation.recorder.warn(warning)
    core = cast(NeuronMachine, group.machines[0]).logical_cores(lnc)[0]
    env = environment.Environment({environment.LOGICAL_NC_CONFIG: str(lnc)}, group.spec)
    memory = CoreMemory(core, env.scratchpad_page_bytes, None)

    needs = {"tensors": sum(tensor.size_bytes for tensor in (*graph.inputs, *graph.outputs))}
    # What is far too large is not even mapped, and its need is then a lower bound.
    mapped = executable.constant_bytes + needs["tensors"] <= memory.limit_bytes
    needs = (
        memory.needs(executable) if mapped else {"constants": executable.constant_bytes}
    ) | needs
    fits = sum(needs.values()) <= memory.limit_bytes
    if not fits:
        simulation.recorder.warn(
            f"{graph.name} does not fit: it needs {'' if mapped else 'at least '}"
            f"{format_size(sum(needs.values()))} of HBM, and a core of {group.spec.name} has "
            f"{format_size(memory.limit_bytes)}. Try a smaller batch or dtype, or another machine."
        )
    return {
        "macs": graph.macs,
        "params": graph.params,
        "memory_bytes": sum(needs.values()),
        "memory_limit_bytes": memory.limit_bytes,
        "memory_breakdown_bytes": needs,
        "fits": fits,
        "inputs": {tensor.name: list(tensor.shape) for tensor in graph.inputs},
        "critical_path_ms": critical_path(executable) if fits else {},
        "operators": operator_table(executable) if fits else [],
    }
