"""Layers whose activations do not fit the NPU run together, on one band of rows at a time.

A band passes through all the layers of its run before the next one starts, so what lies between
them stays on the chip. In return, the rows that neighbouring bands share are computed for each.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from cyclebed.devices.edge import costs
from cyclebed.devices.edge.layers import Layer
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import Kind, Tensor

_LONGEST_RUN = 12  # bounds the search: the overlap grows with each layer, so long runs seldom pay
_BY_ROWS = (Kind.CONV, Kind.POOL, Kind.POINTWISE, Kind.COPY)
_HEIGHT = 2

Readers = Mapping[Tensor, set[Layer]]


def banded(
    layers: Sequence[Layer],
    alone: Sequence[costs.Cost],
    cached_bytes: Mapping[Layer, int],
    spec: Spec,
) -> list[costs.Cost]:
    """The layers' costs in the quickest division into runs, given what each costs `alone`."""
    readers = defaultdict[Tensor, set[Layer]](set)
    for layer in layers:
        for tensor, _ in layer.reads:
            readers[tensor].add(layer)

    best: list[list[costs.Cost]] = [[]]  # for the first so many layers
    for end, cost in enumerate(alone, 1):
        choices = [[*best[-1], cost]]
        for start in _starts(layers, end, spec):
            choices.append(best[start] + _run(layers[start:end], readers, cached_bytes, spec))
        best.append(min(choices, key=lambda choice: sum(each.step.time_ps for each in choice)))
    return best[-1]


def _starts(layers: Sequence[Layer], end: int, spec: Spec) -> Iterator[int]:
    """A run is of use only from a layer that makes too large a tensor to one that reads one."""
    last = layers[end - 1]
    if not (_goes_by_rows(last) and any(costs.spilt_bytes(x, spec) for x, _ in last.reads)):
        return
    for start in reversed(range(max(end - _LONGEST_RUN, 0), end - 1)):
        if not _goes_by_rows(layers[start]):
            return
        if any(costs.spilt_bytes(x, spec) for x in layers[start].writes):
            yield start


def _goes_by_rows(layer: Layer) -> bool:
    """Whether some rows of its result need only some of its input, unlike a global pool's."""
    op = layer.anchor
    return (
        layer.unit == "npu"
        and (op.kind in _BY_ROWS or op.function == "nearest")
        and all(len(x.shape) == 4 for x in (*op.inputs, op.output) if not x.constant)
        and op.output.shape[_HEIGHT] > 1
    )


def _run(
    run: Sequence[Layer], readers: Readers, cached_bytes: Mapping[Layer, int], spec: Spec
) -> list[costs.Cost]:
    count = math.ceil(max(layer.activation_bytes for layer in run) / spec["npu.band_memory"])
    members, found = set(run), []
    halo_rows = dict.fromkeys(run, 0.0)  # of a layer's result, at each seam between two bands

    def with_halo(halo: float, rows: int) -> float:
        return min(1 + (count - 1) * halo / rows, count)

    for layer in reversed(run):
        op = layer.anchor
        rows_in = max(x.shape[_HEIGHT] for x in op.inputs if not x.constant)
        rows_out = op.output.shape[_HEIGHT]
        stride = round(rows_in / rows_out) if rows_in >= rows_out else rows_in / rows_out
        halo_in = halo_rows[layer] * stride + (max(op.window[0] - stride, 0) if op.window else 0)
        passed = {x for x in layer.writes if readers[x] <= members}
        for tensor, maker in layer.reads:
            if maker in members:
                passed.add(tensor)
                halo_rows[maker] = max(halo_rows[maker], halo_in)
        bands = costs.Bands(
            count,
            with_halo(halo_rows[layer], rows_out),
            with_halo(halo_in, rows_in),
            passed,
            (count - 1) * spec["npu.band_start"] if layer is run[0] else 0,
        )
        found.append(costs.on_npu(layer, spec, cached_bytes[layer], bands))
    return found[::-1]
