"""Seeded random streams, one for each source of randomness."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

_BLOCK = 1024  # drawing one number at a time from NumPy is many times slower


class Streams:
    """A stream depends on the seed and its name alone, so what-if runs see the same draws."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def generator(self, name: str) -> "np.random.Generator":
        digest = hashlib.sha256(f"{self._seed}/{name}".encode()).digest()
        return np.random.default_rng(int.from_bytes(digest))

    def times(self, name: str, draw: Callable[["np.random.Generator", int], Any]) -> Iterator[int]:
        """Endless times, from a function that draws that many."""
        generator = self.generator(name)
        while True:
            yield from map(round, draw(generator, _BLOCK).tolist())

    def exponential(self, name: str, mean_ps: float) -> Iterator[int]:
        return self.times(
            name, lambda generator, size: generator.standard_exponential(size) * mean_ps
        )

    def choices(self, name: str, weights: Sequence[float]) -> Iterator[int]:
        """Endless indices into `weights`."""
        shares = np.array(weights) / sum(weights)
        return self.times(
            name, lambda generator, size: generator.choice(len(shares), size, p=shares)
        )
