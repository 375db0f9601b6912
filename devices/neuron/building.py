"""From a kernel's function to an executable that keeps the machine's rules."""

from collections.abc import Mapping
from typing import Any

from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.kernel import rules, source
from cyclebed.devices.neuron.options import Options
from cyclebed.devices.neuron.schema import logical_size
from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError

_ONLY_FOR_NETWORKS = {
    "batch": 1, "seq_len": None, "dtype": None, "tp": 1, "device": None, "op_costs": None,
}  # fmt: skip


def build(function: source.Function, spec: Spec, options: Mapping[str, Any]) -> Executable:
    """Of an inference workload's `options`, `shapes` and `lnc` apply. A network's are refused."""
    if spec.family != "neuron":
        raise InputError(f"{spec.name} has no NeuronCores, so it cannot run a tile kernel.")
    for name, default in _ONLY_FOR_NETWORKS.items():
        if options.get(name) not in (default, None, {}):
            raise InputError(
                f"{name} does not apply to a kernel, which declares its own shapes and dtypes. "
                "Its parameters are set with --shape NAME=SIZE, or shapes={...}."
            )
    lnc = logical_size(spec, options.get("lnc"))
    kernel = source.trace(function, options.get("shapes") or {})
    rules.check(kernel, spec)
    return Executable(kernel, Options(lnc=lnc), spec)
