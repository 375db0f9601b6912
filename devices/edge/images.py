"""Preprocessing: images in memory, what a back end can make of them, and how long that takes."""

from dataclasses import dataclass
from typing import NamedTuple

from cyclebed.devices.edge.backends import Backend
from cyclebed.devices.edge.steps import Step
from cyclebed.devices.spec import Spec
from cyclebed.models.shapes import ceil_div
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.units import SECOND

NV12, INTERLEAVED, PLANAR = FORMATS = ("nv12", "rgb-interleaved", "rgb-planar")


class Crop(NamedTuple):
    x: int
    y: int
    width: int
    height: int


class Image(NamedTuple):
    format: str
    width: int
    height: int
    row_bytes: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height} {self.format}"

    @property
    def size_bytes(self) -> int:
        rows = {NV12: self.height * 3 // 2, INTERLEAVED: self.height, PLANAR: self.height * 3}
        return rows[self.format] * self.row_bytes

    @property
    def whole(self) -> Crop:
        return Crop(0, 0, self.width, self.height)


def image_for(
    backend: Backend, format: str, width: int, height: int, row_bytes: int | None = None
) -> Image:
    """An image within the back end's limits. Left out, its rows are as short as they can be."""
    if format not in FORMATS:
        raise InputError(f"There is no image format {format!r}.{suggest(format, FORMATS)}")
    least_bytes, align = width * (3 if format == INTERLEAVED else 1), backend.row_alignment
    row_bytes = ceil_div(least_bytes, align) * align if row_bytes is None else row_bytes
    image = Image(format, width, height, row_bytes)
    wide, high = backend.width_multiple, backend.height_multiple
    rules = {
        "a width and a height of at least 1": min(width, height) >= 1,
        "an even width and height in nv12": format != NV12 or not (width % 2 or height % 2),
        f"a width that is a multiple of {wide}": width % wide == 0,
        f"a height that is a multiple of {high}": height % high == 0,
        f"a height of at least {backend.least_height}": height >= backend.least_height,
        f"at most {backend.most_pixels:,} pixels": width * height <= backend.most_pixels,
        f"a row pitch of at least {least_bytes} bytes, not {row_bytes}": row_bytes >= least_bytes,
        f"a row pitch that is a multiple of {align}, not {row_bytes}": row_bytes % align == 0,
        "rows without padding": backend.padded_rows or row_bytes == least_bytes,
    }
    for rule, holds in rules.items():
        if not holds:
            raise InputError(f"{backend.name} cannot take {image}: it needs {rule}.")
    return image


@dataclass(frozen=True)
class Conversion:
    backend: Backend
    source: Image
    target: Image

    def __post_init__(self) -> None:
        backend, pair = self.backend, [self.source.format, self.target.format]
        pairs = [*backend.conversions, *backend.plain_conversions]
        if pair not in pairs:
            raise InputError(
                f"{backend.name} cannot make {pair[1]} of {pair[0]}, only "
                f"{', '.join(f'{made} of {given}' for given, made in pairs)}."
            )
        if pair in backend.plain_conversions:
            self.check(self.source.whole)

    def check(self, crop: Crop) -> None:
        backend, source, target = self.backend, self.source, self.target
        if min(crop) < 0 or not (
            0 < crop.width <= source.width - crop.x and 0 < crop.height <= source.height - crop.y
        ):
            raise InputError(f"The crop {list(crop)} (x, y, width, height) is not inside {source}.")
        if [source.format, target.format] in backend.plain_conversions and (
            crop != source.whole or crop != target.whole
        ):
            raise InputError(
                f"{backend.name} cannot crop or scale while it makes {target} of {source}."
            )
        scales = (crop.width / target.width, crop.height / target.height)
        if max(*scales, 1 / min(scales)) > backend.most_scale:
            raise InputError(f"{backend.name} scales by at most {backend.most_scale} on each axis.")

    def step(self, crop: Crop, spec: Spec) -> Step:
        """Scaling goes over the pixels that it reads and writes, and converting over its own."""
        self.check(crop)
        source, target, unit = self.source, self.target, self.backend.unit
        read, written = crop.width * crop.height, target.width * target.height
        scales = crop[2:] != target.whole[2:]
        converts = source.format != target.format or not scales
        pixels = (read + written) * scales + written * converts
        if unit == "cpu":
            time_s = pixels * spec["libyuv.pixel"] / spec["cpu.clock"]
        else:
            time_s = pixels / spec[f"{unit}.pixel_rate"]
        traffic_bytes = source.size_bytes * read / (source.width * source.height)
        name = f"{source.width}x{source.height} to {target.width}x{target.height}"
        return Step(unit, name, max(round(time_s * SECOND), 1), traffic_bytes + target.size_bytes)
