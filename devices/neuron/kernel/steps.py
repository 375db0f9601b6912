"""A kernel as data: what its function declared, and the instructions that it issued."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from cyclebed.devices.neuron.kernel.tiles import Array, Line, Role, Tile
from cyclebed.models.graph import Graph, Tensor

ACCUMULATE = "accumulate"


class Step(NamedTuple):
    """One instruction. A scalar one's operands are its tile, its scale and its bias."""

    unit: str
    """`dma`, `matmul`, `vector` or `scalar`."""
    function: str
    out: Tile
    operands: tuple[Tile | float, ...]
    line: Line

    @property
    def name(self) -> str:
        return self.unit if self.unit in ("dma", "matmul") else f"{self.unit} {self.function}"

    @property
    def sources(self) -> list[Tile]:
        return [operand for operand in self.operands if isinstance(operand, Tile)]

    @property
    def reads(self) -> list[Tile]:
        return [*self.sources, self.out] if self.function == ACCUMULATE else self.sources


@dataclass(frozen=True, slots=True, kw_only=True)
class Kernel(Graph):
    """To a runtime it is a network like any other. It has steps in place of operators."""

    arrays: tuple[Array, ...]
    steps: tuple[Step, ...]

    @classmethod
    def of(cls, name: str, arrays: Sequence[Array], steps: Sequence[Step]) -> "Kernel":
        inputs, outputs = (
            tuple(as_tensor(array) for array in arrays if array.role is role)
            for role in (Role.INPUT, Role.OUTPUT)
        )
        return cls(name, inputs, outputs, (), arrays=tuple(arrays), steps=tuple(steps))

    def having(self, role: Role) -> list[Array]:
        return [array for array in self.arrays if array.role is role]

    @property
    def distinct_steps(self) -> list[Step]:
        """In the order of their first use. Loops repeat most steps many times."""
        return list(dict.fromkeys(self.steps))

    @property
    def macs(self) -> int:
        return sum(
            count * cast(Tile, step.operands[0]).shape[0] * step.out.shape[0] * step.out.shape[1]
            for step, count in Counter(self.steps).items()
            if step.unit == "matmul"
        )

    @property
    def scratch_bytes(self) -> int:
        return sum(as_tensor(array).size_bytes for array in self.having(Role.SCRATCH))


def as_tensor(array: Array) -> Tensor:
    return Tensor(str(array), array.shape, "fp32" if array.dtype == "tf32" else array.dtype)
