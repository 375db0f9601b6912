"""Tensor parallelism: which degrees a machine allows, and what each rank then holds."""

from dataclasses import replace

from cyclebed.devices.spec import Spec
from cyclebed.models.decoders.decoder import Decoder
from cyclebed.models.shapes import ceil_div
from cyclebed.sim.errors import InputError


def allowed_tp(spec: Spec, lnc: int) -> list[int]:
    """Powers of two, and numbers of whole chips that divide the machine."""
    per_chip = spec.whole("chip.cores") // lnc
    cores = spec.whole("chips") * per_chip
    return [
        tp
        for tp in range(1, cores + 1)
        if tp.bit_count() == 1 or (tp % per_chip == 0 and cores % tp == 0)
    ]


def check_tp(spec: Spec, tp: int, lnc: int) -> None:
    allowed = allowed_tp(spec, lnc)
    if not isinstance(tp, int) or tp not in allowed:
        raise InputError(
            f"tp = {tp!r}, but {spec.name} has {allowed[-1]} logical cores, and tp can be "
            f"{', '.join(map(str, allowed))}."
        )


def copies(cores: list[int], width: int, tp: int, spec: Spec, lnc: int) -> list[list[int]]:
    """The cores of each copy that takes `width` of them."""
    found = [cores[first : first + width] for first in range(0, len(cores) - width + 1, width)]
    step = min(
        tp, spec.whole("chip.cores") // lnc
    )  # or it would span more chips than is allowed for
    if not found or (tp > 1 and any(x[0] % step or x[-1] - x[0] >= tp for x in found)):
        raise InputError(
            f"cores does not suit: each copy takes tp = {tp} cores in a row, starting at a "
            f"multiple of {step}."
        )
    return found


def stack_cores(spec: Spec, lnc: int) -> int:
    """The logical cores that one HBM stack serves."""
    return spec.whole("chip.cores") // spec.whole("hbm.stacks") // lnc


def rank_spec(spec: Spec, ranks: int, lnc: int) -> Spec:
    """The machine as a rank sees it. Ranks work in step, and so share a stack evenly."""
    key = "hbm.bandwidth"
    share = replace(spec.figures[key], value=spec[key] / min(ranks, stack_cores(spec, lnc)))
    seen = Spec(
        spec.name, spec.family, spec.description, {**spec.figures, key: share}, spec.sources
    )
    seen.used = spec.used
    return seen


def shard(model: Decoder, tp: int, *, shares_kv_heads: bool = False) -> Decoder:
    """One rank's part of a model, which is itself a narrow decoder. Uneven shares are padded.

    KV heads are divided among the ranks, or copied if there are fewer. Where the query heads must
    be padded, or their groups would straddle ranks, each query head gets a copy of its own,
    unless it `shares_kv_heads` and their number divides `tp`.
    """
    heads = ceil_div(model.heads, tp)
    grouped = model.heads % tp == 0 and (model.kv_heads % tp == 0 or tp % model.kv_heads == 0)
    grouped |= shares_kv_heads and model.kv_heads < model.heads and tp % model.kv_heads == 0
    experts = model.experts and replace(
        model.experts,
        inner_width=ceil_div(model.experts.inner_width, tp),
        shared_width=ceil_div(model.experts.shared_width, tp),
    )
    return replace(
        model,
        heads=heads,
        kv_heads=ceil_div(model.kv_heads, tp) if grouped else heads,
        inner_width=ceil_div(model.inner_width, tp),
        vocabulary=ceil_div(model.vocabulary, tp),
        experts=experts,
    )
