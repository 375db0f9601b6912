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
        self._batches = _doubling(1, max_batch)
        self._lengths = sorted(
            {*(buckets or _doubling(_SHORTEST_BUCKET, max_seq_len)), max_seq_len}
        )

        def costed(spec: Spec) -> ShardedDecoder:
            # A result lists the figures that it used. They are taken from the extreme steps, since
            # the steps that have been costed so far depend on the runs before.
            twin = sharded.on(spec.copy())
            for batch, length in (1, self._lengths[0]), (max_batch, max_seq_len):
                twin.prefill(1, length)
                twin.decode(batch, length)
            spec.use(*twin.spec.used)
            return twin

        options = sharded.options, max_batch, self._lengths[0], max_seq_len
        self._sharded = remembered(sharded.decoder, options, sharded.spec, costed)

    def padded(self, length: int) -> int:
        return _padded(length, self._lengths)

    def prefill(self, batch: int, length: int) -> StepCost:
        return self._sharded.prefill(_padded(batch, self._batches), self.padded(length))

    def decode(self, batch: int, context: int) -> StepCost:
        return self._sharded.decode(_padded(batch, self._batches), self.padded(context))


def _doubling(first: int, last: int) -> list[int]:
    return [*(first << n for n in range(last.bit_length()) if first << n < last), last]


def _padded(size: int, buckets: list[int]) -> int:
    return buckets[bisect_left(buckets, size)]
