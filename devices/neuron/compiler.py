"""Checking what a user asks to have compiled, and reading the network."""

from collections.abc import Mapping
from pathlib import Path

from cyclebed.devices import networks
from cyclebed.devices.neuron.options import Options, dtype_name
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import Graph
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError


def prepare(
    model: str | Path | Graph,
    spec: Spec,
    sizes: Sizes,
    *,
    dtype: str | None,
    tp: int,
    lnc: int | None,
    op_costs: Mapping[str, str | float],
) -> tuple[Graph, Options]:
    check_neuron(spec)
    if tp != 1:
        raise InputError(f"tp = {tp}: a network runs on one logical core, so tp must be 1.")
    lnc, dtype = logical_size(spec, lnc), dtype_name(dtype or Options.dtype)
    graph = networks.read(model, sizes)
    return graph, Options(dtype, lnc, networks.costs_ps(graph, op_costs))


def check_neuron(spec: Spec) -> None:
    if spec.family != "neuron":
        raise InputError(f"{spec.name} has no NeuronCores and no NPU, so it cannot run a network.")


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
