"""Object detectors for COCO as they are exported: batch normalisation is folded into convolutions.

SSD has the layers of the TensorFlow Object Detection API's `ssd_mobilenet_v2_coco`. YOLOv5 is the
architecture of its release 6: a CSP backbone, SPPF, a path-aggregation neck and three heads.
"""

from functools import partial

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import LAYOUT, Graph, Tensor
from cyclebed.models.shapes import Sizes
from cyclebed.models.zoo.cnns import SMALLEST_SIDE, image_input, mobilenet_v2_features, padded_conv
from cyclebed.models.zoo.detection import CORNERS, post_process
from cyclebed.sim.errors import InputError

SSD_IMAGE = (3, 300, 300)
SSD_CLASSES = 91  # COCO's 90 labels and the background
SSD_DETECTIONS = 20

YOLO_IMAGE = (3, 640, 640)
YOLO_CLASSES = 80
_YOLO_ANCHORS = 3
_YOLO_FIELDS = CORNERS + 1 + YOLO_CLASSES  # a box, its objectness and each class's score

_conv = partial(padded_conv, then="silu")


def ssd_mobilenet_v2(sizes: Sizes, *, name: str) -> Graph:
    """SSD, from `input` to the four outputs of TensorFlow Lite's detection post-process."""
    net = GraphBuilder(name)
    maps = list(mobilenet_v2_features(net, image_input(net, sizes, SSD_IMAGE)))
    for index, channels in enumerate((512, 256, 256, 128), start=1):
        with net.scope(f"extra{index}"):
            x = padded_conv(net, maps[-1], channels // 2, 1, then="relu6", name="reduce")
            maps.append(padded_conv(net, x, channels, 3, stride=2, then="relu6", name="conv"))

    offsets, logits = [], []
    for index, (x, anchors) in enumerate(zip(maps, (3, 6, 6, 6, 6, 6), strict=True), start=1):
        with net.scope(f"predictor{index}"):
            offsets.append(_per_anchor(net, x, anchors, CORNERS, "boxes"))
            logits.append(_per_anchor(net, x, anchors, SSD_CLASSES, "classes"))
    boxes = net.concat(offsets, 1, name="offsets")
    scores = net.pointwise("sigmoid", net.concat(logits, 1, name="logits"), name="scores")
    with net.scope("post_process"):
        detections = post_process(net, boxes, scores, SSD_DETECTIONS)
    return net.build(**detections)


def yolov5(sizes: Sizes, *, name: str, width: int, depth: int) -> Graph:
    """YOLOv5, from `input` to `predictions`: a decoded box and its scores for every anchor.

    `width` is the stem's channels, and `depth` the bottlenecks in the shortest block.
    """
    net = GraphBuilder(name)
    image = image_input(net, sizes, YOLO_IMAGE)
    if any(side % SMALLEST_SIDE for side in image.shape[2:]):
        raise InputError(
            f"{name}: shapes gives 'input' as {image.shape}, "
            f"but the height and width must be multiples of {SMALLEST_SIDE}."
        )
    rows = []
    for index, x in enumerate(_neck(net, *_backbone(net, image, width, depth), depth), start=1):
        with net.scope(f"head{index}"):
            rows.append(_decode(net, _per_anchor(net, x, _YOLO_ANCHORS, _YOLO_FIELDS, "conv")))
    return net.build(predictions=net.concat(rows, 1))


def _per_anchor(net: GraphBuilder, x: Tensor, anchors: int, fields: int, name: str) -> Tensor:
    """Predictions of shape (batch, anchors at all positions, `fields`)."""
    x = net.conv(x, anchors * fields, 1, name=name)
    x = net.transpose(x, (0, 2, 3, 1), function=LAYOUT, name=f"{name}.channels_last")
    return net.reshape(x, (x.shape[0], -1, fields), name=f"{name}.rows")


def _backbone(
    net: GraphBuilder, x: Tensor, width: int, depth: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The features at an eighth, a sixteenth and a thirty-second of the resolution."""
    x = net.conv(x, width, 6, stride=2, padding=2, name="stem")
    maps = [net.pointwise("silu", x, name="stem.silu")]
    for stage, blocks in enumerate((1, 2, 3, 1), start=1):
        with net.scope(f"stage{stage}"):
            x = _conv(net, maps[-1], width * 2**stage, 3, stride=2, name="down")
            maps.append(_cross_stage(net, x, x.shape[1], blocks * depth, residual=True))
    with net.scope("sppf"):
        return maps[2], maps[3], _pyramid_pool(net, maps[4])


def _neck(
    net: GraphBuilder, fine: Tensor, middle: Tensor, coarse: Tensor, depth: int
) -> list[Tensor]:
    """The path-aggregation neck: mix the three resolutions, from coarse to fine and back again."""
    x, laterals = coarse, []
    for index, finer in enumerate((middle, fine), start=1):
        with net.scope(f"up{index}"):
            laterals.append(_conv(net, x, finer.shape[1], 1, name="lateral"))
            x = net.concat([net.copy("nearest", laterals[-1:], finer.shape), finer], 1)
            x = _cross_stage(net, x, finer.shape[1], depth, residual=False)
    maps = [x]
    for index, lateral in enumerate(reversed(laterals), start=1):
        with net.scope(f"down{index}"):
            x = net.concat([_conv(net, x, x.shape[1], 3, stride=2, name="down"), lateral], 1)
            x = _cross_stage(net, x, x.shape[1], depth, residual=False)
            maps.append(x)
    return maps


def _cross_stage(
    net: GraphBuilder, x: Tensor, channels: int, bottlenecks: int, *, residual: bool
) -> Tensor:
    """The C3 block: half of the channels go through the bottlenecks, and half around them."""
    half = channels // 2
    main = _conv(net, x, half, 1, name="main")
    for index in range(1, bottlenecks + 1):
        with net.scope(f"bottleneck{index}"):
            y = _conv(net, _conv(net, main, half, 1, name="conv1"), half, 3, name="conv2")
            main = net.pointwise("add", main, y) if residual else y
    both = net.concat([main, _conv(net, x, half, 1, name="bypass")], 1, name="both")
    return _conv(net, both, channels, 1, name="merge")


def _pyramid_pool(net: GraphBuilder, x: Tensor) -> Tensor:
    """SPPF: three pools in a row, which see as far as windows of 5, 9 and 13 would."""
    levels = [_conv(net, x, x.shape[1] // 2, 1, name="reduce")]
    for _ in range(3):
        levels.append(net.pool("max", levels[-1], 5, stride=1, padding=2))
    return _conv(net, net.concat(levels, 1), x.shape[1], 1, name="merge")


def _decode(net: GraphBuilder, logits: Tensor) -> Tensor:
    """Box decoding: a centre is an offset from its cell, and a size a multiple of its anchor's."""
    x, pairs = net.pointwise("sigmoid", logits), (logits.shape[1], 2)
    offsets, roots = (net.slice(x, 2, 2, name=name) for name in ("offsets", "roots"))
    stride, cells = net.constant("stride"), net.constant("cells", pairs)
    centres = net.pointwise("affine", offsets, stride, cells, name="centres")
    squares = net.pointwise("mul", roots, roots, name="squares")
    sizes = net.pointwise("mul", squares, net.constant("anchors", pairs), name="sizes")
    return net.concat([centres, sizes, net.slice(x, 2, _YOLO_FIELDS - CORNERS, name="scores")], 2)
