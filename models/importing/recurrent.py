"""Recurrent layers: one product for the inputs of all steps, then the steps one after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.importing.control import as_state, check_size, step_of

State = tuple[Tensor, ...]
"""Each is (batch, width), and the first is the step's output."""


@dataclass(frozen=True, slots=True)
class Cell:
    """One direction of a layer. Matrices are (in, gates x width)."""

    weights: Tensor
    recurrent: Tensor
    bias: Tensor | None
    activations: Sequence[str]
    """As ONNX orders them: that of the gates first, if there are gates."""
    clipped: bool = False
    peephole: Tensor | None = None
    coupled: bool = False
    """An LSTM's input gate is one minus its forget gate."""
    norm: Tensor | None = None
    projection: Tensor | None = None
    after_reset: Tensor | None = None
    """The candidate's part of the recurrent weights, in a GRU that resets before the product."""


Step = Callable[[Builder, Cell, Tensor, State], State]


def unroll(
    b: Builder, step: Step, cell: Cell, x: Tensor, state: State, time_axis: int
) -> tuple[list[Tensor], State]:
    """The output of each step, and the last state. `x` has rank 3, with its features last."""
    steps, rows = x.shape[time_axis], x.shape[0] * x.shape[1]
    inputs = b.matmul(b.reshape(x, (rows, x.shape[2])), cell.weights, cell.bias)
    inputs = b.reshape(inputs, (*x.shape[:2], inputs.shape[1]))
    state = tuple(as_state(b, part, [inputs, *state]) for part in state)
    outputs = []
    for _ in range(steps):
        check_size(b, f"the recurrent layer {b.label!r}, of {steps:,} steps,", steps)
        state = step(b, cell, step_of(b, inputs, time_axis), state)
        outputs.append(state[0])
    return outputs, state


def rnn(b: Builder, cell: Cell, x: Tensor, state: State) -> State:
    return (_activate(b, cell, 0, b.pointwise("add", b.matmul(state[0], cell.recurrent), x)),)


def gru(b: Builder, cell: Cell, x: Tensor, state: State) -> State:
    (h,) = state
    batch, width = h.shape
    pair = (batch, 2 * width)
    product = b.matmul(h, cell.recurrent)
    gates = _activate(b, cell, 0, b.pointwise("add", b.slice(product, pair), b.slice(x, pair)))
    update, reset = b.slice(gates, h.shape), b.slice(gates, h.shape)
    if cell.after_reset:
        past = b.matmul(b.pointwise("mul", reset, h), cell.after_reset)
    else:
        past = b.pointwise("mul", b.slice(product, h.shape), reset)
    new = _activate(b, cell, 1, b.pointwise("add", past, b.slice(x, h.shape)))
    return (b.pointwise("add", b.pointwise("mul", b.pointwise("sub", h, new), update), new),)


def lstm(b: Builder, cell: Cell, x: Tensor, state: State) -> State:
    h, c = state
    total = b.pointwise("add", b.matmul(h, cell.recurrent), x)

    def gate(activation: int, seen: Tensor | None) -> Tensor:
        part = b.slice(total, c.shape)
        if cell.peephole and seen:
            part = b.pointwise("add", b.pointwise("mul", seen, cell.peephole), part)
        if cell.norm:
            part = b.norm("layer", part, (1,), cell.norm)
        return _activate(b, cell, activation, part)

    forget = gate(0, c)
    admit = b.scale(forget, -1) if cell.coupled else gate(0, c)
    new = b.pointwise("mul", gate(1, None), admit)
    c = b.pointwise("add", b.pointwise("mul", forget, c), new)
    h = b.pointwise("mul", gate(0, c), b.pointwise(cell.activations[2], c))
    return (b.matmul(h, cell.projection) if cell.projection else h, c)


def _activate(b: Builder, cell: Cell, index: int, x: Tensor) -> Tensor:
    return b.pointwise(cell.activations[index], b.pointwise("clip", x) if cell.clipped else x)
