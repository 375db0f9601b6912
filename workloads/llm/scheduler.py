"""Schedulers: what a copy of a model does next with the requests that it has admitted."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from cyclebed.devices.neuron.multicore.step_cost import StepCost
from cyclebed.workloads.llm.buckets import Buckets
from cyclebed.workloads.llm.slots import Slot


@dataclass(slots=True)
class Step:
    """A prefill of some `prompts`, or else decode steps of one shape, so many `times` at most."""

    cost: StepCost
    times: int = 1
    prompts: Sequence[Slot] = ()


class Scheduler:
    """Continuous batching. Prompts come first, one at a time, and hold up decoding."""

    is_admitting = True

    def __init__(self, buckets: Buckets) -> None:
        self._buckets = buckets
        self.waiting: deque[Slot] = deque()
        """Admitted, with their prompts yet to be read."""
        self.running: list[Slot] = []
        self._decode_steps = 0

    def next_step(self) -> Step | None:
        """None ends a busy period."""
        if self.waiting:
            return self._prefill([self.waiting.popleft()])
        return self._decode(len(self.running)) if self.running else None

    def advance(self, decode_steps: int) -> list[Slot]:
        """Hear that a step has ended. Returns the requests that now have all their tokens."""
        self._decode_steps = step = self._decode_steps + decode_steps
        finished = [slot for slot in self.running if slot.last_step <= step]
        for slot in finished:
            self.running.remove(slot)
        return finished

    def _prefill(self, prompts: list[Slot]) -> Step:
        for slot in prompts:  # prefill gives the first token
            slot.last_step = self._decode_steps + slot.output_tokens - 1
        self.running += prompts
        longest = max([slot.input_tokens for slot in prompts])
        return Step(self._buckets.prefill(len(prompts), longest), prompts=prompts)

    def _decode(self, batch: int) -> Step:
        """Until a sequence ends, or the longest outgrows its bucket."""
        slots, step = self.running, self._decode_steps
        context = max([x.input_tokens + x.output_tokens - x.last_step for x in slots]) + step
        tokens_left = min([slot.last_step for slot in slots]) - step
        times = min(tokens_left, self._buckets.padded[context] - context + 1)
        return Step(self._buckets.decode(batch, context), times)


class StaticScheduler(Scheduler):
    """Prompts are read together, and the batch keeps its shape until all of it has ended."""

    _batch = 0

    def next_step(self) -> Step | None:
        if self.running:
            return self._decode(self._batch)
        if not (self.is_admitting and self.waiting):
            self.is_admitting = True
            return None
        prompts, self.waiting = list(self.waiting), deque()
        self._batch, self.is_admitting = len(prompts), False
        return self._prefill(prompts)


SCHEDULERS = {"continuous": Scheduler, "static": StaticScheduler}
