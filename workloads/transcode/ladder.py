"""A ladder: one input and its renditions, and all that a stream of it takes from a device."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from math import ceil, lcm

from cyclebed.devices import catalog
from cyclebed.devices.fpga import video
from cyclebed.devices.fpga.video import FULL_LOAD, Format
from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import SECOND

STAGES = ("decoder", "scaler", "lookahead", "encoder")
"""The hardware kernels, in the order in which a frame passes them."""
SOFT_KERNELS = {"decoder channels": "kernel_vcu_decoder", "encoder channels": "kernel_vcu_encoder"}
SCALER_OUTPUTS, MEMORY = "scaler outputs", "memory"
LIMITS = (
    dict.fromkeys(STAGES, "load")
    | dict.fromkeys(SOFT_KERNELS, "channels")
    | {SCALER_OUTPUTS: SCALER_OUTPUTS, MEMORY: MEMORY}
)
"""Each resource of a device, and the kind of limit that it is."""

_AS_HEAVY = 0.98  # widths are rounded in several ways: 240p is 426 or 432 wide

FrameJobs = tuple[tuple[int, ...], ...]
"""For each of `STAGES`, the lengths of the jobs that one frame gives it."""


def in_words(resource: str) -> str:
    return f"{resource} load" if resource in STAGES else resource


@dataclass(frozen=True, eq=False)
class Part:
    """What one device does of a ladder."""

    needs: dict[str, int]
    """By resource, those that it needs at all."""
    streams: tuple[tuple[Format, ...], ...]
    """For each of `STAGES`, the video that passes through it."""
    delay_ps: int
    """For a decoded frame to reach it, if another device decodes."""


class Ladder:
    def __init__(
        self,
        spec: Spec,
        name: str,
        source: Format,
        outputs: Sequence[Format],
        lookahead: bool | int,
        most: Mapping[str, int],
    ) -> None:
        """`most` is what one stream can have of each resource of an empty device."""
        self.name = name
        self.source = source
        self.outputs = video.largest_first(outputs)
        self._spec = spec
        self.depth = self._depth(lookahead) if outputs else 0
        """Of its lookahead, in frames."""
        self._slowest = min(outputs, key=lambda each: each.fps, default=source)
        self.hold_ps = round(self.depth * SECOND / self._slowest.fps)
        """For which the lookahead holds a frame back, until those after it have come."""
        self.warnings = [*self._check_sizes(), *self._check_widths(), *self._check_depth()]
        self.parts = self._divide()
        """One, or two if the encoder or the scaler of one device is not enough."""
        over = (name for part in self.parts for name, n in part.needs.items() if n > most[name])
        self.impossible = next(over, None)
        """The resource of which it needs more than any stream can have, if there is one."""
        nominal = source.nominal, tuple(each.nominal for each in self.outputs)
        self.rating: int | None = spec.value("video.ratings").get(nominal)
        """The streams of it that a card is rated for, if that is published."""
        rate = spec["video.pixel_rate"] * spec["video.speed"]
        self._pixels_per_s = [
            rate * (spec["video.scaler_speedup"] if s == "scaler" else 1) for s in STAGES
        ]
        self._cycle = lcm(*((each.fps / source.fps).denominator for each in outputs))
        self._jobs = cache(self._make_jobs)

    @cached_property
    def ceilings(self) -> dict[object, int]:
        """The ratings that a stream counts against, each in streams a card.

        It counts against that of every ladder no heavier than its own. All streams also share one
        budget, under `None`, in which a ladder with no rating has the highest that any has.
        """

        def rates(source: Format, outputs: Sequence[Format]) -> list[int]:
            return [source.nominal_rate, *sorted((o.nominal_rate for o in outputs), reverse=True)]

        ratings, own = self._spec.value("video.ratings"), rates(self.source, self.outputs)
        found: dict[object, int] = {
            rated: streams
            for rated, streams in ratings.items()
            if len(theirs := rates(*rated)) <= len(own)
            and all(mine >= _AS_HEAVY * each for mine, each in zip(own, theirs, strict=False))
        }
        if ratings:
            found[None] = self.rating or max(ratings.values())
        return found

    @cached_property
    def cycle_s(self) -> Fraction:
        """After this long, its frames give the same jobs again."""
        return self._cycle / self.source.fps

    @property
    def can_outrun_its_load(self) -> bool:
        """Whether it takes more of some CU's time than XRM has counted for it."""
        return any(
            busy
            > (part.needs.get(stage, 0) + len(formats)) / FULL_LOAD  # XRM rounds each term down
            for part, shares in zip(self.parts, self.busy, strict=True)
            for stage, formats, busy in zip(STAGES, part.streams, shares, strict=True)
        )

    @cached_property
    def busy(self) -> list[list[float]]:
        """For each part, the share of the time of each of `STAGES` that a stream takes."""
        return [
            [
                float(sum(each.pixels * each.fps for each in formats)) / rate
                for formats, rate in zip(part.streams, self._pixels_per_s, strict=True)
            ]
            for part in self.parts
        ]

    def jobs(self, frame: int) -> list[FrameJobs]:
        """For each part, the jobs of an input frame. Renditions at lower rates skip some frames."""
        return self._jobs(frame % self._cycle)

    def _make_jobs(self, frame: int) -> list[FrameJobs]:
        def lengths(formats: Sequence[Format], rate: float) -> tuple[int, ...]:
            ratios = [each.fps / self.source.fps for each in formats]
            return tuple(
                int(each.pixels * SECOND / rate)
                for each, ratio in zip(formats, ratios, strict=True)
                for _ in range(ceil((frame + 1) * ratio) - ceil(frame * ratio))
            )

        return [tuple(map(lengths, part.streams, self._pixels_per_s)) for part in self.parts]

    def _divide(self) -> list[Part]:
        def fits(part: Part) -> bool:
            return all(part.needs.get(stage, 0) <= FULL_LOAD for stage in STAGES)

        whole = self._part(self.outputs, decodes=True)
        if not fits(whole) and self._spec["devices"] > 1:
            for first in range(len(self.outputs) - 1, 0, -1):
                own, other = self.outputs[:first], self.outputs[first:]
                parts = [self._part(own, decodes=True), self._part(other, decodes=False)]
                if all(map(fits, parts)):
                    return parts
        return [whole]

    def _part(self, outputs: Sequence[Format], decodes: bool) -> Part:
        spec, source = self._spec, self.source
        scaled = self._scaled(outputs)
        encoder_load = sum(video.codec_load(spec, each) for each in outputs)
        frames = spec["video.encoder_frames"] + self.depth
        pixels = spec["video.decoder_frames"] * source.pixels
        pixels += frames * sum(each.pixels for each in outputs)
        needs = {
            "decoder": video.codec_load(spec, source) if decodes else 0,
            "scaler": video.scaler_load(spec, source, scaled) if scaled else 0,
            "lookahead": min(encoder_load, FULL_LOAD) if self.depth else 0,
            "encoder": encoder_load,
            "decoder channels": int(decodes),
            "encoder channels": len(outputs),
            SCALER_OUTPUTS: len(scaled),
            MEMORY: ceil(pixels * spec["video.bytes_per_pixel"]),
        }
        streams = (
            (source,) if decodes else (),
            tuple(video.scaler_reads(source, scaled)) if scaled else (),
            tuple(outputs) if self.depth else (),
            tuple(outputs),
        )
        needs = {resource: amount for resource, amount in needs.items() if amount}
        return Part(needs, streams, 0 if decodes else self._crossing_ps())

    def _scaled(self, outputs: Sequence[Format]) -> list[Format]:
        """A rendition of the input's size passes the scaler by."""
        return [each for each in outputs if each[:2] != self.source[:2]]

    def _crossing_ps(self) -> int:
        """A raw frame's way from one device to another, through the host."""
        spec = self._spec
        one_way_ps = (
            self.source.pixels * spec["video.bytes_per_pixel"] * SECOND / spec["pcie.bandwidth"]
        )
        return round(2 * spec["pcie.latency"] + one_way_ps * (1 + 1 / spec["pcie.return_factor"]))

    def _depth(self, lookahead: bool | int) -> int:
        deepest = self._spec.whole("video.lookahead_frames") if lookahead else 0
        if lookahead > deepest:
            raise InputError(
                f"lookahead = {lookahead} is too deep for {self._spec.name}: give 1 to {deepest} "
                "frames."
            )
        return deepest if lookahead is True else int(lookahead)

    def _rule(self, key: str) -> int:
        """An older machine file lacks it, but describes a card that has the U30's rules."""
        return (self._spec if key in self._spec.figures else catalog.load("alveo-u30")).whole(key)

    def _check_depth(self) -> Iterator[str]:
        if not self.depth:
            return
        divisor = self._rule("video.lookahead_divisor")
        if self.depth > (limit := self._slowest.nominal.fps // divisor):
            yield (
                f"{self.name}: a lookahead of {self.depth} frames is over the documented limit, "
                f"1/{divisor} of the frame rate, which is {limit} for {self._slowest}. A real "
                "card can then run out of memory before it has its rated streams. Set lookahead = "
                f"{limit or 'false'}, or plan for fewer streams a card."
            )

    def _check_widths(self) -> Iterator[str]:
        if not (scaled := self._scaled(self.outputs)):
            return
        step = self._rule("video.width_multiple")
        for width, height, _ in (self.source, *scaled):
            if over := width % step:
                yield (
                    f"A real card's scaler cannot take {width}x{height}: widths must be multiples "
                    f"of {step}. Use {width - over}x{height} or {width - over + step}x{height}."
                )

    def _check_sizes(self) -> Iterator[str]:
        """Refuse what the scaler cannot take. Yields a doubt about a size that passes it by."""
        least, most = (sorted(self._spec.value(f"video.{end}")) for end in ("smallest", "largest"))
        sizes = f"{least[1]}x{least[0]} to {most[1]}x{most[0]}"
        for each in (self.source, *self.outputs):
            short, long = sorted(each[:2])  # a portrait picture is turned
            if not (least[0] <= short <= most[0] and least[1] <= long <= most[1]):
                if self._scaled(self.outputs):
                    raise InputError(f"The scaler cannot take {each}: its sizes run from {sizes}.")
                yield (
                    f"{each} is outside the sizes that the card is known to take, {sizes}. XRM "
                    "counts only its pixels, so a real card may refuse what is admitted here."
                )
                return
