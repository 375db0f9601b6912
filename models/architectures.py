"""Telling a network's architecture from its layers."""

from cyclebed.models.graph import Graph, Kind


def architecture_of(graph: Graph) -> str:
    """`cnn`, `vit`, `encoder` or `other`."""
    operators = graph.operators
    conv_macs = sum(op.macs for op in operators if op.kind is Kind.CONV)
    if 2 * conv_macs > graph.macs:
        return "cnn"
    if any(op.kind is Kind.MATMUL and not op.weights for op in operators):  # attention
        return "vit" if conv_macs else "encoder"
    return "other"
