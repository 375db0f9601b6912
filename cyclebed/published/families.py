"""The families of model for which errors are stated."""

from cyclebed.devices.edge.backends import choose
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import Graph, Kind

PLURALS = {
    "encoder": "encoders",
    "cnn": "CNNs",
    "vit": "vision transformers",
    "decoder": "decoders",
    "kernel": "tile kernels",
    "edge": "8-bit CNNs",
    "edge-cpu": "8-bit CNNs run by the CPU",
    "edge-gpu": "CNNs run by the GPU",
}


def family_of(graph: Graph) -> str:
    """Going by its layers: cnn, vit, encoder, or other."""
    operators = graph.operators
    conv_macs = sum(op.macs for op in operators if op.kind is Kind.CONV)
    if 2 * conv_macs > graph.macs:
        return "cnn"
    if any(op.kind is Kind.MATMUL and not op.weights for op in operators):  # attention
        return "vit" if conv_macs else "encoder"
    return "other"


def edge_family(spec: Spec, device: str | None) -> str:
    """An NPU's error says nothing of the processors beside it."""
    unit = choose(spec.copy(), device).unit
    return "edge" if unit == "npu" else f"edge-{unit}"
