"""From a kernel as a user gives it to one that is traced and checked, for `compile` and studies."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

from numpy.typing import ArrayLike

from cyclebed import examples
from cyclebed.devices.neuron.executable import Executable
from cyclebed.devices.neuron.kernel import source, values
from cyclebed.devices.neuron.kernel.source import Function
from cyclebed.devices.neuron.kernel.steps import Kernel
from cyclebed.devices.spec import Spec
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError
from cyclebed.workloads.backends import backend_of
from cyclebed.workloads.backends.backend import CompileOptions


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
    options: CompileOptions,
    check: Function | str | None = None,
    inputs: Mapping[str, ArrayLike] | None = None,
) -> Executable:
    """A bare name in `check` is one in the kernel's own file."""
    if inputs and not check:
        raise InputError("inputs are used only to check a kernel. Give a reference with check=.")
    function = find(kernel)
    executable: Executable = backend_of(spec).compile_kernel(function, options)
    if isinstance(check, str) and check.isidentifier():
        check = f"{source.address_of(function).rpartition(':')[0]}:{check}"
    if check:
        values.verify(cast(Kernel, executable.graph), find(check), inputs or {})
    return executable


def refuse_check(check: object, inputs: object) -> None:
    if check or inputs:
        raise InputError("Only a tile kernel can be checked: networks are timed, not evaluated.")


def device_time_ps(kernel: Function | str, spec: Spec, **sizes: int) -> int:
    """How long a kernel holds an otherwise idle core: without the launch, and without copies."""
    options = CompileOptions(Sizes(shapes=sizes))
    return spec.whole("runtime.core_setup") + build(kernel, spec, options).duration_ps
