"""Automatic prefix caching, as vLLM does it: what requests leave stays until its room is needed."""

from collections import OrderedDict
from collections.abc import Sequence

Parts = Sequence[tuple[int, int]]
"""A sequence of tokens, from its start: each part's key, and its tokens."""


class PrefixCache:
    """The least recently used goes first, and of one sequence its end. What is in use stays."""

    def __init__(self, capacity_tokens: int) -> None:
        self._free_tokens = capacity_tokens
        self._idle: OrderedDict[int, int] = OrderedDict()
        """The tokens of each part that no request uses."""
        self._used: dict[int, list[int]] = {}
        """The tokens of each other part, and its users."""

    def take(self, parts: Parts) -> int:
        """Hold a sequence until it is released. Returns how much of its start was there."""
        idle, used = self._idle, self._used
        found, is_unbroken = 0, True
        for key, tokens in parts:
            if not (entry := used.get(key)):
                entry = used[key] = [idle.pop(key, 0), 0]
            entry[1] += 1
            if is_unbroken:
                found += min(entry[0], tokens)
            if entry[0] < tokens:
                self._free_tokens -= tokens - entry[0]
                entry[0], is_unbroken = tokens, False
        self._evict()
        return found

    def release(self, parts: Parts) -> None:
        for key, _ in reversed(parts):
            entry = self._used[key]
            entry[1] -= 1
            if not entry[1]:
                self._idle[key] = self._used.pop(key)[0]

    def _evict(self) -> None:
        idle = self._idle
        while self._free_tokens < 0 and idle:
            key, tokens = idle.popitem(last=False)
            self._free_tokens += tokens
            if self._free_tokens > 0:  # its start can stay
                idle[key], self._free_tokens = self._free_tokens, 0
                idle.move_to_end(key, last=False)
