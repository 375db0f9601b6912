"""Files that are large, split, foreign or damaged."""

from contextlib import suppress

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cyclebed.models.onnx import read_onnx
from cyclebed.models.onnx.wire import without_weights
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError
from tests.models.onnx_files import Net, check, encoder, steps


@pytest.fixture
def net(tmp_path):
    return Net(tmp_path)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A path to write to, and the bytes of a valid file."""
    net = Net(tmp_path_factory.mktemp("damage"))
    encoder(net, width=3, vocabulary=2)
    return net.path, net.model().SerializeToString()


def test_large_weights_are_counted_but_not_parsed(net):
    x = net.MatMul(net.input("x", [1, 300]), net.weights(300, 300))
    net.MatMul(x, net.Constant(value=net.stored[0]))
    assert net.read().params == 2 * 300 * 300
    assert len(without_weights(net.path.read_bytes())) < 1000


def save_without_external_data(net, size_threshold):
    external = {"location": "weights", "size_threshold": size_threshold}
    onnx.save(net.model(), net.path, save_as_external_data=True, **external)
    net.path.with_name("weights").unlink()


def test_external_weights_are_not_needed_but_external_shapes_are(net):
    net.Reshape(net.MatMul(net.input("x", [1, 30]), net.weights(30, 20)), [1, 4, 5])
    save_without_external_data(net, size_threshold=1024)
    assert read_onnx(net.path, Sizes()).macs == 600
    save_without_external_data(net, size_threshold=0)
    with pytest.raises(InputError, match="stored outside the file"):
        read_onnx(net.path, Sizes())


def test_nodes_may_stand_in_any_order(net):
    net.outputs = [net.Tanh(net.Relu(net.input("x", [1, 4])))]
    net.nodes.reverse()
    assert steps(net.read()) == ["relu", "tanh"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"PK\x03\x04\0\0", "PyTorch checkpoint"),
        (b'{"model_type": "bert"}', "not an ONNX model"),
        (b"\x08\x07", "not an ONNX model"),
    ],
)
def test_foreign_files_are_named(tmp_path, content, cause):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=rf"model\.onnx: .*{cause}"):
        read_onnx(path, Sizes())


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda net, x: net.Add(x, "ghost"), "'ghost', which nothing provides"),
        (lambda net, x: net.Relu(net.Add(x, "t1_0")), "cycle"),
        (lambda net, x: net.Add(x, net.weights(5)), "Add node .* 1x2x4, 5,"),
        (lambda net, x: net.Reshape(x, [3, 3]), "Reshape node"),
        (lambda net, x: net.Gemm(net.Flatten(x), net.weights(7, 2)), "Gemm node"),
        (lambda net, x: net.Conv(x, net.weights(1, 2, 5), strides=[2]), "Conv node"),
        (lambda net, x: net.Conv(x, net.weights(1, 2, 1), net.weights(3)), "bias"),
    ],
)
def test_inconsistent_graphs_are_refused(net, fault, cause):
    fault(net, net.input("x", [1, 2, 4]))
    with pytest.raises(InputError, match=rf"net\.onnx: .*{cause}"):
        net.read()


@given(data=st.data())
def test_a_file_cut_short_is_refused(sound, data):
    path, content = sound
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(InputError):
        read_onnx(path, Sizes())


@given(random=st.randoms(use_true_random=False), batch=st.sampled_from([1, 4]))
def test_changed_bytes_give_a_valid_graph_or_an_input_error(sound, random, batch):
    path, content = sound
    damaged = bytearray(content)
    for _ in range(2):
        damaged[random.randrange(len(damaged))] ^= 1 << random.randrange(8)
    path.write_bytes(damaged)
    with suppress(InputError):
        check(read_onnx(path, Sizes(batch=batch, seq_len=5)))
