"""`cyclebed.profile`: where does one execution spend its time, and does it fit?"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from cyclebed import kernels
from cyclebed import scenario as scenarios
from cyclebed.compiler import export
from cyclebed.devices import catalog, networks
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.kernel.source import is_kernel
from cyclebed.devices.neuron.kernel.steps import Kernel
from cyclebed.devices.neuron.listing import Listing
from cyclebed.models import decoders, pytorch
from cyclebed.outcome import about
from cyclebed.reports.profile import Profile
from cyclebed.sim.errors import InputError
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import format_size
from cyclebed.studies.decoder_profile import profile_decoder
from cyclebed.studies.simulator import build_group
from cyclebed.studies.staged_profile import profile_stages
from cyclebed.workloads.backends import backend_of
from cyclebed.workloads.backends.backend import Compiled
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.inference import Inference
from cyclebed.workloads.model_tables import TimedModel

_MACHINE, _CALL = "machine", "call"


def profile(
    model: str | Path | Mapping[str, Any] | Sequence[object] | Callable[..., object],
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
    inputs: Any = None,
    output_tokens: int | None = None,
    beams: int | None = None,
    steps: int | None = None,
    guidance: bool | None = None,
    images: int | None = None,
) -> Profile:
    """Time one call of a model or a kernel, copies included, on one core of an idle machine.

    The options are those of `compile`. A model may also be {"macs": ..., "params": ...}. `device`
    picks one of larod's on a camera. `set` overrides the machine's figures, and `merge=False`
    simulates every tile and layer by itself. A `torch.nn.Module` needs example `inputs`.

    It times a whole request of a list of stages, an encoder-decoder (`output_tokens`, `beams`) or a
    diffusion model (`steps`, `guidance`). A vision-language model's prompt has so many `images`.
    """
    counts = {"output_tokens": output_tokens, "beams": beams, "steps": steps, "guidance": guidance}
    counts = {key: count for key, count in counts.items() if count is not None}
    if pytorch.is_module(model):
        options = {k: v for k, v in locals().items() if k not in ("model", "inputs", "counts")}
        with tempfile.TemporaryDirectory() as folder:
            file = export(model, inputs, Path(folder, f"{type(model).__name__}.onnx"))
            return profile(file, **options)
    if isinstance(model, str | Path) and not is_kernel(model) and _is_decoder(model, tp):
        sides = (shapes := dict(shapes or {})).pop("image", None)
        if shapes or op_costs or device or check or counts or not merge:
            unfit = next(iter(counts), "shapes, op_costs, device or check")
            raise InputError(f"A decoder takes no {unfit}, and is merged.")
        return profile_decoder(
            model, on=on, batch=batch, seq_len=seq_len, tp=tp, lnc=lnc,
            dtype=dtype, weight_dtype=weight_dtype, set=set, images=images, image=sides,
        )  # fmt: skip
    if weight_dtype or images:
        raise InputError(
            "images is for vision-language models."
            if images
            else "weight_dtype is for decoders. Other models take just a dtype."
        )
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
        **counts,
    }
    try:
        settings = scenarios.load(
            {
                "detail": backend_of(catalog.load(on)).PROFILE_DETAIL,
                "machines": {_MACHINE: {"type": on, "set": dict(set or {})}},
                "workloads": {_CALL: workload},
            }
        )
    except InputError as error:
        raise InputError(str(error).replace(f"workloads.{_CALL}.", "")) from None
    simulation = Simulation(settings.seed)
    group = build_group(_MACHINE, settings, simulation)
    table = cast(Inference, settings.workloads[_CALL])
    if isinstance(table.model, TimedModel):
        raise InputError("A model that is only a service_time has nothing to profile.")
    if table.staged_family:
        return profile_stages(settings, _CALL, group, simulation)
    table.stages_on(group.spec)  # which refuses the keys of such a model
    compiled: Compiled
    if is_kernel(model):
        compiled = kernels.build(model, group.spec, table.options(seq_len), check, inputs)
    else:
        kernels.refuse_check(check, inputs)
        compiled = table.compile(group.spec, seq_len, merge=merge)
    graph, facts = compiled.graph, _facts(compiled, group)
    instructions = None
    if facts["fits"]:
        simulation.recorder.workloads[_CALL] = table.kind, table.objective
        table.start(_CALL, group, simulation, compiled)
        simulation.scheduler.run()
        if isinstance(compiled, Executable) and isinstance(graph, Kernel):
            listing = Listing(compiled)
            facts["kernel"] = listing.summary() | {"checked": bool(check)}
            listing.draw_stalls(simulation.recorder)
            instructions = listing.columns
    scenario = settings.resolved() | {"name": f"{graph.name} on {group.spec.name}"}
    subjects = {_CALL: (group, table.accuracy_family(group.spec))}
    basis = about(simulation, [group], scenario, subjects)
    return Profile(simulation.recorder, basis | facts, instructions)


def _is_decoder(model: str | Path, tp: int) -> bool:
    """Of a language model whose type is not modelled, PyTorch can still give one pass."""
    is_exported = tp == 1 and pytorch.versions() and not decoders.is_modelled(model)
    return decoders.is_decoder(model, tp) and not is_exported


def _facts(compiled: Compiled, group: Group) -> dict[str, Any]:
    """What is known before the call."""
    graph, machine = compiled.graph, group.machines[0]
    facts = backend_of(group.spec).facts(compiled, machine)
    needs = {**facts.needs_bytes, "tensors": networks.call_bytes(graph)}
    fits = sum(needs.values()) <= facts.limit_bytes
    for warning in facts.warnings:
        machine.recorder.warn(warning)
    if not fits:
        machine.recorder.warn(
            f"{graph.name} does not fit: it needs {'' if facts.is_mapped else 'at least '}"
            f"{format_size(sum(needs.values()))} of {facts.memory}, and {group.spec.name} has "
            f"{format_size(facts.limit_bytes)}. Try a smaller batch or dtype, or another machine."
        )
    return {
        "memory_bytes": sum(needs.values()),
        "memory_limit_bytes": facts.limit_bytes,
        "memory_breakdown_bytes": needs,
        "fits": fits,
        "runs_on": facts.runs_on,
        "critical_path_ms": facts.critical_path_ms() if fits else {},
        "operators": facts.operators() if fits else [],
        "macs": graph.macs,
        "params": graph.params,
        "inputs": {tensor.name: list(tensor.shape) for tensor in graph.inputs},
    }
