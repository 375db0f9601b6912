"""Seeded random streams, one for each source of randomness."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK = 1024  # drawing one number at a time from NumPy is many times slower


def whole(values: NDArray[Any]) -> list[int]:
    """Rounded to Python's integers, which do not overflow."""
    if values.max(initial=0) < 2**62:
        return np.rint(values).astype(np.int64).tolist()  # type: ignore[no-any-return]
    return [round(value) for value in values.tolist()]


class Streams:
    """A stream depends on the seed and its name alone, so what-if runs see the same draws."""

    def __init__(self, seed: int | str) -> None:
        self._seed = seed

    def generator(self, name: str) -> "np.random.Generator":
        digest = hashlib.sha256(f"{self._seed}/{name}".encode()).digest()
        return np.random.default_rng(int.from_bytes(digest))

    def times(self, name: str, draw: Callable[["np.random.Generator", int], Any]) -> Iterator[int]:
        """Endless times, from a function that draws that many."""
        generator = self.generator(name)
        return chain.from_iterable(whole(draw(generator, _BLOCK)) for _ in repeat(None))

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
