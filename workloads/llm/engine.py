"""The serving loop of one copy of a model."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from simpy import Event, Interrupt
from simpy.events import ProcessGenerator

from cyclebed.devices.neuron.multicore.ranks import Ranks, StepExecution
from cyclebed.workloads.llm.kv_cache import KvCache
from cyclebed.workloads.llm.scheduler import Scheduler
from cyclebed.workloads.llm.slots import Slot
from cyclebed.workloads.llm.summary import Totals
from cyclebed.workloads.serving.station import Report


class Engine:
    """It admits requests while it has a slot and room in its cache, and runs their steps."""

    def __init__(
        self,
        ranks: Ranks,
        new_scheduler: Callable[[], Scheduler],
        cache: KvCache,
        max_batch: int,
        totals: Totals,
        report: Report,
    ) -> None:
        self._ranks, self._cache, self._totals = ranks, cache, totals
        self._new_scheduler, self._scheduler = new_scheduler, new_scheduler()
        self._clock = ranks.machine.clock
        self.slots = [Slot(ranks.machine, report, self._take, self._fail) for _ in range(max_batch)]
        # A slot passes through these in turn, and then to the scheduler.
        self._free = self.slots[::-1]
        self._open: Slot | None = None
        self._without_room: Slot | None = None
        self._is_offering = False
        self._admission: Event | None = None
        """What the loop waits for while it is idle."""
        self._execution: StepExecution | None = None
        self._is_decoding = False
        for health in ranks.healths:
            health.on_speed = self._speed_changed
        self._offer()
        self._loop = self._clock.process(self._serve())

    def _serve(self) -> ProcessGenerator:
        while True:
            with suppress(Interrupt):  # by a fault, which has emptied the scheduler
                self._admit()
                if not self._scheduler.waiting:
                    self._admission = self._clock.event()
                    yield self._admission
                yield self._clock.after_others()  # so that requests which come together are batched
                yield from self._run_steps(self._scheduler)

    def _run_steps(self, scheduler: Scheduler) -> ProcessGenerator:
        ranks, happen = self._ranks, self._clock.happen
        while step := scheduler.next_step():
            if self._open and not scheduler.is_admitting:
                self._open.close()
                self._free.append(self._open)
                self._open = None
            self._is_decoding, ended = not step.prompts, Event(self._clock)
            name, done = "decode" if self._is_decoding else "prefill", partial(happen, ended)
            execution = self._execution = StepExecution(ranks, name, step.cost, step.times, done)
            if self._is_decoding:
                execution.on_progress = self._decoded
            for slot in step.prompts:
                slot.end_stage()
            yield ended
            for slot in step.prompts:
                slot.end_stage()
            for slot in scheduler.advance(execution.times if self._is_decoding else 0):
                self._cache.release(slot)
                slot.complete()
                self._free.append(slot)
            self._admit()

    def _decoded(self, start_ps: int, end_ps: int, steps: float) -> None:
        self._totals.decoded(start_ps, end_ps, steps, len(self._scheduler.running))

    def _offer(self) -> None:
        """Have a slot open if there is room. A queue fills it at once, so this is a loop."""
        if self._is_offering:
            return
        self._is_offering = True
        while (
            self._free and self._scheduler.is_admitting and not (self._open or self._without_room)
        ):
            self._open = self._free.pop()
            self._open.open()
        self._is_offering = False

    def _take(self, slot: Slot) -> None:
        self._open, self._without_room = None, slot
        self._admit()

    def _admit(self) -> None:
        slot = self._without_room
        if slot and self._cache.reserve(slot):
            self._without_room = None
            self._scheduler.waiting.append(slot)
            if self._admission:
                self._admission.succeed()
                self._admission = None
            elif self._execution and self._is_decoding:
                self._execution.cut_short()
        self._offer()

    def _speed_changed(self) -> None:
        if self._execution:
            self._execution.cut_short(least=1)

    def _fail(self) -> None:
        """All that it holds is lost. The dispatcher tells the clients, slot by slot."""
        if held := [*self._scheduler.waiting, *self._scheduler.running]:
            if self._execution:
                self._execution.abort()
            for slot in held:
                self._cache.release(slot)
            self._free += filter(None, [*held, self._without_room])
            self._scheduler, self._without_room = self._new_scheduler(), None
            self._loop.interrupt()
