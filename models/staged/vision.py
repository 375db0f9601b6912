"""The image encoder of a vision-language model: a vision transformer, and a projector."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from cyclebed.models.huggingface import ACTIVATIONS
from cyclebed.models.huggingface.config import MAX_LAYERS, Config
from cyclebed.models.shapes import Shape, ceil_div
from cyclebed.models.staged import layers
from cyclebed.models.staged.layers import Stack
from cyclebed.models.staged.stage import Part, Settings
from cyclebed.sim.errors import InputError

_MOST = 2**20
_SPELLINGS = {
    "num_hidden_layers": ("num_hidden_layers", "depth"),
    "num_attention_heads": ("num_attention_heads", "num_heads"),
}
_DEFAULTS = {"hidden_act": "gelu", "mlp_ratio": 4, "temporal_patch_size": 1}


class ImageEncoder(NamedTuple):
    parts: list[Part]
    tokens: int
    """That one image adds to a prompt."""


def stack_of(config: Config) -> Stack:
    """The layers of a tower like CLIP's. Those with SiLU are gated."""
    width = config.size("embed_dim" if "embed_dim" in config else "hidden_size", most=_MOST)
    heads = config.size("num_attention_heads", most=width)
    if "intermediate_size" in config or not config.applies("mlp_ratio"):
        inner_width = config.size("intermediate_size", most=_MOST)
    else:
        inner_width = width * config.size("mlp_ratio", most=_MOST)
    activation = ACTIVATIONS[
        config.choice("hidden_act", ACTIVATIONS) if "hidden_act" in config else "gelu"
    ]
    count = config.size("num_hidden_layers", most=MAX_LAYERS)
    return Stack(count, width, heads, width // heads, inner_width, activation, activation == "silu")


def image_encoder(
    values: Mapping[str, Any],
    where: str,
    width: int,
    settings: Settings,
    sides: tuple[int, ...] | None,
) -> ImageEncoder:
    """For one image, and a language model of that width. `sides` are its width and height."""
    if not isinstance(own := values.get("vision_config"), Mapping):
        raise InputError(f"{where} has no vision_config, so it takes no images.")
    config = Config(own, f"{where}, vision_config", _DEFAULTS, _SPELLINGS)
    if not (sides or "image_size" in config):
        raise InputError(
            f'{where} takes images of any size. Give one, as in image_size = "640x480" or '
            "--shape image=640x480."
        )
    stack, patch = stack_of(config), config.sides("patch_size", most=_MOST)
    image, grids = sides, _grids(Config(values, where, {}, {}))
    sides = sides if sides and not grids else config.sides("image_size", most=_MOST)
    patches = ceil_div(sides[0], patch[0]) * ceil_div(sides[1], patch[1])
    merged = _merged(values, own, patches)
    pixels = 3 * patch[0] * patch[1] * config.size("temporal_patch_size", most=_MOST)
    parts = [layers.dense("patches", (1, patches, pixels), (stack.width,), settings.dtype)]
    full = own.get("fullatt_block_indexes")
    if isinstance(full, list) and 0 < len(full) < stack.layers:  # the rest attend within windows
        each = ceil_div(config.size("window_size", most=_MOST), patch[0]) ** 2
        windowed, stack = (
            replace(stack, layers=stack.layers - len(full)),
            replace(stack, layers=len(full)),
        )
        parts.append(layers.layers("window", windowed, settings, (ceil_div(patches, each), each)))
    parts.append(layers.layers("vision", stack, settings, (1, patches)))
    tokens = ceil_div(patches, merged)
    parts.append(
        layers.dense("projector", (tokens, merged * stack.width), (width, width), settings.dtype)
    )
    if not grids:
        return ImageEncoder(parts, tokens)
    # It sees the whole image at the size of one tile, and then each tile of the best grid.
    grid, filled = _best_grid(grids, image[::-1] if image else max(grids, key=prod))
    tiles = 1 + ceil_div(grid[0], sides[0]) * ceil_div(grid[1], sides[1])
    rows, columns = (
        ceil_div(filled[axis] * (sides[axis] // patch[axis]), sides[axis]) for axis in (0, 1)
    )
    tokens += rows * (columns + 1)  # padding is dropped, and a token ends each row
    return ImageEncoder([part._replace(bands=tiles) for part in parts], tokens)


def _grids(config: Config) -> list[Shape]:
    """The heights and widths to which an image may be padded before it is cut into tiles."""
    key = "image_grid_pinpoints"
    grids = config.get(key) if key in config else []
    if not isinstance(grids, list):
        raise config.error(key, "it must be a list of heights and widths.")
    return [Config({key: x}, config.where, {}, {}).sides(key, most=_MOST) for x in grids]


def _best_grid(grids: list[Shape], image: Shape) -> tuple[Shape, Shape]:
    """The smallest of those that keep most of the image's pixels, and how much the image fills."""

    def filled(grid: Shape) -> Shape:
        scale = min(grid[0] / image[0], grid[1] / image[1])
        return round(image[0] * scale), round(image[1] * scale)

    best = max(grids, key=lambda grid: (min(prod(filled(grid)), prod(image)), -prod(grid)))
    return best, filled(best)


def _merged(values: Mapping[str, Any], own: Mapping[str, Any], patches: int) -> int:
    """The patches that become one token."""
    both = {key: x for key, x in {**values, **own}.items() if type(x) in (int, float) and x > 0}
    if tokens := both.get("mm_tokens_per_image"):
        return max(round(patches / tokens), 1)
    ratio = both.get("downsample_ratio") or both.get("pixel_shuffle_ratio") or 1
    return max(round(both.get("spatial_merge_size", 1 / ratio) ** 2), 1)
