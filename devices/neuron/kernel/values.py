"""Computing what a kernel's steps give, to compare it with a reference.

All is done in FP64, whatever the dtypes. Rounding could hide a missing term of a long sum.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cyclebed.devices.neuron.kernel.functions import SCALAR_FUNCTIONS, VECTOR_FUNCTIONS
from cyclebed.devices.neuron.kernel.source import Function, address_of, users_code
from cyclebed.devices.neuron.kernel.steps import ACCUMULATE, Kernel, Step
from cyclebed.devices.neuron.kernel.tiles import Array, Role, Tile, array_of, box_of, overlap
from cyclebed.sim.errors import InputError, suggest
from cyclebed.sim.meter import Floats

_TOLERANCE = 1e-5  # enough for a reference that works in FP32


def verify(kernel: Kernel, reference: Function, inputs: Mapping[str, ArrayLike]) -> None:
    """Raise unless `reference`, given the inputs in the order declared, returns the outputs."""
    given, outputs = _inputs(kernel, inputs), kernel.having(Role.OUTPUT)
    with np.errstate(all="ignore"):
        with users_code(address_of(reference)):
            returned = reference(*(values.copy() for values in given.values()))
        expected = returned if isinstance(returned, tuple) else (returned,)
        if len(expected) != len(outputs):
            names = ", ".join(array.name for array in outputs)
            raise InputError(
                f"The reference must return an array for each output ({names}), as a tuple if "
                f"there are several, but returned {len(expected)}."
            )
        wanted = [
            _fitted(each, array, "The reference's")
            for each, array in zip(expected, outputs, strict=True)
        ]
        memory = _evaluate(kernel, given)
        for array, values in zip(outputs, wanted, strict=True):
            _compare(kernel, array, memory[array], values)


def _inputs(kernel: Kernel, inputs: Mapping[str, ArrayLike]) -> dict[Array, Floats]:
    """Those not given are drawn from the normal distribution, the same in every run."""
    arrays = {array.name: array for array in kernel.having(Role.INPUT)}
    for name in inputs:
        if name not in arrays:
            raise InputError(f"{kernel.name} has no input {name!r}.{suggest(name, arrays)}")
    random = np.random.default_rng(0)
    return {
        array: _fitted(inputs[name], array, "The input")
        if name in inputs
        else random.standard_normal(array.shape)
        for name, array in arrays.items()
    }


def _fitted(given: Any, array: Array, whose: str) -> Floats:
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{whose} {array} is not an array of numbers.") from None
    if values.shape != array.shape:
        raise array.line.error(f"{whose} {array} has the shape {values.shape}, not {array.shape}.")
    if np.isnan(values).any():
        raise InputError(
            f"{whose} {array} holds NaN, which would prove nothing. Give inputs= that suit it."
        )
    return values


def _evaluate(kernel: Kernel, inputs: dict[Array, Floats]) -> dict[Array, Floats]:
    memory = {array: np.empty(array.shape) for array in kernel.arrays if array not in inputs}
    memory |= inputs

    def view(tile: Tile) -> Floats:
        top, bottom, left, right = box_of(tile)
        return memory[array_of(tile)][top:bottom, left:right]

    for step in kernel.steps:
        operands = [view(each) if isinstance(each, Tile) else float(each) for each in step.operands]
        out = view(step.out)
        out[...] = _result(step, out, *operands)
    return memory


def _result(step: Step, out: Floats, a: Any, *others: Any) -> Any:
    match step.unit:
        case "matmul":
            return a.T @ others[0] + (out if step.function == ACCUMULATE else 0)
        case "vector":
            return VECTOR_FUNCTIONS[step.function].compute(a, *others)
        case "scalar":
            scale, bias = others
            return SCALAR_FUNCTIONS[step.function](a * scale + bias)
    return a


def _compare(kernel: Kernel, array: Array, found: Floats, wanted: Floats) -> None:
    # The median, as one huge value must not excuse errors in all the others.
    sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
    typical = float(np.median(sizes)) if sizes.size else _TOLERANCE
    wrong = ~np.isclose(found, wanted, rtol=_TOLERANCE, atol=_TOLERANCE * typical)
    if not wrong.any():
        return
    rows, columns = np.flatnonzero(wrong.any(axis=1)), np.flatnonzero(wrong.any(axis=0))
    region = Tile(array, (rows[0], rows[-1] + 1, columns[0], columns[-1] + 1))
    row, column = int(rows[0]), int(wrong[rows[0]].argmax())
    first = Tile(array, (row, row + 1, column, column + 1))
    store = next(step for step in reversed(kernel.steps) if overlap(step.out, first))
    raise store.line.error(
        f"{array} differs from the reference in {wrong.sum():,} of {wrong.size:,} values, all "
        f"within {region}. The first is {array}[{row}, {column}], stored here, which is "
        f"{found[row, column]:.6g} and should be {wanted[row, column]:.6g}."
    )
