"""Shapes that cannot be worked out from the inputs': the user's if given, or else a guess."""

from collections.abc import Sequence

from onnx import GraphProto

from cyclebed.models.importing.control import Control, filled, how_to_give
from cyclebed.models.onnx.inference import Inference
from cyclebed.models.onnx.node import Node, Value, describe
from cyclebed.models.shapes import Shape, spell
from cyclebed.sim.errors import InputError


class Lengths:
    """Exporters often name a length only on the outputs, far from the node that decides it.

    Such a name is tried for the first open length, and holds only if the outputs then have it.
    """

    def __init__(self, control: Control, inference: Inference, graph: GraphProto) -> None:
        self._control = control
        self._inference = inference
        self._on_outputs = [inference.open_names(output.name) for output in graph.output]
        self._first: tuple[str, int] | None = None
        self._borrowed: dict[str, Shape] = {}
        self._guesses: dict[str, tuple[str, str, str]] = {}

    def settle(self, node: Node, index: int, guess: Shape) -> tuple[Shape, bool]:
        """The shape of an output, and whether the user gave all that was open."""
        name, dims = node.proto.output[index], node.outlines[index].dims
        symbols = {a: s for a, s in self._inference.open_names(name).items() if a < len(guess)}
        axes = [axis for axis in range(len(guess)) if not dims or dims[axis] is None]
        if whole := self._control.given(name):
            is_free = dims is None and not (symbols and len(whole) == 1)
            return (
                whole if is_free else filled(name, guess, axes if dims else [*symbols], whole)
            ), True

        named = {axis: symbols[axis] for axis in axes if axis in symbols}
        missing = [axis for axis in axes if dims or not named or axis in named]
        for axis, symbol in named.items():
            if size := self._control.given(symbol):
                guess = filled(symbol, guess, [axis], size)
                missing.remove(axis)
        if axes and not missing:
            return guess, True
        is_one = len(missing) == 1 and bool(dims or named)
        if is_one and not named and (self._first or (name,))[0] == name:
            self._first = name, guess[missing[0]]
            for symbol in (s for names in self._on_outputs for s in names.values()):
                if size := self._control.given(symbol):
                    self._borrowed[symbol] = size
                    return filled(symbol, guess, missing, size), True
        self._guesses[name] = (
            f"The shape of {name!r}, from {describe(node.proto)}, cannot be worked out. It is "
            f"assumed to be {spell(guess)}, and what follows depends on that.",
            named.get(missing[0], name) if is_one else name,
            "N" if is_one else "AxB...",
        )
        return guess, False

    def finish(self, outputs: Sequence[Value]) -> list[str]:
        """A warning for each guess. Raises if a name from the outputs proved to be another size."""
        keys = {}
        if self._first:
            first, guessed = self._first
            for names, output in zip(self._on_outputs, outputs, strict=True):
                for axis, symbol in names.items():
                    found = output.tensor.shape[axis : axis + 1]
                    if self._borrowed.get(symbol, found) != found:
                        raise InputError(
                            f"{symbol!r} is not the length of {first!r}, which is the size that "
                            f"depends on the data. {how_to_give(first)}"
                        )
                    if found == (guessed,) and len(self._guesses) == 1:
                        keys[first] = symbol
        return [
            f"{text} {how_to_give(keys.get(key, key), form)}"
            for text, key, form in self._guesses.values()
        ]
