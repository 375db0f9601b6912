import pytest

from cyclebed.models import zoo
from cyclebed.models.graph import Kind, Tensor
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError
from tests.models.graph_rules import assert_well_formed

# Parameters and billions of MACs as published by torchvision, and for MobileNet v1 by Keras and
# its paper.
PUBLISHED = {
    "resnet18": (11_689_512, 1.81),
    "resnet34": (21_797_672, 3.66),
    "resnet50": (25_557_032, 4.09),
    "resnet101": (44_549_160, 7.80),
    "resnet152": (60_192_808, 11.51),
    "vgg11": (132_863_336, 7.61),
    "vgg13": (133_047_848, 11.31),
    "vgg16": (138_357_544, 15.47),
    "vgg19": (143_667_240, 19.63),
    "mobilenet_v1": (4_231_976, 0.57),
    "mobilenet_v2": (3_504_872, 0.30),
}

# Parameters and MACs of the classes of transformers 5, counted as in transformers_reference.json.
RECORDED = {
    "bert-base-uncased": (85_608_192, 11_174_215_680),
    "bert-large-uncased": (303_260_672, 39_461_060_608),
    "distilbert-base-uncased": (42_508_800, 5_586_812_928),
    "gpt2": (85_017_600, 11_173_625_856),
    "vit-base-patch16-224": (86_377_192, 17_563_828_224),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_cnns_have_their_published_size(name):
    graph = zoo.build(name, Sizes())
    # Batch normalisation has two parameters for each channel, and folding leaves one: the bias.
    channels = sum(op.output.shape[1] for op in graph.operators if op.kind is Kind.CONV)
    folded_away = 0 if name.startswith("vgg") else channels
    assert (graph.params + folded_away, round(graph.macs / 1e9, 2)) == PUBLISHED[name]
    assert graph.inputs == (Tensor("input", (1, 3, 224, 224)),)
    assert graph.outputs == (Tensor("logits", (1, 1000)),)


def test_mobilenet_v2_is_googles_tflite_file_less_its_background_class():
    graph = zoo.build("mobilenet_v2", Sizes())
    assert (graph.params, graph.macs) == (3_489_097 - 1281, 300_775_552 - 1280)
    assert sum(operator.function == "add" for operator in graph.operators) == 10


@pytest.mark.parametrize("name", RECORDED)
def test_transformers_have_their_recorded_size(name):
    graph = zoo.build(name, Sizes())
    assert (graph.params, graph.macs) == RECORDED[name]


@pytest.mark.parametrize("name", zoo.BUILT_IN)
def test_work_grows_with_the_batch_and_weights_do_not(name):
    one, three = zoo.build(name, Sizes()), zoo.build(name, Sizes(batch=3))
    assert (three.macs, three.constants) == (3 * one.macs, one.constants)
    assert (three.name, three.warnings) == (name, ())
    assert_well_formed(three)


def test_another_resolution_scales_the_convolutions():
    usual = zoo.build("resnet50", Sizes())
    wide = zoo.build("resnet50", Sizes(shapes={"input": [2, 3, 224, 448]}))
    fc = 2048 * 1000
    assert wide.macs == 2 * (2 * (usual.macs - fc) + fc)


@pytest.mark.parametrize("side", [32, 100, 448])
def test_vgg_keeps_its_dense_layers_at_any_resolution(side):
    graph = zoo.build("vgg16", Sizes(shapes={"input": (1, 3, side, side)}))
    assert graph.params == PUBLISHED["vgg16"][0]


def test_a_text_model_takes_its_length_from_either_setting():
    by_shape = zoo.build("gpt2", Sizes(shapes={"input_ids": (2, 64)}))
    assert by_shape == zoo.build("gpt2", Sizes(batch=2, seq_len=64))
    assert by_shape.inputs == tuple(
        Tensor(name, (2, 64), "int64") for name in ("input_ids", "attention_mask")
    )


@pytest.mark.parametrize(
    ("name", "sizes", "message"),
    [
        ("resnet5O", Sizes(), "Did you mean 'resnet50'"),
        ("resnet50", Sizes(seq_len=128), "seq_len = 128 does not apply"),
        ("vit-base-patch16-224", Sizes(seq_len=128), "seq_len = 128 does not apply"),
        ("resnet50", Sizes(batch=0), "batch must be"),
        ("resnet50", Sizes(shapes={"inputs": (1, 3, 64, 64)}), "Did you mean 'input'"),
        ("resnet50", Sizes(batch=4, shapes={"input": (2, 3, 64, 64)}), "batch = 4"),
        ("resnet50", Sizes(shapes={"input": (1, 224, 224, 3)}), "takes 3 channels"),
        ("resnet50", Sizes(shapes={"input": 224}), "batch, channels, height, width"),
        ("resnet50", Sizes(shapes={"input": (1, 3, -1, 64)}), "height of 'input'"),
        ("vgg16", Sizes(shapes={"input": (1, 3, 31, 64)}), "at least 32"),
        ("gpt2", Sizes(seq_len=0), "seq_len must be"),
        ("gpt2", Sizes(seq_len=1025), "at most 1024 tokens"),
        ("gpt2", Sizes(seq_len=8, shapes={"input_ids": (1, 9)}), "seq_len = 8"),
        ("gpt2", Sizes(shapes={"input_ids": (1, 9), "attention_mask": (1, 8)}), "same shape"),
    ],
)
def test_bad_requests_are_refused(name, sizes, message):
    with pytest.raises(InputError, match=message):
        zoo.build(name, sizes)


def test_find_forgives_case_and_punctuation_only():
    assert zoo.find("ResNet-50") == "resnet50"
    assert zoo.find("mobilenetv2") == "mobilenet_v2"
    assert zoo.find("BERT_base_uncased") == "bert-base-uncased"
    assert zoo.find("resnet50.onnx") is None


def test_the_unet_has_the_parameters_of_milesials():
    graph = zoo.build("unet", Sizes(shapes={"input": (1, 3, 100, 100)}))
    normalised = sum(op.output.shape[1] for op in graph.operators if op.window == (3, 3))
    assert graph.params + normalised == 31_037_698
    assert graph.outputs == (Tensor("logits", (1, 2, 100, 100)),)
