"""The graphs of a decoder's parts. Each reads its inputs from memory, and leaves its results there.

A sublayer ends with a sum that ranks have yet to add up, so the next one begins by adding that
`update` to the `residual`. `tokens` counts those of all sequences in the batch. Under sequence
parallelism `entry` does that for a share of the tokens, and the sublayer's input `is_normalised`.
"""

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.decoders.decoder import Decoder
from cyclebed.models.graph import Graph, Tensor


def embedding(model: Decoder, dtype: str, tokens: int) -> Graph:
    net = GraphBuilder("embedding")
    table = net.constant("word.weight", (model.vocabulary, model.embedding_width), dtype)
    x = net.gather(table, net.input("input_ids", (tokens,), "int32"), name="word")
    if model.embedding_width != model.width:
        x = net.dense(x, model.width, bias=False, name="project")
    if model.position_rows:
        table = net.constant("position.weight", (model.position_rows, model.width), dtype)
        places = net.gather(table, net.input("positions", (tokens,), "int32"), name="position")
        x = net.pointwise("add", x, places)
    return net.build(x)


def entry(model: Decoder, dtype: str, tokens: int) -> Graph:
    net = GraphBuilder("entry")
    return net.build(*_enter(net, model, dtype, tokens))


def projections(model: Decoder, dtype: str, tokens: int, is_normalised: bool = False) -> Graph:
    """The QKV projection: queries, and the keys and values that join the KV cache."""
    net = GraphBuilder("attention")
    *residual, x = _enter(net, model, dtype, tokens, is_normalised)
    if latent := model.latent:
        query = x
        if latent.query_rank:
            down = net.dense(x, latent.query_rank, bias=model.qkv_bias, name="query_down")
            query = net.norm(down, "rms", name="query_norm")
        query = net.dense(query, model.heads * model.head_dim, bias=False, name="query")
        down = net.dense(x, latent.kv_rank, bias=model.qkv_bias, name="latent")
        rotated = net.dense(x, latent.rope_dim, bias=model.qkv_bias, name="rotated_key")
        up_width = model.heads * (model.head_dim - latent.rope_dim + latent.value_dim)
        up = net.dense(net.norm(down, "rms", name="latent_norm"), up_width, bias=False, name="up")
        return net.build(*residual, query, rotated, up)
    rotated_width = (model.heads + model.kv_heads) * model.head_dim
    qk = net.dense(x, rotated_width, bias=model.qkv_bias, name="query_key")
    value = net.dense(x, model.kv_heads * model.head_dim, bias=model.qkv_bias, name="value")
    if model.qk_norm or not model.position_rows:
        qk = net.reshape(qk, (tokens, -1, model.head_dim))
    if model.qk_norm:
        qk = net.norm(qk, "rms", name="head_norm")
    if not model.position_rows:
        cos, sin = (net.input(name, (tokens, 1, model.head_dim), dtype) for name in ("cos", "sin"))
        straight = net.pointwise("mul", qk, cos, name="rotate")
        qk = net.pointwise("add", straight, net.pointwise("mul", qk, sin), name="rotated")
    return net.build(*residual, qk, value)


def attention(model: Decoder, dtype: str, heads: int, queries: int, keys: int) -> Graph:
    """Attention over `heads` KV heads, of any sequences, each with all its group's queries."""
    return _attend((heads, queries, keys), model.head_dim, model.value_dim, dtype, dtype)


def cached_attention(
    model: Decoder, dtype: str, heads: int, queries: int, keys: int, kv_dtype: str | None
) -> Graph:
    """The same over the KV cache. A latent there is both the key and the value."""
    depth, width = model.head_dim, model.value_dim
    if model.latent:
        depth, width = model.cache_width, model.latent.kv_rank
    return _attend((heads, queries, keys), depth, width, dtype, kv_dtype or dtype)


def _attend(sizes: tuple[int, ...], depth: int, width: int, dtype: str, kv_dtype: str) -> Graph:
    net, (heads, queries, keys) = GraphBuilder("attention"), sizes
    query = net.input("query", (heads, queries, depth), dtype)
    scores = net.matmul(query, net.input("keys", (heads, depth, keys), kv_dtype), name="scores")
    values = net.input("values", (heads, keys, width), kv_dtype)
    return net.build(net.matmul(net.softmax(scores, causal=True), values, name="context"))


def attention_output(model: Decoder, dtype: str, tokens: int) -> Graph:
    net = GraphBuilder("attention")
    context = net.input("context", (tokens, model.heads * model.value_dim), dtype)
    return net.build(net.dense(context, model.width, bias=model.output_bias, name="output"))


def feed_forward(model: Decoder, dtype: str, tokens: int, is_normalised: bool = False) -> Graph:
    net = GraphBuilder("feed_forward")
    *residual, x = _enter(net, model, dtype, tokens, is_normalised)
    return net.build(*residual, _network(net, model, x, model.inner_width))


def router(model: Decoder, dtype: str, tokens: int, is_normalised: bool = False) -> Graph:
    """The router of a mixture of experts, and the shared expert if there is one."""
    assert model.experts
    net = GraphBuilder("router")
    *residual, x = _enter(net, model, dtype, tokens, is_normalised)
    logits = net.dense(x, model.experts.count, bias=model.feed_forward_bias, name="route")
    results = [net.softmax(logits)] if is_normalised else [*residual, x, net.softmax(logits)]
    if model.experts.shared_width:
        with net.scope("shared"):
            results.append(_network(net, model, x, model.experts.shared_width))
    return net.build(*results)


def experts(model: Decoder, dtype: str, count: int, tokens: int, inner_width: int) -> Graph:
    """`count` experts. Each runs on `tokens` tokens, and adds its results to their sums."""
    net, shape, results = GraphBuilder("experts"), (tokens, model.width), []
    for index in range(count):
        with net.scope(str(index)):
            x, total = (net.input(f"{name}{index}", shape, dtype) for name in ("tokens", "sums"))
            y = _network(net, model, x, inner_width)
            results.append(net.pointwise("add", y, total, name="combine"))
    return net.build(*results)


def all_experts(model: Decoder, dtype: str, count: int, tokens: int, inner_width: int) -> Graph:
    """`count` experts that all run on the same tokens, and so are one wide network."""
    net = GraphBuilder("experts")
    x, total = (net.input(name, (tokens, model.width), dtype) for name in ("tokens", "sums"))
    y = _network(net, model, x, count * inner_width)
    return net.build(net.pointwise("add", y, total, name="combine"))


def head(model: Decoder, dtype: str, tokens: int) -> Graph:
    """The LM head: the logits of each sequence's last token, and their argmax."""
    net = GraphBuilder("head")
    _, x = _enter(net, model, dtype, tokens)
    if model.embedding_width != model.width:
        x = net.dense(x, model.embedding_width, bias=False, name="project")
    logits = net.dense(x, model.vocabulary, bias=False, name="logits")
    return net.build(net.reduce("argmax", logits, -1, name="sample"))


def _enter(
    net: GraphBuilder, model: Decoder, dtype: str, tokens: int, is_normalised: bool = False
) -> tuple[Tensor, ...]:
    """The start of a sublayer: the updated residual, and its normalised form."""
    if is_normalised:
        return (net.input("hidden", (tokens, model.width), dtype),)
    old, update = (net.input(name, (tokens, model.width), dtype) for name in ("hidden", "update"))
    if model.post_norms:
        update = net.norm(update, model.norm, name="post_norm")
    residual = net.pointwise("add", old, update, name="residual")
    return residual, net.norm(residual, model.norm)


def _network(net: GraphBuilder, model: Decoder, x: Tensor, inner_width: int) -> Tensor:
    bias = model.feed_forward_bias
    first = net.dense(x, inner_width, bias=bias, name="gate" if model.gated else "up")
    y = net.pointwise(model.activation, first)
    if model.gated:
        y = net.pointwise("mul", net.dense(x, inner_width, bias=bias, name="up"), y)
    return net.dense(y, model.width, bias=bias, name="down")
