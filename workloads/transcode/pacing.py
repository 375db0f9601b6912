"""Frames advance in bulk, but one by one while a slow fault leaves some CU with a backlog."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from cyclebed.devices.fpga.compute_unit import ComputeUnit
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND
from cyclebed.workloads.transcode.device import VideoDevice
from cyclebed.workloads.transcode.frames import InBulk, OneByOne, Stream

_LOOK_EVERY_PS = SECOND


@dataclass(eq=False)
class _Zone:
    """Streams that can delay each other: those of a device, or of a machine if some span two."""

    way: OneByOne | InBulk
    streams: dict[Stream, None] = field(default_factory=dict)


class Pacing:
    def __init__(self, recorder: Recorder, *, one_by_one: bool, spans_devices: bool) -> None:
        self._clock, self._spans_devices = recorder.clock, spans_devices
        self._one_by_one = OneByOne(recorder)
        self._usual = self._one_by_one if one_by_one else InBulk(recorder)
        self._zones = defaultdict[object, _Zone](lambda: _Zone(self._usual))

    def start(self, stream: Stream) -> None:
        zone = self._zone(stream.booking.devices[0])
        zone.streams[stream] = None
        zone.way.start(stream)
        if zone.way is not self._one_by_one and _may_fall_behind(stream):
            self._review(zone)

    def stop(self, stream: Stream) -> None:
        zone = self._zone(stream.booking.devices[0])
        del zone.streams[stream]
        zone.way.stop(stream)

    def speed_changed(self, device: VideoDevice) -> None:
        if (zone := self._zone(device)).way is not self._one_by_one:
            self._review(zone)

    def _zone(self, device: VideoDevice) -> _Zone:
        return self._zones[device.machine if self._spans_devices else device]

    def _review(self, zone: _Zone) -> None:
        """In bulk, starting afresh also takes up a new speed."""
        way = self._one_by_one if _falls_behind(zone) else self._usual
        if self._usual in (way, zone.way):
            for stream in zone.streams:
                zone.way.stop(stream)
            zone.way = way
            for stream in zone.streams:
                way.start(stream)
        if way is self._one_by_one:
            self._clock.in_background(_LOOK_EVERY_PS).callbacks.append(lambda _: self._review(zone))


def _may_fall_behind(stream: Stream) -> bool:
    """Whether its devices are slow, or still have jobs of streams that have left."""
    return max(stream.slowdowns) > 1 or any(
        unit.backlog for units in stream.units for unit in units if unit
    )


def _falls_behind(zone: _Zone) -> bool:
    """Whether a CU has more work than time, or more jobs than a frame of each stream gives it."""
    shares, jobs = defaultdict[ComputeUnit, float](float), Counter[ComputeUnit]()
    for stream in zone.streams:
        for part, device in enumerate(stream.booking.devices):
            slowdown = device.hardware.health.slowdown
            for stage, unit in enumerate(stream.units[part]):
                if unit:
                    jobs[unit] += len(stream.ladder.jobs(0)[part][stage])
                    shares[unit] += stream.ladder.busy[part][stage] * slowdown * (slowdown > 1)
    return any(shares[unit] > 1 or unit.backlog > most for unit, most in jobs.items())
