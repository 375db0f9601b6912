"""A kernel as plain JSON data, for compiled artifacts. It holds steps, and never code."""

from pathlib import Path
from typing import Any

from cyclebed.devices.neuron.kernel.steps import Kernel, Step
from cyclebed.devices.neuron.kernel.tiles import Array, Line, Role, Tile, array_of, box_of

_OPERANDS = {"dma": (1,), "matmul": (2,), "vector": (1, 2), "scalar": (3,)}


def to_data(kernel: Kernel) -> dict[str, Any]:
    arrays = {array: number for number, array in enumerate(kernel.arrays)}
    steps = {step: number for number, step in enumerate(kernel.distinct_steps)}

    def operand(each: Tile | float) -> list[int] | float:
        return [arrays[array_of(each)], *box_of(each)] if isinstance(each, Tile) else float(each)

    def line(each: Line) -> tuple[str, int]:
        return Path(each.file).name, each.number  # the same bytes, wherever the file lies

    return {
        "name": kernel.name,
        "arrays": [
            {
                "role": a.role,
                "name": a.name,
                "shape": a.shape,
                "dtype": a.dtype,
                "line": line(a.line),
            }
            for a in arrays
        ],
        "steps": [
            {
                "unit": step.unit,
                "function": step.function,
                "out": operand(step.out),
                "operands": [operand(each) for each in step.operands],
                "line": line(step.line),
            }
            for step in steps
        ],
        "order": [steps[step] for step in kernel.steps],
    }


def from_data(data: dict[str, Any]) -> Kernel:
    """The inverse of `to_data`. Other data raises LookupError, TypeError or ValueError."""
    arrays = [_array(each) for each in data["arrays"]]
    steps = [_step(each, arrays) for each in data["steps"]]
    return Kernel.of(str(data["name"]), arrays, [steps[number] for number in data["order"]])


def _array(data: dict[str, Any]) -> Array:
    rows, columns = map(int, data["shape"])
    role, name = Role(data["role"]), str(data["name"])
    return Array(role, name, (rows, columns), str(data["dtype"]), _line(*data["line"]))


def _step(data: dict[str, Any], arrays: list[Array]) -> Step:
    def tile(number: int, top: int, bottom: int, left: int, right: int) -> Tile:
        found = arrays[number].whole()[top:bottom, left:right]
        if box_of(found) != (top, bottom, left, right):
            raise ValueError("a tile lies outside its array")
        return found

    operands = tuple(tile(*x) if isinstance(x, list) else float(x) for x in data["operands"])
    if len(operands) not in _OPERANDS[data["unit"]]:
        raise ValueError("an instruction has the wrong number of operands")
    line = _line(*data["line"])
    return Step(data["unit"], str(data["function"]), tile(*data["out"]), operands, line)


def _line(file: str, number: int) -> Line:
    return Line(str(file), int(number))
