"""The parts that every run has one of."""

from contextlib import ExitStack

from cyclebed.sim.clock import Clock
from cyclebed.sim.recorder import Recorder
from cyclebed.sim.streams import Streams
from cyclebed.sim.threads import Scheduler


class Simulation:
    def __init__(
        self,
        seed: int | str,
        warmup_ps: int = 0,
        end_ps: int | None = None,
        *,
        cold_start: bool = False,
    ) -> None:
        self.end_ps = end_ps
        """None for a run that lasts until all is done."""
        self.cold_start = cold_start
        """Whether workloads load their models and images from time 0 on, and not before."""
        self.traffic_ps = 0
        """For how long requests will come, if that is known."""
        self.clock = Clock()
        self.clock.runs_dry = end_ps is None
        self.recorder = Recorder(self.clock, warmup_ps, has_duration=end_ps is not None)
        self.recorder.end_ps = end_ps
        self.scheduler = Scheduler(self.clock)
        self.streams = Streams(seed)
        self.clean_up = ExitStack()
        """Closed when a scenario's run is over."""
