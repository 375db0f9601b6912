"""The KV cache of one copy of a model."""

from collections.abc import Callable
from itertools import count

from cyclebed.workloads.llm.deployment import Deployment
from cyclebed.workloads.llm.prefix_cache import Parts, PrefixCache
from cyclebed.workloads.llm.slots import Slot


class KvCache:
    """A request is given all the room that it will need, so none is ever preempted.

    `on_change` hears of more or fewer requests, and of the share that was and that now is taken.
    """

    def __init__(
        self, deployment: Deployment, on_change: Callable[[int, float, float], object]
    ) -> None:
        self._deployment, self._on_change = deployment, on_change
        self._bytes_for, self._capacity_bytes = deployment.reserved_bytes, deployment.cache_bytes
        self._held_bytes = 0
        self._unshared_keys = count(1 << 64)
        self.forget()

    def forget(self) -> None:
        """Lose all prefixes, as a server does that starts again."""
        self._parts: dict[Slot, Parts] = {}
        self._prefixes = None
        if self._deployment.has_prefix_cache:
            self._block_tokens: int = self._deployment.server["block_tokens"]
            self._prefixes = PrefixCache(self._capacity_bytes // self._deployment.kv_bytes(1))

    def reserve(self, slot: Slot) -> bool:
        """False if there is no room."""
        size_bytes = self._bytes_for(slot.tokens)
        has_room = self._held_bytes + size_bytes <= self._capacity_bytes
        if has_room:
            self._change(+1, size_bytes)
        return has_room

    def look_up(self, slot: Slot) -> int:
        """The tokens of its prompt that are cached. The last is always run, for its logits."""
        if not self._prefixes:
            return 0
        parts, left = [], slot.tokens
        for key, tokens in slot.prefix:
            if left > 0:
                parts.append((key, min(tokens, left)))
            left -= tokens
        if left > 0:
            parts.append((next(self._unshared_keys), left))
        self._parts[slot] = parts
        found = min(self._prefixes.take(parts), slot.input_tokens - 1)
        return found - found % self._block_tokens

    def release(self, slot: Slot) -> None:
        self._change(-1, -self._bytes_for(slot.tokens))
        if self._prefixes:
            self._prefixes.release(self._parts.pop(slot, ()))

    def _change(self, requests: int, size_bytes: int) -> None:
        before = self._held_bytes / self._capacity_bytes
        self._held_bytes += size_bytes
        self._on_change(requests, before, self._held_bytes / self._capacity_bytes)
