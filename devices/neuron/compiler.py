"""What a machine allows to be compiled for it."""

from cyclebed.devices.spec import Spec
from cyclebed.sim.errors import InputError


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
