"""Hand-written graphs and those read from files follow the same rules: NumPy's and ONNX's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed.models import shape_rules as rules
from cyclebed.models.builder import GraphBuilder
from cyclebed.sim.errors import InputError
from tests.models.onnx_files import Net
from tests.models.tflite_files import File

SHAPES = st.lists(st.integers(0, 3), max_size=3).map(tuple)


@pytest.fixture
def net():
    return GraphBuilder("test")


def test_a_size_of_1_broadcasts_to_a_size_of_0(net):
    assert np.broadcast_shapes((2, 1), (0,)) == (2, 0)
    with pytest.raises(ValueError, match=r"empty shape \(2, 0\)"):
        net.pointwise("add", net.input("x", (2, 1)), net.constant("c", (0,)))


def test_an_axis_that_is_named_twice_is_reduced_once(net, tmp_path):
    written = net.build(net.reduce("sum", net.input("x", (2, 3, 4)), (2, 1, -1)))
    file = Net(tmp_path)
    file.ReduceSum(file.input("x", (2, 3, 4)), [2, 1, -1], keepdims=0)
    assert written.operators[0].axes == file.read().operators[0].axes == (1, 2)


def test_a_bias_cannot_be_larger_than_its_product(net):
    x, weights = net.input("x", (2, 3)), net.constant("w", (3, 4))
    with pytest.raises(ValueError, match="broadcast"):
        net.matmul(x, weights, net.constant("bias", (5,)))


def test_a_reshape_leaves_at_most_one_size_open(net):
    with pytest.raises(ValueError, match="one unknown"):
        np.zeros(4).reshape(4, -1, -1)
    with pytest.raises(ValueError, match="cannot be reshaped"):
        net.reshape(net.input("x", (4,)), (4, -1, -1))
    file = File()
    with pytest.raises(InputError, match="cannot be reshaped"):
        file.graph(file.op("RESHAPE", file.input((4,)), [4, -1, -1]))


def test_tensors_of_different_ranks_cannot_be_joined(net):
    with pytest.raises(ValueError, match="cannot be joined"):
        net.concat([net.input("a", (2, 3)), net.input("b", (2,))], 1)
    file = File()
    parts = file.input((2, 3), name="a"), file.input((2,), name="b")
    with pytest.raises(InputError, match="cannot be joined"):
        file.graph(file.op("CONCATENATION", *parts, ConcatenationOptions={"Axis": 1}))


@pytest.mark.parametrize(
    "options", [{"window": 0}, {"stride": 0}, {"window": 9, "stride": -1}, {"groups": 0}]
)
def test_windows_strides_and_groups_are_at_least_1(net, options):
    with pytest.raises(ValueError, match=r"stride|groups"):
        net.conv(net.input("x", (1, 4, 8)), 4, **{"window": 3} | options)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_a_pool_needs_room_for_its_window(tmp_path, op_type):
    """ONNX: floor((4 - 5) / 2) + 1 = 0 positions."""
    file = Net(tmp_path)
    getattr(file, op_type)(file.input("x", (1, 2, 4)), kernel_shape=[5], strides=[2])
    with pytest.raises(InputError, match="window"):
        file.read()


def outcome(function, *args):
    try:
        return function(*args)
    except ValueError:
        return "refused"


@given(SHAPES, SHAPES)
def test_shapes_broadcast_multiply_and_join_as_numpys_do(a, b):
    x, y = np.zeros(a), np.zeros(b)
    assert outcome(rules.broadcast, a, b) == outcome(np.broadcast_shapes, a, b)
    assert outcome(rules.joined, [a, b], -1) == outcome(lambda: np.concatenate([x, y], -1).shape)
    if min(x.ndim, y.ndim) > 1:
        assert outcome(rules.multiplied, a, b) == outcome(lambda: (x @ y).shape)


@given(*(st.integers(1, most) for most in (12, 5, 4, 3)), st.integers(0, 3))
def test_a_window_stops_wherever_all_of_it_fits(side, span, stride, dilation, padding):
    padded = range(side + padding)
    count = sum(start + (span - 1) * dilation in padded for start in padded[::stride])
    found = outcome(rules.window_positions, [side], [span], [stride], [padding], [dilation])
    assert found == ((count,) if count else "refused")
