"""What the runtime calls a core: one or two physical cores, and their ways to memory and host."""

from functools import cached_property

from cyclebed.devices.neuron.chip import Chip
from cyclebed.devices.neuron.core import NeuronCore
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.execution import Execution, Hold, InPhases, Live, Replay, Usage
from cyclebed.sim.clock import Action
from cyclebed.sim.link import Link, transfer_together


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
        self._running: Execution | None = None
        self._recorder.before_reading(self._settle)

    def execute(self, executable: Executable, not_before: int, done: Action) -> Execution:
        """Run a network, at the least detail that gives the result which the machine asks for."""
        kind: type[Replay | InPhases | Live] = Replay
        if self.stack.can_saturate:
            kind = Live if self._machine.detail == "tile" else InPhases
        self._running = kind(self._usage_of(executable), max(not_before, self._clock.now), done)
        return self._running

    def hold(self, duration_ps: int, done: Action) -> Execution:
        """Keep the core for exactly that long, for a model that the user has timed."""
        self._running = Hold(self._usage_of(None), self._clock.now, duration_ps, done)
        return self._running

    def write(self, size_bytes: int, done: Action, *, copies: int = 1, host_ps: int = 0) -> None:
        """Copy from the host: a CPU core stages the bytes, and they cross the link to HBM.

        Several `copies`, made one after another, can be timed as one. `host_ps` is further work
        for the CPU core.
        """
        staged_ps = self._stage(size_bytes, host_ps)
        self._clock.at(
            staged_ps + copies * self._link_latency_ps,
            lambda: self._move(self.chip.pcie_in, size_bytes, size_bytes, done),
        )

    def read(self, size_bytes: int, done: Action, *, copies: int = 1, host_ps: int = 0) -> None:
        """Copy to the host, by the same steps in reverse."""

        def unstage() -> None:
            self._clock.at(self._stage(size_bytes, host_ps), done)

        self._clock.after(
            copies * self._link_latency_ps,
            lambda: self._move(self.chip.pcie_out, size_bytes, size_bytes, unstage),
        )

    def copy(self, size_bytes: int, done: Action, *, reads: bool = True) -> None:
        """Copy or fill within HBM, on one DMA engine."""
        self._clock.after(
            self._link_latency_ps + self._spec.whole("dma.startup"),
            lambda: self._move(self._copier, size_bytes, size_bytes * (1 + reads), done),
        )

    def _usage_of(self, executable: Executable | None) -> Usage:
        if executable not in self._usage:
            self._usage[executable] = Usage(self.cores, executable, self._machine.detail)
        return self._usage[executable]

    def _stage(self, size_bytes: int, host_ps: int) -> int:
        cpu = self._machine.cpu
        return cpu.cores.reserve(host_ps + round(size_bytes * cpu.copy_ps_per_byte))

    def _move(self, link: Link, size_bytes: int, hbm_bytes: int, done: Action) -> None:
        """Bytes pass a link and HBM at once, and have arrived when they are through both."""
        clock, start_ps = self._clock, self._clock.now
        contended = self.stack.can_saturate and size_bytes > 0

        def passed() -> None:
            if not contended:
                self.stack.meter.add(start_ps, clock.now, hbm_bytes)
            if self._recorder.tracing:
                self._recorder.span(link.name, "copy", start_ps, clock.now)
            done()

        if contended:
            rate = link.bytes_per_s
            in_hbm = self.stack, hbm_bytes, rate * hbm_bytes / size_bytes
            transfer_together([(link, size_bytes, rate), in_hbm], passed)
        else:
            link.transfer(size_bytes, passed)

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
        if self._running:
            self._running.settle()
