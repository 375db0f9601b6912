"""The KV cache of one copy of a model."""

from cyclebed.workloads.llm.placement import Placement
from cyclebed.workloads.llm.slots import Slot
from cyclebed.workloads.llm.summary import Totals


class KvCache:
    """A request is given all the room that it will need, so none is ever evicted."""

    def __init__(self, placement: Placement, totals: Totals) -> None:
        self._bytes_for, self._capacity_bytes = placement.kv_bytes, placement.cache_bytes
        self._totals = totals
        self._held_bytes = 0

    def reserve(self, slot: Slot) -> bool:
        """False if there is no room."""
        size_bytes = self._bytes_for(slot.input_tokens + slot.output_tokens)
        has_room = self._held_bytes + size_bytes <= self._capacity_bytes
        if has_room:
            self._change(+1, size_bytes)
        return has_room

    def release(self, slot: Slot) -> None:
        self._change(-1, -self._bytes_for(slot.input_tokens + slot.output_tokens))

    def _change(self, requests: int, size_bytes: int) -> None:
        before = self._held_bytes / self._capacity_bytes
        self._held_bytes += size_bytes
        self._totals.held(requests, before, self._held_bytes / self._capacity_bytes)
