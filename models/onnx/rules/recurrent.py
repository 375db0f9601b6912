"""Rules for LSTM, GRU and RNN."""

from dataclasses import replace
from functools import partial

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.importing.control import stack, step_of
from cyclebed.models.importing.recurrent import Cell, Step, gru, lstm, rnn, unroll
from cyclebed.models.onnx.node import Node, Rule
from cyclebed.models.onnx.rules.pointwise import CURVES


def layer(step: Step, usual: list[bytes], b: Builder, node: Node) -> list[Tensor]:
    """Every step runs for every sample, whatever `sequence_lens` holds."""
    x, time_axis = node[0], node.attribute("layout", 0)
    directions = 2 if node.attribute("direction") == "bidirectional" else 1
    names = node.attribute("activations", usual)[: len(usual)]
    activations = [CURVES.get(name.decode(), "tanh") for name in names]
    runs = []
    for _ in range(directions):
        cell = _cell(b, node, activations)
        shape = (x.shape[1 - time_axis], cell.recurrent.shape[0])
        state = tuple(
            step_of(b, node[i], time_axis) if node.optional(i) else b.constant(shape, x.dtype)
            for i in ((5, 6) if step is lstm else (5,))
        )
        runs.append(unroll(b, step, cell, x, state, time_axis))
    sequences, states = zip(*runs, strict=True)
    whole = stack(b, [stack(b, outputs, time_axis) for outputs in sequences], 1 + time_axis)
    return [whole, *(stack(b, parts, time_axis) for parts in zip(*states, strict=True))]


def _cell(b: Builder, node: Node, activations: list[str]) -> Cell:
    weights, recurrent = step_of(b, node[1], 0), step_of(b, node[2], 0)
    if not node.proto.domain:  # ONNX Runtime's quantised weights are transposed already
        weights, recurrent = b.swap_last(weights), b.swap_last(recurrent)
    width, columns = recurrent.shape

    def vector(index: int, size: int) -> Tensor | None:
        stored = node.optional(index)
        return b.reshape(b.slice(stored, (1, size)), (size,)) if stored else None

    cell = Cell(
        weights,
        recurrent,
        vector(3, columns),  # the two biases are added ahead of time
        activations,
        clipped=node.attribute("clip") is not None,
        peephole=vector(7, width),
        coupled=bool(node.attribute("input_forget")),
    )
    if node.proto.op_type != "GRU" or node.attribute("linear_before_reset"):
        return cell
    gates, candidate = (b.slice(recurrent, (width, size)) for size in (2 * width, width))
    return replace(cell, recurrent=gates, after_reset=candidate)


_LSTM = partial(layer, lstm, [b"Sigmoid", b"Tanh", b"Tanh"])

RULES: dict[str, Rule] = {
    "GRU": partial(layer, gru, [b"Sigmoid", b"Tanh"]),
    "LSTM": _LSTM,
    "RNN": partial(layer, rnn, [b"Tanh"]),
    "com.microsoft.DynamicQuantizeLSTM": _LSTM,
}
