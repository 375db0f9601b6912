"""The profile of a decoder: one prefill and one decode step, and whether it fits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from cyclebed.devices import catalog
from cyclebed.devices.neuron.machine import NeuronMachine
from cyclebed.devices.neuron.multicore.llm_server import TIGHT, LlmServer, tightness, undeployable
from cyclebed.devices.neuron.multicore.ranks import Ranks, StepExecution
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.multicore.staged import ImageReader
from cyclebed.devices.neuron.multicore.step_cost import LINKS, StepCost
from cyclebed.devices.neuron.schema import check_neuron
from cyclebed.models import decoders
from cyclebed.models.decoders.reader import TEXT_ONLY
from cyclebed.models.input_shapes import checked_count
from cyclebed.models.shapes import DEFAULT_SEQ_LEN
from cyclebed.outcome import about
from cyclebed.reports.metrics.resources import LABELS
from cyclebed.reports.profile import Profile
from cyclebed.reports.summary import Finding
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Status
from cyclebed.sim.simulation import Simulation
from cyclebed.sim.units import MS, format_size, format_time
from cyclebed.workloads.fleet.group import Group
from cyclebed.workloads.model_tables import sizes

_MACHINE, _SEED = "machine", 1
_STAGES = ("launch", "copy_in", "execute", "copy_out")
_SUBJECTS = {**LABELS, LINKS: "collectives", "launch": "host"}


def profile_decoder(
    model: str | Path,
    *,
    on: str | Path,
    batch: int = 1,
    seq_len: int | None = None,
    tp: int = 1,
    lnc: int | None = None,
    dtype: str | None = None,
    weight_dtype: str | None = None,
    set: Mapping[str, object] | None = None,
    images: int | None = None,
    image: Any = None,
) -> Profile:
    """The call that is profiled is the prefill of `batch` prompts of `seq_len` tokens.

    `tpot_ms` and `decode` describe a step that attends to that many, and memory is one rank's.
    """
    length, overrides = DEFAULT_SEQ_LEN if seq_len is None else seq_len, dict(set or {})
    spec = catalog.load(on, overrides)
    check_neuron(spec)
    decoder, server = decoders.load(model), LlmServer(spec, None)
    compilation = server.lone_call(decoder)
    sharded = ShardedDecoder(decoder, spec, tp, lnc, dtype, weight_dtype, compilation=compilation)
    if image is not None and images is None:
        raise InputError("An image's shape is given, but no images. Give their number: --images 1.")
    reader = ImageReader(model, sharded, _sides(image)) if images else None
    if reader and images:
        tokens = checked_count(images, "images", str(model)) * reader.tokens
        length += 0 if seq_len else tokens
        if length < tokens:
            raise InputError(f"Its images alone are {tokens:,} tokens, which seq_len must include.")
    sharded.check(batch, length)
    simulation = Simulation(_SEED)
    group = Group(_MACHINE, spec, 1, simulation, "request")
    facts = _facts(sharded, server, batch, length, reader)
    for warning in _warnings(sharded, length, facts):
        if images is None or not warning.endswith(TEXT_ONLY):
            simulation.recorder.warn(warning)
    steps = (sharded.prefill(batch, length), sharded.decode(batch, length)) if facts["fits"] else ()
    if steps and reader and images:
        steps = steps[0].followed_by(reader.cost, batch * images), steps[1]
        facts["macs"] += batch * images * reader.macs
    if steps:
        _run(steps[0], sharded, group, simulation)
    table = {"type": str(on), "count": 1, "set": dict(catalog.flatten(overrides))}
    name = f"{sharded.decoder.name} on {spec.name}"
    scenario = {"name": name, "seed": _SEED, "machines": {_MACHINE: table}}
    basis = about(
        simulation, [group], scenario, {"call": (group, "images" if images else "decoder")}
    )
    profile = Profile(simulation.recorder, basis | facts)
    if steps:
        profile.summary |= _timing(*steps)
        if facts["smallest_tp"]:
            profile.summary["findings"].append(_fit(facts))
    return profile


def _sides(image: Any) -> tuple[int, ...] | None:
    return None if image is None else sizes("x".join(map(str, np.ravel(image))), "640x480")


def _facts(
    sharded: ShardedDecoder, server: LlmServer, batch: int, length: int, reader: ImageReader | None
) -> dict[str, Any]:
    """What is known without timing anything."""
    decoder, needs = sharded.decoder, sharded.memory(batch, length)
    needs = reader.beside(needs) if reader else needs
    cores = "one core" if sharded.tp == 1 else f"{sharded.tp} cores"
    return {
        "runs_on": f"{cores}, in {sharded.formats}",
        "inputs": {"input_ids": [batch, length]},
        "macs": batch * decoder.prefill_macs(length),
        "params": decoder.params,
        "total_params": decoder.total_params,
        "tp": sharded.tp,
        "memory_bytes": sum(needs.values()),
        "memory_limit_bytes": sharded.memory_limit_bytes,
        "memory_breakdown_bytes": needs,
        "kv_bytes_per_token": sharded.kv_bytes_per_token,
        "fits": sum(needs.values()) <= sharded.memory_limit_bytes,
        "tight": TIGHT < sum(needs.values()) / sharded.memory_limit_bytes <= 1,
        "obstacles": list(server.obstacles(sharded)),
        "smallest_tp": _smallest_tp(sharded, server, batch, length, reader),
        "ttft_ms": None,
        "tpot_ms": None,
        "decode": None,
        "critical_path_ms": {},
        "operators": [],
    }


def _smallest_tp(
    sharded: ShardedDecoder, server: LlmServer, batch: int, length: int, reader: ImageReader | None
) -> int | None:
    least = server.smallest_tp(sharded, batch, length)
    if not (reader and least):
        return least
    for tp in (tp for tp in server.allowed_tp(sharded) if tp >= least):
        each = server.as_it_runs(sharded).on(sharded.spec, tp)
        needs = reader.on(each).beside(each.memory(batch, length))
        if sum(needs.values()) <= each.memory_limit_bytes:
            return tp
    return None


def _warnings(sharded: ShardedDecoder, length: int, facts: Mapping[str, Any]) -> list[str]:
    decoder = sharded.decoder
    texts = [f"{decoder.name}: {text}" for text in decoder.warnings]
    if length > decoder.max_positions:
        texts.append(f"{decoder.name} was made for {decoder.max_positions} tokens, not {length}.")
    texts += map(undeployable, facts["obstacles"])
    if facts["tight"]:
        texts.append(
            f"{decoder.name}: {tightness(facts['memory_bytes'] / facts['memory_limit_bytes'])}"
        )
    if not facts["fits"]:
        mend = "No tp fits this machine. Try a smaller batch, length or weight dtype."
        if facts["smallest_tp"]:
            mend = f"The smallest tp that fits is {facts['smallest_tp']}."
        texts.append(
            f"{decoder.name} does not fit with tp = {sharded.tp}: each rank needs "
            f"{format_size(facts['memory_bytes'])} of HBM, and has "
            f"{format_size(facts['memory_limit_bytes'])}. {mend}"
        )
    return texts


def _run(step: StepCost, sharded: ShardedDecoder, group: Group, simulation: Simulation) -> None:
    machine = cast(NeuronMachine, group.machines[0])
    log = simulation.recorder.request_log("call", _STAGES)
    log.kind, request = "inference", log.arrive(0)
    StepExecution(Ranks(machine, range(sharded.tp), sharded.lnc), "prefill", step, 1, lambda: None)
    simulation.scheduler.run()
    end_ps = simulation.clock.now
    marks_ps: list[float] = [step.host_ps, step.host_ps, end_ps, end_ps]
    log.finish([request], machine.name, Status.COMPLETED, marks_ps)


def _timing(prefill: StepCost, decode: StepCost) -> Any:
    findings = [
        _finding("The first token (TTFT)", prefill),
        _finding("Each later token (TPOT)", decode),
    ]
    return {
        "ttft_ms": prefill.duration_ps / MS,
        "tpot_ms": decode.duration_ps / MS,
        "bottleneck": findings[0]["subject"],
        "findings": findings,
        "critical_path_ms": prefill.critical_path_ms(),
        "operators": prefill.operators(),
        "decode": {
            "bottleneck": findings[1]["subject"],
            "critical_path_ms": decode.critical_path_ms(),
            "operators": decode.operators(),
        },
    }


def _fit(facts: Mapping[str, Any]) -> dict[str, Any]:
    text = f"The smallest tp that fits this batch and length is {facts['smallest_tp']}."
    evidence = {"smallest_tp": facts["smallest_tp"]}
    return Finding("memory", "hbm", text, evidence)._asdict()


def _finding(what: str, step: StepCost) -> dict[str, Any]:
    waits_ms = step.critical_path_ms() | {"launch": step.host_ps / MS}
    kind = max(waits_ms, key=waits_ms.__getitem__)
    share = waits_ms[kind] * MS / step.duration_ps
    text = (
        f"{what} takes {format_time(step.duration_ps)}, and waits longest on the "
        f"{_SUBJECTS[kind]}: {share:.0%} of it."
    )
    evidence = {"time_ms": step.duration_ps / MS, "share": share}
    return Finding("bottleneck", kind, text, evidence)._asdict()
