import doctest

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed.models import builder
from cyclebed.models.builder import GraphBuilder
from tests.models.graph_rules import assert_well_formed


@pytest.fixture
def net():
    return GraphBuilder("test")


def test_the_example_in_the_docstring():
    result = doctest.testmod(builder)
    assert result.attempted
    assert not result.failed


@given(st.integers(5, 40), st.integers(1, 5), st.integers(1, 4), st.integers(0, 2))
def test_a_convolution_has_an_output_wherever_its_window_fits(side, window, stride, padding):
    net = GraphBuilder("test")
    x = net.input("x", (2, 6, side))
    graph = net.build(net.conv(x, 4, window, stride=stride, padding=padding, groups=2))
    places = len(range(0, side + 2 * padding - window + 1, stride))
    assert graph.outputs[0].shape == (2, 4, places)
    assert graph.macs == 2 * 4 * places * 3 * window
    assert graph.params == 4 * 3 * window + 4


def test_a_transposed_convolution_spreads_each_input_over_a_window(net):
    graph = net.build(net.transposed_conv(net.input("x", (1, 8, 5, 7)), 3, 4, stride=2, padding=1))
    assert graph.outputs[0].shape == (1, 3, 10, 14)
    assert graph.macs == 8 * 5 * 7 * 3 * 4 * 4


def test_shapes_agree_with_numpy(net):
    x, a = net.input("x", (2, 3, 4, 5)), np.zeros((2, 3, 4, 5))
    ids = net.input("ids", (6, 7), "int64")
    pairs = [
        (net.matmul(x, net.constant("w", (3, 5, 9))), a @ np.zeros((3, 5, 9))),
        (net.pointwise("add", net.constant("b", (6, 1, 1, 1, 5)), x), a + np.ones((6, 1, 1, 1, 5))),
        (net.reduce("sum", x, (1, -1)), a.sum((1, -1))),
        (net.reduce("max", x, 2, keep=True), a.max(2, keepdims=True)),
        (net.reduce("scan", x, 1), a.cumsum(1)),
        (net.gather(x, ids, axis=-2), a.take(np.zeros((6, 7), int), axis=-2)),
        (net.reshape(x, (4, -1, 3)), a.reshape(4, -1, 3)),
        (net.transpose(x, (3, 0, -2, 1)), a.transpose(3, 0, -2, 1)),
        (net.slice(x, -1, 2), a[..., :2]),
        (net.concat([x, x, x], 1), np.concatenate([a, a, a], 1)),
        (net.pool("max", x, 2), a[..., 1::2, 1::2]),
    ]
    assert [ours.shape for ours, _ in pairs] == [theirs.shape for _, theirs in pairs]
    assert_well_formed(net.build(*(ours for ours, _ in pairs)))


def test_repeated_names_are_numbered_and_get_their_own_weights(net):
    x = net.input("x", (1, 4))
    with net.scope("a"), net.scope("b"):
        x = net.dense(net.dense(x, 4), 4)
    graph = net.build(net.dense(x, 4))
    assert [operator.name for operator in graph.operators] == ["a.b.dense", "a.b.dense_2", "dense"]
    assert graph.params == 3 * (16 + 4)


def test_scopes_share_weights(net):
    x = net.input("x", (1, 4))
    for name in ("first", "second"):
        with net.scope(name, weights="shared"):
            x = net.dense(x, 4)
    graph = net.build(x)
    assert (graph.params, graph.macs) == (16 + 4, 2 * 16)


def test_a_renamed_output_is_renamed_for_its_readers_too(net):
    hidden = net.norm(net.input("x", (1, 4)), "rms")
    graph = net.build(hidden=hidden, odds=net.softmax(hidden))
    assert [tensor.name for tensor in graph.outputs] == ["hidden", "odds"]
    assert_well_formed(graph)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net, x: net.matmul(x, x), "multiplied"),
        (lambda net, x: net.pointwise("add", x, net.constant("c", (4,))), "broadcast"),
        (lambda net, x: net.pointwise("exp", net.constant("c")), "only constant"),
        (lambda net, x: net.conv(x, 4, 9), "does not fit"),
        (lambda net, x: net.conv(x, 4, 1, groups=2), "groups"),
        (lambda net, x: net.reshape(x, (7, -1)), "reshape"),
        (lambda net, x: net.transpose(x, (0, 1, 1, 2)), "order"),
        (lambda net, x: net.softmax(x, 4), "axes"),
        (lambda net, x: net.slice(x, 0, 3), "not a part"),
        (lambda net, x: net.slice(x, 0, 0), "empty"),
        (lambda net, x: net.concat([x, net.slice(x, 0, 1)], 1), "join"),
        (lambda net, x: net.input("x", (1,)), "taken"),
        (lambda net, x: net.build(x=net.softmax(x)), "taken"),
    ],
)
def test_what_does_not_fit_is_refused(net, mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(net, net.input("x", (2, 3, 4, 5)))
