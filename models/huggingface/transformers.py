"""The body of a transformer, for text or images: one forward pass, with no cache.

Attention is spelled out step by step, as eager PyTorch runs it, so that a mapper meets the same
structure here as in an exported file. Task heads are in `heads`.
"""

from dataclasses import dataclass

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Tensor
from cyclebed.models.input_shapes import TEXT_INPUTS

WORD_TABLE = "embeddings.word.weight"


@dataclass(frozen=True, slots=True, kw_only=True)
class Tokens:
    """An input of token ids, and the tables that turn it into vectors of `width`."""

    shape: tuple[int, ...]
    vocabulary: int
    positions: int
    width: int
    token_types: bool
    positions_skip_padding: bool
    """RoBERTa numbers only the real tokens, so its positions depend on the input."""
    projected: bool
    """A dense layer takes the vectors to the width of the blocks."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Patches:
    """An input of images, each cut into patches that follow a class token."""

    shape: tuple[int, ...]
    patch: tuple[int, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Transformer:
    """The hyperparameters of a transformer and of its task head."""

    source: Tokens | Patches
    width: int
    heads: int
    inner_width: int
    activation: str
    layers: tuple[str, ...]
    """For each layer, the name of its weights. Layers that share weights repeat a name."""
    pre_norm: bool
    causal: bool
    qkv_bias: bool
    pooler_width: int
    pooler_activation: str
    labels: int
    tied_decoder: bool


def body(net: GraphBuilder, model: Transformer) -> Tensor:
    """Add the inputs, embeddings and blocks. Returns the hidden states, (batch, length, width)."""
    if isinstance(model.source, Tokens):
        ids, visible = (net.input(name, model.source.shape, "int64") for name in TEXT_INPUTS)
        mask = _additive_mask(net, visible)
        x = _embed_tokens(net, ids, model.source, model)
    else:
        mask = None
        x = _embed_patches(net, net.input("pixel_values", model.source.shape), model.source, model)
    for index, weights in enumerate(model.layers):
        with net.scope(f"layer{index}", weights=weights):
            x = _block(net, x, mask, model)
    return net.norm(x, name="final_norm") if model.pre_norm else x


def _additive_mask(net: GraphBuilder, visible: Tensor) -> Tensor:
    """Turn the ones and zeros of the input into what is added to every layer's scores."""
    batch, length = visible.shape
    with net.scope("mask"):
        mask = net.pointwise("cast", net.reshape(visible, (batch, 1, 1, length)), dtype="fp32")
        return net.pointwise("affine", mask, net.constant("scale"), net.constant("shift"))


def _embed_tokens(net: GraphBuilder, ids: Tensor, tokens: Tokens, model: Transformer) -> Tensor:
    words = net.constant(WORD_TABLE, (tokens.vocabulary, tokens.width))
    with net.scope("embeddings"):
        x = net.gather(words, ids, name="word")
        if tokens.token_types:  # with no such input, every token is of the first type
            first_type = net.constant("token_type.weight", (tokens.width,))
            x = net.pointwise("add", x, first_type, name="add_token_type")
        x = net.pointwise("add", x, _positions(net, ids, tokens), name="add_position")
        if not model.pre_norm:
            x = net.norm(x)
        return net.dense(x, model.width, name="project") if tokens.projected else x


def _positions(net: GraphBuilder, ids: Tensor, tokens: Tokens) -> Tensor:
    if not tokens.positions_skip_padding:
        return net.constant("position.weight", (ids.shape[1], tokens.width))
    with net.scope("position"):
        padding = net.constant("padding_id", dtype="int64")
        real = net.pointwise("compare", ids, padding, dtype="int32")
        count = net.reduce("scan", real, 1)
        places = net.pointwise("add", net.pointwise("mul", count, real), padding, dtype="int64")
        return net.gather(net.constant("weight", (tokens.positions, tokens.width)), places)


def _embed_patches(
    net: GraphBuilder, image: Tensor, patches: Patches, model: Transformer
) -> Tensor:
    batch = image.shape[0]
    with net.scope("embeddings"):
        x = net.conv(image, model.width, patches.patch, stride=patches.patch, name="patches")
        x = net.transpose(net.reshape(x, (batch, model.width, -1)), (0, 2, 1))
        class_token = net.constant("class_token", (1, 1, model.width))
        x = net.copy("concat", (class_token, x), (batch, 1 + x.shape[1], model.width))
        positions = net.constant("position.weight", x.shape[1:])
        return net.pointwise("add", x, positions, name="add_position")


def _block(net: GraphBuilder, x: Tensor, mask: Tensor | None, model: Transformer) -> Tensor:
    def before(x: Tensor) -> Tensor:
        return net.norm(x) if model.pre_norm else x

    def after(y: Tensor, x: Tensor) -> Tensor:
        total = net.pointwise("add", y, x, name="residual")
        return total if model.pre_norm else net.norm(total)

    with net.scope("attention"):
        x = after(_attention(net, before(x), mask, model), x)
    with net.scope("feed_forward"):
        return after(_feed_forward(net, before(x), model), x)


def _attention(net: GraphBuilder, x: Tensor, mask: Tensor | None, model: Transformer) -> Tensor:
    def per_head(name: str, order: tuple[int, ...]) -> Tensor:
        y = net.dense(x, model.width, bias=model.qkv_bias, name=name)
        y = net.reshape(y, (*x.shape[:2], model.heads, -1), name=f"{name}.split")
        return net.transpose(y, order, name=f"{name}.transpose")

    query = per_head("query", (0, 2, 1, 3))
    key = per_head("key", (0, 2, 3, 1))
    value = per_head("value", (0, 2, 1, 3))
    scores = net.matmul(query, key, name="scores")
    scores = net.pointwise("mul", scores, net.constant("scale.factor"), name="scale")
    if mask:
        scores = net.pointwise("add", scores, mask, name="mask")
    context = net.matmul(net.softmax(scores, causal=model.causal), value, name="context")
    context = net.transpose(context, (0, 2, 1, 3), name="context.transpose")
    context = net.reshape(context, x.shape, name="context.merge")
    return net.dense(context, model.width, name="output")


def _feed_forward(net: GraphBuilder, x: Tensor, model: Transformer) -> Tensor:
    x = net.dense(x, model.inner_width, name="up")
    return net.dense(net.pointwise(model.activation, x), model.width, name="down")
