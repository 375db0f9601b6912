"""From a kernel as a user gives it to one that is traced and checked, for `compile` and studies."""

from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from cyclebed import examples
from cyclebed.devices.figures import Spec
from cyclebed.devices.neuron.compiler import logical_size
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.kernel import rules, source, values
from cyclebed.devices.neuron.kernel.source import Function
from cyclebed.devices.neuron.options import Options
from cyclebed.sim.errors import InputError

_NETWORK_DEFAULTS = {"batch": 1, "tp": 1}


def find(kernel: object) -> Function:
    """A function, or the one at lab.py:fn. A file that is not there may be a bundled example."""
    if callable(kernel):
        return kernel
    if not (found := source.split(str(kernel))):
        raise InputError(f"{kernel!r} is not a function, or the address of one, like lab.py:fn.")
    path, name = found
    bundled = Path(examples.__file__).parent / path
    return source.load(bundled if not path.exists() and bundled.exists() else path, name)


def address(kernel: object) -> Path:
    """As a scenario names it."""
    return Path(source.address_of(kernel) if callable(kernel) else str(kernel))


def build(
    kernel: object,
    spec: Spec,
    shapes: Mapping[str, object] | None = None,
    lnc: int | None = None,
    check: Function | str | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    network_options: Mapping[str, object] | None = None,
) -> Executable:
    """`network_options` are those that only a network takes. Any that is set is refused."""
    if spec.family != "neuron":
        raise InputError(f"{spec.name} has no NeuronCores, so it cannot run a tile kernel.")
    for name, value in (network_options or {}).items():
        if value and value != _NETWORK_DEFAULTS.get(name):
            raise InputError(
                f"{name} does not apply to a kernel, which declares its own shapes and dtypes. "
                "Its parameters are set with --shape NAME=SIZE, or shapes={...}."
            )
    if inputs and not check:
        raise InputError("inputs are used only to check a kernel. Give a reference with check=.")
    options, function = Options(lnc=logical_size(spec, lnc)), find(kernel)
    traced = source.trace(function, shapes or {})
    rules.check(traced, spec)
    if isinstance(check, str) and check.isidentifier():
        check = f"{source.address_of(function).rpartition(':')[0]}:{check}"
    if check:
        values.verify(traced, find(check), inputs or {})
    return Executable(traced, options, spec)


def refuse_check(check: object, inputs: object) -> None:
    if check or inputs:
        raise InputError("Only a tile kernel can be checked: networks are timed, not evaluated.")


def device_time_ps(kernel: Function | str, spec: Spec, **sizes: int) -> int:
    """How long a kernel holds an otherwise idle core: without the launch, and without copies."""
    return spec.whole("runtime.core_setup") + build(kernel, spec, sizes).duration_ps
