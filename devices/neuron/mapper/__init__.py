"""The mapper: from an operator graph to the program of one physical core.

`stages` fuses operators. Each stage is then cut into steps by the module for its kind, on the
state in `tiler`. `residency` decides what stays in SBUF, and `pool` makes DMA overlap compute.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cyclebed.devices.neuron.mapper import single_pass
from cyclebed.devices.neuron.mapper.attention import map_attention
from cyclebed.devices.neuron.mapper.cache import map_cache, reads_cache
from cyclebed.devices.neuron.mapper.layout import axis_after
from cyclebed.devices.neuron.mapper.products import map_product
from cyclebed.devices.neuron.mapper.rows import map_rows
from cyclebed.devices.neuron.mapper.stages import OUTPUT, VIEWS, Stage
from cyclebed.devices.neuron.mapper.tiler import Place, Tiler
from cyclebed.devices.neuron.options import Options
from cyclebed.devices.neuron.program import Program
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import Kind
from cyclebed.sim import limits
from cyclebed.sim.errors import InputError


class Mapped(NamedTuple):
    program: Program
    scratch_bytes: int
    """The HBM that one core's spills need."""


def map_stages(
    stages: Mapping[int, Stage], spec: Spec, options: Options, *, merge: bool, split_weights: bool
) -> Mapped:
    """The program for `stages`, whose keys become the labels of their instructions."""
    computed = sum(x.output.elements for x in stages.values() if x.anchor.kind not in VIEWS)
    limits.ACTIVATIONS.check(computed, "One call", "Use a smaller batch, or smaller inputs.")
    tiler = Tiler(spec, options, merge=merge, split_weights=split_weights)
    tiler.uses = _uses(list(stages.values()))
    for position, (label, stage) in enumerate(stages.items()):
        tiler.begin(position, label, stage.inputs)
        try:
            _mapper_for(tiler, stage)(tiler, stage)
        except InputError as error:
            raise InputError(f"Cannot map {stage.anchor.name}: {error}") from None
        if stage.anchor.kind not in VIEWS:
            _retire(tiler, stage)
    return Mapped(tiler.program, tiler.residency.peak_scratch_bytes)


def _map_view(tiler: Tiler, stage: Stage) -> None:
    source = stage.anchor.inputs[0]
    value, axis = tiler.place(source)
    tiler.places[stage.output.name] = Place(value, axis_after(stage.anchor, source, axis))


_MAPPERS: dict[Kind, Callable[[Tiler, Stage], None]] = dict.fromkeys(VIEWS, _map_view) | {
    Kind.MATMUL: map_product,
    Kind.CONV: map_product,
    Kind.SOFTMAX: map_rows,
    Kind.NORM: map_rows,
    Kind.REDUCE: map_rows,
    Kind.POINTWISE: single_pass.map_pointwise,
    Kind.POOL: single_pass.map_pool,
    Kind.COPY: single_pass.map_copy,
    Kind.GATHER: single_pass.map_lookup,
    Kind.OPAQUE: single_pass.map_general,
}


def _mapper_for(tiler: Tiler, stage: Stage) -> Callable[[Tiler, Stage], None]:
    if stage.is_attention:
        return map_cache if reads_cache(tiler, stage) else map_attention
    if stage.anchor.kind is Kind.COPY and stage.anchor.function == OUTPUT:
        return single_pass.map_output
    return _MAPPERS[stage.anchor.kind]


def _uses(stages: list[Stage]) -> dict[str, list[int]]:
    """For each tensor, the stages that read it or a view of it, the last one first."""
    readers: defaultdict[str, set[int]] = defaultdict(set)
    for position, stage in reversed(list(enumerate(stages))):
        is_view = stage.anchor.kind in VIEWS
        for tensor in stage.inputs:
            readers[tensor.name] |= readers[stage.output.name] if is_view else {position}
    return {name: sorted(positions, reverse=True) for name, positions in readers.items()}


def _retire(tiler: Tiler, stage: Stage) -> None:
    """Free what no later stage reads."""
    for tensor in (*stage.inputs, stage.output):
        if value := tiler.place(tensor).value:
            if value.uses and value.uses[-1] == tiler.position:
                value.uses.pop()
            if not value.uses:
                tiler.residency.drop(value)
