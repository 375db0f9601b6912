"""Checking what a user asks to have compiled, and reading the network."""

from collections.abc import Mapping
from pathlib import Path

from cyclebed.devices.figures import Spec
from cyclebed.devices.neuron.options import Options, dtype_name
from cyclebed.models import loader
from cyclebed.models.graph import Graph, Kind
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.units import ticks


def prepare(
    model: str | Path,
    spec: Spec,
    sizes: Sizes,
    *,
    dtype: str,
    tp: int,
    lnc: int | None,
    op_costs: Mapping[str, str | float],
) -> tuple[Graph, Options]:
    check_neuron(spec)
    for name, size in {"batch": sizes.batch, "seq_len": sizes.seq_len, "tp": tp}.items():
        if size is not None and not (isinstance(size, int) and size >= 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {size!r}.")
    if tp != 1:
        raise InputError(f"tp = {tp}: a network runs on one logical core, so tp must be 1.")
    lnc, dtype = logical_size(spec, lnc), dtype_name(dtype)
    graph = loader.load(model, sizes)
    if sizes.batch > 1 and not any(x.shape and x.shape[0] % sizes.batch == 0 for x in graph.inputs):
        raise InputError(
            f"The batch is {sizes.batch}, but the shapes given leave no input of {graph.name} with "
            "that many samples. Make their first dimension the batch."
        )
    return graph, Options(dtype, lnc, _costs(graph, op_costs))


def check_neuron(spec: Spec) -> None:
    if spec.family != "neuron":
        raise InputError(f"{spec.name} has no NeuronCores, so it cannot run a network.")


def logical_size(spec: Spec, lnc: int | None) -> int:
    """The physical cores in a logical one: `lnc` if the chip allows it, or else its default."""
    if lnc is None:
        return spec.whole("lnc")
    most = spec.whole("chip.max_lnc")
    allowed = [size for size in range(1, most + 1) if most % size == 0]
    if lnc not in allowed:
        choices = " or ".join(map(str, allowed))
        raise InputError(f"On {spec.name} the logical core size (lnc) is {choices}, not {lnc}.")
    return lnc


def warnings(graph: Graph, options: Options) -> list[str]:
    """What the reader assumed, and the operators whose cost is a guess."""
    unknown: dict[str, list[str]] = {}
    for op in graph.operators:
        if op.kind is Kind.OPAQUE and not options.op_costs_ps.keys() & {op.name, op.function}:
            unknown.setdefault(op.function, []).append(op.name)
    texts = list(graph.warnings)
    for function, (first, *others) in unknown.items():
        names = f"{first} and {len(others)} more" if others else first
        texts.append(
            f"cannot cost the operator {function} ({names}). It is timed as one GpSimd pass over "
            f'its data, likely too little. Give its time with --op-cost "{function}=100 us"'
            f' or op_costs = {{ "{function}" = "100 us" }}.'
        )
    return [f"{graph.name}: {text}" for text in texts]


def _costs(graph: Graph, op_costs: Mapping[str, str | float]) -> dict[str, int]:
    opaque = [operator for operator in graph.operators if operator.kind is Kind.OPAQUE]
    known = dict.fromkeys([op.function for op in opaque] + [op.name for op in opaque])
    for name in op_costs:
        if name not in known:
            raise InputError(
                f"A cost is given for {name!r}, but {graph.name} has no operator of that name or "
                f"type which lacks one.{suggest(name, known)}"
            )
    return {name: ticks(cost) for name, cost in op_costs.items()}
