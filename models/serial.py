"""A graph as plain JSON data, for compiled artifacts."""

from typing import Any

from cyclebed.models import consistency
from cyclebed.models.graph import Graph, Kind, Operator, Tensor


def to_data(graph: Graph) -> dict[str, Any]:
    numbers: dict[Tensor, int] = {}

    def refer(tensors: tuple[Tensor, ...]) -> list[int]:
        return [numbers.setdefault(tensor, len(numbers)) for tensor in tensors]

    operators = [
        {
            "name": op.name,
            "kind": op.kind.value,
            "inputs": refer(op.inputs),
            "output": refer((op.output,))[0],
            "function": op.function,
            "axes": op.axes,
            "window": op.window,
            "groups": op.groups,
        }
        for op in graph.operators
    ]
    return {
        "name": graph.name,
        "inputs": refer(graph.inputs),
        "outputs": refer(graph.outputs),
        "operators": operators,
        "tensors": [
            {"name": t.name, "shape": t.shape, "dtype": t.dtype, "constant": t.constant}
            for t in numbers
        ],
        "warnings": graph.warnings,
    }


def from_data(data: dict[str, Any]) -> Graph:
    """The inverse of `to_data`. Other data raises LookupError, TypeError or ValueError."""
    tensors = [
        Tensor(str(t["name"]), tuple(map(int, t["shape"])), t["dtype"], bool(t["constant"]))
        for t in data["tensors"]
    ]

    def find(numbers: list[int]) -> tuple[Tensor, ...]:
        return tuple(tensors[number] for number in numbers)

    operators = tuple(
        Operator(
            str(op["name"]),
            Kind(op["kind"]),
            find(op["inputs"]),
            tensors[op["output"]],
            str(op["function"]),
            tuple(map(int, op["axes"])),
            tuple(map(int, op["window"])),
            int(op["groups"]),
        )
        for op in data["operators"]
    )
    inputs, outputs = find(data["inputs"]), find(data["outputs"])
    graph = Graph(str(data["name"]), inputs, outputs, operators, tuple(map(str, data["warnings"])))
    consistency.check(graph)
    return graph
