"""A decoder spread over the cores of one machine: the cost of its steps, and its memory."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from math import ceil
from typing import NamedTuple

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.multicore import prefetch, sharding
from cyclebed.devices.neuron.multicore.algorithms import Collective
from cyclebed.devices.neuron.multicore.compilation import Compilation
from cyclebed.devices.neuron.multicore.experts import expert_work
from cyclebed.devices.neuron.multicore.fabric import IdleFabric
from cyclebed.devices.neuron.multicore.formats import Formats
from cyclebed.devices.neuron.multicore.step_cost import Communication, Compute, StepCost
from cyclebed.devices.neuron.options import Options
from cyclebed.devices.neuron.schema import check_neuron, logical_size
from cyclebed.devices.spec import Spec
from cyclebed.models.decoders import graphs as graphs
from cyclebed.models.decoders.decoder import Decoder, Experts
from cyclebed.models.graph import DTYPE_BYTES, Graph
from cyclebed.models.shapes import ceil_div
from cyclebed.sim.errors import InputError

_CANDIDATE_BYTES = DTYPE_BYTES["int32"] + DTYPE_BYTES["fp32"]  # a token and its score
_EXPERTS_TOGETHER = 8  # enough that one's weights load behind the work of another
_FLASH_TILES = 4  # of keys, in the blocks that flash attention skips or computes whole
_SUM = Collective.ALL_REDUCE

Build = Callable[..., Graph]
Parts = Iterator[Compute | Communication]


class _Shape(NamedTuple):
    batch: int
    new: int
    """The tokens of each sequence that pass through the model."""
    context: int
    is_prompt: bool


class ShardedDecoder:
    """A model on `tp` neighbouring logical cores. All its copies on machines of a type share one.

    A step is a sequence of graphs, each simulated tile by tile on one rank, and of collectives,
    each simulated on the links. Every new size is simulated once, so callers should bucket theirs.

    >>> from cyclebed.devices import catalog
    >>> from cyclebed.models import decoders
    >>> llama = ShardedDecoder(decoders.load("llama-3.1-8b"), catalog.load("trn2.48xlarge"), tp=8)
    >>> llama.kv_bytes_per_token, llama.fits(32, 16384), llama.smallest_tp(32, 16384)
    (16384, True, 4)
    """

    def __init__(
        self,
        decoder: Decoder,
        spec: Spec,
        tp: int = 1,
        lnc: int | None = None,
        dtype: str | None = None,
        weight_dtype: str | None = None,
        *,
        has_neighbours: bool = False,
        compilation: Compilation = Compilation(),  # noqa: B008, since it is frozen
    ) -> None:
        """With `has_neighbours`, other copies share the room in a rank's HBM stack."""
        check_neuron(spec)
        self.decoder, self.spec, self.tp, self.compilation = decoder, spec, tp, compilation
        self.lnc = logical_size(spec, lnc)
        sharding.check_tp(spec, tp, self.lnc)
        self.formats = Formats.of(decoder, dtype, weight_dtype)
        self.rank = sharding.shard(decoder, tp, shares_kv_heads=compilation.kv_heads == "shared")
        """The part of the model that each rank holds."""
        self._dtypes, self._has_neighbours = (dtype, weight_dtype), has_neighbours
        self._fabric = IdleFabric(spec)
        self._steps: dict[_Shape, StepCost] = {}
        self._executables: dict[object, Executable] = {}

    @property
    def options(self) -> tuple[object, ...]:
        """All that its steps depend on, beside the model and the machine."""
        return self.tp, self.lnc, *self._dtypes, self.compilation

    def on(self, spec: Spec, tp: int | None = None) -> "ShardedDecoder":
        """The same model on another machine, or on another number of cores."""
        options = tp or self.tp, self.lnc, *self._dtypes
        return ShardedDecoder(
            self.decoder,
            spec,
            *options,
            has_neighbours=self._has_neighbours,
            compilation=self.compilation,
        )

    def unquantised(self) -> "ShardedDecoder":
        """With its weights stored as they are multiplied."""
        plain = self.on(self.spec)
        plain._dtypes = self.formats.dtype, self.formats.dtype
        return plain.on(self.spec)

    def prefill(self, batch: int, length: int, cached: int = 0) -> StepCost:
        """Reading `batch` prompts of `length` tokens, and giving each its first token.

        They also attend to `cached` earlier tokens, whose keys and values are there already.
        """
        return self._step(_Shape(batch, length, cached + length, is_prompt=length > 1))

    def decode(self, batch: int, context: int, positions: int = 1) -> StepCost:
        """Giving one more token to each of `batch` sequences, which attend to `context`.

        To check drafted tokens, it runs several `positions` of each.
        """
        return self._step(_Shape(batch, positions, context, is_prompt=False))

    @property
    def allowed_tp(self) -> list[int]:
        return sharding.allowed_tp(self.spec, self.lnc)

    @property
    def kv_bytes_per_token(self) -> int:
        """On each rank, until a sliding window is full."""
        return self.kv_bytes(1)

    def kv_bytes(self, length: int) -> int:
        """What a sequence of that length keeps on each rank."""
        rank = self.rank
        item_bytes = DTYPE_BYTES[self.compilation.kv_dtype or self.formats.activations]
        return rank.cached_positions(length) * rank.cache_width * item_bytes

    @property
    def memory_limit_bytes(self) -> int:
        """A rank's share of its HBM stack."""
        spec = self.spec
        sharers = self._stack_cores if self._has_neighbours else min(self.tp, self._stack_cores)
        return spec.whole("hbm.capacity") // spec.whole("hbm.stacks") // sharers

    @property
    def bytes_per_s(self) -> float:
        """The most that a rank can move to and from its HBM."""
        spec = self._rank_spec
        engines = self.lnc * spec["dma.engines"] * spec["dma.engine_bandwidth"]
        return min(spec["hbm.bandwidth"] / spec["hbm.stacks"], engines)

    def memory(self, max_batch: int, max_seq_len: int) -> dict[str, int]:
        """The bytes of one rank, with a full cache and the activations of one longest prompt."""
        spec, rank = self.spec, self.rank
        # Two residuals, an update and its sum over the ranks, and attention's inputs and result.
        token_items = 4 * rank.width + rank.qkv_width + rank.heads * rank.value_dim
        scratch_bytes = max(max_seq_len, max_batch) * token_items * self.formats.item_bytes
        page_bytes = spec.whole("runtime.scratchpad_page")
        return {
            "constants": self.formats.weight_bytes(rank),
            "kv_cache": max_batch * self.kv_bytes(max_seq_len),
            "model_code": self.lnc * spec.whole("runtime.core_code_size"),
            "model_shared_scratchpad": ceil_div(scratch_bytes, page_bytes) * page_bytes,
            "runtime_memory": spec.whole("runtime.model_overhead"),
        }

    def fits(self, max_batch: int, max_seq_len: int) -> bool:
        return sum(self.memory(max_batch, max_seq_len).values()) <= self.memory_limit_bytes

    def smallest_tp(
        self, max_batch: int, max_seq_len: int, among: Iterable[int] | None = None
    ) -> int | None:
        """None if the whole machine is too small."""
        for tp in self.allowed_tp if among is None else among:
            if self.on(self.spec, tp).fits(max_batch, max_seq_len):
                return tp
        return None

    def check(self, batch: int, length: int) -> None:
        """Refuse sizes that the model cannot take."""
        model = self.decoder
        if min(batch, length) < 1:
            raise InputError(f"The batch and length must be at least 1, not {batch} and {length}.")
        if model.position_rows and length > model.max_positions:
            raise InputError(
                f"{model.name} has learned {model.max_positions} positions, so it cannot take "
                f"{length} tokens."
            )

    def _step(self, shape: _Shape) -> StepCost:
        if shape not in self._steps:
            self.check(shape.batch, shape.context)
            spec = self.spec
            host_ps = spec.whole("decoder.host_step") + spec.whole("runtime.launch")
            setup_ps = spec.whole("runtime.core_setup")
            if shape.is_prompt:
                setup_ps += spec.whole("decoder.prefill_setup")
            self._steps[shape] = StepCost.of(self._parts(shape), self.lnc, host_ps, setup_ps)
        return self._steps[shape]

    def _parts(self, shape: _Shape) -> Parts:
        rank, formats, tokens = self.rank, self.formats, shape.batch * shape.new
        rows, blocks = self._blocks(tokens)
        hidden_bytes = tokens * rank.width * formats.item_bytes
        is_split = shape.is_prompt and self.compilation.sequence_parallel and self.tp > 1

        def after(collective: Collective, part: Compute, layers: int) -> Parts:
            head_start_ps = prefetch.head_start_ps(part.executable)
            yield from self._communicate(collective, hidden_bytes, layers, head_start_ps)
            yield part

        def sublayer(build: Build, layers: int, stored_bits: float | None) -> Parts:
            """A graph whose input is the sum of what all ranks left."""
            if is_split:
                yield from self._communicate(Collective.REDUCE_SCATTER, hidden_bytes, layers)
                own_rows, own_blocks = self._blocks(ceil_div(tokens, self.tp))
                yield self._compute(graphs.entry, (own_rows,), layers * own_blocks)
            part = self._compute(build, (rows, is_split), layers * blocks, stored_bits)
            yield from after(Collective.ALL_GATHER if is_split else _SUM, part, layers)

        layers, bits = rank.layers, formats.attention_bits
        yield self._compute(graphs.embedding, (rows,), blocks)
        yield from sublayer(graphs.projections, layers, bits)
        for window, alike in Counter(rank.windows).items():
            yield self._attention(shape, window, alike)
        yield self._compute(graphs.attention_output, (rows,), layers * blocks, bits)

        if plain := rank.plain_layers:
            yield from sublayer(graphs.feed_forward, plain, formats.feed_forward_bits)
        if (experts := rank.experts) and experts.layers:
            yield from sublayer(graphs.router, experts.layers, formats.feed_forward_bits)
            yield self._experts(experts, tokens, is_prompt=shape.is_prompt)
        sampled = shape.batch if shape.is_prompt else tokens
        yield from after(_SUM, self._compute(graphs.head, (sampled,), 1), 1)
        yield from self._communicate(Collective.ALL_GATHER, sampled * self.tp * _CANDIDATE_BYTES, 1)

    def _experts(self, experts: Experts, tokens: int, *, is_prompt: bool) -> Compute:
        work = expert_work(experts, tokens, self.compilation, is_prompt=is_prompt)
        rows, blocks = self._blocks(work.rows)
        together = max(1, min(round(work.runs), _EXPERTS_TOGETHER, self._block_tokens // rows))
        times = experts.layers * blocks * work.runs / together
        build = graphs.all_experts if work.share_tokens else graphs.experts
        sizes = together, rows, experts.inner_width * self.compilation.ep
        return self._compute(build, sizes, times, self.formats.feed_forward_bits)

    def _attention(self, shape: _Shape, window: int | None, layers: int) -> Compute:
        rank, (batch, new, context, is_prompt) = self.rank, shape
        heads, group = batch * rank.kv_heads, rank.heads // rank.kv_heads
        if not is_prompt:
            if rank.latent:  # the queries are projected down, so that all heads read the one latent
                heads, group = batch, rank.heads
            sizes = heads, group * new, min(context, window or context), self.compilation.kv_dtype
            return self._compute(graphs.cached_attention, sizes, layers)
        # A tile of queries needs the keys in the window of any of them.
        tile = self.spec.whole("core.partitions")
        seen = min(context, window + tile if window else context)
        queries, query_blocks = self._blocks(group * new)
        keys = self._blocks(seen)[0] if context == new else min(seen, self._block_tokens)
        together = max(1, min(heads, self._block_tokens // queries))
        flash_from = self.compilation.flash_from
        flash = self.spec.value("decoder.skips_masked_blocks") or 0 < flash_from <= new
        if flash:  # the mean query sees the cached tokens, and half of the new ones
            seen = min(seen, context - max(new - _FLASH_TILES * tile, 0) // 2)
        times = layers * query_blocks * heads / together * seen / keys
        return self._compute(graphs.attention, (together, queries, keys), times, flash=flash)

    @cached_property
    def _block_tokens(self) -> int:
        return self.spec.whole("decoder.block_tokens")

    def _blocks(self, tokens: int) -> tuple[int, int]:
        """The size and number of the equal blocks in which that many tokens are worked through."""
        blocks = ceil(tokens / self._block_tokens)
        return ceil_div(tokens, blocks), blocks

    def _compute(
        self,
        build: Build,
        sizes: tuple[object, ...],
        times: float,
        stored_bits: float | None = None,
        *,
        flash: bool = False,
    ) -> Compute:
        if (key := (build, sizes, flash)) not in self._executables:
            graph = build(self.rank, self.formats.activations, *sizes)
            options = Options(self.formats.dtype, self.lnc, stored_bits=stored_bits, flash=flash)
            stored = self.formats.stored
            if stored_bits and stored and stored.name == "fp8" and self.compilation.multiplies_fp8:
                options = Options("fp8", self.lnc)
            self._executables[key] = Executable(graph, options, self._rank_spec)
        return Compute(self._executables[key], times)

    def _communicate(
        self, collective: Collective, size_bytes: int, times: int, head_start_ps: float = 0
    ) -> Parts:
        if self.tp > 1:
            what = collective, size_bytes, range(self.tp), self.lnc
            exposed_ps = max(0, self._fabric.time_ps(*what) - head_start_ps)
            traffic = self._fabric.traffic(*what)
            yield Communication(collective, size_bytes, exposed_ps, traffic, times)

    @cached_property
    def _stack_cores(self) -> int:
        return sharding.stack_cores(self.spec, self.lnc)

    @cached_property
    def _rank_spec(self) -> Spec:
        return sharding.rank_spec(self.spec, self.tp, self.lnc)
