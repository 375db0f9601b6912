"""The software that serves a decoder: its settings, which are figures of the machine."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from cyclebed.devices import readers
from cyclebed.devices.neuron.multicore.compilation import Compilation
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.readers import Reader, choice, count, flag, share, time
from cyclebed.devices.spec import Spec
from cyclebed.inputs.spelling import fold
from cyclebed.models.decoders.decoder import Decoder
from cyclebed.sim import units

SERVERS = ("nxdi", "vllm-neuron", "optimum", "tgi", "ideal")
TIGHT = 0.8
"""Of a rank's HBM. Real loads have failed above it, since compilers and runtimes take more."""

_INSTANCES = ("inf2", "trn1", "trn2", "trn3")
_EXPERT_KEYS = ("expert_prefill", "expert_block", "expert_decode")
_LENGTHS = choice("doubling", "rounded", "longest", "longest-if-batched")
_SETTINGS: dict[str, Reader] = {
    "prefill_buckets": _LENGTHS,
    "decode_buckets": _LENGTHS,
    "batch_buckets": choice("doubling", "longest"),
    "batch_buckets_alone": flag,
    "shortest_bucket": count,
    "bucket_edge": choice("inclusive", "exclusive"),
    "admission": choice("paged", "full-length", "slots"),
    "memory_share": share,
    "cache_share": share,
    "least_cache": readers.size_or_none,
    "prefix_cache": flag,
    "block_tokens": count,
    "shortest_cached_prefill": count,
    "shortest_cached_decode": count,
    "fills_from_prefix": flag,
    "gather_passes": units.NUMBER.parse,
    "prompts": choice("singly", "together"),
    "waiting_ratio": units.NUMBER.parse,
    "waiting_steps": readers.count_or_none,
    "decodes_between_chunks": flag,
    "sampling": choice("device", "cpu"),
    "overlap": flag,
    "kv_heads": choice("copied", "shared"),
    "sequence_parallel": flag,
    "flash_from": readers.count_or_none,
    "expert_prefill": choice("routed", "blocks", "all"),
    "expert_block": count,
    "expert_decode": choice("routed", "selective"),
    "multiplies_fp8": flag,
    **dict.fromkeys(("host_step", "host_prompt", "dispatch"), time),
    "writes_by_sequence": flag,
    **dict.fromkeys(("host_logit", "host_sampling"), time),
    **{f"allowed_tp.{family}": readers.counts for family in _INSTANCES},
    **dict.fromkeys(("quantisation", "refuses", "features"), readers.names),
}


def prefix_of(server: str) -> str:
    """Of its keys among a machine's figures."""
    return f"servers.{fold(server)}."


FIGURES = {prefix_of(name) + key: read for name in SERVERS for key, read in _SETTINGS.items()}


def undeployable(obstacle: str) -> str:
    return f"THIS CANNOT BE DEPLOYED, and is simulated as if it could: {obstacle}."


def tightness(share: float) -> str:
    return f"memory is tight, at {share:.0%} of HBM. Real loads have failed above {TIGHT:.0%}."


class LlmServer:
    """One server on one type of machine. `overrides` take the place of its own settings."""

    def __init__(self, spec: Spec, name: str | None, overrides: Mapping[str, Any] = {}) -> None:
        self.name: str = name or spec.value("decoder.server")
        self._spec, self._overrides, self._prefix = spec, overrides, prefix_of(self.name)

    def __getitem__(self, key: str) -> Any:
        """None if it has no such setting."""
        if key in self._overrides:
            return self._overrides[key]
        key = self._prefix + key
        return self._spec.value(key) if key in self._spec.figures else None

    def compilation(self, model: Decoder) -> Compilation:
        keys = ["kv_heads", "sequence_parallel", "flash_from", "kv_dtype", "ep"]
        chosen = {key: self[key] for key in keys if self[key] is not None}
        return replace(self.lone_call(model), **chosen)

    def lone_call(self, model: Decoder) -> Compilation:
        """A call without a server still has its kernels, for experts and for FP8."""
        keys = ["multiplies_fp8", *(_EXPERT_KEYS if model.experts else ())]
        return Compilation(**{key: self[key] for key in keys})

    def allowed_tp(self, sharded: ShardedDecoder) -> list[int]:
        """The degrees that the machine has, and that this server takes there."""
        own = self["allowed_tp"]
        if own is None:
            own = self[f"allowed_tp.{self._spec.value('instance.family').lower()[:4]}"]
        return [tp for tp in sharded.allowed_tp if own is None or tp in own]

    def smallest_tp(self, sharded: ShardedDecoder, batch: int, length: int) -> int | None:
        """At which it runs the model, with weights that it takes and a full cache."""
        return self.as_it_runs(sharded).smallest_tp(batch, length, self.allowed_tp(sharded))

    def as_it_runs(self, sharded: ShardedDecoder) -> ShardedDecoder:
        """Unquantised, if it does not take the model's weights as they are."""
        return sharded.unquantised() if self._refusal(sharded) else sharded

    def obstacles(self, sharded: ShardedDecoder) -> Iterator[str]:
        """Why it cannot run that model on that many cores, if it cannot."""
        name, machine = self.name, self._spec.name
        if not (allowed := self.allowed_tp(sharded)):
            yield f"{name} does not run on {machine}"
        elif sharded.tp not in allowed:
            degrees = ", ".join(map(str, allowed))
            yield f"on {machine}, {name} takes tp = {degrees}, not {sharded.tp}"
        if refusal := self._refusal(sharded):
            yield f'{name} does not {refusal}. Give weight_dtype = "bf16" for what it would run'
        formats = self["quantisation"]
        if sharded.formats.dtype == "fp8" and formats is not None and "fp8" not in formats:
            yield f'server = "{name}" does not have dtype = "fp8"'

    def _refusal(self, sharded: ShardedDecoder) -> str:
        stored = sharded.formats.stored
        if not stored or (formats := self["quantisation"]) is None:
            return ""
        if stored.name not in formats:
            return f"take {stored.name} weights"
        if stored.method in (self["refuses"] or ()):
            return f"load {stored.method} checkpoints"
        if stored.name == "mxfp4" and not self._spec.value("decoder.takes_mxfp4"):
            return f"run MXFP4 on {self._spec.name}"
        return ""
