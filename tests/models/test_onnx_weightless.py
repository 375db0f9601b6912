"""Files that list their weights as inputs."""

import pytest

from tests.models.onnx_files import Net, encoder


@pytest.fixture
def net(tmp_path):
    return Net(tmp_path)


def test_a_file_without_its_weights_is_the_same_graph(net, tmp_path):
    def work(graph):
        return [
            (op.kind, op.function, [(t.shape, t.constant) for t in op.inputs])
            for op in graph.operators
        ]

    encoder(net)
    bare = Net(tmp_path)
    bare.weights = lambda *shape: bare.input(f"layer{len(bare.inputs)}.weight", shape)
    encoder(bare)
    graph = bare.read(seq_len=6)
    assert work(graph) == work(net.read(seq_len=6))
    assert [t.name for t in graph.inputs] == ["input_ids", "attention_mask"]
    assert "18 of its inputs" in graph.warnings[0]


def test_weights_are_known_by_their_use_unless_shapes_names_them(net):
    x = net.Conv(net.input("x", [1, 3, 4, 4]), net.input("a", [2, 3, 4, 4]))
    x = net.MatMul(net.Flatten(x), net.Transpose(net.input("b", [5, 2])))
    net.MatMul(x, net.input("past_key_values.0.key", [5, 7]))
    assert [t.name for t in net.read().inputs] == ["x", "past_key_values.0.key"]
    assert net.read(shapes={"b": (5, 2)}).inputs[1].name == "b"


def test_a_bare_product_keeps_both_inputs(net):
    net.MatMul(net.input("onnx::MatMul_0", [1, 4]), net.input("onnx::MatMul_1", [4, 4]))
    graph = net.read()
    assert (len(graph.inputs), graph.warnings) == (2, ())


def test_a_file_with_weights_keeps_all_its_inputs(net):
    x = net.MatMul(net.input("x", [1, 64]), net.weights(64, 64))
    net.MatMul(x, net.input("adapter.weight", [64, 4]))
    assert len(net.read().inputs) == 2
