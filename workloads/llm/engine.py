"""The serving loop of one copy of a model."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from simpy import Event, Interrupt
from simpy.events import ProcessGenerator

from cyclebed.devices.neuron.multicore.ranks import Ranks, StepExecution
from cyclebed.sim.requests import Request, Status
from cyclebed.workloads.llm.kv_cache import KvCache
from cyclebed.workloads.llm.scheduler import Decodes, Prefill, Scheduler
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
        self.slots = [Slot(ranks.machine, report, self._take) for _ in range(max_batch)]
        # A slot passes through these in turn.
        self._free = self.slots[::-1]
        self._open: Slot | None = None
        self._without_room: Slot | None = None
        self._admitted: dict[Slot, Request | None] = {}
        """With the request whose cache it holds, once that has left for another copy."""
        self._is_offering = False
        self._work: Event | None = None
        """What the loop waits for while it is idle."""
        self._execution: StepExecution | None = None
        self._decodes: Decodes | None = None
        """The steps under way, unless a prefill is."""
        self._joined: list[Slot] = []
        """Those that have had no decode step yet."""
        self._last_token_ps = 0
        """Of all other running requests."""
        self._batch_has_changed = True
        for health in ranks.healths:
            health.on_speed = self._speed_changed
            health.watchers.append(self._health_changed)
        self._offer()
        self._loop = self._clock.process(self._serve())

    def _serve(self) -> ProcessGenerator:
        while True:
            with suppress(Interrupt):  # by a fault, which has emptied the scheduler
                self._admit()
                if not self._scheduler.waiting:
                    self._work = self._clock.event()
                    yield self._work
                yield self._clock.after_others()  # so that requests which come together are batched
                yield from self._run_steps(self._scheduler)

    def _run_steps(self, scheduler: Scheduler) -> ProcessGenerator:
        while step := scheduler.next_step():
            if self._open and not scheduler.is_admitting:
                self._open.close()
                self._free.append(self._open)
                self._open = None
            if isinstance(step, Prefill):
                yield self._begin_prefill(step)
                self._totals.prefilled(step)
                self._batch_has_changed, made = True, 0
            else:
                yield self._begin_decodes(step)
                made = self._end_decodes(step)
            for slot in step.answered:
                slot.end_stage()
                self._joined.append(slot)
            for slot in scheduler.advance(made):
                if slot in self._joined:
                    self._joined.remove(slot)
                self._batch_has_changed = True
                self._finish(slot)
            self._admit()

    def _begin_prefill(self, step: Prefill) -> Event:
        for slot in step.begun:
            slot.end_stage()
        self._decodes, ended = None, Event(self._clock)
        done = partial(self._clock.happen, ended)
        self._execution = StepExecution(self._ranks, "prefill", step.cost, 1, done)
        return ended

    def _begin_decodes(self, step: Decodes) -> Event:
        # The host cannot prepare a step early if it does not know who will be in it.
        start_ps = self._clock.now + (
            step.hidden_ps if self._batch_has_changed or step.answered else 0
        )
        self._decodes, self._batch_has_changed, ended = step, False, Event(self._clock)
        self._execution = StepExecution(
            self._ranks, "decode", step.cost, step.times, partial(self._clock.happen, ended),
            start_ps, step.sampling_ps, step.hidden_ps,
        )  # fmt: skip
        self._execution.on_progress = partial(
            self._totals.decoded, len(self._scheduler.running), step.padded
        )
        return ended

    def _end_decodes(self, step: Decodes) -> int:
        """Count the gaps between tokens. Returns the steps that were made."""
        assert self._execution
        now, steps, gaps = self._clock.now, self._execution.times, self._totals.gaps
        if steps:
            start_ps, running = self._execution.start_ps, self._scheduler.running
            first_ps = start_ps + (now - start_ps) // steps
            earlier = running[: len(running) - len(self._joined) - len(step.answered)]
            gaps(self._last_token_ps, first_ps, earlier)
            for slot in self._joined:
                gaps(slot.marks_ps[-1], first_ps, [slot])
            gaps(first_ps, now, running, steps - 1)
            self._last_token_ps, self._joined = now, []
        return steps

    def _finish(self, slot: Slot) -> None:
        slot.end_stage()
        slot.end(Status.COMPLETED)
        self._vacate(slot)

    def _vacate(self, slot: Slot) -> None:
        self._cache.release(slot)
        del self._admitted[slot]
        slot.holds_a_cache = False
        self._free.append(slot)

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
            self._without_room, self._admitted[slot] = None, None
            self._enter(slot)
        self._offer()

    def _enter(self, slot: Slot) -> None:
        self._scheduler.waiting.append(slot)
        self._wake()

    def _wake(self) -> None:
        if self._work:
            self._work.succeed()
            self._work = None
        elif self._execution and self._decodes:
            self._execution.cut_short(least=1 if self._decodes.answered else 0)

    def _speed_changed(self) -> None:
        if self._execution:
            self._execution.cut_short(least=1)

    def _health_changed(self) -> None:
        """All that it holds is lost. The pool tells the clients, slot by slot."""
        if held := [*self._admitted]:
            if self._execution:
                self._execution.abort()
            for slot in held:
                self._vacate(slot)
            self._free += filter(None, [self._without_room])
            self._scheduler, self._without_room = self._new_scheduler(), None
            self._joined, self._work = [], None
            self._loop.interrupt()
        self._cache.forget()
