"""Whole files: real ones, their sizes, and damaged ones."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cyclebed.models import loader, serial
from cyclebed.models.graph import Kind, Tensor
from cyclebed.models.shapes import Sizes
from cyclebed.models.tflite import is_tflite, parse_tflite, read_tflite
from cyclebed.sim.errors import InputError
from tests.models.graph_rules import assert_well_formed
from tests.models.tflite_files import RELU6, File

# MACs and parameters from a separate script, and the transposes that the architecture needs.
RECORDED = {
    "mobilenet_v2_1.0_224_quant": (300_775_552, 3_489_097, 1),
    "movenet_single_pose_lightning_ptq": (270_549_504, 2_318_190, 6),
    "deeplabv3_mnv2_dm05_pascal_quant": (867_496_704, 688_357, 1),
    "deeplabv3_mnv2_dm05_pascal_quant_edgetpu": (148_591_872, 136_725, 1),
}
CLASSIFIER_MACS = 4 * 4 * 6 * 27 + 96 * 10


def classifier(shape=(1, 8, 8, 3), **form):
    net = File()
    x = net.conv(net.input(shape), 6, 3, 3, 3, stride=2, FusedActivationFunction=RELU6)
    x = net.op("RESHAPE", net.op("PAD", x, [[0, 0]] * 4), [-1, 96])
    return net.bytes(net.op("SOFTMAX", net.op("FULLY_CONNECTED", x, net.weights(10, 96))), **form)


def text_model(length):
    net = File()
    x = net.op("GATHER", net.weights(50, 8), net.input((-1, length), "int32"))
    return net.bytes(net.op("FULLY_CONNECTED", x, net.weights(2, 8)))


def parse(data, **sizes):
    return parse_tflite(data, "net", Sizes(**sizes))


@pytest.mark.parametrize("name", RECORDED)
def test_real_files_have_their_recorded_size(shared_data, name):
    graph = loader.load(shared_data / "models" / f"{name}.tflite", Sizes())
    layouts = sum(operator.function == "layout" for operator in graph.operators)
    assert (graph.macs, graph.params, layouts) == RECORDED[name]
    assert (graph.name, bool(graph.warnings)) == (name, name.endswith("edgetpu"))
    assert serial.from_data(serial.to_data(graph)) == graph
    assert_well_formed(graph)


def test_inputs_and_outputs_are_the_files_own(shared_data):
    graph = read_tflite(shared_data / "models/deeplabv3_mnv2_dm05_pascal_quant.tflite", Sizes())
    assert graph.inputs == (Tensor("MobilenetV2/MobilenetV2/input", (1, 513, 513, 3), "uint8"),)
    assert graph.outputs == (Tensor("ArgMax", (1, 513, 513), "int64"),)


def test_a_file_compiled_for_the_edge_tpu_says_what_to_give_instead():
    net = File()
    graph = net.graph(net.op("edgetpu-custom-op", net.input((1, 8, 8, 3)), shape=(1, 10)))
    assert [(op.kind, op.function) for op in graph.operators] == [
        (Kind.OPAQUE, "edgetpu-custom-op")
    ]
    (warning,) = graph.warnings
    assert "is incomplete. Give the uncompiled" in warning


@pytest.mark.parametrize(
    "form", [{"opcode_fields": ["old"]}, {"opcode_fields": ["new"]}, {"outside": True}]
)
def test_every_form_of_a_file_gives_the_same_graph(form):
    assert parse(classifier(**form)) == parse(classifier())


@pytest.mark.parametrize("file", ["net.tflite", "NET.TFLITE", "net.lite", "net.bin", "net"])
def test_a_file_is_known_by_its_suffix_or_its_content(tmp_path, file):
    (tmp_path / file).write_bytes(classifier())
    assert loader.load(str(tmp_path / file), Sizes()).macs == CLASSIFIER_MACS


def test_the_slow_packages_are_imported_only_when_needed():
    check = "import sys, cyclebed.models.loader; assert not {'tflite', 'onnx'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize("first", [1, -1])
@pytest.mark.parametrize("sizes", [{"batch": 3}, {"shapes": {"x": (3, 8, 8, 3)}}])
def test_work_grows_with_the_batch(first, sizes):
    graph = parse(classifier((first, 8, 8, 3)), **sizes)
    assert (graph.inputs[0].shape, graph.outputs[0].shape) == ((3, 8, 8, 3), (3, 10))
    assert (graph.macs, graph.params) == (3 * CLASSIFIER_MACS, parse(classifier()).params)
    assert_well_formed(graph)


def test_a_fixed_batch_is_kept_and_said():
    graph = parse(classifier((2, 8, 8, 3)))
    assert graph.macs == 2 * CLASSIFIER_MACS
    assert "fixed at batch 2" in graph.warnings[0]


def test_an_open_length_is_seq_len_or_else_128_with_a_warning():
    assert parse(text_model(-1), seq_len=20, batch=2).macs == 2 * 20 * 16
    assert parse(text_model(20), seq_len=20).macs == 20 * 16
    assumed = parse(text_model(-1))
    assert assumed.macs == 128 * 16
    assert "taken to be 128" in assumed.warnings[0]


@pytest.mark.parametrize(
    ("data", "sizes", "message"),
    [
        (classifier(), {"batch": 0}, "batch must be"),
        (classifier(), {"seq_len": 8}, "seq_len = 8 cannot be applied"),
        (classifier(), {"shapes": {"y": (1, 8, 8, 3)}}, "'y', which is not an input"),
        (classifier(), {"shapes": {"x": (1, 16, 16, 3)}}, "fixes it at 1x8x8x3"),
        (classifier(), {"shapes": {"x": 8}}, "fixes it at 1x8x8x3"),
        (classifier(), {"batch": 2, "shapes": {"x": (3, 8, 8, 3)}}, r"batches \[2, 3\]"),
        (classifier((2, 8, 8, 3)), {"batch": 3}, "Use a multiple of 2"),
        (classifier((1, -1, -1, 3)), {}, r"1x\?x\?x3, with a size left open"),
        (classifier((1, -1, -1, 3)), {"shapes": {"x": (1, 6, 6, 3)}}, "RESHAPE.* cannot be read"),
        (text_model(20), {"seq_len": 30}, r"'x' is \?x20"),
        (text_model(-1), {"seq_len": 30, "shapes": {"x": (1, 20)}}, "Set only one"),
    ],
    ids=lambda value: "file" if isinstance(value, bytes) else None,
)
def test_sizes_that_cannot_be_honoured_are_refused(data, sizes, message):
    with pytest.raises(InputError, match=f"^net: .*{message}"):
        parse(data, **sizes)


def test_a_shape_that_the_operator_does_not_give_is_said():
    net = File()
    graph = net.graph(net.conv(net.input((1, 8, 8, 3)), 6, 1, 1, 3, shape=(1, 4, 4, 6)))
    assert "as 1x4x4x6, but its operator gives 1x8x8x6" in graph.warnings[0]


def test_weights_without_data_are_counted_and_said():
    net = File()
    graph = net.graph(net.op("FULLY_CONNECTED", net.input((1, 4)), net.tensor((10, 4))))
    assert graph.params == 40
    assert "stripped" in graph.warnings[0]


@pytest.mark.parametrize("data", [b"", b"TFL3", b"PK\3\4 an archive", b"<!DOCTYPE html>"])
def test_foreign_bytes_are_refused(data):
    assert not is_tflite(data)
    with pytest.raises(InputError, match="not a TensorFlow Lite model"):
        parse(data)


@pytest.mark.parametrize("outside", [False, True])
def test_a_truncated_file_is_refused(outside):
    data = classifier(outside=outside)
    for length in range(8, len(data) - 8, 37):
        with pytest.raises(InputError, match="cut short or damaged"):
            parse(data[:length])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 255)), min_size=1, max_size=4))
def test_damaged_bytes_give_a_sound_graph_or_an_input_error(changes):
    data = bytearray(classifier(outside=True))  # so that every change hits the structure
    for position, byte in changes:
        data[position] = byte
    try:
        graph = parse(bytes(data))
    except InputError:
        return
    assert serial.from_data(serial.to_data(graph)) == graph
    assert graph.operators
