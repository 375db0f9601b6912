"""`cyclebed.profile`: where does one execution spend its time, and does it fit?"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from numpy.typing import ArrayLike

from cyclebed import kernels
from cyclebed import scenario as scenarios
from cyclebed.devices import catalog, networks
from cyclebed.devices.edge.network import Network
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.kernel.listing import Listing
from cyclebed.devices.neuron.kernel.source import is_kernel
from cyclebed.devices.neuron.kernel.steps import Kernel
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.operators import critical_path, operator_table
from cyclebed.models import decoders
from cyclebed.models.graph import Graph
from cyclebed.outcome import about
from cyclebed.reports.profile import Profile
from cyclebed.runtimes.nrt import environment
from cyclebed.runtimes.nrt.memory import CoreMemory
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import format_size
from cyclebed.studies.decoder_profile import profile_decoder
from cyclebed.studies.run import build_group
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.inference import InferenceTable, start_inference
from cyclebed.workloads.model_tables import TimedModel

_MACHINE, _CALL = "machine", "call"


def profile(
    model: str | Path | Mapping[str, Any] | Callable[..., object],
    *,
    on: str | Path,
    batch: int = 1,
    seq_len: int | None = None,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    dtype: str | None = None,
    weight_dtype: str | None = None,
    tp: int = 1,
    lnc: int | None = None,
    device: str | None = None,
    op_costs: Mapping[str, str] | None = None,
    set: Mapping[str, object] | None = None,
    merge: bool = True,
    check: Callable[..., object] | str | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
) -> Profile:
    """Time one call of a model or a kernel, copies included, on one core of an idle machine.

    The options are those of `compile`. A model may also be {"macs": ..., "params": ...}. `device`
    picks one of larod's on a camera. `set` overrides the machine's figures, and `merge=False`
    simulates every tile and layer by itself.
    """
    if isinstance(model, str | Path) and not is_kernel(model) and decoders.is_decoder(model, tp):
        if shapes or op_costs or device or check or not merge:
            raise InputError("A decoder takes no shapes, op_costs, device or check, and is merged.")
        return profile_decoder(
            model, on=on, batch=batch, seq_len=seq_len, tp=tp, lnc=lnc,
            dtype=dtype, weight_dtype=weight_dtype, set=set,
        )  # fmt: skip
    if weight_dtype:
        raise InputError("weight_dtype is for decoders. Other models take just a dtype.")
    named = kernels.address(model) if is_kernel(model) else model
    workload = {
        "kind": "inference",
        "model": dict(named) if isinstance(named, Mapping) else named,
        "batch": batch,
        "seq_len": seq_len,
        "shapes": {k: v if isinstance(v, int) else list(v) for k, v in (shapes or {}).items()},
        "dtype": dtype,
        "tp": tp,
        "lnc": lnc,
        "device": device,
        "op_costs": dict(op_costs or {}),
        "cores": 0,
        "arrivals": {"kind": "closed", "clients": 1, "count": 1},
    }
    try:
        # Alone on its NeuronCore, an execution at `request` detail is the tile-level run itself.
        settings = scenarios.load(
            {
                "detail": "tile" if catalog.load(on).family == "edge" else "request",
                "machines": {_MACHINE: {"type": on, "set": dict(set or {})}},
                "workloads": {_CALL: workload},
            }
        )
    except InputError as error:
        raise InputError(str(error).replace(f"workloads.{_CALL}.", "")) from None
    simulation = Simulation(settings.seed)
    group = build_group(_MACHINE, settings, simulation)
    table = cast(InferenceTable, settings.workloads[_CALL])
    if isinstance(table.model, TimedModel):
        raise InputError("A model that is only a service_time has nothing to profile.")
    compiled: Executable | Network
    if is_kernel(model):
        compiled = kernels.build(model, group.spec, workload, check, inputs)
    else:
        kernels.refuse_check(check, inputs)
        compiled = table.compile(group.spec, seq_len, merge=merge)
    graph = compiled.graph
    facts = (
        _on_edge(compiled, group) if isinstance(compiled, Network) else _on_neuron(compiled, group)
    ) | {
        "macs": graph.macs,
        "params": graph.params,
        "inputs": {tensor.name: list(tensor.shape) for tensor in graph.inputs},
    }
    instructions = None
    if facts["fits"]:
        simulation.recorder.workloads[_CALL] = table.kind, table.objective
        start_inference(_CALL, table, group, simulation, compiled)
        simulation.scheduler.run()
        if isinstance(compiled, Executable) and isinstance(graph, Kernel):
            listing = Listing(compiled)
            facts["kernel"] = listing.summary() | {"checked": bool(check)}
            listing.draw_stalls(simulation.recorder)
            instructions = listing.columns
    scenario = settings.resolved() | {"name": f"{graph.name} on {group.spec.name}"}
    return Profile(simulation.recorder, about(simulation, [group], scenario) | facts, instructions)


def _on_neuron(executable: Executable, group: Group) -> dict[str, Any]:
    graph, options = executable.graph, executable.options
    machine = cast(NeuronMachine, group.machines[0])
    for warning in networks.warnings(graph, options.op_costs_ps):
        machine.recorder.warn(warning)
    env = environment.Environment({environment.LOGICAL_NC_CONFIG: str(options.lnc)}, group.spec)
    memory = CoreMemory(machine.logical_cores(options.lnc)[0], env.scratchpad_page_bytes, None)
    # What is far too large is not even mapped, and its need is then a lower bound.
    mapped = executable.constant_bytes + _tensor_bytes(graph) <= memory.limit_bytes
    needs = memory.needs(executable) if mapped else {"constants": executable.constant_bytes}
    facts = _memory(graph, needs, memory.limit_bytes, "HBM", "a core of ", group, is_whole=mapped)
    is_network = not isinstance(graph, Kernel)
    return facts | {
        "runs_on": f"one core, in {options.dtype}" if is_network else "one physical core",
        "critical_path_ms": critical_path(executable) if facts["fits"] else {},
        "operators": operator_table(executable) if facts["fits"] and is_network else [],
    }


def _on_edge(network: Network, group: Group) -> dict[str, Any]:
    for warning in network.warnings:
        group.machines[0].recorder.warn(warning)
    limit_bytes = group.spec.whole("memory.capacity")
    facts = _memory(network.graph, network.memory_bytes, limit_bytes, "DRAM", "", group)
    return facts | {
        "runs_on": network.backend.name,
        "critical_path_ms": network.critical_path() if facts["fits"] else {},
        "operators": network.operator_table() if facts["fits"] else [],
    }


def _tensor_bytes(graph: Graph) -> int:
    return sum(tensor.size_bytes for tensor in (*graph.inputs, *graph.outputs))


def _memory(
    graph: Graph,
    needs: Mapping[str, int],
    limit_bytes: int,
    kind: str,
    part: str,
    group: Group,
    *,
    is_whole: bool = True,
) -> dict[str, Any]:
    needs = {**needs, "tensors": _tensor_bytes(graph)}
    size_bytes = sum(needs.values())
    if size_bytes > limit_bytes:
        group.machines[0].recorder.warn(
            f"{graph.name} does not fit: it needs {'' if is_whole else 'at least '}"
            f"{format_size(size_bytes)} of {kind}, and {part}{group.spec.name} has "
            f"{format_size(limit_bytes)}. Try a smaller batch or dtype, or another machine."
        )
    return {
        "memory_bytes": size_bytes,
        "memory_limit_bytes": limit_bytes,
        "memory_breakdown_bytes": needs,
        "fits": size_bytes <= limit_bytes,
    }
