"""Video formats, and the load that the U30's plugins work out for them."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import floor
from typing import Any, NamedTuple

from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError

FULL_LOAD = 1_000_000
NOT_IN_OLDER_FILES = ("video.frame_memory", "video.width_multiple", "video.lookahead_divisor")

_FORMAT = re.compile(r"(?:(\d{1,5})[x×])?(\d{1,5})[p@](\d{1,3}(?:\.\d{1,3})?)(?:fps)?")  # noqa: RUF001
_BLOCK = 16  # a width that is left out is 16:9, to the nearest macroblock


class Format(NamedTuple):
    width: int
    height: int
    fps: Fraction

    @classmethod
    def parse(cls, written: object) -> "Format":
        """From "1920x1080p60", or "1080p60"."""
        match = _FORMAT.fullmatch(re.sub(r"\s", "", str(written).lower()))
        if not match or not all(float(number) for number in match.groups(default="1")):
            raise InputError(f'{written!r} is not a video format like "1920x1080p60" or "720p30".')
        height = int(match[2])
        width = int(match[1] or max(1, round(height * 16 / 9 / _BLOCK)) * _BLOCK)
        return cls(width, height, Fraction(match[3]))

    def __str__(self) -> str:
        return f"{self.width}x{self.height}p{float(self.fps):g}"

    @property
    def pixels(self) -> int:
        return self.width * self.height

    @property
    def nominal(self) -> "Format":
        """As XRM counts it, with the frame rate rounded to a whole number."""
        return self._replace(fps=Fraction(floor(self.fps + Fraction(1, 2))))

    @property
    def nominal_rate(self) -> int:
        """Pixels a second as XRM counts them."""
        return self.pixels * int(self.nominal.fps)


def largest_first(outputs: Iterable[Format]) -> tuple[Format, ...]:
    """The order in which the scaler can make each rendition from the one before."""
    return tuple(sorted(outputs, key=lambda video: (video.pixels, video.fps), reverse=True))


def codec_load(spec: Spec, video: Format) -> int:
    """Of decoding or encoding one stream, in millionths of a CU."""
    return _load(video.nominal_rate, spec["video.pixel_rate"])


def scaler_reads(source: Format, outputs: Sequence[Format]) -> list[Format]:
    """The scaler makes each output from the one before. A lone one costs its larger side."""
    if len(outputs) == 1:
        return [max(source, outputs[0], key=lambda video: video.nominal_rate)]
    return [source, *outputs[:-1]]


def scaler_load(spec: Spec, source: Format, outputs: Sequence[Format]) -> int:
    rate = sum(video.nominal_rate for video in scaler_reads(source, outputs))
    return _load(rate, spec["video.pixel_rate"] * spec["video.scaler_speedup"])


def _load(pixels_per_s: int, most_pixels_per_s: float) -> int:
    return max(1, FULL_LOAD * pixels_per_s // Fraction(most_pixels_per_s))


def resolution(written: object) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,5})x(\d{1,5})", str(written))
    if not match:
        raise InputError(f'{written!r} is not a resolution like "3840x2160".')
    return int(match[1]), int(match[2])


def ratings(written: object) -> dict[tuple[Format, tuple[Format, ...]], int]:
    """The streams that a card is rated for, from rows like ["1080p60", "720p60 480p30", 8]."""
    rows: list[Any] = written if isinstance(written, list) else [written]
    if not all(isinstance(row, list) and list(map(type, row)) == [str, str, int] for row in rows):
        raise InputError('each rating must be like ["1080p60", "720p60 480p30", 8].')
    if not all(outputs.strip() and streams > 0 for _, outputs, streams in rows):
        raise InputError("each rating needs at least one output, and at least one stream.")
    return {
        (
            Format.parse(source).nominal,
            largest_first(Format.parse(o).nominal for o in outputs.split()),
        ): streams
        for source, outputs, streams in rows
    }
