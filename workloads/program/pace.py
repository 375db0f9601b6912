"""The throughput of a program that pauses between its requests."""

from typing import Any

from cyclebed.sim.recorder import Recorder
from cyclebed.sim.requests import Outcome, Request, RequestLog, Status
from cyclebed.sim.units import SECOND

_NOTICEABLE = 1.01


class Pace:
    """From the first call to the last end, 5 frames have only 4 pauses: 1 a second would be 1.25.

    So each request is taken to last at least the mean time from one call to the next.
    """

    def __init__(self, log: RequestLog, recorder: Recorder) -> None:
        self._log, self._recorder = log, recorder
        self._first_ps = self._last_ps = self._end_ps = recorder.clock.now
        self._completed = 0
        log.on_arrival.append(self._arrived)
        log.on_end.append(self._ended)
        log.summaries.append(self._summary)

    def _arrived(self, request: Request) -> None:
        self._last_ps = request.arrival_ps

    def _ended(self, outcome: Outcome) -> None:
        if outcome[2] is Status.COMPLETED:
            self._completed += 1
            self._end_ps = self._recorder.clock.now

    def _summary(self) -> dict[str, Any]:
        count, recorder = self._log.arrived, self._recorder
        if count < 2 or recorder.has_duration or recorder.warmup_ps > self._first_ps:
            return {}
        time_ps = (self._last_ps - self._first_ps) * count / (count - 1)
        if time_ps <= _NOTICEABLE * (self._end_ps - self._first_ps):
            return {}
        return {"throughput_per_s": self._completed * SECOND / time_ps, "throughput_ci_per_s": None}
