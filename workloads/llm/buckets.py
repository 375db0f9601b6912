"""The shapes that a server has compiled, and what a step of each costs."""

from bisect import bisect_left
from collections.abc import Sequence

from cyclebed.devices.neuron.multicore.sharded_decoder import ShardedDecoder
from cyclebed.devices.neuron.multicore.step_cost import StepCost
from cyclebed.devices.spec import Spec
from cyclebed.workloads.backends.compiled import remembered

_SHORTEST_BUCKET = 128


class Buckets:
    """Batches and lengths are padded to the next bucket."""

    def __init__(
        self, sharded: ShardedDecoder, max_batch: int, max_seq_len: int, buckets: Sequence[int] = ()
    ) -> None:
        lengths = sorted({*(buckets or _doubling(_SHORTEST_BUCKET, max_seq_len)), max_seq_len})
        self._batches, self.padded = _Padded(_doubling(1, max_batch)), _Padded(lengths)

        def costed(spec: Spec) -> ShardedDecoder:
            # A result lists the figures that it used. They are taken from the extreme steps, since
            # the steps that have been costed so far depend on the runs before.
            twin = sharded.on(spec.copy())
            for batch, length in (1, lengths[0]), (max_batch, max_seq_len):
                twin.prefill(1, length)
                twin.decode(batch, length)
            spec.use(*twin.spec.used)
            return twin

        options = sharded.options, max_batch, lengths[0], max_seq_len
        self._sharded = remembered(sharded.decoder, options, sharded.spec, costed)

    def prefill(self, batch: int, length: int) -> StepCost:
        return self._sharded.prefill(self._batches[batch], self.padded[length])

    def decode(self, batch: int, context: int) -> StepCost:
        return self._sharded.decode(self._batches[batch], self.padded[context])


class _Padded(dict[int, int]):
    """For each size, the first bucket that holds it."""

    def __init__(self, buckets: list[int]) -> None:
        self._buckets = buckets

    def __missing__(self, size: int) -> int:
        return self.setdefault(size, self._buckets[bisect_left(self._buckets, size)])


def _doubling(first: int, last: int) -> list[int]:
    return [*(first << n for n in range(last.bit_length()) if first << n < last), last]
