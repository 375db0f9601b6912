"""Layers that exporters take apart are put together again, and look-alikes are not."""

import numpy as np
import pytest

from tests.models.onnx_files import FLOAT, Net, encoder, erf_gelu, layer_norm, steps


@pytest.fixture
def net(tmp_path):
    return Net(tmp_path)


def tanh_gelu(net, x):
    inner = net.Mul(net.Add(x, net.Mul(net.Pow(x, 3.0), 0.044715)), 0.7978846)
    return net.Mul(net.Mul(x, 0.5), net.Add(net.Tanh(inner), 1.0))


def rms_norm(net, x):
    root = net.Sqrt(net.Add(net.ReduceMean(net.Pow(x, 2.0), axes=[-1]), 1e-6))
    return net.Mul(net.weights(8), net.Mul(x, net.Div(1.0, root)))


def norm_of_mixed_axes(net, x):
    centred = net.Sub(x, net.ReduceMean(x, axes=[1]))
    return net.Div(centred, net.Sqrt(net.ReduceMean(net.Mul(centred, centred), axes=[2])))


@pytest.mark.parametrize(
    ("layer", "wanted"),
    [
        (erf_gelu, "gelu"),
        (tanh_gelu, "gelu"),
        (
            lambda net, x: net.Mul(0.5, net.Mul(x, net.Add(1.0, net.Erf(net.Mul(x, 0.7071))))),
            "gelu",
        ),
        (lambda net, x: net.Mul(net.Sigmoid(x), x), "silu"),
        (lambda net, x: layer_norm(net, x, 8), "layer"),
        (rms_norm, "rms"),
        (lambda net, x: net.Mul(net.Sigmoid(net.Mul(x, 3.0)), x), "mul sigmoid mul"),
        (lambda net, x: net.Mul(net.Sigmoid(net.Relu(x)), x), "relu sigmoid mul"),
        (norm_of_mixed_axes, "mean sub rms"),
        (lambda net, x: net.Add(net.MatMul(x, net.weights(8, 5)), net.weights(5)), "matmul"),
        (lambda net, x: net.Add(net.MatMul(x, net.weights(8, 3)), net.weights(3, 1)), "matmul add"),
        (lambda net, x: net.Add(net.Conv(x, net.weights(2, 3, 1)), net.weights(2, 1)), "conv"),
    ],
)
def test_patterns(net, layer, wanted):
    layer(net, net.input("x", [1, 3, 8]))
    assert steps(net.read()) == wanted.split()


def test_a_product_that_has_another_reader_does_not_take_the_bias(net):
    product = net.MatMul(net.input("x", [1, 4]), net.weights(4, 3))
    net.outputs = [product, net.Add(product, net.weights(3))]
    graph = net.read()
    assert (steps(graph), graph.macs) == (["matmul", "add"], 12)


def test_dynamic_quantisation_keeps_the_count_of_parameters(net):
    x, scale, zero = net.DynamicQuantizeLinear(net.input("x", [1, 4]), outputs=3)
    total = net.MatMulInteger(x, net.weights(4, 3, dtype=np.int8), zero)
    net.Add(net.weights(3), net.Mul(net.Cast(total, to=FLOAT), net.Mul(scale, 0.1)))
    graph = net.read()
    assert (graph.macs, graph.params) == (12, 12 + 3)


def test_an_exported_encoder_reads_as_one_written_by_hand(net):
    encoder(net)
    graph = net.read(seq_len=5)
    embeddings, mask = "gather add", "cast sub mul"
    attention = "matmul matmul matmul matmul mul add softmax matmul matmul add layer"
    feed_forward = "matmul gelu matmul add layer"
    assert [step for step in steps(graph) if step not in ("reshape", "transpose")] == (
        f"{embeddings} {mask} {attention} {feed_forward}".split()
    )
    assert graph.params == 12 * 12**2 + 9 * 12
    assert [len(o.inputs) for o in graph.operators if o.function == "layer"] == [3, 3]
