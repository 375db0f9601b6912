"""Who sends how much to whom in a collective, step by step."""

from collections.abc import Callable
from enum import StrEnum
from itertools import permutations
from typing import NamedTuple

from cyclebed.devices.spec import Spec


class Collective(StrEnum):
    ALL_GATHER = "all-gather"
    ALL_REDUCE = "all-reduce"
    REDUCE_SCATTER = "reduce-scatter"


class Exchange(NamedTuple):
    """`steps` alike, in each of which every (sender, receiver) moves a share of the buffer."""

    pairs: list[tuple[int, int]]
    share: float
    steps: int = 1


Algorithm = Callable[[int], list[Exchange]]
"""A reduce-scatter among that many ranks. Run backwards, it is an all-gather."""


def mesh(ranks: int) -> list[Exchange]:
    return [Exchange(list(permutations(range(ranks), 2)), 1 / ranks)]


def halving(ranks: int) -> list[Exchange]:
    """Nearest partners first, while the most is left to send."""
    distances = [1 << step for step in range(ranks.bit_length() - 1)]
    return [_swap(ranks, distance) for distance in distances]


def ring(ranks: int) -> list[Exchange]:
    """Neighbours swap halves, and then every second rank forms a ring. An odd number form one."""
    stride = 1 if ranks % 2 else 2
    pairs = [(rank, (rank + stride) % ranks) for rank in range(ranks)]
    around = Exchange(pairs, 1 / ranks, ranks // stride - 1)
    return [_swap(ranks, 1)] * (stride - 1) + [around] * (around.steps > 0)


def choose(spec: Spec, ranks: int, size_bytes: int) -> Algorithm:
    if size_bytes < spec["collectives.mesh_below"]:
        return mesh
    if size_bytes <= spec["collectives.halving_up_to"] and ranks.bit_count() == 1:
        return halving
    return ring


def exchanges(collective: Collective, algorithm: Algorithm, ranks: int) -> list[Exchange]:
    scatter = algorithm(ranks) if ranks > 1 else []
    if collective is Collective.ALL_REDUCE:
        return scatter + scatter[::-1]
    return scatter if collective is Collective.REDUCE_SCATTER else scatter[::-1]


def _swap(ranks: int, distance: int) -> Exchange:
    return Exchange([(rank, rank ^ distance) for rank in range(ranks)], 1 / (2 * distance))
