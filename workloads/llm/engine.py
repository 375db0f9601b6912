"""The scheduler of one copy of a model: which requests join its batch, and what it does next."""

from collections import deque

from cyclebed.devices.machine import Machine
from cyclebed.workloads.llm.placement import Placement
from cyclebed.workloads.llm.slots import Slot
from cyclebed.workloads.llm.stepper import Stepper
from cyclebed.workloads.llm.steps import Steps
from cyclebed.workloads.llm.summary import Totals
from cyclebed.workloads.llm.table import LlmTable
from cyclebed.workloads.serving.station import Report

_AFTER_ARRIVALS = 3  # a rank among the events of one instant


class Engine:
    """Prompts come first, and hold up decoding.

    With continuous batching they are read one by one, each after the step that is under way. With
    static batching they are read together, and none joins until all have ended.
    """

    def __init__(
        self,
        table: LlmTable,
        placement: Placement,
        steps: Steps,
        stepper: Stepper,
        totals: Totals,
        machine: Machine,
        report: Report,
    ) -> None:
        self._steps, self._stepper, self._totals = steps, stepper, totals
        self._clock, self._is_static = machine.clock, table.batching == "static"
        self._kv_bytes, self._cache_bytes = placement.sharded.kv_bytes, placement.cache_bytes
        self.slots = [Slot(machine, report, self._take, self._fail) for _ in range(table.max_batch)]
        # A slot passes through these in turn.
        self._free = self.slots[::-1]
        self._open: Slot | None = None
        self._without_room: Slot | None = None
        self._admitted: deque[Slot] = deque()
        self._reading: list[Slot] = []
        self._decoding: list[Slot] = []

        self._held_bytes = self._decode_steps = 0
        self._static_batch = 0
        """How many the static batch under way began with. It keeps that shape to its end."""
        self._is_busy = self._is_offering = False
        self._offer()

    def _offer(self) -> None:
        """Have a slot open if there is room. A queue fills it at once, so this is a loop."""
        if self._is_offering:
            return
        self._is_offering = True
        while self._free and not (self._open or self._without_room or self._static_batch):
            self._open = self._free.pop()
            self._open.open()
        self._is_offering = False

    def _take(self, slot: Slot) -> None:
        slot.cache_bytes = self._kv_bytes(slot.input_tokens + slot.output_tokens)
        self._open, self._without_room = None, slot
        self._admit()

    def _admit(self) -> None:
        """A request is given all the cache that it will need, so none is ever evicted."""
        slot = self._without_room
        if slot and self._held_bytes + slot.cache_bytes <= self._cache_bytes:
            self._without_room = None
            self._admitted.append(slot)
            self._hold(+1, slot)
            if self._is_busy:
                self._stepper.cut_short()
            else:
                self._is_busy = True
                self._clock.at(self._clock.now, self._next, _AFTER_ARRIVALS)
        self._offer()

    def _next(self) -> None:
        if self._admitted:
            self._prefill()
        elif self._decoding:
            self._decode()
        else:
            self._is_busy = False

    def _prefill(self) -> None:
        if self._is_static:
            self._static_batch = len(self._admitted)
            if self._open:
                self._open.close()
                self._free.append(self._open)
                self._open = None
        self._reading = [self._admitted.popleft() for _ in range(self._static_batch or 1)]
        for slot in self._reading:
            slot.marks_ps.append(self._clock.now)
        longest = max(slot.input_tokens for slot in self._reading)
        self._stepper.run(self._steps.prefill(len(self._reading), longest), 1, self._prefilled)

    def _prefilled(self, _: int) -> None:
        for slot in self._reading:
            slot.marks_ps.append(self._clock.now)
            slot.first_step = self._decode_steps
        self._decoding += self._reading
        self._reading = []
        self._decoded(0)

    def _decode(self) -> None:
        """Until a sequence ends, or the longest outgrows its bucket."""
        slots, step = self._decoding, self._decode_steps
        context = max([slot.input_tokens - slot.first_step for slot in slots]) + step + 1
        tokens_left = min([slot.output_tokens + slot.first_step for slot in slots]) - step - 1
        times = min(tokens_left, self._steps.bucket(context) - context + 1)
        cost = self._steps.decode(self._static_batch or len(slots), context)
        self._stepper.run(cost, times, self._decoded, len(slots))

    def _decoded(self, steps: int) -> None:
        self._decode_steps = step = self._decode_steps + steps
        for slot in [x for x in self._decoding if step - x.first_step + 1 >= x.output_tokens]:
            self._decoding.remove(slot)
            self._hold(-1, slot)
            slot.complete()
            self._free.append(slot)
        if self._static_batch and not self._decoding:
            self._static_batch, self._is_busy = 0, False
            self._admit()
        else:
            self._admit()
            self._next()

    def _fail(self) -> None:
        """All that it holds is lost. The dispatcher tells the clients, slot by slot."""
        if self._reading or self._decoding:
            self._stepper.abort()
            self._is_busy = False
        held = [*self._admitted, *self._reading, *self._decoding]
        for slot in held:
            self._hold(-1, slot)
        self._free += filter(None, [*held, self._without_room])
        self._admitted, self._reading, self._decoding = deque(), [], []
        self._without_room, self._static_batch = None, 0
        # Later, when every slot has been emptied.
        self._clock.after(0, self._offer)

    def _hold(self, requests: int, slot: Slot) -> None:
        before = self._held_bytes / self._cache_bytes
        self._held_bytes += requests * slot.cache_bytes
        self._totals.held(requests, before, self._held_bytes / self._cache_bytes)
