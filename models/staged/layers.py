"""The transformer layers of staged models: with or without cross-attention, and a KV cache."""

from dataclasses import dataclass
from typing import NamedTuple

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Tensor
from cyclebed.models.shapes import ceil_div
from cyclebed.models.staged.stage import Part, Settings


class Context(NamedTuple):
    """What cross-attention reads."""

    length: int
    width: int


@dataclass(frozen=True)
class Stack:
    """Layers that are all alike."""

    layers: int
    width: int
    heads: int
    head_dim: int
    inner_width: int
    """0 for attention alone."""
    activation: str = "gelu"
    gated: bool = False
    norm: str = "layer"
    bias: bool = True
    relative_positions: bool = False
    """Whether a table is added to the scores, as in T5, in place of scaling them."""
    causal: bool = False
    modulated: bool = False
    """Whether the timestep scales each update, as in a DiT."""
    only_crosses: bool = False
    """Whether its first attention reads the context too."""

    def own_width(self, tp: int) -> int:
        """Of the heads on one rank."""
        return ceil_div(self.heads, tp) * self.head_dim


def layers(
    name: str,
    stack: Stack,
    settings: Settings,
    shape: tuple[int, int],
    context: Context | None = None,
    cached: int = 0,
) -> Part:
    """For `shape`'s sequences and length. With so many tokens `cached`, so is the context."""
    layer = _Layer(GraphBuilder(name), stack, settings)
    net = layer.net
    x = first = net.input("hidden", (*shape, stack.width), settings.dtype)
    source = None
    if context and not cached:
        source = net.input("context", (shape[0], *context), settings.dtype)
    with net.scope("attention"):
        x = layer.attend(x, source if stack.only_crosses else None, cached)
    if context:
        with net.scope("cross_attention"):
            x = layer.attend(x, source, cached and context.length, is_own=False)
    if stack.inner_width:
        with net.scope("feed_forward"):
            x = layer.feed_forward(x)
    sums = (first.size_bytes,) * (1 + bool(context) + bool(stack.inner_width))
    return Part(net.build(x, *layer.stored), stack.layers, sums=sums if settings.tp > 1 else ())


class _Layer:
    def __init__(self, net: GraphBuilder, stack: Stack, settings: Settings) -> None:
        self.net, self._stack, self._settings = net, stack, settings
        self.stored: list[Tensor] = []
        """What joins the KV cache."""

    def attend(self, x: Tensor, source: Tensor | None, cached: int, is_own: bool = True) -> Tensor:
        net, stack, dtype = self.net, self._stack, self._settings.dtype
        width, y = stack.own_width(self._settings.tp), net.norm(x, stack.norm)
        lead = x.shape[0], width // stack.head_dim

        def per_head(name: str, z: Tensor, order: tuple[int, ...]) -> Tensor:
            z = net.dense(z, width, bias=stack.bias, name=name)
            return net.transpose(net.reshape(z, (*z.shape[:2], lead[1], -1)), order)

        query = per_head("query", y, (0, 2, 1, 3))
        if cached:
            tag = "" if is_own else "cross_"
            keys = net.input(f"{tag}keys", (*lead, stack.head_dim, cached), dtype)
            values = net.input(f"{tag}values", (*lead, cached, stack.head_dim), dtype)
            if is_own:
                self.stored += (
                    net.dense(y, width, bias=stack.bias, name=n) for n in ("key", "value")
                )
        else:
            keys = per_head("key", source or y, (0, 2, 3, 1))
            values = per_head("value", source or y, (0, 2, 1, 3))
        scores = net.matmul(query, keys, name="scores")
        if stack.relative_positions and not cached:
            table = net.input("position_bias", (1, *scores.shape[1:]), dtype)
            scores = net.pointwise("add", scores, table, name="position_bias")
        elif not cached:
            scores = net.pointwise("mul", scores, net.constant("scale.factor"), name="scale")
        weights = net.softmax(scores, causal=is_own and (stack.causal or bool(cached)))
        y = net.transpose(net.matmul(weights, values, name="context"), (0, 2, 1, 3))
        return self._joined(x, net.reshape(y, (*x.shape[:2], width)), "output")

    def feed_forward(self, x: Tensor) -> Tensor:
        net, stack, y = self.net, self._stack, self.net.norm(x, self._stack.norm)
        width = ceil_div(stack.inner_width, self._settings.tp)
        z = net.pointwise(stack.activation, net.dense(y, width, bias=stack.bias, name="up"))
        if stack.gated:
            z = net.pointwise("mul", net.dense(y, width, bias=stack.bias, name="gate"), z)
        return self._joined(x, z, "down")

    def _joined(self, x: Tensor, y: Tensor, name: str) -> Tensor:
        net, stack = self.net, self._stack
        y = net.dense(y, stack.width, bias=stack.bias, name=name)
        if stack.modulated:
            y = net.pointwise("mul", y, net.constant("gate.factor", (stack.width,)), name="gate")
        return net.pointwise("add", y, x, name="residual")


def embedding(vocabulary: int, width: int, shape: tuple[int, int], dtype: str) -> Part:
    net = GraphBuilder("embedding")
    table = net.constant("word.weight", (vocabulary, width), dtype)
    return Part(net.build(net.gather(table, net.input("input_ids", shape, "int64"), name="word")))


def dense(name: str, shape: tuple[int, ...], widths: tuple[int, ...], dtype: str) -> Part:
    """Fully connected layers, with an activation between them."""
    net = GraphBuilder(name)
    x = net.dense(net.input("hidden", shape, dtype), widths[0])
    for width in widths[1:]:
        x = net.dense(net.pointwise("silu", x), width)
    return Part(net.build(x))
