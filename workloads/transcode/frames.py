"""The frames of running streams, one by one or in bulk.

Between two changes, the streams on a device repeat a short pattern. `InBulk` works out one round of
it, and lets that stand for the whole interval. That holds only while no CU is overloaded.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from itertools import chain
from operator import itemgetter

from cyclebed.devices.fpga.compute_unit import ComputeUnit, Job
from cyclebed.sim.histogram import Histogram
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.units import SECOND
from cyclebed.workloads.transcode.device import VideoDevice
from cyclebed.workloads.transcode.ladder import STAGES
from cyclebed.workloads.transcode.pool import Booking

_LONGEST_ROUND_S = Fraction(1, 4)
# A longer round, of streams whose rates drift against each other as 59.94 and 60 do, is sampled.
_SAMPLE_S = Fraction(1, 10)
_MOST_SAMPLES = 31  # a prime, so that they fall in step with no shorter beat within the round


@dataclass(eq=False)
class FrameLog:
    """The frames of one ladder of one workload that arrived after the warm-up."""

    deadline_ps: int
    hold_ps: int
    """The lookahead's. It adds to every latency, but is by design, and so makes no frame late."""
    latency_ps: Histogram = field(default_factory=Histogram)
    late: float = 0
    unfinished: dict[object, int] = field(default_factory=dict)
    """When each frame that is still under way arrived."""

    def add(self, latency_ps: int, frames: float = 1) -> None:
        self.latency_ps.add(latency_ps + self.hold_ps, frames)
        self.late += frames * (latency_ps > self.deadline_ps)


class Stream:
    def __init__(self, booking: Booking, start_ps: int, log: FrameLog) -> None:
        self.booking = booking
        self.ladder = booking.ladder
        self.units = booking.units()
        self.log = log
        self.slowdowns = [1.0] * len(self.units)
        """Of each part's device, since the stream last began to advance in bulk."""
        self._start_ps = start_ps
        period_ps = SECOND / self.ladder.source.fps
        self._numerator, self._denominator = period_ps.numerator, period_ps.denominator

    def meter_in_bulk(self, by: int) -> None:
        for unit in filter(None, chain.from_iterable(self.units)):
            unit.meter_in_bulk(by)

    def arrival_ps(self, frame: int) -> int:
        return self._start_ps + frame * self._numerator // self._denominator

    def frames(self, start_ps: int, end_ps: int) -> range:
        """Those that arrive in an interval, if the stream had always run and always would."""
        first, last = (
            -((self._start_ps - time_ps) * self._denominator // self._numerator)
            for time_ps in (start_ps, end_ps)
        )
        return range(first, last)


class OneByOne:
    """Each frame is a chain of jobs on the CUs, where it also meets the jobs of other programs."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._clock = recorder.clock
        self._timers: dict[Stream, int] = {}

    def start(self, stream: Stream) -> None:
        self._plan(stream, max(stream.frames(self._clock.now, self._clock.now).start, 0))

    def stop(self, stream: Stream) -> None:
        self._clock.cancel(self._timers.pop(stream))

    def _plan(self, stream: Stream, frame: int) -> None:
        self._timers[stream] = self._clock.at(
            stream.arrival_ps(frame), partial(self._arrive, stream, frame)
        )

    def _arrive(self, stream: Stream, frame: int) -> None:
        self._plan(stream, frame + 1)
        clock, jobs, parts = self._clock, stream.ladder.jobs(frame), stream.ladder.parts
        log, arrival_ps, branches = stream.log, clock.now, len(parts)

        def end() -> None:
            """A frame that is lost with its device counts only if it was late already."""
            nonlocal branches
            for device in stream.booking.devices:
                del device.hardware.on_loss[end]
            is_counted = log.unfinished.pop(end, None) is not None
            if is_counted and (not branches or clock.now - arrival_ps > log.deadline_ps):
                log.add(clock.now - arrival_ps)
            branches = 0

        for device in stream.booking.devices:
            device.hardware.on_loss[end] = None
        if arrival_ps >= self._recorder.warmup_ps:
            log.unfinished[end] = arrival_ps

        def advance(part: int, stage: int, _started_ps: int = 0) -> None:
            nonlocal branches
            if not branches:  # lost with its other device
                return
            if stage == 1 and part == 0:  # decoded
                for other in range(1, len(parts)):
                    clock.after(parts[other].delay_ps, partial(advance, other, stage))
            stage = next((s for s in range(stage, len(STAGES)) if jobs[part][s]), len(STAGES))
            if stage < len(STAGES):
                unit = stream.units[part][stage]
                assert unit
                *earlier, last = (
                    Job(stream.ladder.name, ps, is_frame=True) for ps in jobs[part][stage]
                )
                for job in earlier:
                    unit.run(job, lambda _: None)
                unit.run(last, partial(advance, part, stage + 1))
                return
            branches -= 1
            if not branches:
                end()

        advance(0, 0)


class InBulk:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._clock = recorder.clock
        self._streams: defaultdict[VideoDevice, list[Stream]] = defaultdict(list)
        self._since_ps: dict[VideoDevice, int] = {}
        recorder.before_reading(self._settle_all)

    def start(self, stream: Stream) -> None:
        for device in stream.booking.devices:
            self._settle(device)
        for device in stream.booking.devices:
            self._streams[device].append(stream)
        stream.meter_in_bulk(+1)
        stream.slowdowns = [device.hardware.health.slowdown for device in stream.booking.devices]

    def stop(self, stream: Stream) -> None:
        self._settle(stream.booking.devices[0])
        stream.meter_in_bulk(-1)
        for device in stream.booking.devices:
            self._streams[device].remove(stream)

    def _settle_all(self) -> None:
        for device in list(self._streams):
            self._settle(device)

    def _settle(self, device: VideoDevice) -> None:
        """Account for the time since the last change, on a device and any that it shares with."""
        now = self._clock.now
        since_ps = self._since_ps.get(device, now)
        devices, streams = [device], dict[Stream, None]()
        for each in devices:
            self._since_ps[each] = now
            for stream in self._streams[each]:
                streams[stream] = None
                devices += [other for other in stream.booking.devices if other not in devices]
        if streams and now > since_ps:
            self._count_busy_time(list(streams), since_ps, now)
            if now > (start_ps := max(since_ps, self._recorder.warmup_ps)):
                _count_frames(list(streams), start_ps, now)

    def _count_busy_time(self, streams: list[Stream], start_ps: int, end_ps: int) -> None:
        shares: defaultdict[ComputeUnit, float] = defaultdict(float)
        for stream in streams:
            parts = zip(stream.units, stream.ladder.busy, stream.slowdowns, strict=True)
            for units, busy, slowdown in parts:
                for unit, share in zip(units, busy, strict=True):
                    if unit:
                        shares[unit] += share * slowdown
        for unit, share in shares.items():
            unit.meter.add(start_ps, end_ps, min(share, 1) * (end_ps - start_ps))


def _count_frames(streams: list[Stream], start_ps: int, end_ps: int) -> None:
    cycles = {stream.ladder.cycle_s for stream in streams}
    round_s = Fraction(
        math.lcm(*(each.numerator for each in cycles)),
        math.gcd(*(each.denominator for each in cycles)),
    )
    round_ps, length_ps = math.ceil(round_s * SECOND), end_ps - start_ps
    span_ps, window_ps, samples = min(round_ps, length_ps), round_ps, 1
    if round_s > _LONGEST_ROUND_S:
        window_s = max(_SAMPLE_S, *(1 / stream.ladder.source.fps for stream in streams))
        window_ps = math.ceil(window_s * SECOND)
        samples = min(_MOST_SAMPLES, math.ceil(span_ps / window_ps))
    found: dict[Stream, list[tuple[int, int]]] = {stream: [] for stream in streams}
    for sample in range(samples):
        offset_ps = span_ps * sample // samples
        repeats = -((offset_ps - length_ps) // round_ps)  # of this part of the round
        for stream, latency_ps in _one_round(streams, start_ps + offset_ps, window_ps):
            found[stream].append((latency_ps, repeats))
    for stream, latencies in found.items():
        frames = stream.frames(start_ps, end_ps)
        if (count := frames.stop - max(frames.start, 0)) > 0:
            weight = sum(repeats for _, repeats in latencies)
            for latency_ps, repeats in latencies:
                stream.log.add(latency_ps, count * repeats / weight)


def _one_round(streams: list[Stream], start_ps: int, round_ps: int) -> list[tuple[Stream, int]]:
    """The latency of each frame of one round. Rounds before it fill the queues, and one after it
    supplies the frames that overtake."""
    frames = [
        (stream, frame, stream.ladder.jobs(frame))
        for stream in streams
        for frame in stream.frames(start_ps - 2 * round_ps, start_ps + 2 * round_ps)
    ]
    # A token is [when it is ready for its next stage, its frame's index, its part].
    tokens = [
        [stream.arrival_ps(frame), index, 0] for index, (stream, frame, _) in enumerate(frames)
    ]
    for stage in range(len(STAGES)):
        free_at: dict[ComputeUnit, int] = {}
        tokens.sort(key=itemgetter(0))
        for token in tokens:
            ready_ps, index, part = token
            stream, _, jobs = frames[index]
            if (lengths := jobs[part][stage]) and (unit := stream.units[part][stage]):
                begin_ps = max(ready_ps + unit.launch_ps, free_at.get(unit, ready_ps))
                length_ps = sum(lengths)
                if (slowdown := stream.slowdowns[part]) > 1:
                    length_ps = round(length_ps * slowdown)
                token[0] = free_at[unit] = begin_ps + length_ps
        if stage == 0:
            tokens += [
                [decoded_ps + other.delay_ps, index, 1]
                for decoded_ps, index, _ in tokens
                for other in frames[index][0].ladder.parts[1:]
            ]
    end_ps = {index: done_ps for done_ps, index, _ in sorted(tokens)}
    return [
        (stream, end_ps[index] - arrival_ps)
        for index, (stream, frame, _) in enumerate(frames)
        if start_ps <= (arrival_ps := stream.arrival_ps(frame)) < start_ps + round_ps
    ]
