"""What compiling a network has in common on all hardware: reading it, and costs that users give."""

from collections.abc import Mapping
from pathlib import Path

from cyclebed.models import decoders, loader
from cyclebed.models.graph import Graph, Kind
from cyclebed.models.shapes import Sizes, spell
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.units import ticks


def read(model: str | Path | Graph, sizes: Sizes) -> Graph:
    for name, size in {"batch": sizes.batch, "seq_len": sizes.seq_len}.items():
        if size is not None and not (isinstance(size, int) and size >= 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {size!r}.")
    if not isinstance(model, Graph) and decoders.generates(model):
        raise InputError(f'{model} writes a token at a time. Run it with kind = "llm".')
    graph = model if isinstance(model, Graph) else loader.load(model, sizes)
    batches = [x.shape[0] for x in graph.inputs if x.shape]
    if not sizes.shapes:  # the reader has placed the batch, which a recurrent layer has second
        batches += (x.shape[1] for x in graph.inputs if len(x.shape) == 3)
    if sizes.batch > 1 and all(size % sizes.batch for size in batches):
        listed = ", ".join(f"{x.name!r} is {spell(x.shape)}" for x in graph.inputs[:3])
        mend = (
            "Put the batch first in shapes, or leave shapes out"
            if sizes.shapes
            else "Use batch = 1"
        )
        raise InputError(
            f"The batch is {sizes.batch}, but no input of {graph.name} has that many samples "
            f"({listed}). {mend}."
        )
    return graph


def call_bytes(graph: Graph) -> int:
    """Of the tensors that one call takes and gives."""
    return sum(tensor.size_bytes for tensor in (*graph.inputs, *graph.outputs))


def costs_ps(graph: Graph, op_costs: Mapping[str, str | float]) -> dict[str, int]:
    opaque = [operator for operator in graph.operators if operator.kind is Kind.OPAQUE]
    known = dict.fromkeys([op.function for op in opaque] + [op.name for op in opaque])
    for name in op_costs:
        if name not in known:
            raise InputError(
                f"A cost is given for {name!r}, but {graph.name} has no operator of that name or "
                f"type which lacks one.{suggest(name, known)}"
            )
    return {name: ticks(cost) for name, cost in op_costs.items()}


def warnings(graph: Graph, op_costs_ps: Mapping[str, int]) -> list[str]:
    """What the reader assumed, and the operators whose cost is a guess."""
    unknown: dict[str, list[str]] = {}
    for op in graph.operators:
        if op.kind is Kind.OPAQUE and not op_costs_ps.keys() & {op.name, op.function}:
            unknown.setdefault(op.function, []).append(op.name)
    texts = list(graph.warnings)
    for function, (first, *others) in unknown.items():
        names = f"{first} and {len(others)} more" if others else first
        texts.append(
            f"cannot cost the operator {function} ({names}). It is timed as one pass over its "
            f'data, likely too little. Give its time with --op-cost "{function}=100 us"'
            f' or op_costs = {{ "{function}" = "100 us" }}.'
        )
    return [f"{graph.name}: {text}" for text in texts]
