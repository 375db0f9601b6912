"""Rules for the fused and quantised operators that ONNX Runtime's optimiser writes.

onnx has no schemas for these, so each rule works out its own shapes.
"""

from functools import partial

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.onnx.node import Node, Opaque, Rule
from cyclebed.models.onnx.rules import pointwise, products, reducing
from cyclebed.models.onnx.rules.attention import after_past, attend, merge_heads, split_heads


def gelu(b: Builder, node: Node) -> Tensor:
    return b.pointwise("gelu", _plus(b, node[0], *node.given(1)))


def fused_matmul(b: Builder, node: Node) -> Tensor:
    if node.attribute("transBatchA") or node.attribute("transBatchB"):
        raise Opaque
    return products.gemm(b, node)


def skip_norm(function: str, b: Builder, node: Node) -> list[Tensor | None]:
    parameters, bias = ((2, 3), 4) if function == "layer" else ((2,), 3)
    total = _plus(b, node[0], *node.given(bias, 1))
    return [b.norm(function, total, (node.axis(-1),), *node.given(*parameters)), None, None, total]


def embed_norm(b: Builder, node: Node) -> list[Tensor]:
    """The sum of the word, position and segment embeddings, normalised; and the mask's lengths."""
    tokens, positions = node[0], node.optional(8)
    batch, length = tokens.shape
    table = node[3]
    terms = [b.gather(table, positions) if positions else b.slice(table, (length, table.shape[1]))]
    if segments := node.optional(1):
        terms.append(b.gather(node[4], segments))
    total = _plus(b, b.gather(node[2], tokens), *terms)
    mask = node.optional(7)
    lengths = b.reduce("sum", mask, (1,), keep=False) if mask else b.constant((batch,), "int32")
    return [b.norm("layer", total, (2,), node[5], node[6]), lengths, total]


def attention(b: Builder, node: Node) -> Tensor:
    if node.optional(4):  # a cache
        raise Opaque
    packed = b.matmul(node[0], node[1], node.optional(2))
    return _attend_packed(b, node, packed, node.given(3), node.given(5))


def quantized_attention(b: Builder, node: Node) -> Tensor:
    if node.optional(8):  # a cache
        raise Opaque
    packed = b.matmul(node[0], node[1], node[2], dtype=node[3].dtype)
    return _attend_packed(b, node, packed, node.given(5), [])


def _attend_packed(
    b: Builder, node: Node, packed: Tensor, key_masks: list[Tensor], biases: list[Tensor]
) -> Tensor:
    """Self-attention behind one projection that makes queries, keys and values together."""
    if node.attribute("do_rotary"):
        raise Opaque
    widths = node.attribute("qkv_hidden_sizes", [packed.shape[2] // 3] * 3)
    heads = node.attribute("num_heads")
    q, k, v = (split_heads(b, b.slice(packed, (*packed.shape[:2], w)), heads) for w in widths)
    masks = [_key_mask(b, mask, k) for mask in key_masks] + biases
    return merge_heads(b, attend(b, q, k, v, masks, causal=bool(node.attribute("unidirectional"))))


def multi_head_attention(b: Builder, node: Node) -> list[Tensor]:
    if len(node.given(0, 1, 2)) < 3 or node.optional(8):  # packed inputs, or a cache kept in place
        raise Opaque

    def heads(x: Tensor) -> Tensor:
        if node.optional(3) and len(x.shape) == 3:
            x = _plus(b, x, b.slice(node[3], x.shape[2:]))
        return split_heads(b, x, node.attribute("num_heads"))

    k = after_past(b, node.optional(6), heads(node[1]))
    v = after_past(b, node.optional(7), heads(node[2]))
    masks = [_key_mask(b, tensor, k) for tensor in node.given(4)] + node.given(5)
    causal = bool(node.attribute("unidirectional"))
    return [merge_heads(b, attend(b, heads(node[0]), k, v, masks, causal=causal)), k, v]


def _key_mask(b: Builder, mask: Tensor, k: Tensor) -> Tensor:
    """A mask that broadcasts to the scores, from lengths or from a mask without heads."""
    batch, _, keys, _ = k.shape
    match mask.shape:
        case (_,):
            lengths = b.reshape(b.slice(mask, (batch,)), (batch, 1, 1, 1))
            return b.pointwise("compare", lengths, b.constant((keys,), mask.dtype), dtype="bool")
        case (samples, columns):
            return b.reshape(mask, (samples, 1, 1, columns))
        case (samples, rows, columns):
            return b.reshape(mask, (samples, 1, rows, columns))
    raise Opaque


def dynamic_matmul(b: Builder, node: Node) -> Tensor:
    x, _, _ = pointwise.quantize_to_range(b, node[0])
    return b.matmul(x, node[1], node.optional(4), dtype=node[0].dtype)


def integer_matmul(b: Builder, node: Node) -> Tensor:
    return b.matmul(node[0], node[1], node.optional(6), dtype=node[2].dtype)


def quantized_gemm(b: Builder, node: Node) -> Tensor:
    product = products.gemm(b, node, right=3, bias=6)
    return product if node.optional(7) else b.convert(product, node[1].dtype)


def quantized_pair(function: str, b: Builder, node: Node) -> Tensor:
    return b.pointwise(function, node[0], node[3])


def quantized_global_pool(b: Builder, node: Node) -> Tensor:
    if node.attribute("channels_last"):
        return b.reduce("mean", node[0], node.axes_from(1)[:-1])
    return reducing.global_pool("mean", b, node)


def _plus(b: Builder, x: Tensor, *terms: Tensor) -> Tensor:
    for term in terms:
        x = b.pointwise("add", x, term)
    return x


RULES: dict[str, Rule] = {
    "Attention": attention,
    "BiasGelu": gelu,
    "DynamicQuantizeMatMul": dynamic_matmul,
    "EmbedLayerNormalization": embed_norm,
    "FastGelu": gelu,
    "FusedMatMul": fused_matmul,
    "Gelu": gelu,
    "MatMulIntegerToFloat": integer_matmul,
    "MultiHeadAttention": multi_head_attention,
    "QAttention": quantized_attention,
    "QGemm": quantized_gemm,
    "QLinearAdd": partial(quantized_pair, "add"),
    "QLinearGlobalAveragePool": quantized_global_pool,
    "QLinearLeakyRelu": partial(pointwise.unary, "leaky_relu"),
    "QLinearMul": partial(quantized_pair, "mul"),
    "QLinearSigmoid": partial(pointwise.unary, "sigmoid"),
    "QuickGelu": gelu,
    "SkipLayerNormalization": partial(skip_norm, "layer"),
    "SkipSimplifiedLayerNormalization": partial(skip_norm, "rms"),
}
