"""Rules for the custom operators that are common enough to know."""

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Graph, Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shapes import spell
from cyclebed.models.tflite.node import Node, Rule
from cyclebed.models.tflite.rules.products import filters, spread
from cyclebed.models.zoo.detection import CORNERS, post_process


def detections(b: Builder, node: Node) -> list[Tensor]:
    """Converters leave the outputs' shapes empty, so their length comes from the options."""
    offsets, scores = node[0], node[1]
    is_per_anchor = len(offsets.shape) == len(scores.shape) == 3
    if not is_per_anchor or offsets.shape[:2] != scores.shape[:2] or offsets.shape[2] < CORNERS:
        raise ValueError(f"the boxes {spell(offsets.shape)} do not fit {spell(scores.shape)}")
    count = node.option("max_detections") * node.option("max_classes_per_detection", 1)
    net = GraphBuilder(b.label)
    inputs = net.input("offsets", offsets.shape), net.input("scores", scores.shape)
    results = post_process(net, *inputs, count or node.declared_shape()[1])
    return _inline(b, net.build(*results.values()), offsets, scores)


def transposed_conv_with_bias(b: Builder, node: Node) -> Tensor:
    """MediaPipe's, whose inputs are x, filters (out, height, width, in) and a bias."""
    weights = filters(b, node[1], (3, 0, 1, 2))
    return spread(b, node, node[0], weights, node[2], node.declared_shape())


def _inline(b: Builder, part: Graph, *inputs: Tensor) -> list[Tensor]:
    """The outputs of `part`, once its operators are added to `b` to work on `inputs`."""
    made = dict(zip(part.inputs, inputs, strict=True))
    for constant in part.constants:
        b.label = f"{part.name}/{constant.name}"
        made[constant] = b.constant(constant.shape, constant.dtype)
    for operator in part.operators:
        b.label = f"{part.name}/{operator.name}"
        operands = [made[tensor] for tensor in operator.inputs]
        made[operator.output] = b.repeat(operator, operands, operator.output.shape)
    return [made[tensor] for tensor in part.outputs]


RULES: dict[str, Rule] = {
    "Convolution2DTransposeBias": transposed_conv_with_bias,
    "TFLite_Detection_PostProcess": detections,
}
