"""Branches, loops, recurrent layers, and lengths that depend on the data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from cyclebed.sim.errors import InputError
from tests.models.onnx_files import FLOAT, INT64, Net, steps


@pytest.fixture
def net(tmp_path):
    return Net(tmp_path)


def body(net, inputs, build):
    """The nodes that `build` adds to `net`, as a graph of their own."""
    start = len(net.nodes)
    outputs = build(*inputs)
    nodes = net.nodes[start:]
    net.nodes[start:] = [helper.make_node("Identity", ["x"], [f"no{n.output[0]}"]) for n in nodes]
    ends = ([*map(helper.make_empty_tensor_value_info, names)] for names in (inputs, outputs))
    return helper.make_graph(nodes, "body", *ends)


def layer(net, x, weights):
    return net.Tanh(net.MatMul(x, net.Slice(weights, [0], [8])))


def loop(net, limit, *, until_data=False):
    x, weights = net.input("x", [1, 8]), net.weights(9, 8)

    def step(_, going, h):
        h = layer(net, h, weights)
        return [net.Less(net.ReduceSum(h), 1.0) if until_data else going, h]

    net.Loop(limit, True, x, body=body(net, ["i", "going", "h"], step), name="decode")


def test_a_loop_equals_its_steps_written_out_and_shares_their_weights(net, tmp_path):
    loop(net, 5)
    written = Net(tmp_path)
    x, weights = written.input("x", [1, 8]), written.weights(9, 8)
    for _ in range(5):
        x = layer(written, x, weights)
    graph = net.read()
    assert steps(graph) == steps(written.read())
    assert (graph.macs, graph.params, graph.warnings) == (5 * 64, 64, ())


def test_a_loop_that_the_data_end_runs_its_maximum_or_what_is_given(net):
    loop(net, 6, until_data=True)
    graph = net.read()
    assert (graph.macs, steps(graph).count("compare")) == (6 * 64, 6)
    assert "--shape decode=N" in graph.warnings[0]
    graph = net.read(shapes={"decode": 2})
    assert (graph.macs, graph.warnings) == (2 * 64, ())
    with pytest.raises(InputError, match="at most 6"):
        net.read(shapes={"decode": 7})


@pytest.mark.parametrize("limit", ["", 2**63 - 1, "n"])
def test_a_loop_without_a_maximum_needs_its_count(net, limit):
    loop(net, limit, until_data=True)
    net.input("n", [], INT64)
    with pytest.raises(InputError, match="--shape decode=N"):
        net.read()
    assert net.read(shapes={"decode": 3}).macs == 3 * 64


def test_a_fixed_loop_takes_no_count_and_a_huge_one_is_refused(net, tmp_path):
    loop(net, 2)
    with pytest.raises(InputError, match="shapes names 'decode'"):
        net.read(shapes={"decode": 3})
    loop(huge := Net(tmp_path), 10**6)
    with pytest.raises(InputError, match="too long to unroll"):
        huge.read()


def test_a_scan_counts_its_first_step_and_keeps_stacked_weights_apart(net):
    x, stacked = net.input("x", [3, 1, 8]), net.weights(3, 8, 8)
    step = body(net, ["h", "row", "w"], lambda h, row, w: [net.Add(net.MatMul(h, w), row)] * 2)
    net.Scan(np.zeros((1, 8)), x, stacked, body=step, num_scan_inputs=2, outputs=2)
    graph = net.read()
    assert (graph.macs, graph.params, graph.warnings) == (3 * 64, 3 * 64, ())
    assert [t.shape for t in graph.outputs] == [(1, 8), (3, 1, 8)]


@pytest.mark.parametrize("dear", ["then_branch", "else_branch"])
def test_if_takes_its_dearer_branch_and_the_work_of_its_condition(net, dear):
    x = net.input("x", [1, 8])
    branches = {
        name: body(net, [], lambda: [net.Relu(x)]) for name in ("then_branch", "else_branch")
    }
    branches[dear] = body(net, [], lambda: [net.MatMul(x, net.weights(8, 8))])
    net.If(net.Less(net.MatMul(x, net.weights(8, 1)), 0.0), **branches)
    graph = net.read()
    assert (graph.macs, "relu" in steps(graph)) == (64 + 8, False)
    assert dear in graph.warnings[0]


@settings(max_examples=25)
@given(
    st.sampled_from(
        [("RNN", 1, {}), ("GRU", 3, {}), ("GRU", 3, {"linear_before_reset": 1}), ("LSTM", 4, {})]
    ),
    st.integers(1, 2),
    st.integers(0, 1),
    st.integers(1, 4),
    st.integers(1, 3),
    st.booleans(),
)
def test_a_recurrent_layer_has_the_macs_of_its_formula(
    tmp_path_factory, kind, ways, layout, length, batch, is_open
):
    net, (op_type, gates, options) = Net(tmp_path_factory.mktemp("net")), kind
    order = -1 if layout else 1
    x = net.input("x", [*(["a", "b"] if is_open else [length, 1])[::order], 5])
    weights = [net.weights(ways, gates * 6, size) for size in (5, 6)]
    direction = "bidirectional" if ways == 2 else "reverse"
    getattr(net, op_type)(
        x,
        *weights,
        net.weights(ways, gates * 12),
        hidden_size=6,
        direction=direction,
        layout=layout,
        outputs=2,
        **options,
    )
    graph = net.read(batch=batch, seq_len=length)
    assert graph.macs == ways * length * batch * gates * 6 * (5 + 6)
    assert graph.inputs[0].shape == (*(length, batch)[::order], 5)
    assert not graph.warnings


def frames(net, repeats=1):
    count = net.ReduceSum(net.input("durations", [1, 5], INT64), keepdims=0)
    positions = net.Range(0, count, 1)
    column = net.Unsqueeze(net.Tile(net.Cast(positions, to=FLOAT), [repeats]), [1])
    y = net.MatMul(column, net.weights(1, 4))
    model = net.model()
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info(y, TensorProto.FLOAT, ["frames", 4])
    )
    net.model = lambda: model
    return positions


def test_a_length_from_the_data_is_given_by_its_name_or_its_tensors(net):
    positions = frames(net)
    assert "--shape frames=N" in net.read().warnings[0]
    for key in ("frames", positions):
        graph = net.read(shapes={key: 200})
        assert (graph.macs, graph.warnings) == (800, ())


def test_an_outputs_dimension_is_not_mistaken_for_another_length(net):
    positions = frames(net, repeats=2)
    assert f"--shape {positions}=N" in net.read().warnings[0]
    with pytest.raises(InputError, match=f"--shape {positions}=N"):
        net.read(shapes={"frames": 200})


def test_stft_takes_a_signal_of_rank_2(net):
    net.STFT(net.input("audio", [1, 1000]), 5, net.weights(20), 20, onesided=1)
    assert net.read().outputs[0].shape == (1, 197, 11, 2)


def test_a_loop_from_a_constant_token_counts_its_first_step(net):
    x, table, head = net.input("x", [1, 8]), net.weights(5, 8), net.weights(8, 5)

    def step(_, going, token):
        hidden = net.Add(net.MatMul(net.Gather(table, token), net.weights(8, 8)), x)
        return [going, net.ArgMax(net.MatMul(hidden, head), axis=1, keepdims=0)]

    net.Loop(3, "", [0], body=body(net, ["i", "going", "token"], step))
    assert net.read().macs == 3 * (8 * 8 + 8 * 5)


def test_what_is_broadcast_over_time_keeps_its_batch(net):
    x = net.Add(net.input("x", ["a", "b", 5]), net.input("speaker", ["b", 5]))
    net.RNN(x, net.weights(1, 6, 5), net.weights(1, 6, 6), hidden_size=6)
    assert [t.shape for t in net.read(batch=2, seq_len=3).inputs] == [(3, 2, 5), (2, 5)]
