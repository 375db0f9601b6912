"""A decoder-only language model: its hyperparameters, and its counts of parameters and MACs."""

from dataclasses import dataclass
from typing import NamedTuple

from cyclebed.sim.errors import InputError


class Quantisation(NamedTuple):
    """A weight quantisation format. Embeddings, routers and the LM head are never quantised."""

    name: str
    bits: float
    """Bits for each weight, with its share of the scales."""
    attention: bool = True
    """Whether attention's matrices are quantised, as well as the feed-forward ones."""
    method: str = ""
    """The checkpoint's `quant_method`, such as "awq". Empty for a format that is given by name."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Experts:
    """A mixture of experts: feed-forward networks, of which a router picks `active` a token."""

    count: int
    active: int
    inner_width: int
    shared_width: int
    """The inner width of a shared expert that all tokens pass through, or 0 for none."""
    layers: int
    """How many layers have experts. The others have a plain feed-forward network."""
    shared_gate: bool = True
    """Whether a shared expert's result is weighted, by one more output of the router."""

    def touched(self, tokens: int) -> float:
        """The expected number of experts that a batch uses, if routing is uniformly random."""
        return self.count * (1 - (1 - self.active / self.count) ** tokens)


@dataclass(frozen=True, slots=True, kw_only=True)
class Latent:
    """Multi-head latent attention (MLA): a token is projected down to a latent, which is cached,
    and the latent up to each head's key and value. Only the up projections belong to heads."""

    query_rank: int
    """The width of the queries' own latent, or 0 if they are projected in one step."""
    kv_rank: int
    rope_dim: int
    """The part of `head_dim` that is rotated. That of the key is cached, and serves all heads."""
    value_dim: int


class Weights(NamedTuple):
    """Parameter counts, by the part of the model."""

    attention: int
    feed_forward: int
    outer: int
    """The other matrices: routers, the head, and projections of the embedding."""
    tables: int
    """Parameters in no matrix product: embeddings and the scales of norms."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Decoder:
    """The hyperparameters of a language model that generates one token at a time."""

    name: str
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    inner_width: int
    vocabulary: int
    max_positions: int
    windows: tuple[int | None, ...]
    """Each layer's sliding window or attention chunk in tokens, or None for full attention."""
    embedding_width: int
    position_rows: int
    """The rows of the learned position table, or 0 for rotary embeddings."""
    activation: str
    gated: bool
    norm: str
    qk_norm: bool
    qkv_bias: bool
    output_bias: bool
    feed_forward_bias: bool
    tied: bool
    """Whether the LM head shares its weights with the embedding table."""
    qk_norm_scales: bool = True
    """Whether the norms of queries and keys, if there are any, have learned scales."""
    post_norms: bool = False
    """Whether each sublayer's result is normalised too, before it joins the residual."""
    latent: Latent | None = None
    experts: Experts | None = None
    quantisation: Quantisation | None = None
    kv_dtype: str | None = None
    """The KV cache's type, if the checkpoint was calibrated for one. Only "fp8" is known."""
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Validate a decoder read from an artifact. The config reader has checks of its own."""
        sizes = [
            self.width, self.heads, self.kv_heads, self.head_dim, self.inner_width,
            self.vocabulary, self.max_positions, self.embedding_width, self.layers,
            self.position_rows + 1, *(window for window in self.windows if window is not None),
        ]  # fmt: skip
        flags = [
            self.gated, self.qk_norm, self.qk_norm_scales, self.post_norms, self.qkv_bias,
            self.output_bias, self.feed_forward_bias, self.tied,
        ]  # fmt: skip
        if experts := self.experts:
            sizes += [experts.count, experts.active, experts.inner_width, experts.shared_width + 1]
            sizes += [experts.count - experts.active + 1, experts.layers + 1, self.plain_layers + 1]
            flags.append(experts.shared_gate)
        if latent := self.latent:
            sizes += [latent.query_rank + 1, latent.kv_rank, latent.rope_dim, latent.value_dim]
            sizes.append(self.head_dim - latent.rope_dim)
        if not (
            all(type(size) is int and 0 < size < 2**31 for size in sizes)
            and self.heads % self.kv_heads == 0
            and all(type(flag) is bool for flag in flags)
            and all(type(text) is str for text in (self.name, self.activation, *self.warnings))
            and self.kv_dtype in (None, "fp8")
            and self.norm in ("layer", "rms")
            and (self.quantisation is None or 0 < self.quantisation.bits <= 64)
        ):
            raise InputError(f"{self.name!s:.60}: no decoder has such sizes.")

    @property
    def layers(self) -> int:
        return len(self.windows)

    @property
    def plain_layers(self) -> int:
        """The number of layers without experts."""
        return self.layers - (self.experts.layers if self.experts else 0)

    @property
    def value_dim(self) -> int:
        """The width of a head's value. `head_dim` is that of its query and its key."""
        return self.latent.value_dim if self.latent else self.head_dim

    @property
    def qkv_width(self) -> int:
        """A token's queries, keys and values, after any up projection."""
        return self.heads * self.head_dim + self.kv_heads * (self.head_dim + self.value_dim)

    @property
    def cache_width(self) -> int:
        """The items that one position of one layer keeps. A latent is whole on every rank."""
        if self.latent:
            return self.latent.kv_rank + self.latent.rope_dim
        return 2 * self.kv_heads * self.head_dim

    @property
    def weights(self) -> Weights:
        width, table = self.width, self.vocabulary * self.embedding_width
        attention = self._qkv_params + (self.heads * self.value_dim + self.output_bias) * width
        feed_forward = self.plain_layers * self._feed_forward(self.inner_width)
        outer = table + 2 * width * self.embedding_width * (self.embedding_width != width)
        if experts := self.experts:
            feed_forward += experts.layers * experts.count * self._feed_forward(experts.inner_width)
            feed_forward += experts.layers * self._feed_forward(experts.shared_width)
            routes = experts.count + bool(experts.shared_width and experts.shared_gate)
            outer += experts.layers * routes * (width + self.feed_forward_bias)
        tables = table * (not self.tied) + self.position_rows * width + self._norm_params
        return Weights(self.layers * attention, feed_forward, outer, tables)

    @property
    def total_params(self) -> int:
        """All parameters, as a model card counts them."""
        return sum(self.weights)

    @property
    def params(self) -> int:
        """The parameters of matrix products, as `Graph.params` counts them."""
        return self.total_params - self.weights.tables

    def prefill_macs(self, length: int) -> int:
        """The MACs of one prompt and its first token. Masked scores count, as in a `Graph`."""
        head = self.vocabulary * self.embedding_width
        each = self.params - head
        if experts := self.experts:
            idle = experts.layers * (experts.count - experts.active)
            each -= idle * self._feed_forward(experts.inner_width)
        keys = self.cached_positions(length)
        return length * (each + self.heads * (self.head_dim + self.value_dim) * keys) + head

    def cached_positions(self, length: int) -> int:
        """The positions that a sequence holds in the KV cache, summed over the layers."""
        return sum(min(length, window or length) for window in self.windows)

    @property
    def _qkv_params(self) -> int:
        """Those of one layer."""
        if not (latent := self.latent):
            return (self.width + self.qkv_bias) * self.qkv_width
        down = (self.width + self.qkv_bias) * (latent.query_rank + self.cache_width)
        query = (latent.query_rank or self.width) * self.head_dim
        key_value = latent.kv_rank * (self.head_dim - latent.rope_dim + latent.value_dim)
        return down + self.heads * (query + key_value)

    @property
    def _norm_params(self) -> int:
        one = self.width * (2 if self.norm == "layer" else 1)
        layer = one * (4 if self.post_norms else 2)
        if self.qk_norm and self.qk_norm_scales:
            layer += 2 * self.head_dim
        if self.latent:
            layer += self.latent.query_rank + self.latent.kv_rank
        return self.layers * layer + one

    def _feed_forward(self, inner_width: int) -> int:
        if not inner_width:
            return 0
        bias = self.feed_forward_bias
        up = (self.width + bias) * inner_width * (1 + self.gated)
        return up + (inner_width + bias) * self.width
