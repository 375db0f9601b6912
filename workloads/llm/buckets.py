"""The shapes that a server has compiled, and the one in which it runs each step."""

from bisect import bisect_left
from collections.abc import Sequence
from math import log2

from cyclebed.models.shapes import ceil_div
from cyclebed.workloads.llm.deployment import Deployment


class Padded(dict[int, int]):
    """For each size, the first bucket that holds it and `spare` more, or else the last."""

    def __init__(self, buckets: Sequence[int], spare: int = 0) -> None:
        self.buckets, self.spare = sorted(set(buckets)), spare

    def __missing__(self, size: int) -> int:
        index = bisect_left(self.buckets, size + self.spare, hi=len(self.buckets) - 1)
        return self.setdefault(size, self.buckets[index])

    def room(self, size: int) -> int:
        """By how much it can grow in its bucket."""
        bucket = self[size]
        return bucket if bucket == self.buckets[-1] else bucket - self.spare - size


class Buckets:
    def __init__(self, deployment: Deployment) -> None:
        table, server, max_seq_len = deployment.table, deployment.server, deployment.max_seq_len
        has_prefix_cache = deployment.has_prefix_cache
        self._server, self._max_batch, self._max_seq_len = server, table.max_batch, max_seq_len
        self._chunk = chunk = min(table.prefill_chunk or 0, max_seq_len)
        self._fills = has_prefix_cache and server["fills_from_prefix"]
        self.batches = Padded(self._sizes("batch_buckets", 1, table.max_batch))
        shortest = [server["shortest_bucket"]] * 2
        if has_prefix_cache:
            shortest = [server["shortest_cached_prefill"], server["shortest_cached_decode"]]
        # NxD Inference picks by another rule where it has buckets in two dimensions.
        is_exclusive = server["bucket_edge"] == "exclusive" and (
            bool(table.bucket_edge) or not (has_prefix_cache or table.batch_buckets)
        )
        lengths = self._sizes("prefill_buckets", shortest[0], max_seq_len)
        self._prefixes = Padded([0, *lengths] if len(lengths) > 1 else lengths)
        self._is_segmented = bool(chunk) and len(lengths) > 1
        if chunk:
            lengths = [*(length for length in lengths if length < chunk), chunk]
        self.prompts = Padded(lengths, is_exclusive)
        drafted = table.speculation.tokens if table.speculation else 0
        lengths = self._sizes("decode_buckets", shortest[1], max_seq_len)
        self.contexts = Padded(lengths, is_exclusive + drafted)

    def prefill(self, new: int, cached: int) -> tuple[int, int]:
        """The padded numbers of new tokens, and of cached ones that they attend to."""
        bucket = self.prompts[new]
        if self._fills:
            cached = max(cached - (bucket - new), 0)
        if self._is_segmented:
            cached = ceil_div(cached, self._chunk) * self._chunk
        else:
            cached = self._prefixes[cached]
        return bucket, min(cached, self._max_seq_len - bucket)

    def _sizes(self, key: str, first: int, last: int) -> list[int]:
        below = last
        match rule := self._server[key]:
            case list():
                return sorted({*rule, last})
            case "longest":
                return [last]
            case "longest-if-batched" if self._max_batch > 1:
                return [last]
            case "rounded":
                below = 1 << round(log2(last))
        return [
            *(first << n for n in range(last.bit_length()) if first << n < min(below, last)),
            last,
        ]
