"""Telling from a network's layers which of the measured ones it is like."""

from cyclebed.models.graph import Graph, Kind
from cyclebed.models.pytorch import ONE_PASS

_LONGEST = 1024  # tokens. The measured transformers have at most a few hundred.


def architecture_of(graph: Graph) -> str:
    """`cnn`, `depthwise` (a CNN with such layers), `vit`, `encoder`, `two-towers` or `other`."""
    operators = graph.operators
    convs = [op for op in operators if op.kind is Kind.CONV]
    scores = [op for op in operators if op.kind is Kind.MATMUL and not op.weights]  # attention
    if any(len(op.window) != 2 for op in convs):  # over sound or video
        return "other"
    if ONE_PASS in graph.warnings or any(op.kind is Kind.OPAQUE for op in operators):
        return "other"
    if 2 * sum(op.macs for op in convs) > graph.macs:
        if scores or any(op.kind is Kind.NORM for op in operators):
            return "other"
        return "depthwise" if any(op.groups > 1 for op in convs) else "cnn"
    squares = [
        op.output.shape[-2:]
        for op in operators
        if op.kind is Kind.SOFTMAX and len(op.output.shape) > 2
    ]
    if not (scores and squares) or any(not 1 < rows == keys <= _LONGEST for rows, keys in squares):
        return "other"
    takes_tokens = any(op.kind is Kind.GATHER and op.inputs[0].constant for op in operators)
    if len(convs) == 1 and len({*squares}) == 2 and takes_tokens:
        return "two-towers"
    if len({*squares}) > 1 or len(convs) > 1:
        return "other"
    return "vit" if convs else "encoder"
