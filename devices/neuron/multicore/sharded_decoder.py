"""A decoder spread over the cores of one machine: the cost of its steps, and its memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from math import ceil

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.multicore import prefetch, sharding
from cyclebed.devices.neuron.multicore.algorithms import Collective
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

Build = Callable[..., Graph]
Parts = Iterator[Compute | Communication]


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
    ) -> None:
        """With `has_neighbours`, other copies share the room in a rank's HBM stack."""
        check_neuron(spec)
        self.decoder, self.spec, self.tp = decoder, spec, tp
        self.lnc = logical_size(spec, lnc)
        sharding.check_tp(spec, tp, self.lnc)
        self.formats = Formats.of(decoder, dtype, weight_dtype)
        self.rank = sharding.shard(decoder, tp)
        """The part of the model that each rank holds."""
        self._dtypes, self._has_neighbours = (dtype, weight_dtype), has_neighbours
        self._fabric = IdleFabric(spec)
        self._steps: dict[tuple[int, int, int], StepCost] = {}
        self._executables: dict[object, Executable] = {}

    @property
    def options(self) -> tuple[object, ...]:
        """All that its steps depend on, beside the model and the machine."""
        return self.tp, self.lnc, *self._dtypes

    def on(self, spec: Spec, tp: int | None = None) -> "ShardedDecoder":
        """The same model on another machine, or on another number of cores."""
        options = tp or self.tp, self.lnc, *self._dtypes
        return ShardedDecoder(self.decoder, spec, *options, has_neighbours=self._has_neighbours)

    def prefill(self, batch: int, length: int) -> StepCost:
        """Reading `batch` prompts of `length` tokens, and giving each its first token."""
        return self._step(batch, length, length)

    def decode(self, batch: int, context: int) -> StepCost:
        """Giving one more token to each of `batch` sequences, which attend to `context`."""
        return self._step(batch, 1, context)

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
        each_bytes = 2 * rank.kv_heads * rank.head_dim * self.formats.item_bytes
        return rank.cached_positions(length) * each_bytes

    @property
    def memory_limit_bytes(self) -> int:
        """A rank's share of its HBM stack."""
        spec = self.spec
        sharers = self._stack_cores if self._has_neighbours else min(self.tp, self._stack_cores)
        return spec.whole("hbm.capacity") // spec.whole("hbm.stacks") // sharers

    def memory(self, max_batch: int, max_seq_len: int) -> dict[str, int]:
        """The bytes of one rank, with a full cache and the activations of one longest prompt."""
        spec, rank = self.spec, self.rank
        # Two residuals, an update and its sum over the ranks, and attention's inputs and result.
        token_items = 4 * rank.width + rank.qkv_width + rank.heads * rank.head_dim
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

    def smallest_tp(self, max_batch: int, max_seq_len: int) -> int | None:
        """None if the whole machine is too small."""
        for tp in self.allowed_tp:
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

    def _step(self, batch: int, new: int, context: int) -> StepCost:
        key = batch, new, context
        if key not in self._steps:
            self.check(batch, context)
            spec = self.spec
            host_ps = spec.whole("decoder.host_step") + spec.whole("runtime.launch")
            setup_ps = spec.whole("runtime.core_setup")
            self._steps[key] = StepCost.of(self._parts(*key), self.lnc, host_ps, setup_ps)
        return self._steps[key]

    def _parts(self, batch: int, new: int, context: int) -> Parts:
        """A step in which each sequence has `new` tokens."""
        rank, formats, tokens = self.rank, self.formats, batch * new
        rows, blocks = self._blocks(tokens)
        hidden_bytes = tokens * rank.width * formats.item_bytes

        def by_token(build: Build, layers: int, stored_bits: float | None = None) -> Compute:
            return self._compute(build, (rows,), layers * blocks, stored_bits)

        def after_sum(part: Compute, layers: int) -> Parts:
            """A graph whose input is the sum of what all ranks left."""
            head_start_ps = prefetch.head_start_ps(part.executable)
            yield from self._communicate(Collective.ALL_REDUCE, hidden_bytes, layers, head_start_ps)
            yield part

        layers, bits = rank.layers, formats.attention_bits
        yield by_token(graphs.embedding, 1)
        yield from after_sum(by_token(graphs.projections, layers, bits), layers)
        for window, alike in Counter(rank.windows).items():
            yield self._attention(batch, new, context, window, alike)
        yield by_token(graphs.attention_output, layers, bits)

        plain, bits = rank.plain_layers, formats.feed_forward_bits
        if plain:
            yield from after_sum(by_token(graphs.feed_forward, plain, bits), plain)
        if (experts := rank.experts) and experts.layers:
            yield from after_sum(by_token(graphs.router, experts.layers, bits), experts.layers)
            yield self._experts(experts, tokens)
        yield from after_sum(self._compute(graphs.head, (batch,), 1), 1)
        yield from self._communicate(Collective.ALL_GATHER, batch * self.tp * _CANDIDATE_BYTES, 1)

    def _experts(self, experts: Experts, tokens: int) -> Compute:
        touched = experts.touched(tokens)
        rows, blocks = self._blocks(round(tokens * experts.active / touched))
        together = max(1, min(round(touched), _EXPERTS_TOGETHER, self._block_tokens // rows))
        times = experts.layers * blocks * touched / together
        return self._compute(
            graphs.experts, (together, rows), times, self.formats.feed_forward_bits
        )

    def _attention(
        self, batch: int, new: int, context: int, window: int | None, layers: int
    ) -> Compute:
        rank = self.rank
        heads, group = batch * rank.kv_heads, rank.heads // rank.kv_heads
        if new == 1:
            sizes = heads, group, min(context, window or context)
            return self._compute(graphs.attention, sizes, layers)
        # A tile of queries needs the keys in the window of any of them.
        reach = window + self.spec.whole("core.partitions") if window else context
        queries, query_blocks = self._blocks(group * new)
        keys, key_blocks = self._blocks(min(context, reach))
        together = max(1, min(heads, self._block_tokens // queries))
        times = layers * query_blocks * key_blocks * heads / together
        if reach >= context and self.spec.value("decoder.skips_masked_blocks"):
            times *= (key_blocks + 1) / (2 * key_blocks)  # the diagonal, and what is below it
        return self._compute(graphs.attention, (together, queries, keys), times)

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
        sizes: tuple[int, ...],
        times: float,
        stored_bits: float | None = None,
    ) -> Compute:
        if (build, sizes) not in self._executables:
            graph = build(self.rank, self.formats.activations, *sizes)
            options = Options(self.formats.dtype, self.lnc, stored_bits=stored_bits)
            self._executables[build, sizes] = Executable(graph, options, self._rank_spec)
        return Compute(self._executables[build, sizes], times)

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
        """The logical cores that one HBM stack serves."""
        return self.spec.whole("chip.cores") // self.spec.whole("hbm.stacks") // self.lnc

    @cached_property
    def _rank_spec(self) -> Spec:
        """The machine as a rank sees it. Ranks work in step, and so share a stack evenly."""
        spec, key = self.spec, "hbm.bandwidth"
        share = replace(spec.figures[key], value=spec[key] / min(self.tp, self._stack_cores))
        figures = {**spec.figures, key: share}
        seen = Spec(spec.name, spec.family, spec.description, figures, spec.sources)
        seen.used = spec.used
        return seen
