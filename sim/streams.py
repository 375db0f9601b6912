"""Seeded random streams, one for each source of randomness."""

import hashlib
from collections.abc import Iterator

import numpy as np

_BLOCK = 1024  # drawing one number at a time from NumPy is many times slower


class Streams:
    """A stream depends on the seed and its name alone, so what-if runs see the same draws."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def generator(self, name: str) -> "np.random.Generator":
        digest = hashlib.sha256(f"{self._seed}/{name}".encode()).digest()
        return np.random.default_rng(int.from_bytes(digest))

    def exponential(self, name: str, mean_ps: float) -> Iterator[int]:
        """Endless exponentially distributed times."""
        generator = self.generator(name)
        while True:
            yield from map(round, (generator.standard_exponential(_BLOCK) * mean_ps).tolist())
