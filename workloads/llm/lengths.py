"""How long requests are, and the longest that a server takes."""

from math import ceil
from typing import Any

import numpy as np

from cyclebed.models.decoders.decoder import Decoder
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Request
from cyclebed.sim.streams import Streams
from cyclebed.workloads.arrivals.tables import Replayed
from cyclebed.workloads.arrivals.times import Replay
from cyclebed.workloads.distributions import draws
from cyclebed.workloads.llm.table import LENGTHS, LlmTable

_SHARED = 0  # the key of the prefix that all requests have
_COVERED = 0.9999  # of a distribution, by the default max_seq_len


def max_seq_len(table: LlmTable, decoder: Decoder, needs: tuple[str, ...]) -> int:
    """Unless given, the power of two that holds the requests, if the model was made for it."""
    if given := table.max_seq_len or max(table.decode_buckets or table.buckets or [0]):
        return given
    tokens: Any = 0
    for amount in filter(None, (table.input_tokens, table.output_tokens)):
        tokens += _most(amount)
    if table.turns:
        tokens += (_most(table.turns) - 1) * max(tokens - (table.shared_prefix or 0), 0)
    if table.from_trace and isinstance(table.arrivals, Replayed):
        tokens += sum(Replay.of(table.arrivals, needs).sizes.values())
    tokens = np.maximum(tokens, max(table.prefill_buckets or [0]))
    longest = ceil(np.max(tokens, initial=1))
    return min(1 << (longest - 1).bit_length(), decoder.max_positions)


def _most(amount: Any) -> int:
    return amount if isinstance(amount, int) else ceil(amount.quantile(_COVERED))


class Sizer:
    """Gives each request its lengths. One that is too long is refused, never shortened."""

    def __init__(self, name: str, table: LlmTable, most_tokens: int, streams: Streams) -> None:
        self._name, self._most_tokens = name, most_tokens
        self._shared_tokens = table.shared_prefix or 0
        self._draws = {
            key: draws(getattr(table, key), streams, f"{name}/{key}")
            for key in LENGTHS
            if key not in table.from_trace
        }

    def __call__(self, request: Request) -> str:
        """Returns why it is refused, if it is."""
        request.values = input_tokens, _ = [self._length(key, request) for key in LENGTHS]
        if self._shared_tokens:
            request.prefix = [(_SHARED, min(self._shared_tokens, input_tokens))]
        return self.check(request)

    def check(self, request: Request) -> str:
        return f"longer than {self._most_tokens}" if sum(request.values) > self._most_tokens else ""

    def _length(self, key: str, request: Request) -> int:
        if key in self._draws:
            return next(self._draws[key])
        if key not in request.sizes:
            raise InputError(
                f"workloads.{self._name}: its trace has no column of {key}. Name one in "
                f"arrivals.columns, or give the workload {key} of its own."
            )
        return ceil(request.sizes[key])
