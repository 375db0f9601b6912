"""Arrays cut along every edge of their tiles, so that each tile is a set of whole cells."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise, product

from cyclebed.devices.neuron.kernel.steps import Kernel
from cyclebed.devices.neuron.kernel.tiles import Array, Box, Role, Tile, array_of, box_of

Cell = tuple[Array, Box]


def cells_of_tiles(kernel: Kernel) -> dict[Tile, list[Cell]]:
    """For each tile in use, and each whole output. Inputs never change, and so need no cells."""
    by_array: defaultdict[Array, set[Tile]] = defaultdict(set)
    for step in kernel.distinct_steps:
        for tile in (step.out, *step.sources):
            by_array[array_of(tile)].add(tile)
    for array in kernel.having(Role.OUTPUT):
        by_array[array].add(array.whole())
    cells: dict[Tile, list[Cell]] = {}
    for array, tiles in by_array.items():
        rows = _Axis(edge for tile in tiles for edge in box_of(tile)[:2])
        columns = _Axis(edge for tile in tiles for edge in box_of(tile)[2:])
        for tile in tiles:
            top, bottom, left, right = box_of(tile)
            pieces = product(rows.between(top, bottom), columns.between(left, right))
            cells[tile] = [] if array.role is Role.INPUT else [(array, a + b) for a, b in pieces]
    return cells


class _Axis:
    def __init__(self, edges: Iterable[int]) -> None:
        ordered = sorted(set(edges))
        self._places = {edge: place for place, edge in enumerate(ordered)}
        self._pieces = list(pairwise(ordered))

    def between(self, start: int, stop: int) -> list[tuple[int, int]]:
        return self._pieces[self._places[start] : self._places[stop]]
