"""Which NeuronLinks lie between two chips."""

from collections.abc import Sequence
from typing import NamedTuple

from cyclebed.devices.spec import Spec
from cyclebed.models.shapes import ceil_div

_DIRECTIONS = 2


class Wire(NamedTuple):
    """One direction of a link, or a core's way onto the links."""

    name: str
    """Within its machine."""
    kind: str
    bytes_per_s: float


def port(spec: Spec, core: int, lnc: int) -> Wire:
    """What a logical core sends through, even to its own chip."""
    chip, first = divmod(core * lnc, spec.whole("chip.cores"))
    return Wire(f"chip{chip}/send{first}", "collective", lnc * spec["collectives.core_bandwidth"])


def channels(spec: Spec, cores: Sequence[int], lnc: int) -> list[Sequence[int]]:
    """Orders of the same cores, among which a buffer is divided so that all links carry some.

    One goes each way round. Where the cores fill a torus, two more swap its rows and columns.
    """
    orders = [cores]
    if spec.value("neuronlink.topology") == "torus":
        per_chip, side = spec.whole("chip.cores") // lnc, spec.whole("neuronlink.torus_side")

        def mirrored(core: int) -> int:
            chip = core // per_chip
            row, column = chip // side % side, chip % side
            return core + (column - row) * (side - 1) * per_chip

        if set(swapped := [mirrored(core) for core in cores]) == set(cores):
            orders.append(swapped)
    return orders + [order[::-1] for order in orders]


def route(spec: Spec, source: int, target: int) -> list[Wire]:
    """Along each axis in turn, the shorter way round."""
    if source == target:
        return []
    if spec.value("neuronlink.topology") == "switch":
        rate = spec["neuronlink.bandwidth"] / _DIRECTIONS
        return [_wire(source, "out", rate), _wire(target, "in", rate)]
    wires, here, stride = [], source, 1
    for axis, side, rate in _axes(spec):
        place, goal = here // stride % side, target // stride % side
        ahead = (goal - place) % side
        # Half way round, neighbours go opposite ways, and so load both directions alike.
        forward = 2 * ahead < side or (2 * ahead == side and place % 2 == 0)
        while place != goal:
            wires.append(_wire(here, f"{axis}_{'next' if forward else 'previous'}", rate))
            moved = (place + (1 if forward else -1)) % side
            here, place = here + (moved - place) * stride, moved
        stride *= side
    return wires


def _axes(spec: Spec) -> list[tuple[str, int, float]]:
    """The rings that a chip is on: a name, the chips on it, and the rate of one direction."""
    chips = spec.whole("chips")
    rate = spec["neuronlink.bandwidth"] / spec["neuronlink.links"] / _DIRECTIONS
    if spec.value("neuronlink.topology") == "ring":
        return [("ring", chips, rate)]
    side = spec.whole("neuronlink.torus_side")
    axes = [("row", min(side, chips), rate), ("column", min(side, ceil_div(chips, side)), rate)]
    if chips > side**2:
        outer_rate = spec["neuronlink.outer_bandwidth"] / 2 / _DIRECTIONS
        axes.append(("outer", ceil_div(chips, side**2), outer_rate))
    return axes


def _wire(chip: int, name: str, bytes_per_s: float) -> Wire:
    return Wire(f"chip{chip}/link_{name}", "neuronlink", bytes_per_s)
