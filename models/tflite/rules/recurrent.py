"""Rules for LSTM and RNN: one step, a sequence, or a sequence in both directions.

Inputs are numbered as in TensorFlow Lite's kernels of the same names.
"""

from collections.abc import Sequence
from functools import partial

from cyclebed.models.graph import Tensor
from cyclebed.models.importing.builder import Builder
from cyclebed.models.importing.control import stack
from cyclebed.models.importing.recurrent import Cell, lstm, rnn, unroll
from cyclebed.models.shape_rules import joined
from cyclebed.models.tflite.node import Node, Opaque, Rule
from cyclebed.models.tflite.rules.pointwise import FUSED


def lstm_layer(b: Builder, node: Node, first: int = 1, state: int = 18) -> Tensor:
    """The 17 weights start at input `first`, and the two states at `state`."""
    if node.option("KernelType") or node.option("DiagonalRecurrentTensors"):
        raise Opaque

    def gates(start: int) -> Tensor:
        parts = [x for i in range(4) if (x := node.optional(first + start + i))]
        return b.copy("concat", parts, joined([part.shape for part in parts], 0))

    activation, projection = _activation(node), node.optional(first + 15)
    cell = Cell(
        b.swap_last(gates(0)),
        b.swap_last(gates(4)),
        gates(11),
        ("sigmoid", activation, activation),
        peephole=node.optional(first + 9),
        coupled=not node.optional(first),
        norm=node.optional(21) if state == 18 else None,
        projection=b.swap_last(projection) if projection else None,
    )
    widths = cell.recurrent.shape[0], node[first + 1].shape[0]
    return _run(b, node, cell, state, widths)


def rnn_layer(b: Builder, node: Node, first: int = 1) -> Tensor:
    weights, recurrent = b.swap_last(node[first]), b.swap_last(node[first + 1])
    cell = Cell(weights, recurrent, node[first + 2], (_activation(node),))
    return _run(b, node, cell, first + 3, recurrent.shape[:1])


def both_ways(
    forward: partial[Tensor], backward: partial[Tensor], auxiliary: int, b: Builder, node: Node
) -> list[Tensor]:
    if (extra := node.optional(auxiliary)) and extra.elements:
        raise Opaque
    outputs = [forward(b, node), backward(b, node)]
    if not node.option("MergeOutputs"):
        return outputs
    return [b.copy("concat", outputs, joined([x.shape for x in outputs], -1))]


def _activation(node: Node) -> str:
    return FUSED[node.option("FusedActivationFunction")] or "cast"


def _run(b: Builder, node: Node, cell: Cell, first_state: int, widths: Sequence[int]) -> Tensor:
    x, is_one_step = node[0], len(node[0].shape) == 2
    time_axis = 0 if is_one_step or node.option("TimeMajor") else 1
    if is_one_step:
        x = b.reshape(x, (1, *x.shape))
    state = tuple(
        b.reshape(node[index], (x.shape[1 - time_axis], width))
        for index, width in enumerate(widths, first_state)
    )
    outputs, _ = unroll(b, lstm if len(state) == 2 else rnn, cell, x, state, time_axis)
    return outputs[0] if is_one_step else stack(b, outputs, time_axis)


RULES: dict[str, Rule] = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": partial(
        both_ways, partial(lstm_layer, state=35), partial(lstm_layer, first=18, state=37), 39
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": partial(
        both_ways, partial(rnn_layer), partial(rnn_layer, first=5), 9
    ),
    "LSTM": lstm_layer,
    "RNN": rnn_layer,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm_layer,
    "UNIDIRECTIONAL_SEQUENCE_RNN": rnn_layer,
}
