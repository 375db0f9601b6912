"""The convolutional networks of latent diffusion: the UNet, and the VAE around it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil, gcd, prod
from typing import Any

from cyclebed.models.builder import GraphBuilder
from cyclebed.models.graph import DTYPE_BYTES, Tensor
from cyclebed.models.huggingface.config import MAX_LAYERS, Config
from cyclebed.models.shapes import ceil_div
from cyclebed.models.staged import layers
from cyclebed.models.staged.layers import Context, Stack
from cyclebed.models.staged.stage import Part, Settings

_MOST = 2**16
_GROUPS = 32
_BAND_ELEMENTS = 2**22  # more than a core holds, with what a block makes of them
_ATTENDS = {
    "CrossAttnDownBlock2D": True, "DownBlock2D": False,
    "CrossAttnUpBlock2D": True, "UpBlock2D": False,
}  # fmt: skip


class _Blocks:
    """Follows an image through a network, and counts the blocks that are alike."""

    def __init__(self, settings: Settings, channels: int, sides: tuple[int, int]) -> None:
        self.channels, self.sides, self._settings = channels, sides, settings
        self._counts: Counter[tuple[Any, ...]] = Counter()
        self._held: list[tuple[int, int]] = []
        """The channels and the bytes of each image that a later block needs."""
        self._held_bytes: Counter[tuple[Any, ...]] = Counter()

    def add(self, block: Callable[..., Tensor], channels: int, *options: object) -> None:
        self._count((block, self.channels, self.sides, channels, *options), 1)
        self.channels = channels

    def downsample(self) -> None:
        self.add(_downsample, self.channels)
        self.sides = ceil_div(self.sides[0], 2), ceil_div(self.sides[1], 2)

    def upsample(self, sides: tuple[int, int]) -> None:
        self.sides = sides
        self.add(_upsample, self.channels)

    def attend(self, stack: Stack, context: Context | None) -> None:
        self._count((layers.layers, replace(stack, layers=1), self.sides, context), stack.layers)

    def hold(self) -> None:
        """Keep the image as it is now, for a skip or a residual connection."""
        elements = self._settings.sizes.batch * self.channels * prod(self.sides)
        self._held.append((self.channels, elements * DTYPE_BYTES[self._settings.dtype]))

    def release(self) -> int:
        """The channels of the image that was held last."""
        return self._held.pop()[0]

    def parts(self) -> list[Part]:
        made = {key: self._part(*key) for key in self._counts}
        return [
            x._replace(layers=self._counts[key], held_bytes=x.held_bytes + self._held_bytes[key])
            for key, x in made.items()
        ]

    def _count(self, key: tuple[Any, ...], count: int) -> None:
        self._counts[key] += count
        self._held_bytes[key] = max(self._held_bytes[key], sum(size for _, size in self._held))

    def _part(
        self, block: Callable[..., Any], start: Any, sides: tuple[int, int], *rest: Any
    ) -> Part:
        settings, (height, width) = self._settings, sides
        batch, size = settings.sizes.batch, f"{height}x{width}"
        if block is layers.layers:
            return layers.layers(f"layer {size}", start, settings, (batch, height * width), *rest)
        bands = ceil(batch * max(start, rest[0]) * height * width / _BAND_ELEMENTS)
        rows = height if bands == 1 else 2 * ceil_div(height, 2 * bands)
        net = GraphBuilder(f"{block.__name__.lstrip('_')} {start}x{size}")
        result = block(net, (batch, start, rows, width), settings.dtype, *rest)
        # A ResNet block's second norm needs every band of its first convolution's result.
        between_bytes = result.size_bytes * height // rows if block is _resnet and bands > 1 else 0
        return Part(net.build(result), bands=height / rows, held_bytes=between_bytes)


def unet(config: Config, settings: Settings, sides: tuple[int, int], tokens: int) -> list[Part]:
    """One step of a UNet2DConditionModel, for a latent with these sides."""
    widths = _per_level(config, "block_out_channels")
    levels, embedded = len(widths), 4 * widths[0]
    depths = _per_level(config, "layers_per_block", levels)
    # diffusers has always taken attention_head_dim for the number of heads.
    key = "num_attention_heads" if "num_attention_heads" in config else "attention_head_dim"
    heads, stacked = (_per_level(config, x, levels) for x in (key, "transformer_layers_per_block"))
    crossed = _per_level(config, "cross_attention_dim", levels)
    only = config.get("only_cross_attention")
    only = only if isinstance(only, list) and len(only) == levels else [bool(only)] * levels
    down, up = (_attending(config, f"{way}_block_types", levels) for way in ("down", "up"))
    blocks = _Blocks(settings, config.size("in_channels", most=_MOST), sides)

    def attend(level: int, only_crosses: bool) -> None:
        width, count = widths[level], heads[level]
        stack = Stack(stacked[level], width, count, max(width // count, 1), 4 * width, gated=True)
        blocks.hold()
        blocks.add(_project_in, width)
        blocks.attend(replace(stack, only_crosses=only_crosses), Context(tokens, crossed[level]))
        blocks.add(_project_out, blocks.release())

    blocks.add(_conv, widths[0])
    blocks.hold()
    sizes = []
    for level in range(levels):
        sizes.append(blocks.sides)
        for _ in range(depths[level]):
            blocks.add(_resnet, widths[level], embedded)
            if down[level]:
                attend(level, only[level])
            blocks.hold()
        if level < levels - 1:
            blocks.downsample()
            blocks.hold()
    if config.get("mid_block_type"):
        config.choice("mid_block_type", ["UNetMidBlock2DCrossAttn"])
        blocks.add(_resnet, widths[-1], embedded)
        attend(-1, only_crosses=False)
        blocks.add(_resnet, widths[-1], embedded)
    for level in reversed(range(levels)):
        for _ in range(depths[level] + 1):
            blocks.channels += blocks.release()
            blocks.add(_resnet, widths[level], embedded)
            if up[levels - 1 - level]:
                attend(level, only[level])
        if level:
            blocks.upsample(sizes[level - 1])
    blocks.add(_finish, config.size("out_channels", most=_MOST))
    timestep = settings.sizes.batch, widths[0]
    return [layers.dense("timestep", timestep, (embedded,) * 2, settings.dtype), *blocks.parts()]


def vae_decoder(config: Config, settings: Settings, sides: tuple[int, int]) -> list[Part]:
    """Of an AutoencoderKL, for a latent with these sides."""
    widths = _per_level(config, "block_out_channels")
    blocks = _Blocks(settings, config.size("latent_channels", most=_MOST), sides)
    blocks.add(_conv, widths[-1])
    _middle(blocks)
    for level in reversed(range(len(widths))):
        for _ in range(config.size("layers_per_block", most=MAX_LAYERS) + 1):
            blocks.add(_resnet, widths[level], 0)
        if level:
            blocks.upsample((2 * blocks.sides[0], 2 * blocks.sides[1]))
    blocks.add(_finish, 3)
    return blocks.parts()


def vae_encoder(config: Config, settings: Settings, sides: tuple[int, int]) -> list[Part]:
    """The same for an image with these sides."""
    widths, blocks = _per_level(config, "block_out_channels"), _Blocks(settings, 3, sides)
    blocks.add(_conv, widths[0])
    for level, width in enumerate(widths):
        if level:
            blocks.downsample()
        for _ in range(config.size("layers_per_block", most=MAX_LAYERS)):
            blocks.add(_resnet, width, 0)
    _middle(blocks)
    blocks.add(_finish, 2 * config.size("latent_channels", most=_MOST))
    return blocks.parts()


def vae_scale(config: Config) -> int:
    """The pixels along a side for each element of the latent."""
    return 1 << len(_per_level(config, "block_out_channels")) - 1


def _middle(blocks: _Blocks) -> None:
    width = blocks.channels
    blocks.add(_resnet, width, 0)
    blocks.attend(Stack(1, width, 1, width, 0), None)
    blocks.add(_resnet, width, 0)


def _per_level(config: Config, key: str, levels: int | None = None) -> list[int]:
    value = config.get(key)
    each = value if isinstance(value, list) else [value] * (levels or 0)
    if not 0 < len(each) == (levels or len(each)) <= 16 or not all(
        type(size) is int and 0 < size <= _MOST for size in each
    ):
        raise config.error(key, "it must have a whole number for each level of the network.")
    return each


def _attending(config: Config, key: str, levels: int) -> list[bool]:
    types = config.get(key)
    if not (isinstance(types, list) and len(types) == levels and {*map(str, types)} <= {*_ATTENDS}):
        raise config.error(
            key, f"each of the {levels} levels must be one of {', '.join(_ATTENDS)}."
        )
    return [_ATTENDS[each] for each in types]


def _conv(net: GraphBuilder, shape: Sequence[int], dtype: str, channels: int) -> Tensor:
    return net.conv(net.input("x", shape, dtype), channels, 3, padding=1)


def _downsample(net: GraphBuilder, shape: Sequence[int], dtype: str, channels: int) -> Tensor:
    return net.conv(net.input("x", shape, dtype), channels, 3, stride=2, padding=1)


def _upsample(net: GraphBuilder, shape: Sequence[int], dtype: str, channels: int) -> Tensor:
    small = net.input("x", (*shape[:2], ceil_div(shape[2], 2), ceil_div(shape[3], 2)), dtype)
    return net.conv(net.copy("nearest", [small], shape), channels, 3, padding=1)


def _finish(net: GraphBuilder, shape: Sequence[int], dtype: str, channels: int) -> Tensor:
    x = net.pointwise("silu", _group_norm(net, net.input("x", shape, dtype)))
    return net.conv(x, channels, 3, padding=1)


def _project_in(net: GraphBuilder, shape: Sequence[int], dtype: str, channels: int) -> Tensor:
    return net.conv(_group_norm(net, net.input("x", shape, dtype)), channels, 1)


def _project_out(net: GraphBuilder, shape: Sequence[int], dtype: str, channels: int) -> Tensor:
    x = net.conv(net.input("x", shape, dtype), channels, 1)
    return net.pointwise("add", x, net.input("residual", shape, dtype))


def _resnet(
    net: GraphBuilder, shape: Sequence[int], dtype: str, channels: int, embedded: int
) -> Tensor:
    x = net.input("x", shape, dtype)
    y = net.conv(net.pointwise("silu", _group_norm(net, x)), channels, 3, padding=1)
    if embedded:
        shift = net.dense(net.input("timestep", (shape[0], embedded), dtype), channels, name="time")
        y = net.pointwise("add", y, net.reshape(shift, (*shift.shape, 1, 1)))
    y = net.conv(net.pointwise("silu", _group_norm(net, y)), channels, 3, padding=1)
    x = x if shape[1] == channels else net.conv(x, channels, 1, name="shortcut")
    return net.pointwise("add", y, x, name="residual")


def _group_norm(net: GraphBuilder, x: Tensor) -> Tensor:
    return net.group_norm(x, gcd(_GROUPS, x.shape[1]))
