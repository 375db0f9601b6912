"""The structure of the block, on which mappers rely."""

import pytest

from cyclebed.models import zoo
from cyclebed.models.graph import Kind
from cyclebed.models.shapes import Sizes

PROJECT = ["matmul", "reshape", "transpose"] * 3
MIX = ["matmul", "transpose", "reshape", "matmul", "add"]


def layer(graph, index):
    return [operator for operator in graph.operators if operator.name.startswith(f"layer{index}.")]


@pytest.mark.parametrize(
    ("name", "attention", "feed_forward"),
    [
        (
            "bert-base-uncased",
            [*PROJECT, "matmul", "mul", "add", "softmax", *MIX, "layer"],
            ["matmul", "gelu", "matmul", "add", "layer"],
        ),
        (
            "gpt2",
            ["layer", *PROJECT, "matmul", "mul", "add", "causal", *MIX],
            ["layer", "matmul", "gelu_tanh", "matmul", "add"],
        ),
        (
            "vit-base-patch16-224",
            ["layer", *PROJECT, "matmul", "mul", "softmax", *MIX],
            ["layer", "matmul", "gelu", "matmul", "add"],
        ),
    ],
)
def test_every_layer_runs_the_same_steps(name, attention, feed_forward):
    graph = zoo.build(name, Sizes(batch=2))
    assert [op.function or op.kind for op in layer(graph, 0)] == attention + feed_forward
    structures = {
        tuple((op.kind, op.axes, *((t.shape, t.constant) for t in op.inputs)) for op in operators)
        for operators in (layer(graph, index) for index in range(12))
    }
    assert len(structures) == 1


def test_attention_multiplies_head_by_head_under_one_mask():
    graph = zoo.build("bert-base-uncased", Sizes(batch=2, seq_len=50))
    inputs = {op.name: [tensor.shape for tensor in op.inputs] for op in graph.operators}
    assert inputs["layer3.attention.query"] == [(2, 50, 768), (768, 768), (768,)]
    assert inputs["layer3.attention.scores"] == [(2, 12, 50, 64), (2, 12, 64, 50)]
    assert inputs["layer3.attention.scale"] == [(2, 12, 50, 50), ()]
    assert inputs["layer3.attention.context"] == [(2, 12, 50, 50), (2, 12, 50, 64)]
    (mask,) = {op.inputs[1] for op in graph.operators if op.name.endswith("attention.mask")}
    assert (mask.shape, mask.dtype) == ((2, 1, 1, 50), "fp32")
    assert {op.axes for op in graph.operators if op.kind is Kind.SOFTMAX} == {(3,)}


@pytest.mark.parametrize(
    ("name", "sizes", "published"),
    [
        ("bert-base-uncased", Sizes(seq_len=512), 109_482_240 - 768),  # less one token type
        ("distilbert-base-uncased", Sizes(seq_len=512), 66_362_880),
        ("gpt2", Sizes(seq_len=1024), 124_439_808),
        ("vit-base-patch16-224", Sizes(), 86_567_656),
    ],
)
def test_at_full_length_the_constants_are_the_whole_checkpoint(name, sizes, published):
    constants = zoo.build(name, sizes).constants
    assert sum(tensor.elements for tensor in constants if tensor.shape) == published
