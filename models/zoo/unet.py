"""U-Net (arXiv:1505.04597) as milesial/Pytorch-UNet has it: padded, with learned upsampling.

Batch normalisation is folded into the convolutions.
"""

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Graph, Tensor
from cyclebed.models.shapes import Sizes
from cyclebed.models.zoo.cnns import IMAGE, image_input, padded_conv

WIDTHS = (64, 128, 256, 512, 1024)
CLASSES = 2


def unet(sizes: Sizes, *, name: str) -> Graph:
    """U-Net, from `input` to `logits`: a score for each class at every pixel."""
    net = GraphBuilder(name)
    x, skips = image_input(net, sizes, IMAGE), []
    for level, width in enumerate(WIDTHS):
        with net.scope(f"down{level}"):
            x = _two_convs(net, net.pool("max", x, 2, name="maxpool") if level else x, width)
            skips.append(x)
    for level, skip in enumerate(reversed(skips[:-1]), start=1):
        with net.scope(f"up{level}"):
            x = net.transposed_conv(x, skip.shape[1], 2, stride=2, name="upsample")
            if x.shape != skip.shape:  # the pool dropped an odd row or column
                x = net.copy("pad", [x], skip.shape)
            x = _two_convs(net, net.concat([skip, x], 1), skip.shape[1])
    return net.build(logits=net.conv(x, CLASSES, 1, name="classify"))


def _two_convs(net: GraphBuilder, x: Tensor, width: int) -> Tensor:
    for name in ("conv1", "conv2"):
        x = padded_conv(net, x, width, 3, then="relu", name=name)
    return x
