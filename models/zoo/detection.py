"""SSD post-processing: box decoding and non-maximum suppression."""

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Tensor

CORNERS = 4


def post_process(
    net: GraphBuilder, offsets: Tensor, scores: Tensor, detections: int
) -> dict[str, Tensor]:
    """The work of TensorFlow Lite's `TFLite_Detection_PostProcess`, which is all in fp32.

    `offsets` is (batch, anchors, 4 or more) and `scores` is (batch, anchors, classes).
    The results are in the order of that operator's outputs.
    """
    offsets = net.pointwise("cast", offsets, dtype="fp32", name="float_offsets")
    scores = net.pointwise("cast", scores, dtype="fp32", name="float_scores")
    boxes = net.reshape(_decode(net, offsets), (-1, CORNERS))
    survivors = net.reduce("nms", scores, 2)
    best = net.copy("top", [survivors], (scores.shape[0], detections))
    chosen = net.pointwise("cast", best, dtype="int32", name="chosen")
    return {
        "detection_boxes": net.gather(boxes, chosen, name="boxes"),
        "detection_classes": net.pointwise("cast", chosen, dtype="fp32", name="classes"),
        "detection_scores": best,
        "num_detections": net.reduce("sum", best, 1, name="count"),
    }


def _decode(net: GraphBuilder, offsets: Tensor) -> Tensor:
    """Box corners, from each box's centre and log size relative to its anchor."""
    pairs = (offsets.shape[1], 2)
    anchor_centres = net.constant("anchor_centres", pairs)
    anchor_sizes = net.constant("anchor_sizes", pairs)
    centres = net.pointwise("affine", net.slice(offsets, 2, 2), anchor_sizes, anchor_centres)
    halves = net.pointwise("mul", net.pointwise("exp", net.slice(offsets, 2, 2)), anchor_sizes)
    return net.concat([net.pointwise(side, centres, halves) for side in ("sub", "add")], 2)
