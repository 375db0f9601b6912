"""Disaggregated serving: some copies read prompts, and hand their KV caches to others to decode.

As in vLLM Neuron, a decode copy fetches a cache when it has room for it, and only then does the
prefill copy let go of it. The token that the prefill made is dropped.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from cyclebed.devices.machine import Machine
from cyclebed.devices.neuron.multicore.ranks import Ranks
from cyclebed.sim.clock import Action
from cyclebed.sim.link import Link, transfer_together
from cyclebed.sim.requests import Progress, Request, RequestLog, Status
from cyclebed.workloads.llm.engine import Engine
from cyclebed.workloads.llm.placement import Placement
from cyclebed.workloads.llm.slots import Slot
from cyclebed.workloads.serving.pool import Finish, Pool

STAGES = ("queue", "prefill", "decode_wait", "transfer", "first_token", "decode")


@dataclass
class Handover:
    """A KV cache that waits on a prefill copy."""

    ranks: Ranks
    marks_ps: list[float]
    release: Callable[[], bool]
    """Frees it. False if it is not there, as after a failure."""


class Disaggregated:
    """The pool of prefill copies, and then that of decode copies."""

    def __init__(
        self, prefills: Pool, decodes: Pool, placements: Sequence[Placement], log: RequestLog
    ) -> None:
        self.admit = prefills.admit
        self.finish: Finish = log.finish
        self.handovers: dict[Request, Handover] = {}
        """Those of all requests that the decode pool has."""
        self._prefills, self._decodes = prefills, decodes
        self._kv_bytes = placements[0].deployment.kv_bytes
        prefills.finish, decodes.finish = self._prefilled, self._decoded
        prefills.load = lambda: max(len(log.in_flight) - len(self.handovers), 0)
        decodes.load = self.handovers.__len__

    def withdraw(self, request: Request) -> bool:
        if request not in self.handovers:
            return self._prefills.withdraw(request)
        if was_waiting := self._decodes.withdraw(request):
            self.handovers.pop(request).release()
        return was_waiting

    def being_served(self) -> Mapping[int, Progress]:
        waiting = {
            request.id: (each.ranks.machine.name, each.marks_ps)
            for request, each in self.handovers.items()
            if not request.is_over
        }
        return self._prefills.being_served() | waiting | self._decodes.being_served()

    def places(self) -> float:
        return self._prefills.places() + self._decodes.places()

    def transfer(self, tokens: int, sender: Ranks, receiver: Ranks, done: Action) -> None:
        """Each decode rank reads all that it keeps, over the links of both copies' own chips."""
        size_bytes, parts = len(receiver.cores) * self._kv_bytes(tokens), []
        for ranks in (receiver, sender):
            links, chips = ranks.machine.state(_network), {x.chip.index for x in ranks.cores}
            parts += [(links[chip], size_bytes / len(chips), math.inf) for chip in sorted(chips)]
        latency_ps = sender.machine.spec.whole("network.latency")
        sender.machine.clock.after(latency_ps, partial(transfer_together, parts, done))

    def _prefilled(
        self,
        requests: Sequence[Request],
        machine: str,
        status: Status,
        marks_ps: list[float],
        reason: str,
    ) -> None:
        if status is not Status.COMPLETED:
            self.finish(requests, machine, status, marks_ps, reason)
        elif requests[0].is_over:
            self.handovers.pop(requests[0]).release()
        else:
            requests[0].station = None
            self._decodes.admit(requests[0])

    def _decoded(
        self,
        requests: Sequence[Request],
        machine: str,
        status: Status,
        marks_ps: list[float],
        reason: str,
    ) -> None:
        for request in requests:
            handover = self.handovers.pop(request)
            marks = handover.marks_ps + marks_ps[len(handover.marks_ps) :]
            self.finish([request], machine, status, marks, reason)
            handover.release()


class PrefillEngine(Engine):
    """A slot stays taken until its cache has been fetched."""

    def __init__(self, service: Disaggregated, *parts: Any) -> None:
        self._service = service
        super().__init__(*parts)

    def _take(self, slot: Slot) -> None:
        slot.output_tokens, slot.tokens = 1, slot.input_tokens
        super()._take(slot)

    def _finish(self, slot: Slot) -> None:
        assert slot.batch
        self._admitted[slot] = request = slot.batch[0]
        release = partial(self._release, slot, request)
        self._service.handovers[request] = Handover(self._ranks, slot.marks_ps, release)
        slot.holds_a_cache = True
        slot.end(Status.COMPLETED)

    def _release(self, slot: Slot, request: Request) -> bool:
        if is_there := self._admitted.get(slot) is request:
            self._vacate(slot)
            self._clock.after(0, self._admit)  # the slot may be reporting just now
        return is_there


class DecodeEngine(Engine):
    """A request's first token comes from its first decode step."""

    def __init__(self, service: Disaggregated, *parts: Any) -> None:
        self._service = service
        super().__init__(*parts)

    def _take(self, slot: Slot) -> None:
        assert slot.batch
        slot.marks_ps = [*self._service.handovers[slot.batch[0]].marks_ps]
        super()._take(slot)

    def _enter(self, slot: Slot) -> None:
        assert slot.batch
        slot.end_stage()
        handover = self._service.handovers[request := slot.batch[0]]
        done = partial(self._arrived, slot, request, handover)
        self._service.transfer(slot.input_tokens, handover.ranks, self._ranks, done)

    def _arrived(self, slot: Slot, request: Request, handover: Handover) -> None:
        if slot.batch != [request]:  # this copy has failed meanwhile
            return
        if handover.release():
            slot.end_stage()
            self._scheduler.waiting.append(slot)
            self._wake()
        else:
            slot.end(Status.FAILED, "prefill copy down")
            self._vacate(slot)
            self._admit()


def _network(machine: Machine) -> list[Link]:
    """Each chip's link."""
    bytes_per_s = machine.spec["network.chip_bandwidth"]
    return [
        Link(machine.recorder, f"{machine.name}/chip{index}/network", "network", bytes_per_s)
        for index in range(machine.spec.whole("chips"))
    ]
