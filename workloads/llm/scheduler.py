"""Schedulers: what a copy of a model does next with the requests that it has admitted."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import ceil

from cyclebed.devices.neuron.multicore.step_cost import StepCost
from cyclebed.workloads.llm.buckets import Buckets
from cyclebed.workloads.llm.costs import Costs
from cyclebed.workloads.llm.deployment import Deployment
from cyclebed.workloads.llm.kv_cache import KvCache
from cyclebed.workloads.llm.slots import Slot


@dataclass(slots=True)
class Prefill:
    """It reads `tokens` of some prompts in a shape that holds `padded`."""

    cost: StepCost
    tokens: int
    padded: int
    begun: Sequence[Slot] = ()
    """Those of which it reads the first tokens."""
    answered: Sequence[Slot] = ()
    """Those that get their first token when it ends."""


@dataclass(slots=True)
class Decodes:
    """Steps of one shape, so many `times` at most, whose batch is `padded`."""

    cost: StepCost
    times: int
    padded: int
    sampling_ps: int
    hidden_ps: int
    answered: Sequence[Slot] = ()


class Scheduler:
    """Continuous batching. Prompts come first, in the order of arrival, and hold up decoding."""

    is_admitting = True

    def __init__(
        self, deployment: Deployment, buckets: Buckets, costs: Costs, cache: KvCache
    ) -> None:
        table, server = deployment.table, deployment.server
        self._buckets, self._costs, self._cache = buckets, costs, cache
        self._chunk = table.prefill_chunk or deployment.max_seq_len
        self._interleaves = bool(table.prefill_chunk) and server["decodes_between_chunks"]
        self._is_together = server["prompts"] == "together"
        self._waiting_ratio, self._waiting_steps = server["waiting_ratio"], server["waiting_steps"]
        self._step_tokens = deployment.step_tokens
        self.waiting: deque[Slot] = deque()
        """Admitted, with their prompts yet to be read."""
        self._reading: list[Slot] = []
        self._unread: deque[Slot] = deque()
        """Those of `_reading` that have tokens left."""
        self.running: list[Slot] = []
        self._by_end: list[tuple[int, int, Slot]] = []
        self._by_length: list[tuple[float, int]] = []
        """Heaps of those that run. The second forgets one only when it comes to the top."""
        self._numbers = count()
        self._decode_steps = self._last_prefill_at = 0
        self._owes_a_decode = False

    def next_step(self) -> Prefill | Decodes | None:
        """None ends a busy period."""
        if self._owes_a_decode and self.running:
            self._owes_a_decode = False
            return self._decode(len(self.running), 1)
        if self.waiting and not self._reading:
            steps_left = self._last_prefill_at + self._waiting_steps - self._decode_steps
            if steps_left > 0 and len(self.waiting) < int(self._waiting_ratio * len(self.running)):
                return self._decode(len(self.running), steps_left)
            taken = len(self.waiting) if self._is_together else 1
            self._reading = [self.waiting.popleft() for _ in range(taken)]
            self._unread.extend(self._reading)
        if self._reading:
            return self._prefill(self._unread[0])
        return self._decode(len(self.running)) if self.running else None

    def advance(self, decode_steps: int) -> list[Slot]:
        """Hear that a step has ended. Returns the requests that now have all their tokens."""
        self._decode_steps = step = self._decode_steps + decode_steps
        by_end, finished = self._by_end, []
        while by_end and by_end[0][0] <= step:
            finished.append(slot := heappop(by_end)[-1])
            self.running.remove(slot)
        return finished

    def _run(self, slot: Slot, tokens_left: int) -> None:
        """Have it join the decode steps."""
        last_step = self._decode_steps + ceil(tokens_left / self._step_tokens)
        # The tokens that it would have attended to in the very first decode step.
        context_at_0 = slot.input_tokens + 1 - self._decode_steps * self._step_tokens
        heappush(self._by_end, (last_step, next(self._numbers), slot))
        heappush(self._by_length, (-context_at_0, last_step))
        self.running.append(slot)

    def _prefill(self, slot: Slot) -> Prefill:
        is_first = slot.read_tokens is None
        if slot.read_tokens is None:
            slot.read_tokens = slot.cached_tokens = self._cache.look_up(slot)
        new = min(slot.input_tokens - slot.read_tokens, self._chunk)
        padded, cached = self._buckets.prefill(new, slot.read_tokens)
        cost = self._costs.prefill(1, padded, cached, is_first)
        step = Prefill(cost, new, padded, [slot] if is_first else ())
        slot.read_tokens += new
        if slot.read_tokens == slot.input_tokens:
            self._unread.popleft()
        if not self._unread:
            step.answered, self._reading = self._reading, []
            for each in step.answered:
                self._run(each, each.output_tokens - 1)
        self._last_prefill_at, self._owes_a_decode = self._decode_steps, self._interleaves
        return step

    def _decode(self, batch: int, most_steps: int | None = None) -> Decodes:
        """Until a sequence ends, or the longest outgrows its bucket."""
        slots, step, contexts = self.running, self._decode_steps, self._buckets.contexts
        while self._by_length[0][1] <= step:
            heappop(self._by_length)
        context = ceil(step * self._step_tokens - self._by_length[0][0])
        times = self._by_end[0][0] - step
        times = min(times, int(contexts.room(context) / self._step_tokens) + 1, most_steps or times)
        padded = self._buckets.batches[batch]
        cost, hidden_ps = self._costs.decode(padded, contexts[context])
        return Decodes(cost, times, padded, len(slots) * self._costs.sampling_ps, hidden_ps)


class StaticScheduler(Scheduler):
    """Prompts are read together, and the batch keeps its shape until all of it has ended."""

    _batch = 0

    def next_step(self) -> Prefill | Decodes | None:
        if self.running:
            return self._decode(self._batch)
        if not (self.is_admitting and self.waiting):
            self.is_admitting = True
            return None
        prompts, self.waiting = list(self.waiting), deque()
        self._batch, self.is_admitting = len(prompts), False
        for slot in prompts:
            self._run(slot, slot.output_tokens - 1)
        lengths = [slot.input_tokens for slot in prompts]
        batch, length = self._buckets.batches[self._batch], self._buckets.prompts[max(lengths)]
        cost = self._costs.prefill(batch, length, 0, True)
        return Prefill(cost, sum(lengths), batch * length, prompts, prompts)


class DecodeScheduler(Scheduler):
    """Of a copy whose prompts are read elsewhere."""

    def next_step(self) -> Decodes | None:
        joining, self.waiting = self.waiting, deque()
        for slot in joining:
            self._run(slot, slot.output_tokens)
        if not self.running:
            return None
        step = self._decode(len(self.running), 1 if joining else None)
        step.answered = joining
        return step


SCHEDULERS = {"continuous": Scheduler, "static": StaticScheduler}
