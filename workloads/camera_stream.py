"""One stream of a `camera` workload: a thread that takes each frame through its jobs."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise

from cyclebed.devices.edge.machine import EdgeMachine
from cyclebed.runtimes.api import Refusal
from cyclebed.runtimes.larod.lanes import Done
from cyclebed.runtimes.larod.service import Job, TimedJob
from cyclebed.sim.requests import Request, RequestLog, Status
from cyclebed.workloads.backends import edge
from cyclebed.workloads.serving.replica import Replica

STAGES = ("queue", "preprocess_wait", "preprocess", "inference_wait", "inference", "postprocess")
_EACH = len(STAGES) - 1  # stages of one detection

Jobs = Callable[[Done, Done], tuple[Job | None, Job | TimedJob]]
"""Makes a stream's preprocessing, if it has any, and its inference, which end in those calls."""


class Stream:
    """Frames are taken one at a time. One that finds all the stream's buffers full is dropped."""

    def __init__(
        self,
        log: RequestLog,
        machine: EdgeMachine,
        replica: Replica,
        jobs: Jobs,
        detections: Iterator[int],
        buffers: int,
        postprocess_ps: int,
    ) -> None:
        self.results = self.dropped = 0
        self.preprocess, self.inference = jobs(self._preprocessed, self._inferred)
        self._log, self._machine = log, machine
        self._clock, self._warmup_ps = machine.clock, machine.recorder.warmup_ps
        self._buffers, self._postprocess_ps = buffers, postprocess_ps
        self._detections, self._left = detections, 0
        self._frames: deque[Request] = deque()
        self._replica, self.is_busy = replica, False
        self._marks_ps: list[float] = []

    def capture(self) -> None:
        now = self._clock.now
        frame = self._log.arrive(now)
        if len(self._frames) < self._buffers:
            self._frames.append(frame)
            if not self.is_busy:
                self.take_next()
        else:
            self.dropped += now >= self._warmup_ps
            marks_ps = self._log.ending_now((), now)
            self._log.finish((frame,), self._machine.name, Status.REJECTED, marks_ps, "dropped")

    def take_next(self) -> None:
        """Frames wait while the model loads. While the hardware is down, their jobs fail."""
        replica = self._replica
        self.is_busy = bool(self._frames) and (replica.is_loaded or replica.is_down)
        if not self.is_busy:
            return
        now = self._clock.now
        self._marks_ps, self._left = [now], next(self._detections)
        if self._left:
            self._detect()
        else:  # by the clock, or a long queue of empty frames would overflow the stack
            self._clock.at(now, self._end)

    def _detect(self) -> None:
        self._left -= 1
        if self.preprocess:
            self.preprocess.submit()
        else:
            self._marks_ps += self._marks_ps[-1:] * 2
            self.inference.submit()

    def _preprocessed(self, failure: Refusal | None) -> None:
        assert self.preprocess
        if self._passed(self.preprocess, failure):
            self.inference.submit()

    def _inferred(self, failure: Refusal | None) -> None:
        if not self._passed(self.inference, failure):
            return
        if self._postprocess_ps:
            self._clock.at(self._machine.cpu.cores.reserve(self._postprocess_ps), self._detected)
        else:
            self._detected()

    def _passed(self, job: Job | TimedJob, failure: Refusal | None) -> bool:
        marks_ps, now = self._marks_ps, self._clock.now
        marks_ps += (marks_ps[-1] + job.started_ps - job.queued_ps, now)
        if failure:
            edge.log_failure(self._machine, failure)
            self._end(Status.FAILED, failure.status.name)
        return not failure

    def _detected(self) -> None:
        self._marks_ps.append(self._clock.now)
        if self._left:
            self._detect()
        else:
            self._end()

    def _end(self, status: Status = Status.COMPLETED, reason: str = "") -> None:
        marks_ps = self._marks_ps
        if len(marks_ps) != len(STAGES):
            marks_ps = _by_stage(marks_ps)
        self.results += not reason and self._clock.now > self._warmup_ps
        self._log.finish((self._frames.popleft(),), self._machine.name, status, marks_ps, reason)
        self.take_next()


def _by_stage(marks_ps: list[float]) -> list[float]:
    """The marks of a frame, with each stage as long as it was in all its detections together."""
    times_ps = [end - start for start, end in pairwise(marks_ps)]
    return list(accumulate((sum(times_ps[n::_EACH]) for n in range(_EACH)), initial=marks_ps[0]))
