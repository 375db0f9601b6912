"""ImageNet classifiers as they run in inference: batch normalisation is folded into convolutions.

Each function takes the image and returns the logits. ResNet, VGG and MobileNet v2 have the layers
of torchvision's models; MobileNet v1 has those of its paper (arXiv:1704.04861).
"""

from collections.abc import Callable, Sequence

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Graph, Tensor
from cyclebed.models.input_shapes import image_shape
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError

CLASSES = 1000
IMAGE = (3, 224, 224)
SMALLEST_SIDE = 32  # every network here halves the image five times

Layers = Callable[[GraphBuilder, Tensor], Tensor]


def classifier(layers: Layers, sizes: Sizes, *, name: str) -> Graph:
    """An image classifier made of `layers`, from `input` to `logits`."""
    net = GraphBuilder(name)
    return net.build(logits=layers(net, image_input(net, sizes, IMAGE)))


def image_input(net: GraphBuilder, sizes: Sizes, usual: Sequence[int]) -> Tensor:
    """The image `input`: `usual` (channels, height, width), unless `sizes` gives another shape."""
    shape = image_shape(sizes, net.name, "input", usual)
    if min(shape[2:]) < SMALLEST_SIDE:
        raise InputError(
            f"{net.name}: shapes gives 'input' as {shape}, "
            f"but the height and width must be at least {SMALLEST_SIDE}."
        )
    return net.input("input", shape)


def resnet(net: GraphBuilder, x: Tensor, *, depths: Sequence[int], bottleneck: bool) -> Tensor:
    """ResNet. `depths` counts the residual blocks of each of the four stages."""
    x = padded_conv(net, x, 64, 7, stride=2, then="relu", name="conv1")
    x = net.pool("max", x, 3, stride=2, padding=1, name="maxpool")
    for stage, depth in enumerate(depths):
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            with net.scope(f"layer{stage + 1}.{block}"):
                x = _residual_block(net, x, 64 * 2**stage, stride, bottleneck)
    return _classify(net, x)


def vgg(net: GraphBuilder, x: Tensor, *, depths: Sequence[int]) -> Tensor:
    """VGG. `depths` counts the convolutions of each of the five stages."""
    for stage, (depth, channels) in enumerate(zip(depths, (64, 128, 256, 512, 512), strict=True)):
        with net.scope(f"stage{stage + 1}"):
            for index in range(depth):
                x = padded_conv(net, x, channels, 3, then="relu", name=f"conv{index + 1}")
            x = net.pool("max", x, 2, name="maxpool")
    if x.shape[2:] != (7, 7):  # the dense layers keep their size at any resolution
        x = net.adaptive_pool("mean", x, 7, name="avgpool")
    x = net.reshape(x, (x.shape[0], -1), name="flatten")
    for name in ("fc1", "fc2"):
        x = net.pointwise("relu", net.dense(x, 4096, name=name), name=f"{name}.relu")
    return net.dense(x, CLASSES, name="fc3")


def mobilenet_v1(net: GraphBuilder, x: Tensor) -> Tensor:
    x = padded_conv(net, x, 32, 3, stride=2, then="relu6", name="stem")
    blocks = _repeat((64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2))
    for index, (channels, stride) in enumerate(blocks, start=1):
        with net.scope(f"block{index}"):
            x = _depthwise(net, x, stride)
            x = padded_conv(net, x, channels, 1, then="relu6", name="pointwise")
    return _classify(net, x)


def mobilenet_v2(net: GraphBuilder, x: Tensor) -> Tensor:
    return _classify(net, mobilenet_v2_features(net, x)[-1])


def mobilenet_v2_features(net: GraphBuilder, x: Tensor) -> tuple[Tensor, Tensor]:
    """The last feature maps at a sixteenth and at a thirty-second of the resolution."""
    x = padded_conv(net, x, 32, 3, stride=2, then="relu6", name="stem")
    blocks = _repeat(
        (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    )
    for index, (channels, stride) in enumerate(blocks, start=1):
        with net.scope(f"block{index}"):
            y = x
            if index > 1:
                y = padded_conv(net, x, 6 * x.shape[1], 1, then="relu6", name="expand")
            if stride > 1:
                before_last_stride = y
            y = padded_conv(net, _depthwise(net, y, stride), channels, 1, name="project")
            x = net.pointwise("add", y, x) if y.shape == x.shape else y
    return before_last_stride, padded_conv(net, x, 1280, 1, then="relu6", name="head")


def _residual_block(
    net: GraphBuilder, x: Tensor, width: int, stride: int, bottleneck: bool
) -> Tensor:
    if bottleneck:  # "v1.5": the stride is on the 3x3 convolution, not on the first 1x1
        y = padded_conv(net, x, width, 1, then="relu", name="conv1")
        y = padded_conv(net, y, width, 3, stride=stride, then="relu", name="conv2")
        y = padded_conv(net, y, 4 * width, 1, name="conv3")
    else:
        y = padded_conv(net, x, width, 3, stride=stride, then="relu", name="conv1")
        y = padded_conv(net, y, width, 3, name="conv2")
    if y.shape != x.shape:
        x = padded_conv(net, x, y.shape[1], 1, stride=stride, name="downsample")
    return net.pointwise("relu", net.pointwise("add", y, x))


def _repeat(*stages: tuple[int, int, int]) -> list[tuple[int, int]]:
    """(channels, stride) of each block, from (channels, blocks, first stride) of each stage."""
    return [
        (channels, stride if block == 0 else 1)
        for channels, blocks, stride in stages
        for block in range(blocks)
    ]


def padded_conv(
    net: GraphBuilder,
    x: Tensor,
    channels: int,
    window: int,
    *,
    stride: int = 1,
    groups: int = 1,
    then: str | None = None,
    name: str,
) -> Tensor:
    """A convolution padded to keep the resolution, and `then` its activation."""
    x = net.conv(x, channels, window, stride=stride, padding=window // 2, groups=groups, name=name)
    return net.pointwise(then, x, name=f"{name}.{then}") if then else x


def _depthwise(net: GraphBuilder, x: Tensor, stride: int) -> Tensor:
    width = x.shape[1]
    return padded_conv(
        net, x, width, 3, stride=stride, groups=width, then="relu6", name="depthwise"
    )


def _classify(net: GraphBuilder, x: Tensor) -> Tensor:
    return net.dense(net.reduce("mean", x, (2, 3), name="avgpool"), CLASSES, name="fc")
