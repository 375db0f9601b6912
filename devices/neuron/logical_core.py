"""What the runtime calls a core: one or two physical cores, and their ways to memory and host."""

from collections.abc import Callable
from functools import cached_property, partial

from cyclebed.devices.neuron.chip import Chip
from cyclebed.devices.neuron.core import NeuronCore
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.execution import Execution, Hold, InPhases, Live, Replay
from cyclebed.devices.neuron.usage import Usage
from cyclebed.sim.clock import Action
from cyclebed.sim.link import Link, transfer_together

_BRIEF_COPY_S = 1e-3  # during a longer copy, the room that it found in HBM may well be taken


class LogicalCore:
    """It runs one execution at a time. Keeping to that is up to the caller."""

    def __init__(self, chip: Chip, cores: list[NeuronCore]) -> None:
        self.chip = chip
        self.cores = cores
        self.name = cores[0].name
        self.stack = cores[0].stack
        self._machine = chip.machine
        self._clock = chip.machine.clock
        self._spec = chip.machine.spec
        self._recorder = chip.machine.recorder
        self._usage: dict[Executable | None, Usage] = {}
        self.running: Execution | None = None
        """The execution that holds it, or that last did."""
        self._recorder.before_reading(self._settle)
        self.is_down = False
        self.on_failure: Callable[[LogicalCore], object] = lambda core: None
        """Called if it goes down during an execution."""
        self._healths = cores[0].health, cores[-1].health
        for core in cores:
            core.health.watchers.append(self._check_health)

    def execute(self, executable: Executable, not_before: int, done: Action) -> Execution:
        """Run a network, at the least detail that gives the result which the machine asks for."""
        first, last = self._healths
        slowdown, now = first.slowdown, self._clock.now
        if last.slowdown > slowdown:
            slowdown = last.slowdown
        kind: type[Replay | InPhases | Live] = Replay
        if self.stack.can_saturate:
            kind = Live if self._machine.detail == "tile" and slowdown == 1 else InPhases
        usage = self._usage.get(executable) or self.usage_of(executable)
        self.running = kind(usage, not_before if not_before > now else now, slowdown, done)
        return self.running

    def hold(self, duration_ps: int, done: Action) -> Execution:
        """Keep the core for exactly that long, for a model that the user has timed."""
        duration_ps = round(duration_ps * max(health.slowdown for health in self._healths))
        self.running = Hold(self.usage_of(None), self._clock.now, duration_ps, done)
        return self.running

    def write(self, size_bytes: int, done: Action, copies: int = 1, host_ps: int = 0) -> None:
        """Copy from the host: a CPU core stages the bytes, and they cross the link to HBM.

        Several `copies`, made one after another, can be timed as one. `host_ps` is further work
        for the CPU core.
        """
        cpu = self._machine.cpu
        staged_ps = cpu.cores.reserve(host_ps + round(size_bytes * cpu.copy_ps_per_byte))
        self._move(self.chip.pcie_in, staged_ps + copies * self._link_latency_ps, size_bytes, done)

    def read(self, size_bytes: int, done: Action, copies: int = 1, host_ps: int = 0) -> None:
        """Copy to the host, by the same steps in reverse."""

        def unstage() -> None:
            cpu = self._machine.cpu
            self._clock.at(
                cpu.cores.reserve(host_ps + round(size_bytes * cpu.copy_ps_per_byte)), done
            )

        start_ps = self._clock.now + copies * self._link_latency_ps
        self._move(self.chip.pcie_out, start_ps, size_bytes, unstage)

    def copy(self, size_bytes: int, done: Action, *, reads: bool = True) -> None:
        """Copy or fill within HBM, on one DMA engine."""
        start_ps = self._clock.now + self._link_latency_ps + self._spec.whole("dma.startup")
        self._move(self._copier, start_ps, size_bytes, done, 1 + reads)

    def usage_of(self, executable: Executable | None) -> Usage:
        if executable not in self._usage:
            self._usage[executable] = Usage(self.cores, executable, self._machine.detail)
        return self._usage[executable]

    def _check_health(self) -> None:
        self.is_down = any(core.health.is_down for core in self.cores)
        running = self.running

        def fail() -> None:  # later, so that whoever hands out work has heard of the fault first
            if running and not running.is_over:
                self.on_failure(self)

        if self.is_down:
            self._clock.at(self._clock.now, fail, rank=0)

    def _move(
        self, link: Link, start_ps: int, size_bytes: int, done: Action, passes: int = 1
    ) -> None:
        """Bytes cross a link, and HBM `passes` times. They have arrived when through both."""
        stack, recorder, hbm_bytes = self.stack, self._recorder, size_bytes * passes
        contended = stack.can_saturate and size_bytes > 0
        if contended and self._machine.detail == "request":  # a copy each way, or one in HBM
            has_room = stack.has_room_for(2 * link.bytes_per_s)
            contended = not has_room or size_bytes > _BRIEF_COPY_S * link.bytes_per_s
        if recorder.tracing:
            done = partial(self._record_copy, link, start_ps, 0 if contended else hbm_bytes, done)
        elif not contended:  # the run is long by now, and a copy a mere instant of it
            stack.meter.count(hbm_bytes)
        if contended:
            rate = link.bytes_per_s
            parts = [(link, size_bytes, rate), (stack, hbm_bytes, rate * passes)]
            stack.demand += rate * passes  # or an execution that starts meanwhile would coast
            done = partial(self._end_contended_copy, rate * passes, done)
            self._clock.at(start_ps, partial(transfer_together, parts, done))
        else:
            link.send(start_ps, size_bytes, done)

    def _end_contended_copy(self, bytes_per_s: float, done: Action) -> None:
        self.stack.demand -= bytes_per_s
        done()

    def _record_copy(self, link: Link, start_ps: int, hbm_bytes: int, done: Action) -> None:
        self.stack.meter.add(start_ps, self._clock.now, hbm_bytes)
        self._recorder.span(link.name, "copy", start_ps, self._clock.now)
        done()

    @cached_property
    def _link_latency_ps(self) -> int:
        self._spec.use("pcie.bandwidth")
        return self._spec.whole("pcie.latency")

    @cached_property
    def _copier(self) -> Link:
        bytes_per_s = self._spec["dma.engine_bandwidth"]
        name = f"{self.name}/copy"
        return Link(self._recorder, name, "copy", bytes_per_s)

    def _settle(self) -> None:
        if self.running:
            self.running.settle()
