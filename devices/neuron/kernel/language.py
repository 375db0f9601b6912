"""The functions that a kernel calls. They only take notes: `rules` judges them afterwards."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Integral, Real

from cyclebed.devices.neuron.kernel.steps import ACCUMULATE, Step
from cyclebed.devices.neuron.kernel.tiles import Array, Line, Role, Tile
from cyclebed.sim.errors import InputError

MOST_STEPS = 2_000_000  # about a minute and a gigabyte; it also ends a loop that never would


@dataclass
class Notes:
    arrays: list[Array] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


_notes = ContextVar[Notes]("notes")


def record(kernel: Callable[[], object]) -> Notes:
    token = _notes.set(notes := Notes())
    try:
        kernel()
    finally:
        _notes.reset(token)
    return notes


def input(name: str, shape: tuple[int, int], dtype: str = "bf16") -> Tile:
    """A tensor in HBM that the caller fills."""
    return _declare(Role.INPUT, _name(name), shape, dtype)


def output(name: str, shape: tuple[int, int], dtype: str = "bf16") -> Tile:
    """A tensor in HBM that the kernel must fill."""
    return _declare(Role.OUTPUT, _name(name), shape, dtype)


def hbm(name: str, shape: tuple[int, int], dtype: str = "bf16") -> Tile:
    """A tensor in HBM for the kernel's own use."""
    return _declare(Role.SCRATCH, _name(name), shape, dtype)


def sbuf(shape: tuple[int, int], dtype: str = "bf16") -> Tile:
    """A buffer in SBUF, held until the kernel ends. Rows go round the partitions, one to each."""
    return _declare(Role.SBUF, "", shape, dtype)


def psum(shape: tuple[int, int]) -> Tile:
    """An FP32 buffer for the results of `matmul`, in whole banks of PSUM."""
    return _declare(Role.PSUM, "", shape, "fp32")


def dma(out: Tile, source: Tile) -> None:
    """Copy from HBM to SBUF, or back. Each row is one run of bytes, and short runs are slow."""
    _issue("dma", "", out, source)


def matmul(out: Tile, stationary: Tile, moving: Tile, *, accumulate: bool = False) -> None:
    """out = stationary.T @ moving, from SBUF to PSUM. With `accumulate`, add that to `out`."""
    _issue("matmul", ACCUMULATE if accumulate else "", out, stationary, moving)


def vector(out: Tile, function: str, a: Tile | float, b: Tile | float | None = None) -> None:
    """out = function(a), or function(a, b), where `b` may be one column or a number.

    Of one: copy (also of a number), reciprocal, row_sum, row_max. Of two: add, sub, mul, max, min.
    """
    _issue("vector", function, out, *((a,) if b is None else (a, b)))


def scalar(
    out: Tile, function: str, a: Tile, *, scale: Tile | float = 1.0, bias: Tile | float = 0.0
) -> None:
    """out = function(a * scale + bias), where `scale` and `bias` are numbers or single columns.

    The functions: copy, abs, square, sqrt, rsqrt, exp, log, tanh, sigmoid, relu, silu, gelu.
    """
    _issue("scalar", function, out, a, scale, bias)


def _declare(role: Role, name: str, shape: object, dtype: str) -> Tile:
    match shape:
        case (Integral() as rows, Integral() as columns):
            array = Array(role, name, (int(rows), int(columns)), dtype, _users_line())
        case _:
            raise InputError(f"A shape is two whole numbers, (rows, columns), not {shape!r}.")
    _current().arrays.append(array)
    return array.whole()


def _issue(unit: str, function: str, out: Tile, *operands: Tile | float) -> None:
    if not isinstance(out, Tile) or not isinstance(function, str):
        then = ", and then the name of a function" * (unit in ("vector", "scalar"))
        raise InputError(f"tile.{unit} takes the tile that it writes first{then}.")
    for operand in operands:
        if not isinstance(operand, Tile | Real):
            raise InputError(f"tile.{unit} works on tiles, not on a {type(operand).__name__}.")
    steps = _current().steps
    if len(steps) == MOST_STEPS:
        raise InputError(f"The kernel has over {MOST_STEPS:,} instructions. Try a smaller size.")
    steps.append(Step(unit, function, out, operands, _users_line()))


def _name(name: object) -> str:
    if not (isinstance(name, str) and name):
        raise InputError(f"A tensor in HBM takes its name first, not {name!r}.")
    return name


def _current() -> Notes:
    try:
        return _notes.get()
    except LookupError:
        raise InputError(
            "cyclebed.tile works only inside a kernel. Do not call the kernel yourself: pass the "
            "function to cyclebed.profile or cyclebed.compile."
        ) from None


def _users_line() -> Line:
    frame = sys._getframe(3)  # past this function, its caller and the public one
    return Line(frame.f_code.co_filename, frame.f_lineno)
