"""The bookkeeping that all executions of one network on one logical core share."""

from functools import cached_property, partial
from itertools import accumulate

from cyclebed.devices.machine import Detail
from cyclebed.devices.neuron.core import NeuronCore
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.operators import describe, stream_names
from cyclebed.devices.neuron.solo import Solo
from cyclebed.sim.meter import Tally
from cyclebed.sim.units import SECOND


class Usage:
    """What the executions of one network on one logical core add to the meters and timeline."""

    def __init__(
        self, cores: list[NeuronCore], executable: Executable | None, detail: Detail
    ) -> None:
        self.cores, self.stack = cores, cores[0].stack
        self.recorder = recorder = cores[0].recorder
        self.clock = recorder.clock
        self.name = executable.graph.name if executable else "request"
        self._executable = executable
        self._detail = detail
        self._drawn = False
        self.held = recorder.tally(cores[0].meter)
        """In picoseconds."""
        for core in cores:
            core.meter.follow(self.held, 1)
        if type(executable) is Executable:  # a decoder's rank keeps its work elsewhere
            recorder.network(cores[0].name, executable, partial(describe, executable))

    @cached_property
    def executable(self) -> Executable:
        assert self._executable
        return self._executable

    @cached_property
    def working(self) -> list[NeuronCore]:
        return self.cores[: self.executable.cores]

    @cached_property
    def setup_ps(self) -> int:
        return self.cores[0].spec.whole("runtime.core_setup")

    @cached_property
    def runs(self) -> Tally:
        """In whole executions, each of which uses the engines as the solo run did."""
        return self._feed_engines()

    @cached_property
    def replays(self) -> Tally:
        """The same with the holding of the core, so that most executions make just one entry."""
        replays = self._feed_engines()
        for core in self.cores:
            core.meter.follow(replays, self.whole_ps)
        return replays

    @cached_property
    def whole_ps(self) -> int:
        return self.setup_ps + self.executable.duration_ps

    @cached_property
    def peak_bytes_per_s(self) -> float:
        phases = self.executable.phases
        return max(each.hbm_bytes * SECOND / max(each.duration_ps, 1) for each in phases)

    @cached_property
    def bytes_before(self) -> list[float]:
        """For each phase, and for the end."""
        return list(accumulate((each.hbm_bytes for each in self.executable.phases), initial=0))

    def _feed_engines(self) -> Tally:
        solo, stack = self.executable.solo, self.stack
        runs = self.recorder.tally(stack.meter)
        for core in self.working:
            meters = [*(engine.meter for engine in core.engines), core.dma.meter]
            for meter, busy_ps in zip(meters, solo.busy_ps(), strict=True):
                meter.follow(runs, busy_ps)
            if not stack.can_saturate:
                stack.meter.follow(runs, solo.hbm_bytes)
        return runs

    def trace(self, start_ps: int, end_ps: int) -> None:
        """Put an execution on the timeline, as one bar for each core."""
        for core in self.cores:
            self.recorder.span(core.name, self.name, start_ps, end_ps)

    def will_draw(self, start_ps: int) -> bool:
        """Whether an execution's instructions go on the timeline. At `request` detail one does."""
        return not self._drawn and self.recorder.detailing and start_ps >= self.recorder.warmup_ps

    def draw(self, solo: Solo, start_ps: int, scale: float = 1.0) -> None:
        self._drawn = self._detail == "request"
        names = [stage.anchor.name for stage in self.executable.stages]
        columns = (solo.rows[name].tolist() for name in ("stream", "label", "start", "end"))
        bars = [
            (stream, names[label], start_ps + round(start * scale), start_ps + round(end * scale))
            for stream, label, start, end in zip(*columns, strict=True)
        ]
        streams = stream_names(self.executable)
        for core in self.working:
            tracks = {stream: f"{core.name}/{name}" for stream, name in streams.items()}
            self.recorder.add_details((tracks[x], name, start, end) for x, name, start, end in bars)
