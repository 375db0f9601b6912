"""How long requests are, and the longest that a server takes."""

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cyclebed.models.decoders.decoder import Decoder
from cyclebed.sim.errors import InputError
from cyclebed.sim.requests import Request
from cyclebed.sim.streams import Streams
from cyclebed.workloads.arrivals.tables import Replayed
from cyclebed.workloads.arrivals.times import Replay
from cyclebed.workloads.distributions import SAMPLE, draws, fitted_buckets, most, sample
from cyclebed.workloads.llm.table import LENGTHS, LlmTable

_SHARED = 0  # the key of the prefix that all requests have
_BUCKET_STEP = 128  # the partitions of a core, in which tokens are tiled
_FLASH_STEP = 512  # long prompts are attended to in blocks


def max_seq_len(table: LlmTable, decoder: Decoder, needs: tuple[str, ...]) -> int:
    """Unless given, the power of two that holds the requests, if the model was made for it."""
    if table.max_seq_len:
        return table.max_seq_len
    if decodes := table.decode_buckets or table.buckets:
        return max([*decodes, *(table.prefill_buckets or table.buckets or ())])
    tokens: Any = 0
    for amount in filter(None, (table.input_tokens, table.output_tokens)):
        tokens += most(amount)
    if table.turns:
        tokens += (most(table.turns) - 1) * max(tokens - (table.shared_prefix or 0), 0)
    if table.from_trace and isinstance(table.arrivals, Replayed):
        tokens += sum(Replay.of(table.arrivals, needs).sizes.values())
    tokens = np.maximum(tokens, max(table.prefill_buckets or [0]))
    longest = ceil(np.max(tokens, initial=1))
    return min(1 << (longest - 1).bit_length(), decoder.max_positions)


def samples(table: LlmTable, needs: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    """Of each length, as `sample` gives them. A trace's are rows spread evenly, and its longest."""
    found = {key: sample(getattr(table, key), key) for key in LENGTHS if getattr(table, key)}
    if table.from_trace and isinstance(table.arrivals, Replayed):
        sizes = Replay.of(table.arrivals, needs).sizes
        if missing := [key for key in table.from_trace if not len(sizes.get(key, ()))]:
            raise InputError(f"its trace has no {missing[0]}. Give the workload its own.")
        total: Any = sum(sizes.values())
        rows = np.append(np.linspace(0, len(total) - 1, SAMPLE - 1).astype(int), total.argmax())
        found |= {key: np.ceil(sizes[key][rows]).astype(int) for key in table.from_trace}
    return found


def fitted(table: LlmTable, most_tokens: int) -> dict[str, Any]:
    """The keys for buckets that fit its lengths closely."""
    inputs, outputs = map(samples(table, table.from_trace).__getitem__, LENGTHS)

    def holding(tokens: NDArray[Any]) -> list[int]:  # some servers need a token to spare
        sizes = fitted_buckets(tokens + 1, _BUCKET_STEP)
        sizes = [x + -x % _FLASH_STEP if x > 4 * _FLASH_STEP else x for x in sizes]
        return sorted({min(x, most_tokens) for x in sizes})

    prompts, contexts = holding(inputs), holding(inputs + outputs)
    return {"prefill_buckets": prompts, "decode_buckets": contexts, "max_seq_len": contexts[-1]}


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
