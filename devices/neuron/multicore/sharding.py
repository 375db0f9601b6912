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
