"""How batch, seq_len and shapes reach an ONNX file."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed.models.onnx import read_onnx
from cyclebed.models.shapes import DEFAULT_SEQ_LEN, Sizes
from cyclebed.sim.errors import InputError
from tests.models.onnx_files import INT64, Net, check, encoder, encoder_macs, steps


@pytest.fixture
def net(tmp_path):
    return Net(tmp_path)


def classifier(net, shape):
    x = net.Conv(net.input("image", shape), net.weights(4, 3, 1, 1))
    net.GlobalAveragePool(x)


@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize(
    ("name", "input_name", "macs", "params"),
    [
        ("light_inception_v1", "data_0", 1_431_556_352, 6_998_552),
        ("version-RFB-320", "input", 100_418_560, 271_484),
    ],
)
def test_published_files_give_the_recorded_counts(
    shared_data, name, input_name, macs, params, batch
):
    graph = read_onnx(shared_data / "models" / f"{name}.onnx", Sizes(batch=batch))
    check(graph)
    assert (graph.name, graph.macs, graph.params) == (name, batch * macs, params)
    assert [tensor.name for tensor in graph.inputs] == [input_name]
    assert {tensor.shape[0] for tensor in graph.inputs + graph.outputs} == {batch}
    assert not graph.warnings


@pytest.mark.parametrize("opset", [11, 14, 17])
@pytest.mark.parametrize("dims", [("batch", "sequence"), (None, None), (-1, -1), ("s0", "s1")])
def test_open_dimensions_take_batch_and_seq_len(tmp_path, opset, dims):
    net = Net(tmp_path, opset)
    encoder(net)
    net.inputs = []
    for name in ("input_ids", "attention_mask"):
        net.input(name, dims, INT64)
    graph = net.read(batch=5, seq_len=7)
    assert graph.macs == encoder_macs(5, 7)
    assert [graph.outputs[0].shape] == net.true_shapes(graph) == [(5, 7, 12)]
    assert not graph.warnings


def test_the_default_length_is_announced(net):
    encoder(net)
    graph = net.read()
    assert graph.macs == encoder_macs(1, DEFAULT_SEQ_LEN)
    assert f"{DEFAULT_SEQ_LEN} is assumed" in graph.warnings[0]


@pytest.mark.parametrize("shapes", [{"input_ids": (4, 9)}, {"batch": 4, "sequence": 9}])
def test_shapes_win_for_every_input_and_say_so(net, shapes):
    encoder(net)
    graph = net.read(batch=2, seq_len=5, shapes=shapes)
    assert [tensor.shape for tensor in graph.inputs] == [(4, 9), (4, 9)]
    assert ["not applied" in warning for warning in graph.warnings] == [True, True]


def test_a_name_decides_before_a_position(net):
    net.Relu(net.input("x", ["seq_len", "batch_size", 4]))
    assert net.read(batch=2, seq_len=5).inputs[0].shape == (5, 2, 4)


def test_other_open_dimensions_must_be_given(net):
    classifier(net, ["n", 3, "height", "width"])
    with pytest.raises(InputError) as error:
        net.read()
    for part in ("net.onnx", "'image'", "shapes = { height = 224 }", "--shape image=1x3x224x224"):
        assert part in str(error.value)
    assert net.read(batch=2, shapes={"height": 5, "width": 7}).macs == 2 * 5 * 7 * 4 * 3


def test_a_past_length_is_not_taken_for_the_sequence(net):
    past = net.input("past", ["batch", "past_sequence_length", 4])
    new = net.input("new", ["batch", "sequence_length", 4])
    net.input("mask", ["batch", "past_sequence_length + sequence_length"], INT64)
    net.Relu(net.Concat(past, new, axis=1))
    with pytest.raises(InputError, match="past_sequence_length"):
        net.read(seq_len=3)
    assert net.read(seq_len=3, shapes={"past_sequence_length": 9}).inputs[2].shape == (1, 12)
    assert steps(net.read(seq_len=3, shapes={"past_sequence_length": 0})) == ["relu"]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"shapes": {"hieght": 8}}, "Did you mean 'height'"),
        ({"shapes": {"image": (1, 3, 8)}}, "has 4 dimensions"),
        ({"shapes": {"height": (8, 8)}}, "is one dimension"),
        ({"shapes": {"height": -8}}, "whole numbers"),
        ({"shapes": {"height": 8, "n": 0}}, "batch of 0"),
        ({"shapes": {"image": (1, 4, 8, 8)}}, "take 3 channels"),
        ({"shapes": {"height": 8}, "seq_len": 8}, "seq_len = 8 cannot be applied"),
        ({"batch": 0}, "batch must be"),
    ],
)
def test_sizes_that_cannot_apply_are_refused(net, sizes, message):
    classifier(net, ["n", 3, "height", 8])
    with pytest.raises(InputError, match=message):
        net.read(**sizes)


def test_a_fixed_length_accepts_only_itself(net):
    encoder(net, 1, 6)
    assert net.read(seq_len=6).macs == encoder_macs(1, 6)
    with pytest.raises(InputError, match="'input_ids' is 1x6"):
        net.read(seq_len=7)


def test_a_sequence_cannot_outrun_the_table_of_positions(net):
    ids = net.input("ids", ["batch", "sequence"], INT64)
    positions = net.Range(0, net.Gather(net.Shape(ids), 1), 1)
    net.Add(net.Gather(net.weights(9, 4), ids), net.Gather(net.weights(16, 4), positions))
    assert net.read(seq_len=16).outputs[0].shape == (1, 16, 4)
    with pytest.raises(InputError, match="entry 16 in a table of 16"):
        net.read(seq_len=17)


def test_stale_declarations_are_ignored(net):
    net.Relu(net.declare(net.Relu(net.input("x", ["batch", 4])), [1, 4]))
    assert {operator.output.shape for operator in net.read(batch=3).operators} == {(3, 4)}


@pytest.mark.parametrize("sizes", [{"batch": 8}, {"shapes": {"input_ids": (8, 6)}}])
def test_a_fixed_batch_widens_to_the_graph_of_an_open_one(tmp_path, sizes):
    fixed, open_ = Net(tmp_path), Net(tmp_path)
    encoder(fixed, 1, 6)
    encoder(open_)
    widened, wanted = fixed.read(**sizes), open_.read(batch=8, seq_len=6)
    assert widened.macs == encoder_macs(8, 6)
    assert (widened.inputs, widened.params) == (wanted.inputs, wanted.params)
    assert [(o.kind, o.output.shape) for o in widened.operators] == [
        (o.kind, o.output.shape) for o in wanted.operators
    ]


def test_a_file_fixed_at_a_larger_batch_keeps_it_or_takes_a_multiple(net):
    encoder(net, 4, 6)
    graph = net.read()
    assert graph.macs == encoder_macs(4, 6)
    assert "fixed at batch 4" in graph.warnings[0]
    assert net.read(batch=12).macs == encoder_macs(12, 6)
    with pytest.raises(InputError, match="multiple of 4"):
        net.read(batch=6)


@pytest.mark.parametrize("target", [[1, 6, 4], [1, -1, 4]])
def test_samples_stay_apart_when_only_the_input_was_made_dynamic(net, target):
    x = net.Reshape(net.input("x", ["batch", 24]), target)
    net.MatMul(x, net.Transpose(x, perm=[0, 2, 1]))
    graph = net.read(batch=8)
    assert (graph.macs, graph.outputs[0].shape) == (8 * 6 * 6 * 4, (8, 6, 6))
    assert "8 independent samples" in graph.warnings[0]


def test_an_input_fixed_at_one_sample_grows_with_an_open_one(net):
    x = net.MatMul(net.input("x", [1, 5]), net.weights(5, 4))
    net.Add(x, net.input("y", ["batch", 4]))
    assert net.read(batch=8).macs == 8 * 5 * 4


def test_a_convolution_with_computed_weights_cannot_be_widened(net):
    net.Conv(net.input("x", [1, 2, 5, 5]), net.Relu(net.input("template", [1, 2, 3, 3])))
    with pytest.raises(InputError, match="computed weights"):
        net.read(batch=2)


MOVES = {
    "roll": lambda net, x, s: net.Transpose(x, perm=[*range(1, len(s)), 0]),
    "stack": lambda net, x, s: net.Concat(*[net.Unsqueeze(x, [0])] * 2, axis=0),
    "flatten": lambda net, x, s: net.Reshape(x, [-1, s[-1]]),
    "dense": lambda net, x, s: net.MatMul(x, net.weights(s[-1], 3)),
    "mix": lambda net, x, s: net.MatMul(net.weights(2, s[-2]), x),
    "gram": lambda net, x, s: net.Einsum(x, x, equation="...ik,...jk->...ij"),
    "softmax": lambda net, x, s: net.Softmax(x, axis=0),
    "centre": lambda net, x, s: net.Sub(x, net.ReduceMean(x, axes=[0], keepdims=0)),
    "offset": lambda net, x, s: net.Add(x, net.weights(*s)),
    "first": lambda net, x, s: net.Slice(x, [0], [1], [0]),
    "pick": lambda net, x, s: net.Gather(x, [0, 0], axis=0),
    "best": lambda net, x, s: net.Gather(x, net.ArgMax(net.Reshape(x, [-1, 1]), axis=1), axis=1),
}


@given(
    moves=st.lists(st.sampled_from(sorted(MOVES)), min_size=1, max_size=4),
    sample=st.lists(st.integers(1, 3), min_size=1, max_size=2),
    batch=st.integers(2, 5),
)
def test_wherever_the_batch_axis_goes_all_work_scales_with_it(
    tmp_path_factory, moves, sample, batch
):
    net = Net(tmp_path_factory.getbasetemp())
    x = net.Relu(net.input("x", [1, *sample]))
    for move in moves:
        x = MOVES[move](net, x, net.read().outputs[0].shape)
    one, many = net.read(), net.read(batch=batch)

    def work(graph):
        return np.array([o.output.elements for o in graph.operators if o.kind != "reshape"])

    assert [one.outputs[0].shape] == net.true_shapes(one)
    assert (many.macs, many.params) == (batch * one.macs, one.params)
    assert list(work(many)) == list(batch * work(one))


def test_a_dimension_given_by_name_leaves_others_of_its_kind_alone(net):
    net.input("boxes", ["count", 4])
    net.input("source", ["batch", "encoder_sequence_length"], INT64)
    net.Neg(net.input("target", ["batch", "decoder_sequence_length"], INT64))
    graph = net.read(batch=2, seq_len=5, shapes={"count": 100, "encoder_sequence_length": 9})
    assert [tensor.shape for tensor in graph.inputs] == [(100, 4), (2, 9), (2, 5)]
    assert not graph.warnings
