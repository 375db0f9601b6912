"""An operator of the file and its inputs, as the rules see them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.shapes import Shape
from cyclebed.models.tflite.stored import StoredOperator, StoredTensor


class Opaque(Exception):
    """A rule cannot express this node, so it stays one opaque operator."""


@dataclass(frozen=True, slots=True)
class Value:
    tensor: Tensor
    data: NDArray[Any] | None = None
    """The elements of a small constant."""


@dataclass(frozen=True, slots=True)
class Node:
    """`node[i]` is the tensor at input i. What a node lacks raises ValueError."""

    operator: StoredOperator
    inputs: Sequence[Value | None]
    outputs: Sequence[StoredTensor]

    def __getitem__(self, index: int) -> Tensor:
        return self._value(index).tensor

    def optional(self, index: int) -> Tensor | None:
        return self[index] if index < len(self.inputs) and self.inputs[index] else None

    def given(self) -> list[Tensor]:
        return [value.tensor for value in self.inputs if value]

    def array(self, index: int) -> NDArray[Any]:
        """The elements of an input. If only a run would tell them, the node is opaque."""
        data = self._value(index).data
        if data is None:
            raise Opaque
        return data

    def numbers(self, index: int) -> Shape:
        return tuple(map(int, self.array(index).flat))

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    @property
    def dtype(self) -> str:
        """The type of the first output."""
        return self.outputs[0].dtype

    def declared_shape(self) -> Shape:
        """The first output's shape in the file. If that is not settled, the node is opaque."""
        if self.outputs[0].open_axes not in ((), (0,)) or not self.outputs[0].shape:
            raise Opaque
        return self.outputs[0].shape

    def _value(self, index: int) -> Value:
        if index >= len(self.inputs) or not (value := self.inputs[index]):
            raise ValueError(f"its input {index} is missing")
        return value


Rule = Callable[[Builder, Node], Tensor | Sequence[Tensor]]
"""Lowers one type of node, and returns its output or its outputs in order."""
