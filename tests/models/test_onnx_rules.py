"""What each type of ONNX node becomes. Shapes are checked against onnx's own evaluator."""

import numpy as np
import pytest
from onnx import TensorProto, defs, helper

from cyclebed.models.graph import Kind
from cyclebed.sim.errors import InputError
from tests.models.onnx_files import FLOAT, INT64, Net, steps

IMAGE = (2, 4, 6, 6)
MICROSOFT = {"domain": "com.microsoft"}
NEEDS_OPSET_23 = pytest.mark.skipif(defs.onnx_opset_version() < 23, reason="needs onnx 1.18")


@pytest.fixture
def net(tmp_path):
    return Net(tmp_path)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


# The node, its inputs after IMAGE, its attributes, and the operators that it should become.
LOWERINGS = [
    ("ArgMax", [], {"axis": -3, "keepdims": 0}, "argmax"),
    ("AveragePool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}, "mean"),
    ("BatchNormalization", [ones(4)] * 4, {}, "affine"),
    ("Cast", [], {"to": TensorProto.INT32}, "cast"),
    ("Clip", [0.0, 6.0], {}, "clip"),
    ("Concat", [ones(2, 1, 6, 6)], {"axis": 1}, "concat"),
    ("CumSum", [-1], {}, "scan"),
    ("DepthToSpace", [], {"blocksize": 2}, "depth_to_space"),
    ("Div", [3.0], {}, "mul"),
    ("Einsum", [], {"equation": "nchw->nhwc"}, "transpose"),
    ("Expand", [[3, 1, 1, 1, 1]], {}, "expand"),
    ("Flatten", [], {"axis": 2}, "reshape"),
    ("Gather", [0], {"axis": 2}, "slice reshape"),
    ("Gather", [[0, 2]], {"axis": -1}, "gather"),
    ("GatherElements", [ones(2, 1, 6, 6, dtype=np.int64)], {"axis": 1}, "reshape gather"),
    ("GatherND", [ones(5, 2, dtype=np.int64)], {}, "reshape gather"),
    ("GlobalAveragePool", [], {}, "mean"),
    ("Greater", [0.0], {}, "compare"),
    ("GroupNormalization", [ones(4)] * 2, {"num_groups": 2}, "reshape layer reshape"),
    ("InstanceNormalization", [ones(4)] * 2, {}, "layer"),
    ("LRN", [], {"size": 3}, "mul reshape mean reshape pow mul"),
    ("LayerNormalization", [ones(6, 6)], {"axis": -2}, "layer"),
    ("LogSoftmax", [], {}, "softmax log"),
    ("LpNormalization", [], {"axis": 1}, "rms"),
    ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}, "max"),
    ("Pad", [[0, 0, 1, 1] * 2], {}, "pad"),
    ("Pow", [2.0], {}, "mul"),
    ("QuantizeLinear", [ones(4), ones(4, dtype=np.int8)], {}, "cast"),
    pytest.param("RMSNormalization", [ones(6)], {}, "rms", marks=NEEDS_OPSET_23),
    ("ReduceL2", [[-1, 1]], {"keepdims": 0}, "mul sum sqrt"),
    ("ReduceSum", [], {}, "sum"),
    ("Resize", ["", [1.0, 1.0, 2.0, 2.0]], {}, "nearest"),
    ("Resize", ["", "", [2, 4, 7, 5]], {"mode": "linear"}, "bilinear"),
    ("Resize", ["", "", [2, 5, 7, 6]], {"mode": "linear"}, "reshape bilinear reshape"),
    ("Slice", [[-1], [0], [3], [-2]], {}, "slice"),
    ("Split", [[1, 3]], {"axis": 1, "outputs": 2}, "slice slice"),
    ("Sum", [ones(6), ones(4, 1, 1)], {}, "add add"),
    ("Tile", [[1, 2, 1, 1]], {}, "tile"),
    ("Trilu", [], {}, "select"),
]


@pytest.mark.parametrize(("op_type", "inputs", "attributes", "wanted"), LOWERINGS)
def test_nodes_become_operators(tmp_path, op_type, inputs, attributes, wanted):
    net = Net(tmp_path, opset=23)
    getattr(net, op_type)(net.input("x", ["batch", *IMAGE[1:]]), *inputs, **attributes)
    graph = net.read(batch=IMAGE[0])
    assert steps(graph) == wanted.split()
    assert [tensor.shape for tensor in graph.outputs] == net.true_shapes(graph)
    assert not graph.warnings


@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (13, (1,))])
def test_softmax_spanned_all_later_axes_before_opset_13(tmp_path, opset, axes):
    net = Net(tmp_path, opset)
    net.Softmax(net.input("x", [1, 3, 4]), axis=1)
    assert net.read().operators[0].axes == axes


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_convolutions_count_a_mac_for_each_weight_at_each_position(net, rank):
    x = net.input("x", [1, 4, *[9] * rank])
    x = net.Conv(x, ones(6, 2, *[3] * rank), ones(6), group=2, strides=[2] * rank)
    net.ConvTranspose(x, ones(6, 5, *[2] * rank), strides=[2] * rank)
    graph = net.read()
    weights = 6 * 2 * 3**rank + 6 * 5 * 2**rank
    assert (graph.macs, graph.params) == (4**rank * weights, weights + 6)
    assert graph.outputs[0].shape == (1, 5, *[8] * rank)


@pytest.mark.parametrize(
    ("left", "right", "macs"),
    [((5,), (5, 3), 15), ((1, 2, 5), (5,), 10), ((5,), (5,), 5), ((1, 2, 5), (4, 5, 3), 120)],
)
def test_matmul_follows_numpy(net, left, right, macs):
    net.MatMul(net.input("x", left), ones(*right))
    graph = net.read()
    assert (graph.macs, graph.outputs[0].shape) == (macs, (ones(*left) @ ones(*right)).shape)


def test_gemm_transposes_only_what_is_computed(net):
    net.Gemm(net.input("x", [5, 2]), ones(3, 5), ones(3), transA=1, transB=1)
    graph = net.read()
    assert steps(graph) == ["transpose", "matmul"]
    assert (graph.macs, graph.params) == (2 * 5 * 3, 5 * 3 + 3)


@pytest.mark.parametrize(
    ("equation", "right", "macs"),
    [
        ("bqhd,bkhd->bhqk", (1, 7, 3, 4), 2 * 7 * 3 * 4),
        ("...hd,hde->...e", (3, 4, 5), 2 * 3 * 4 * 5),
        ("abcd,de", (4, 5), 2 * 3 * 4 * 5),
        ("abcd,e->abced", (5,), 0),
    ],
)
def test_einsum_multiplies_once_for_each_combination_of_indices(net, equation, right, macs):
    net.Einsum(net.input("x", [1, 2, 3, 4]), ones(*right), equation=equation)
    graph = net.read()
    assert graph.macs == macs
    assert [graph.outputs[0].shape] == net.true_shapes(graph)
    assert Kind.OPAQUE not in [operator.kind for operator in graph.operators]


def test_tied_weights_count_once(net):
    table = net.weights(10, 4)
    x = net.MatMul(net.Gather(table, net.input("ids", [1, 3], INT64)), net.Transpose(table))
    net.MatMul(x, net.Cast(net.Identity(table), to=FLOAT))
    graph = net.read()
    assert graph.params == sum(tensor.elements for tensor in graph.constants) == 40


def test_work_that_costs_nothing_or_leads_nowhere_leaves_no_operator(net):
    x = net.input("x", [1, 4])
    net.MatMul(x, ones(9, 9))  # not even valid
    x = net.Cast(net.Dropout(net.Identity(x)), to=TensorProto.FLOAT16)
    weights = net.Cast(net.Exp(net.ConstantOfShape([4, 50_000])), to=TensorProto.FLOAT16)
    net.MatMul(x, weights)
    graph = net.read()
    assert (steps(graph), graph.params) == (["matmul"], 200_000)


def test_outputs_keep_their_names_even_if_constant_empty_or_repeated(net):
    x = net.input("x", [1, 4])
    y = net.Relu(x)
    net.outputs = [
        net.Shape(x),
        net.Slice(y, [0], [0], [1]),
        y,
        net.Identity(y),
        net.Identity(x),
        x,
    ]
    graph = net.read(batch=3)
    assert [tensor.name for tensor in graph.outputs] == net.outputs
    assert [tensor.constant for tensor in graph.outputs] == [True, True, *[False] * 4]


def test_quantised_layers_count_like_others_and_keep_small_weights(net):
    scale, zero = net.constant(0.5), net.weights(dtype=np.int8)
    x = net.QuantizeLinear(net.input("x", [1, 2, 4, 4]), scale, zero)
    kernel, bias = ones(3, 2, 1, 1, dtype=np.int8), ones(3, dtype=np.int32)
    x = net.QLinearConv(x, scale, zero, kernel, scale, zero, scale, zero, bias)
    x = net.QLinearMatMul(x, scale, zero, ones(4, 5, dtype=np.int8), scale, zero, scale, zero)
    x = net.DequantizeLinear(x, scale, zero)
    net.MatMul(x, net.DequantizeLinear(ones(5, 2, dtype=np.int8), scale, zero))
    graph = net.read()
    assert steps(graph) == ["cast", "conv", "matmul", "cast", "matmul"]
    assert graph.macs == 16 * 6 + 12 * 20 + 12 * 10
    assert sum(tensor.size_bytes for tensor in graph.constants) == 6 + 3 * 4 + 20 + 10


@NEEDS_OPSET_23
def test_attention_with_shared_heads_and_a_cache(tmp_path):
    net = Net(tmp_path, opset=23)
    q, kv = net.input("q", [1, 3, 6 * 4]), net.input("kv", [1, 3, 2 * 4])
    past = net.input("past", [1, 2, 5, 4])
    q = net.RotaryEmbedding(q, ones(9, 2), ones(9, 2), [[5, 6, 7]], num_heads=6)
    net.Attention(q, kv, kv, "", past, past, q_num_heads=6, kv_num_heads=2, is_causal=1, outputs=3)
    graph = net.read()
    assert graph.macs == 2 * 6 * 3 * (5 + 3) * 4
    assert [tensor.shape for tensor in graph.outputs] == net.true_shapes(graph)
    assert "causal" in steps(graph)


def test_an_optimised_bert_layer_has_the_work_of_a_plain_one(net):
    ids, mask = (net.input(name, ["b", "s"], TensorProto.INT32) for name in ("ids", "mask"))
    norm = [ones(12), ones(12)]
    tables = [ones(50, 12), ones(16, 12), ""]
    x, lengths = net.EmbedLayerNormalization(ids, "", *tables, *norm, mask, outputs=2, **MICROSOFT)
    y = net.Attention(x, ones(12, 36), ones(36), lengths, num_heads=3, **MICROSOFT)
    x = net.SkipLayerNormalization(net.MatMul(y, ones(12, 12)), x, *norm, ones(12), **MICROSOFT)
    y = net.BiasGelu(net.FusedMatMul(x, ones(48, 12), transB=1, **MICROSOFT), ones(48), **MICROSOFT)
    net.SkipLayerNormalization(net.MatMul(y, ones(48, 12)), x, *norm, ones(12), **MICROSOFT)
    graph = net.read(batch=2, seq_len=7)
    assert graph.macs == 2 * (12 * 7 * 12**2 + 2 * 7**2 * 12)
    assert graph.params == 12 * 12**2 + 9 * 12
    assert (graph.outputs[0].shape, graph.warnings) == ((2, 7, 12), ())


def test_local_functions_are_read_through(net):
    body = [helper.make_node("MatMul", ["a", "w"], ["b"])]
    opsets = [helper.make_opsetid("", net.opset)]
    net.functions = [helper.make_function("mine", "Dense", ["a", "w"], ["b"], body, opsets)]
    net.Dense(net.input("x", [1, 4]), ones(4, 3), domain="mine")
    assert net.read().macs == 12


@pytest.mark.parametrize(("batch", "wanted"), [(1, "Relu"), (2, "Tanh")])
def test_if_with_a_known_condition_takes_its_branch(net, batch, wanted):
    x = net.input("x", ["batch", 4])

    def branch(op_type):
        nodes = [helper.make_node(op_type, [x], ["y"])]
        return helper.make_graph(nodes, op_type, [], [helper.make_empty_tensor_value_info("y")])

    single = net.Equal(net.Gather(net.Shape(x), 0), 1)
    net.If(single, then_branch=branch("Relu"), else_branch=branch("Tanh"))
    assert steps(net.read(batch=batch)) == [wanted.lower()]


def test_an_unknown_node_is_costed_once_however_many_outputs_it_has(net):
    net.TopK(net.input("x", [1, 9]), [3], outputs=2)
    graph = net.read()
    assert [(o.kind, o.function, o.output.shape) for o in graph.operators] == [
        (Kind.OPAQUE, "TopK", (1, 3)),
        (Kind.COPY, "TopK", (1, 3)),
    ]
    assert not graph.warnings


@pytest.mark.parametrize(
    ("declared", "shape"), [(None, (8, 4)), (["batch", 7], (8, 7)), ([1, 7], (8, 7))]
)
def test_an_assumed_shape_follows_the_batch_and_is_announced(net, declared, shape):
    y = net.Mystery(net.input("x", ["batch", 4]), domain="mine")
    net.Relu(net.declare(y, declared))
    graph = net.read(batch=8)
    assert graph.outputs[0].shape == shape
    assert "Mystery" in graph.warnings[0]


def test_suppression_is_bounded_by_its_limit_for_each_class(net):
    net.NonMaxSuppression(net.input("boxes", [1, 50, 4]), net.input("scores", [1, 3, 50]), [10])
    assert net.read().outputs[0].shape == (3 * 10, 3)


def test_a_wrong_assumption_is_named_when_it_fails(net):
    net.MatMul(net.Mystery(net.input("x", [1, 4]), domain="mine"), ones(7, 2))
    with pytest.raises(InputError, match=r"Mystery node .* had to be assumed"):
        net.read()


@pytest.mark.parametrize(
    ("op_type", "rest", "attributes", "macs"),
    [
        ("DynamicQuantizeMatMul", [0.5, "", ones(18)], {}, 5 * 6 * 18),
        ("MatMulIntegerToFloat", [0.5, 0.5, "", "", ones(18)], {}, 5 * 6 * 18),
        ("QAttention", [ones(18), 0.5, 0.5, [5]], {"num_heads": 2}, 5 * 6 * 18 + 2 * 5 * 5 * 6),
    ],
)
def test_onnx_runtimes_quantised_products(net, op_type, rest, attributes, macs):
    inputs = net.input("x", [1, 5, 6]), ones(6, 18, dtype=np.int8), *rest
    getattr(net, op_type)(*inputs, **attributes, **MICROSOFT)
    graph = net.read()
    assert (graph.macs, graph.params, graph.warnings) == (macs, 6 * 18 + 18, ())


def test_multi_head_attention_across_two_sequences(net):
    q, kv = net.input("q", [1, 5, 6]), net.input("kv", [1, 7, 6])
    mask = net.input("mask", [1, 7], TensorProto.INT32)
    net.MultiHeadAttention(q, kv, kv, ones(18), mask, num_heads=2, **MICROSOFT)
    graph = net.read()
    assert (graph.macs, graph.outputs[0].shape) == (2 * 5 * 7 * 6, (1, 5, 6))
