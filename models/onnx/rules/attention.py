"""Rules for the attention operators of opset 23, and the steps that all attention shares."""

from collections.abc import Sequence

from cyclebed.models.graph import Kind, Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.onnx.node import Node, Rule


def split_heads(b: Builder, x: Tensor, heads: int) -> Tensor:
    """(batch, length, width) as (batch, heads, length, head width), unless it is so already."""
    if len(x.shape) == 4:
        return x
    batch, length, width = x.shape
    return b.transpose(b.reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def merge_heads(b: Builder, x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (batch, length, heads * width))


def after_past(b: Builder, past: Tensor | None, new: Tensor) -> Tensor:
    if past is None or not past.elements:
        return new
    batch, heads, length, width = new.shape
    return b.copy("concat", [past, new], (batch, heads, past.shape[2] + length, width))


def attend(
    b: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    masks: Sequence[Tensor],
    *,
    causal: bool,
    capped: bool = False,
) -> Tensor:
    """softmax(q k + masks) v, split into heads. Several heads of q may share one of k and v."""
    batch, heads, length, width = q.shape
    _, shared_heads, keys, _ = k.shape
    grouped = (batch, shared_heads, heads // shared_heads * length)
    q = b.reshape(b.scale(q, width**-0.5), (*grouped, width))
    scores = b.reshape(b.matmul(q, b.swap_last(k)), (batch, heads, length, keys))
    if capped:
        scores = b.pointwise("tanh", scores)
    for mask in masks:
        scores = b.pointwise("add", scores, mask, dtype=scores.dtype)
    function = "causal" if causal else "softmax"
    weights = b.emit(Kind.SOFTMAX, [scores], scores.shape, function, axes=(3,))
    mixed = b.matmul(b.reshape(weights, (*grouped, keys)), v)
    return b.reshape(mixed, (batch, heads, length, v.shape[-1]))


def attention(b: Builder, node: Node) -> list[Tensor]:
    shared_heads = node.attribute("kv_num_heads")
    q = split_heads(b, node[0], node.attribute("q_num_heads"))
    k = after_past(b, node.optional(4), split_heads(b, node[1], shared_heads))
    v = after_past(b, node.optional(5), split_heads(b, node[2], shared_heads))
    masks = [
        # A mask may stop short of the last keys, and is then padded.
        m if m.shape[-1] in (1, k.shape[2]) else b.copy("pad", [m], (*m.shape[:-1], k.shape[2]))
        for m in node.given(3)
    ]
    causal, capped = bool(node.attribute("is_causal")), bool(node.attribute("softcap"))
    mixed = attend(b, q, k, v, masks, causal=causal, capped=capped)
    return [mixed if len(node[0].shape) == 4 else merge_heads(b, mixed), k, v]


def rotary_embedding(b: Builder, node: Node) -> Tensor:
    """x cos + swapped(x) sin, where the two halves of each head's turned part swap places."""
    x = split_heads(b, node[0], node.attribute("num_heads"))
    cos, sin = node[1], node[2]
    if positions := node.optional(3):
        cos, sin = b.gather(cos, positions), b.gather(sin, positions)
    *_, length, half = cos.shape
    cos, sin = (
        b.reshape(t, (t.elements // (length * half), 1, length, 1, half)) for t in (cos, sin)
    )
    front = x.shape[:3]
    halves = b.reshape(b.slice(x, (*front, 2 * half)), (*front, 2, half))
    swapped = b.copy("reverse", [halves], halves.shape)
    turned = b.pointwise("add", b.pointwise("mul", halves, cos), b.pointwise("mul", swapped, sin))
    turned = b.reshape(turned, (*front, 2 * half))
    if rest := x.shape[3] - 2 * half:
        turned = b.copy("concat", [turned, b.slice(x, (*front, rest))], x.shape)
    return turned if len(node[0].shape) == 4 else merge_heads(b, turned)


RULES: dict[str, Rule] = {"Attention": attention, "RotaryEmbedding": rotary_embedding}
