"""Each operator's shape and work, as TensorFlow documents them."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from cyclebed.models.graph import Kind
from tests.models.graph_rules import assert_well_formed
from tests.models.tflite_files import RELU6, VALID, File

IMAGE = (1, 8, 6, 4)
X = "the input"
POOL = {"StrideW": 2, "StrideH": 2, "FilterWidth": 3, "FilterHeight": 3}


def scalar(value):
    return np.array(value)


def work(graph):
    """What the operators do, short of the changes of shape and layout."""
    steps = [op.function or op.kind.value for op in graph.operators]
    return " ".join(step for step in steps if step not in ("layout", "reshape"))


def layouts(graph):
    return sum(operator.function == "layout" for operator in graph.operators)


# fmt: off
SINGLE_OPERATORS = [
    ("ADD", [X, X], {"AddOptions": {"FusedActivationFunction": RELU6}}, IMAGE, "add relu6"),
    ("ADD_N", [X, X, X], {}, IMAGE, "add add"),
    ("ARG_MAX", [X, scalar(-1)], {}, (1, 8, 6), "argmax"),
    ("ARG_MIN", [X, scalar(1)], {}, (1, 6, 4), "argmax"),
    ("AVERAGE_POOL_2D", [X], {"Pool2DOptions": POOL}, (1, 4, 3, 4), "mean"),
    ("BROADCAST_TO", [X, [2, 8, 6, 4]], {}, (2, 8, 6, 4), "expand"),
    ("CONCATENATION", [X, X], {"ConcatenationOptions": {"Axis": -1}}, (1, 8, 6, 8), "concat"),
    ("CUMSUM", [X, scalar(2)], {}, IMAGE, "scan"),
    ("DEPTH_TO_SPACE", [X], {"DepthToSpaceOptions": {"BlockSize": 2}}, (1, 16, 12, 1),
     "depth_to_space"),
    ("DIV", [X, X], {}, IMAGE, "div"),
    ("DIV", [X, [1, 2, 3, 4]], {}, IMAGE, "mul"),
    ("EXPAND_DIMS", [X, scalar(-1)], {}, (*IMAGE, 1), ""),
    ("GATHER", [X, [0, 2]], {"GatherOptions": {"Axis": 2}}, (1, 8, 2, 4), "gather"),
    ("GATHER", [X, [[0, 2, 1]]], {"GatherOptions": {"Axis": 1, "BatchDims": 1}}, (1, 3, 6, 4),
     "gather"),
    ("GATHER_ND", [X, [[0, 1, 2], [0, 3, 4]]], {}, (2, 4), "gather"),
    ("HARD_SWISH", [X], {}, IMAGE, "hard_swish"),
    ("L2_NORMALIZATION", [X], {}, IMAGE, "rms"),
    ("L2_POOL_2D", [X], {"Pool2DOptions": POOL}, (1, 4, 3, 4), "mul mean sqrt"),
    ("LOCAL_RESPONSE_NORMALIZATION", [X], {}, IMAGE, "mul mean pow mul"),
    ("LOG_SOFTMAX", [X], {}, IMAGE, "softmax log"),
    ("MAX_POOL_2D", [X], {"Pool2DOptions": {**POOL, "Padding": VALID}}, (1, 3, 2, 4), "max"),
    ("MEAN", [X, [1, 2]], {}, (1, 4), "mean"),
    ("MEAN", [X, [1, 2]], {"ReducerOptions": {"KeepDims": True}}, (1, 1, 1, 4), "mean"),
    ("ONE_HOT", [X, scalar(5)], {"OneHotOptions": {"Axis": -1}}, (*IMAGE, 5), "compare"),
    ("PACK", [X, X], {"PackOptions": {"Axis": 1}}, (1, 2, 8, 6, 4), "concat"),
    ("PAD", [X, [[0, 0], [0, 1], [2, 1], [0, 0]]], {}, (1, 9, 9, 4), "pad"),
    ("QUANTIZE", [X], {"dtype": "int8"}, IMAGE, "cast"),
    ("RESHAPE", [X, [1, -1]], {}, (1, 192), ""),
    ("RESHAPE", [X], {"ReshapeOptions": {"NewShape": [-1, 4]}}, (48, 4), ""),
    ("RESIZE_BILINEAR", [X, [16, 9]], {}, (1, 16, 9, 4), "bilinear"),
    ("RESIZE_NEAREST_NEIGHBOR", [X, [16, 9]], {}, (1, 16, 9, 4), "nearest"),
    ("SLICE", [X, [0, 3, 0, 1], [1, -1, 2, 2]], {}, (1, 5, 2, 2), "slice"),
    ("SPACE_TO_BATCH_ND", [X, [2, 2], [[2, 2], [0, 0]]], {}, (4, 6, 3, 4), "space_to_batch"),
    ("SPACE_TO_DEPTH", [X], {"SpaceToDepthOptions": {"BlockSize": 2}}, (1, 4, 3, 16),
     "space_to_depth"),
    ("SQUARED_DIFFERENCE", [X, X], {}, IMAGE, "sub mul"),
    ("SQUEEZE", [X], {}, (8, 6, 4), ""),
    # x[:, 1::2, -1] and x[..., None, :3]
    ("STRIDED_SLICE", [X, [0, 1, -1], [0, 0, 0], [1, 2, 1]],
     {"StridedSliceOptions": {"BeginMask": 1, "EndMask": 3, "ShrinkAxisMask": 4}}, (1, 4, 4),
     "slice"),
    ("STRIDED_SLICE", [X, [0, 0, 0], [0, 0, 3], [1, 1, 1]],
     {"StridedSliceOptions": {"EllipsisMask": 1, "NewAxisMask": 2}}, (1, 8, 6, 1, 3), "slice"),
    ("TILE", [X, [1, 2, 1, 3]], {}, (1, 16, 6, 12), "tile"),
    ("TRANSPOSE", [X, [0, 3, 1, 2]], {}, (1, 4, 8, 6), "transpose"),
]
# fmt: on


@pytest.mark.parametrize(("kind", "inputs", "options", "shape", "steps"), SINGLE_OPERATORS)
@pytest.mark.parametrize("after_conv", [False, True])
def test_an_operator_gives_its_shape_in_either_layout(
    kind, inputs, options, shape, steps, after_conv
):
    net = File()
    x = net.conv(net.input(IMAGE), 4, 1, 1, 4) if after_conv else net.input(IMAGE)
    graph = net.graph(net.op(kind, *(x if i is X else i for i in inputs), **options))
    assert graph.outputs[0].shape == shape
    assert work(graph) == f"{'conv' * after_conv} {steps}".strip()
    assert not graph.warnings
    assert_well_formed(graph)


@pytest.mark.parametrize(
    ("filters", "fields", "shape", "groups"),
    [
        ((10, 3, 3, 4), {"stride": 2}, (1, 4, 3, 10), 1),
        ((10, 3, 1, 4), {"Padding": VALID}, (1, 6, 6, 10), 1),
        ((10, 3, 3, 4), {"Padding": VALID, "DilationHFactor": 3}, (1, 2, 4, 10), 1),
        ((10, 3, 3, 2), {}, (1, 8, 6, 10), 2),
    ],
)
def test_a_convolution_does_a_filter_of_work_for_each_output(filters, fields, shape, groups):
    net = File()
    graph = net.graph(net.conv(net.input(IMAGE), *filters, **fields))
    (conv,) = (operator for operator in graph.operators if operator.kind is Kind.CONV)
    assert (graph.outputs[0].shape, conv.groups, conv.window) == (shape, groups, filters[1:3])
    assert conv.output.shape == (1, 10, *shape[1:3])
    assert graph.macs == np.prod(shape) * np.prod(filters[1:])
    assert graph.params == np.prod(filters) + 10


def test_a_depthwise_convolution_with_a_multiplier():
    net = File()
    options = {"StrideW": 1, "StrideH": 1}
    x, weights = net.input(IMAGE), net.weights(1, 3, 3, 8)
    graph = net.graph(net.op("DEPTHWISE_CONV_2D", x, weights, None, DepthwiseConv2DOptions=options))
    conv = graph.operators[1]
    assert (conv.groups, conv.inputs[1].shape, graph.macs) == (4, (8, 1, 3, 3), 8 * 6 * 8 * 9)


def test_a_transposed_convolution_takes_its_size_from_shape_arithmetic():
    net = File()
    x = net.input((1, -1, -1, 4))
    sides = net.op("SLICE", net.op("SHAPE", x, dtype="int32"), [1], [2], dtype="int32")
    doubled = net.op("MUL", sides, scalar(2), dtype="int32")
    shape = net.op("CONCATENATION", [1], doubled, [5], dtype="int32")
    y = net.op("TRANSPOSE_CONV", shape, net.weights(5, 2, 2, 4), x, shape=(1, -1, -1, 5))
    graph = net.graph(y, shapes={"x": (1, 10, 7, 4)})
    assert (graph.outputs[0].shape, work(graph)) == ((1, 20, 14, 5), "transposed")
    assert graph.macs == 10 * 7 * 4 * 5 * 2 * 2


@pytest.mark.parametrize(("keep", "shape"), [(False, (48, 10)), (True, (1, 8, 6, 10))])
def test_a_dense_layer_works_on_rows(keep, shape):
    net = File()
    inputs = net.input(IMAGE), net.weights(10, 4), net.weights(10)
    graph = net.graph(
        net.op("FULLY_CONNECTED", *inputs, FullyConnectedOptions={"KeepNumDims": keep})
    )
    assert (graph.outputs[0].shape, graph.macs, graph.params) == (shape, 48 * 4 * 10, 50)


def test_attention_scores_have_macs_and_no_parameters():
    net = File()
    x = net.op("EMBEDDING_LOOKUP", net.input((1, 12), "int32"), net.weights(100, 16))
    graph = net.graph(net.op("BATCH_MATMUL", x, x, BatchMatMulOptions={"AdjY": True}))
    assert (graph.outputs[0].shape, graph.macs, graph.params) == ((1, 12, 12), 12 * 12 * 16, 0)


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "shapes"),
    [
        ("SPLIT", [scalar(3), X], {}, [(1, 8, 6, 2)] * 2),
        ("SPLIT_V", [X, [-1, 3], scalar(1)], {}, [(1, 5, 6, 4), (1, 3, 6, 4)]),
        ("UNPACK", [X], {"UnpackOptions": {"Axis": -1}}, [(1, 8, 6)] * 4),
    ],
)
def test_operators_with_several_outputs(kind, inputs, options, shapes):
    net = File()
    x = net.input(IMAGE)
    parts = net.op(kind, *(x if i is X else i for i in inputs), outputs=len(shapes), **options)
    assert [tensor.shape for tensor in net.graph(*parts).outputs] == shapes


def test_quantised_tensors_keep_their_types():
    net = File()
    x = net.input(IMAGE, "uint8")
    graph = net.graph(net.conv(x, 5, 1, 1, 4, dtype="uint8", FusedActivationFunction=RELU6))
    assert [tensor.dtype for tensor in graph.operators[1].inputs] == ["uint8", "uint8", "int32"]
    assert {operator.output.dtype for operator in graph.operators} == {"uint8"}
    assert work(graph) == "conv relu6"


def test_half_and_sparse_weights_are_constants_in_their_stored_type():
    net = File()
    packed = net.tensor((10, 4), "float16", data=b"\1\2", sparse=True)
    weights = net.op("DEQUANTIZE", net.op("DENSIFY", packed, dtype="float16"))
    graph = net.graph(net.op("FULLY_CONNECTED", net.input((1, 4)), weights))
    assert (work(graph), graph.params, graph.constants[0].dtype) == ("matmul", 40, "fp16")
    assert graph.warnings == ("Sparse weights are counted and timed as dense ones.",)


def test_a_network_is_transposed_only_on_its_way_in_and_out():
    net = File()
    x = net.conv(net.input(IMAGE), 4, 3, 3, 4)
    mean = net.op("MEAN", x, [1, 2])
    gate = net.op("RESHAPE", net.op("FULLY_CONNECTED", mean, net.weights(4, 4)), [1, 1, 1, 4])
    y = net.op("ADD", net.op("MUL", x, gate), net.weights(4))
    y = net.op("CONCATENATION", x, y, ConcatenationOptions={"Axis": 3})
    y = net.op("RESIZE_NEAREST_NEIGHBOR", net.op("SOFTMAX", y), [16, 12])
    graph = net.graph(net.conv(y, 3, 1, 1, 8))
    by_function = {operator.function: operator for operator in graph.operators}
    assert layouts(graph) == 2
    assert (by_function["mean"].axes, by_function["softmax"].axes) == ((2, 3), (1,))
    assert [t.shape for t in by_function["add"].inputs] == [(1, 4, 8, 6), (1, 4, 1, 1)]
    assert_well_formed(graph)


def test_the_detection_post_process_is_costed_and_has_four_outputs():
    net = File()
    boxes, scores = net.input((1, 50, 4), "uint8", "b"), net.input((1, 50, 7), "uint8", "s")
    options = flexbuffers.Dumps({"max_detections": 10, "max_classes_per_detection": 2})
    inputs = boxes, scores, net.weights(50, 4)
    outputs = net.op("TFLite_Detection_PostProcess", *inputs, outputs=4, custom=options)
    graph = net.graph(*outputs)
    assert [t.shape for t in graph.outputs] == [(1, 20, 4), (1, 20), (1, 20), (1,)]
    assert [t.name for t in graph.outputs] == [f"t{number}" for number in outputs]
    assert [(op.function, op.output.dtype) for op in graph.operators[:2]] == [("cast", "fp32")] * 2
    (nms,) = (operator for operator in graph.operators if operator.function == "nms")
    assert (nms.kind, nms.inputs[0].shape, graph.warnings) == (Kind.REDUCE, (1, 50, 7), ())
    assert [t.shape[0] for t in net.graph(*outputs, batch=3).outputs] == [3] * 4
    assert_well_formed(graph)


@pytest.mark.parametrize("kind", ["SVDF", "MyOwnLayer"])
def test_what_cannot_be_costed_is_opaque_and_named(kind):
    net = File()
    graph = net.graph(net.op(kind, net.input(IMAGE), shape=(1, 5)))
    assert [(op.kind, op.function) for op in graph.operators] == [(Kind.OPAQUE, kind)]
    assert f"cannot be costed: {kind} (1)" in graph.warnings[0]


def test_a_custom_operator_without_a_shape_is_said_to_be_guessed():
    net = File()
    graph = net.graph(net.op("MyOwnLayer", net.input(IMAGE)))
    assert "assumed to be 1x8x6x4" in graph.warnings[1]


def test_work_on_state_is_counted_though_no_input_feeds_it_and_no_output_needs_it():
    net = File()
    handle = net.op("VAR_HANDLE", dtype="resource")
    state = net.op("READ_VARIABLE", handle, shape=(1, 4))
    net.op(
        "ASSIGN_VARIABLE", handle, net.op("FULLY_CONNECTED", state, net.weights(4, 4)), outputs=0
    )
    graph = net.graph(net.op("ADD", net.input((1, 4)), state))
    assert (graph.macs, len(graph.outputs)) == (16, 1)
    assert "READ_VARIABLE (1), ASSIGN_VARIABLE (1)" in graph.warnings[0]
