"""A stand-in for a network of which only the MACs and the parameters are known.

It is a plain CNN: stages of 3x3 convolutions, each at half the resolution of the one before, then a
pool and dense layers. A dense weight does one MAC, so the MACs in excess of the parameters are all
the convolutions' and settle their widths. The parameters that are left over go to the dense tail.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import log10, sqrt

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import Graph, Tensor
from cyclebed.models.input_shapes import checked_count
from cyclebed.models.shapes import Shape, ceil_div, spell
from cyclebed.models.zoo.cnns import CLASSES, padded_conv
from cyclebed.sim.errors import InputError

TOLERANCE = 0.01
"""How far either total may be from the count that was given."""

_WINDOW = 3
_MOST_STAGES = 5
_GROWTHS = (2.0, 1.7, 1.4, 1.2, 1.0)  # of the width from stage to stage, the most usual first
_SHRUNK_SIDES = (256, 128, 64, 32, 16, 12, 8, 6, 4, 3)  # of the image, when MACs are very few
_USUAL_MULTIPLE = 8  # of real networks' widths
_LARGEST_COUNT = 10**15


@dataclass(frozen=True, slots=True)
class _Layer:
    stride: int
    pixels: int
    relative_width: float


@dataclass(frozen=True, slots=True)
class _Plan:
    """The convolutions, short of their widths. A pool first shrinks the image by `shrink`."""

    shrink: int
    layers: Sequence[_Layer]


def coarse(
    macs: int,
    params: int,
    image: tuple[int, int, int] = (224, 224, 3),
    *,
    name: str = "coarse model",
) -> Graph:
    """A typical CNN with these totals, for an `image` of (height, width, channels).

    Like the built-in networks, it takes a channels-first `input` and gives `logits`.
    """
    macs, params = checked_count(macs, "macs", name), checked_count(params, "params", name)
    if not isinstance(image, Sequence) or len(image) != 3:
        raise InputError(f"{name}: the image must be (height, width, channels), not {image!r}.")
    height, width, channels = (checked_count(n, "each size of the image", name) for n in image)
    _check_possible(macs, params, height, width, name)

    depth = _depth(macs)  # more layers are narrower, and so can be fitted more finely
    for plan in chain(*(_plans(height, width, depth + more) for more in (0, 1, 3))):
        excess = macs - params
        for _ in range(2):  # a second try makes up for the tail's biases, which do no MACs
            widths = _widths(plan.layers, channels, excess=excess)
            graph = _build(name, (1, channels, height, width), plan, widths, params)
            if max(abs(graph.macs / macs - 1), abs(graph.params / params - 1)) <= TOLERANCE:
                return graph
            excess += macs - graph.macs
    raise InputError(
        f"{name}: no plain CNN on a {spell(image)} image has {macs:,} MACs and {params:,} "
        "parameters. Check both counts and the image's size, or give the model's file."
    )


def _check_possible(macs: int, params: int, height: int, width: int, name: str) -> None:
    if max(macs, params, height * width) > _LARGEST_COUNT:
        raise InputError(f"{name}: no count may be more than {_LARGEST_COUNT:.0e}.")
    if macs < params * (1 - TOLERANCE):
        raise InputError(
            f"{name}: macs = {macs:,} is less than params = {params:,}, but every weight does at "
            "least one MAC. Are the two swapped, or in different units?"
        )
    if macs > params * height * width:
        raise InputError(
            f"{name}: macs = {macs:,} is too many for params = {params:,}, because a weight does "
            f"at most one MAC for each pixel of the {height}x{width} image. Check both counts and "
            "the image's size."
        )


def _depth(macs: int) -> int:
    """Convolutions in a stage: two for MobileNet's work, and one more for each factor of ten."""
    return max(1, round(log10(macs) - 6.5))


def _plans(height: int, width: int, depth: int) -> Iterator[_Plan]:
    """The most typical first. The rest suit more MACs for each weight, and then very few MACs."""
    side = min(height, width)
    shrinks = sorted({side // left for left in _SHRUNK_SIDES if left <= side // 2})
    for shrink, first_stride in [(1, 2), (1, 1), *((shrink, 2) for shrink in shrinks)]:
        for stages, growth in product(range(_MOST_STAGES, 0, -1), _GROWTHS):
            layers = []
            for stage in range(stages):
                step = first_stride * 2**stage
                pixels = ceil_div(height // shrink, step) * ceil_div(width // shrink, step)
                strides = [2 if stage else first_stride] + [1] * (depth - 1)
                layers += [_Layer(stride, pixels, growth**stage) for stride in strides]
            if layers[-1].pixels > 1:
                yield _Plan(shrink, layers)
    yield _Plan(1, [])


def _widths(layers: Sequence[_Layer], channels: int, *, excess: float) -> list[int]:
    """Widths whose MACs exceed their parameters by `excess`. Each makes up for earlier rounding."""
    widths = [channels]
    for index, layer in enumerate(layers):
        ideal = _scale(layers[index:], widths[-1], excess) * layer.relative_width
        is_free = ideal >= 2 * _USUAL_MULTIPLE and index < len(layers) - 1
        multiple = _USUAL_MULTIPLE if is_free else 1
        widths.append(max(1, round(ideal / multiple) * multiple))
        excess -= _excess(layer, widths[-2], widths[-1])
    return widths[1:]


def _scale(layers: Sequence[_Layer], channels: int, excess: float) -> float:
    """The factor on the relative widths that gives `excess`, which is quadratic in it."""

    def total(scale: float) -> float:
        widths = [scale * layer.relative_width for layer in layers]
        return sum(map(_excess, layers, [channels, *widths], widths))

    square, linear = (total(1) + total(-1)) / 2, (total(1) - total(-1)) / 2
    excess = max(excess, 1)
    return 2 * excess / (linear + sqrt(linear**2 + 4 * square * excess))


def _excess(layer: _Layer, inputs: float, outputs: float) -> float:
    """A convolution's MACs less its weights and biases."""
    return _WINDOW**2 * inputs * outputs * (layer.pixels - 1) - outputs


def _build(name: str, shape: Shape, plan: _Plan, widths: Sequence[int], params: int) -> Graph:
    net = GraphBuilder(name)
    net.warn(
        "This is a coarse model: a plain CNN made up to match the given MACs and parameters. The "
        "real network's layers may take quite another time, so give its file if you have it."
    )
    x = net.input("input", shape)
    if plan.shrink > 1:
        x = net.pool("mean", x, plan.shrink, name="shrink")
    for index, (layer, width) in enumerate(zip(plan.layers, widths, strict=True), start=1):
        params -= (_WINDOW**2 * x.shape[1] + 1) * width
        x = padded_conv(
            net, x, width, _WINDOW, stride=layer.stride, then="relu", name=f"conv{index}"
        )
    return net.build(logits=_tail(net, net.reduce("mean", x, (2, 3), name="avgpool"), params))


def _tail(net: GraphBuilder, x: Tensor, params: int) -> Tensor:
    """A classifier of `params`, with two hidden layers as in VGG if one layer cannot hold them."""
    if params > 2 * CLASSES * (x.shape[1] + 1):
        linear = x.shape[1] + 2 + CLASSES  # hidden * (hidden + linear) + CLASSES = params
        hidden = int(sqrt(linear**2 + 4 * (params - CLASSES)) - linear) // 2
        for name in ("fc1", "fc2"):
            params -= (x.shape[1] + 1) * hidden
            x = net.pointwise("relu", net.dense(x, hidden, name=name), name=f"{name}.relu")
    classes = round(params / (x.shape[1] + 1))
    return net.dense(x, classes, name="fc") if classes > 0 else x
