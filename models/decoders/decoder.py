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

    def touched(self, tokens: int) -> float:
        """The expected number of experts that a batch uses, if routing is uniformly random."""
        return self.count * (1 - (1 - self.active / self.count) ** tokens)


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
    """Each layer's sliding window in tokens, or None for full attention."""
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
    experts: Experts | None = None
    quantisation: Quantisation | None = None
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Validate a decoder read from an artifact. The config reader has checks of its own."""
        sizes = [
            self.width, self.heads, self.kv_heads, self.head_dim, self.inner_width,
            self.vocabulary, self.max_positions, self.embedding_width, self.layers,
            self.position_rows + 1, *(window for window in self.windows if window is not None),
        ]  # fmt: skip
        if experts := self.experts:
            sizes += [experts.count, experts.active, experts.inner_width, experts.shared_width + 1]
            sizes += [experts.count - experts.active + 1, experts.layers + 1, self.plain_layers + 1]
        flags = self.gated, self.qk_norm, self.qkv_bias, self.output_bias, self.feed_forward_bias
        if not (
            all(type(size) is int and 0 < size < 2**31 for size in sizes)
            and self.heads % self.kv_heads == 0
            and all(type(flag) is bool for flag in (*flags, self.tied))
            and all(type(text) is str for text in (self.name, self.activation, *self.warnings))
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
    def qkv_width(self) -> int:
        return (self.heads + 2 * self.kv_heads) * self.head_dim

    @property
    def weights(self) -> Weights:
        width, table = self.width, self.vocabulary * self.embedding_width
        attention = (width + self.qkv_bias) * self.qkv_width
        attention += (self.heads * self.head_dim + self.output_bias) * width
        feed_forward = self.plain_layers * self._feed_forward(self.inner_width)
        outer = table + 2 * width * self.embedding_width * (self.embedding_width != width)
        if experts := self.experts:
            feed_forward += experts.layers * experts.count * self._feed_forward(experts.inner_width)
            feed_forward += experts.layers * self._feed_forward(experts.shared_width)
            routes = experts.count + bool(experts.shared_width)
            outer += experts.layers * routes * (width + self.feed_forward_bias)
        norms = (2 * self.layers + 1) * width * (2 if self.norm == "layer" else 1)
        norms += self.layers * 2 * self.head_dim * self.qk_norm
        tables = table * (not self.tied) + self.position_rows * width + norms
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
        return length * (each + 2 * self.heads * self.head_dim * keys) + head

    def cached_positions(self, length: int) -> int:
        """The positions that a sequence holds in the KV cache, summed over the layers."""
        return sum(min(length, window or length) for window in self.windows)

    def _feed_forward(self, inner_width: int) -> int:
        if not inner_width:
            return 0
        bias = self.feed_forward_bias
        up = (self.width + bias) * inner_width * (1 + self.gated)
        return up + (inner_width + bias) * self.width
