"""Running a program on a core, instruction by instruction."""

from typing import cast

from cyclebed.devices.neuron.core import NeuronCore
from cyclebed.devices.neuron.instructions import Dma
from cyclebed.devices.neuron.program import FIRST_DMA_QUEUE, Instruction, Program
from cyclebed.sim.clock import Action
from cyclebed.sim.errors import InputError

_FIRST_RANK = 2  # after SimPy's own priorities


class ProgramRun:
    """One run of a program on one physical core. It starts at once, and calls `done` at its end."""

    def __init__(self, core: NeuronCore, program: Program, done: Action) -> None:
        self.core = core
        self.clock = core.recorder.clock
        self.aborted = False
        self._done = done
        self.streams: dict[int, Stream] = {
            number: EngineStream(self, number, instructions)
            if number < FIRST_DMA_QUEUE
            else DmaQueue(self, number, instructions)
            for number, instructions in sorted(program.streams.items())
        }
        queues = sum(number >= FIRST_DMA_QUEUE for number in self.streams)
        if queues > core.spec["dma.queues"]:
            raise InputError(f"The program uses {queues} DMA queues: more than dma.queues.")
        self._running = len(self.streams)
        core.tensor.cool()
        for stream in self.streams.values():
            self.clock.after(0, stream.issue)
        if not self.streams:
            self.clock.after(0, done)

    def abort(self) -> None:
        self.aborted = True
        self.core.dma.reset()

    def stream_ended(self) -> None:
        self._running -= 1
        if not self._running:
            self._done()


class Stream:
    """Instructions that run in order, and the times at which they did."""

    latency_key: str

    def __init__(self, run: ProgramRun, number: int, instructions: list[Instruction]) -> None:
        self.instructions = instructions
        self.starts: list[int] = []
        self.ends: list[int] = []
        self._run = run
        self._clock = run.clock
        self.latency_ps = run.core.spec.whole(self.latency_key)
        # Streams that want a port at the same instant get it in a fixed order. Left to the order
        # of their events, the winner would change when tiles are merged.
        self._rank = _FIRST_RANK + number
        self._signalled_ps = run.clock.now
        self._watchers: list[Stream] = []

    def issue(self) -> None:
        """Start the next instruction if its semaphores allow, or else arrange to try again."""
        if self._run.aborted:
            return
        if len(self.ends) == len(self.instructions):
            self._run.stream_ended()
            return
        instruction = self.instructions[len(self.ends)]
        for number, count in instruction.waits:
            other = self._run.streams[number]
            if len(other.ends) < count:
                other._watchers.append(self)
                return
            self._signalled_ps = max(self._signalled_ps, other.ends[count - 1])
        # The latency runs from the signal, so it can pass while earlier instructions are at work.
        ready_ps = self._signalled_ps + self.latency_ps
        if ready_ps > self._clock.now:
            self._clock.at(ready_ps, self.issue, self._rank)
        else:
            self._start(instruction)

    def _start(self, instruction: Instruction) -> None:
        raise NotImplementedError

    def _record(self, start_ps: int, end_ps: int) -> None:
        self.starts.append(start_ps)
        self.ends.append(end_ps)
        if self._watchers:
            watchers, self._watchers = self._watchers, []
            for watcher in watchers:
                watcher.issue()


class EngineStream(Stream):
    latency_key = "core.semaphore_latency"

    def __init__(self, run: ProgramRun, number: int, instructions: list[Instruction]) -> None:
        super().__init__(run, number, instructions)
        self._engine = run.core.engines[number]

    def _start(self, instruction: Instruction) -> None:
        start_ps, end_ps = self._engine.execute(instruction.work, instruction.dependent)
        self._clock.at(end_ps, self.issue, self._rank)
        self._record(start_ps, end_ps)


class DmaQueue(Stream):
    latency_key = "dma.startup"

    def _start(self, instruction: Instruction) -> None:
        self._run.core.dma.submit(cast(Dma, instruction.work), self._transferred)

    def _transferred(self, start_ps: int) -> None:
        self._record(start_ps, self._clock.now)
        self.issue()
