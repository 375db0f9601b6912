import pytest

from cyclebed.models import zoo
from cyclebed.models.graph import Tensor
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError

# Parameters with batch normalisation folded in, and GFLOPs, as Ultralytics publishes them.
YOLO = {"yolov5n": (1_867_405, 4.5), "yolov5s": (7_225_885, 16.4), "yolov5m": (21_172_173, 48.9)}


@pytest.mark.parametrize("name", YOLO)
def test_yolo_has_its_published_size(name):
    graph = zoo.build(name, Sizes())
    assert (graph.params, round(2 * graph.macs / 1e9, 1)) == YOLO[name]
    assert graph.inputs == (Tensor("input", (1, 3, 640, 640)),)
    assert graph.outputs == (Tensor("predictions", (1, 25200, 85)),)


def test_yolo_at_half_the_height_does_half_the_work():
    half = zoo.build("yolov5n", Sizes(shapes={"input": (1, 3, 320, 640)}))
    assert 2 * half.macs == zoo.build("yolov5n", Sizes()).macs
    assert half.outputs[0].shape == (1, 12600, 85)


def test_yolo_refuses_sides_that_its_neck_cannot_join():
    with pytest.raises(InputError, match="multiples of 32"):
        zoo.build("yolov5n", Sizes(shapes={"input": (1, 3, 360, 640)}))


def test_ssd_has_its_recorded_size_and_suppresses_1917_boxes():
    graph = zoo.build("ssd_mobilenet_v2", Sizes())
    assert (graph.macs, graph.params) == (772_779_056, 6_047_647)
    assert [op.inputs[0].shape for op in graph.operators if op.function == "nms"] == [(1, 1917, 91)]
    assert [tensor.shape for tensor in graph.outputs] == [(1, 20, 4), (1, 20), (1, 20), (1,)]


@pytest.mark.parametrize("side", [32, 512])
def test_ssd_keeps_its_weights_at_any_resolution(side):
    graph = zoo.build("ssd_mobilenet_v2", Sizes(shapes={"input": (2, 3, side, side)}))
    assert (graph.params, graph.outputs[0].shape) == (6_047_647, (2, 20, 4))
