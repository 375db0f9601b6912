"""A model as one server runs it on one type of machine: its memory, and what stands in its way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from cyclebed.devices.neuron.multicore.llm_server import TIGHT, LlmServer, tightness
from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.multicore.staged import ImageReader
from cyclebed.devices.neuron.schema import check_neuron
from cyclebed.devices.spec import Spec
from cyclebed.models import decoders
from cyclebed.models.decoders.decoder import Decoder
from cyclebed.models.decoders.reader import TEXT_ONLY
from cyclebed.models.shapes import ceil_div
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import format_size
from cyclebed.workloads.distributions import sample
from cyclebed.workloads.llm.table import EAGLE, LlmTable
from cyclebed.workloads.model_tables import sizes

_FEATURES = ("prefix_cache", "prefill_chunk", "speculation", "prefill")


class Deployment:
    """Sizes are those of one rank. With `has_neighbours`, other copies share its HBM stack."""

    def __init__(
        self, table: LlmTable, decoder: Decoder, max_seq_len: int, spec: Spec, has_neighbours: bool
    ) -> None:
        check_neuron(spec)
        self.table, self.max_seq_len = table, max_seq_len
        self.server = server = LlmServer(spec, table.server, table.overrides)
        self.has_prefix_cache: bool = table.batching != "static" and server["prefix_cache"]
        self.step_tokens = table.speculation.accepted if table.speculation else 1
        """The tokens that a decode step gives each request."""
        _check_ep(table.ep or 1, decoder)

        def sharded(model: Decoder, weight_dtype: str | None) -> ShardedDecoder:
            made = ShardedDecoder(
                model, spec, table.tp, table.lnc, table.dtype, weight_dtype,
                has_neighbours=has_neighbours, compilation=server.compilation(model),
            )  # fmt: skip
            made.check(table.max_batch, max_seq_len)
            return made

        self.target = sharded(decoder, table.weight_dtype)
        self.draft = None
        if table.speculation:
            self.draft = sharded(_draft(decoder, table.speculation.draft), None)
        self.logits_ps = self.sampling_ps = 0
        """The host's time in a decode step for each place, and for each running request."""
        if server["sampling"] == "cpu":
            drafted = table.speculation.tokens if table.speculation else 0
            entries = self.target.decoder.vocabulary * (1 + drafted)
            self.logits_ps = round(entries * server["host_logit"])
            self.sampling_ps = round(entries * server["host_sampling"])
        sides = sizes(table.image_size, "640x480") if table.image_size else None
        self.image_reader = (
            ImageReader(str(table.model), self.target, sides) if table.images else None
        )
        self._models = [self.target, *filter(None, [self.draft])]
        self.kv_bytes = cache(lambda length: sum(each.kv_bytes(length) for each in self._models))
        self.needs = self._needs_of(self._models)
        """All but the cache."""
        self._room_bytes = self.target.memory_limit_bytes - sum(self.needs.values())
        self._one_bytes = self.kv_bytes(max_seq_len)
        self._full_bytes = table.max_batch * self._one_bytes
        self._least_bytes = self._full_bytes if table.batching == "static" else self._one_bytes
        self._check_fit()
        self._block_bytes: int = server["block_tokens"] * self.kv_bytes(1)
        self._check_blocks()
        self._budget_bytes = self._budget_of(self._models)
        most_bytes = self._budget_bytes
        if table.cache_blocks:
            most_bytes = self._budget_bytes = table.cache_blocks * self._block_bytes
        elif server["admission"] != "full-length":  # which takes all, and keeps prefixes in it
            most_bytes = min(most_bytes, self._full_bytes)
        self.cache_bytes = min(max(most_bytes, self._least_bytes), self._room_bytes)

    def reserved_bytes(self, tokens: int) -> int:
        """What a request of that length is given when it is admitted."""
        is_whole = self.server["admission"] == "full-length"
        return self._one_bytes if is_whole else self.kv_bytes(tokens)

    def obstacles(self) -> Iterator[str]:
        """Why the real server would not start, if it would not."""
        table, server = self.table, self.server
        yield from server.obstacles(self.target)
        used = [key for key in _FEATURES if getattr(table, key)]
        yield from self._lacking(used)
        if table.batch_buckets and server["batch_buckets_alone"]:
            for key in used:
                yield f"{server.name} does not take batch_buckets together with {key}"
        size = format_size(max(self._budget_bytes, 0))
        if table.cache_blocks and self._budget_bytes > self._room_bytes:
            yield f"cache_blocks = {table.cache_blocks} take {size} of each rank, which do not fit"
        elif server["admission"] == "slots" and self.cache_bytes < self._full_bytes:
            mend = self._mend().removesuffix(".")
            yield f"{server.name} sets a full KV cache aside, but {self._shortage()}. {mend}"
        elif self._budget_bytes < max(server["least_cache"], self._one_bytes):
            least = format_size(max(server["least_cache"], self._one_bytes))
            yield f"{server.name} has {size} of each rank for its KV cache, and needs {least}"

    def warnings(self) -> Iterator[str]:
        for model in (each.decoder for each in self._models):
            texts = (x for x in model.warnings if x != TEXT_ONLY or self.table.images is None)
            yield from (f"{model.name}: {text}" for text in texts)
            if self.max_seq_len > model.max_positions:
                made_for = f"was made for {model.max_positions} tokens"
                yield f"{model.name} {made_for}, not {self.max_seq_len}."
        if self.image_reader and self.table.input_tokens:
            tokens = (self.table.images or 0) * self.image_reader.tokens
            if tokens > np.median(sample(self.table.input_tokens)):
                yield f"its images alone are {tokens:,} tokens, which input_tokens must include."
        if self.target.decoder.kv_dtype and not self.table.kv_dtype:
            yield 'the checkpoint has scales for an FP8 KV cache, which kv_dtype = "fp8" would use.'
        if self.draft and self.draft.decoder.vocabulary != self.target.decoder.vocabulary:
            yield "speculation.draft has another vocabulary than the model, so they may not pair."
        admission = self.server["admission"]
        if self.cache_bytes < self._full_bytes and admission == "paged":
            yield (
                f"{self._shortage()}, so it is taken to be paged, and requests wait for room in "
                f"it. A server that sets a full cache aside would not load. {self._mend()}"
            )
        elif self.cache_bytes < self._full_bytes and admission == "full-length":
            yield (
                f"{self.server.name} gives each request max_seq_len = {self.max_seq_len} tokens of "
                f"its KV cache, so a copy runs {self.cache_bytes // self._one_bytes} at once, not "
                f"max_batch = {self.table.max_batch}."
            )
        if (share := self.memory_share) > TIGHT:
            yield tightness(share)

    @property
    def memory_share(self) -> float:
        """Of a rank's HBM."""
        return (sum(self.needs.values()) + self.cache_bytes) / self.target.memory_limit_bytes

    def _lacking(self, used: list[str]) -> Iterator[str]:
        table, features = self.table, self.server["features"]
        needed = {key: key for key in used}
        if self.target.compilation.kv_dtype == "fp8":
            needed["kv_dtype"] = 'kv_dtype = "fp8"'
        if (table.ep or 1) > 1:
            needed["ep"] = "ep"
        if table.speculation and table.speculation.draft != EAGLE:
            needed["draft_model"] = f'speculation with a draft other than "{EAGLE}"'
            if table.max_batch > 1:
                needed["batched_draft_model"] = f"{needed['draft_model']} and max_batch above 1"
        for feature, words in needed.items():
            if features is not None and feature not in features:
                yield f'server = "{self.server.name}" does not have {words}'

    def _needs_of(self, models: Sequence[ShardedDecoder]) -> dict[str, int]:
        """`models` are the target and any draft, here and below."""
        target, *drafts = models
        needs = target.memory(self.table.max_batch, self.max_seq_len)
        del needs["kv_cache"]
        needs["constants"] += sum(draft.memory(1, 1)["constants"] for draft in drafts)
        return self.image_reader.beside(needs) if self.image_reader else needs

    def _budget_of(self, models: Sequence[ShardedDecoder]) -> int:
        """The most bytes that the server gives its cache."""
        usable_bytes = models[0].memory_limit_bytes * self.server["memory_share"]
        free_bytes = usable_bytes - sum(self._needs_of(models).values())
        return int(min(free_bytes, usable_bytes * self.server["cache_share"]))

    def _check_blocks(self) -> None:
        blocks, least = self.table.cache_blocks, ceil_div(self._least_bytes, self._block_bytes)
        if blocks and blocks < least:
            raise InputError(
                f"cache_blocks = {blocks} is too few for {self._least_bytes // self._one_bytes} x "
                f"max_seq_len = {self.max_seq_len} tokens, which take {least} blocks of "
                f"{self.server['block_tokens']}."
            )

    def _check_fit(self) -> None:
        """A static batch needs all of its cache. Otherwise room for one request is enough."""
        target = self.target
        if self._room_bytes < self._least_bytes:
            raise InputError(
                f"{target.decoder.name} does not fit {target.spec.name} with tp = {target.tp}. "
                f"Each rank has {format_size(target.memory_limit_bytes)} of HBM, and needs "
                f"{format_size(sum(self.needs.values()) + self._least_bytes)}: its weights take "
                f"{format_size(self.needs['constants'])}, and the KV cache of "
                f"{self._least_bytes // self._one_bytes} x {self.max_seq_len} tokens "
                f"{format_size(self._least_bytes)}. {self._mend()}"
            )

    def _shortage(self) -> str:
        return (
            f"the KV cache has room for {self.cache_bytes / self._full_bytes:.0%} of max_batch = "
            f"{self.table.max_batch} sequences of {self.max_seq_len} tokens"
        )

    def _mend(self) -> str:
        batch = self.table.max_batch
        if self.table.cache_blocks and self._full_bytes <= self._room_bytes:
            blocks = ceil_div(self._full_bytes, self._block_bytes)
            return f"A full cache is cache_blocks = {blocks}."
        if tp := self._smallest_tp(batch):
            return f"The smallest tp that fits with a full cache is {tp}."
        if batch > 1 and (tp := self._smallest_tp(1)):
            return f"No tp fits with a full cache. The smallest that holds one sequence is {tp}."
        return "No tp fits: try a larger machine, or a smaller max_seq_len or weight_dtype."

    def _smallest_tp(self, sequences: int) -> int | None:
        """At which the server starts, with room for so many of the longest in its cache."""
        server = self.server
        for tp in server.allowed_tp(self.target):
            models = [server.as_it_runs(each).on(each.spec, tp) for each in self._models]
            cache_bytes = sequences * sum(each.kv_bytes(self.max_seq_len) for each in models)
            fits = max(cache_bytes, server["least_cache"]) <= self._budget_of(models)
            if fits and tp % (self.table.ep or 1) == 0:
                return tp
        return None


def _check_ep(ep: int, model: Decoder) -> None:
    if ep > 1 and not model.experts:
        raise InputError(f"ep = {ep}, but the model {model.name} has no experts.")
    if model.experts and model.experts.count % ep:
        raise InputError(
            f"ep = {ep} must divide the {model.experts.count} experts of the model {model.name}."
        )


def _draft(target: Decoder, name: object) -> Decoder:
    """An EAGLE3 draft is one dense layer of the target, and is given a head as large as its."""
    if name != EAGLE:
        return decoders.load(str(name))
    plain = {"experts": None, "quantisation": None, "tied": False, "warnings": ()}
    return replace(target, name="its EAGLE3 draft", windows=(None,), **plain)  # type: ignore[arg-type]
