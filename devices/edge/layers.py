"""Which unit runs each operator of a graph, and which operators run as one layer."""

from collections.abc import Collection
from dataclasses import dataclass, field

from cyclebed.devices.edge.backends import Backend
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import DTYPE_BYTES, LAYOUT, Graph, Kind, Operator, Tensor

_FUSING = (Kind.CONV, Kind.MATMUL, Kind.POINTWISE)
_CLAMPS = ("relu", "relu6", "clip")  # all that TensorFlow Lite fuses on a CPU


@dataclass(eq=False)
class Layer:
    unit: str
    operators: list[Operator]
    """The first does the work. The others come free with it."""
    reads: list[tuple[Tensor, "Layer | None"]] = field(default_factory=list)
    """Its inputs other than weights, each with the layer that made it, or None for the job's."""
    writes: dict[Tensor, set[str]] = field(default_factory=dict)
    """Its results that others need, each with the units that do. The job's own is `host`."""
    follows: Operator | None = None
    """If it is on the CPU only because an earlier operator ended the NPU's part, that one."""

    @property
    def anchor(self) -> Operator:
        return self.operators[0]

    @property
    def activation_bytes(self) -> int:
        return sum(x.size_bytes for x in (*(x for x, _ in self.reads), *self.writes))

    @property
    def in_place(self) -> bool:
        """Whether it only joins images channel by channel: those who make them can do that."""
        op, shape = self.anchor, self.anchor.output.shape
        return (
            op.kind is Kind.COPY
            and len(shape) == 4
            and len(op.inputs) > 1
            and all(x.shape[:1] + x.shape[2:] == shape[:1] + shape[2:] for x in op.inputs)
        )


def partition(graph: Graph, backend: Backend, spec: Spec) -> list[Layer]:
    """The layers, in the order in which they run."""
    layers: list[Layer] = []
    source: dict[str, tuple[Tensor, Layer | None]] = {x.name: (x, None) for x in graph.inputs}
    on_npu = backend.unit == "npu"
    unsupported = spec.value("npu.unsupported") if on_npu else ()
    one_segment = on_npu and spec.value("npu.one_segment")
    # How far a layer is along the way from the CPU to the NPU and back.
    phase: dict[Layer | None, int] = {None: 0}

    for op in graph.operators:
        reads = [source[x.name] for x in op.inputs if not x.constant]
        if op.kind is Kind.RESHAPE or op.function == LAYOUT:
            source[op.output.name] = reads[0]
            continue
        makers = {maker for _, maker in reads}
        reached = max(phase[maker] for maker in makers)
        could_stay = _runs_on(backend, op, unsupported)
        stays = could_stay and not (one_segment and reached == 2)
        unit = backend.unit if stays else "cpu"
        layer = makers.pop() if len(makers) == 1 else None
        if layer and layer.unit == unit and _fuses(op, layer):
            layer.operators.append(op)
        else:
            layers.append(layer := Layer(unit, [op], reads))
            phase[layer] = 1 if stays else 2 if reached else 0
            if could_stay and not stays:
                cut = next(maker for _, maker in reads if maker and phase[maker] == 2)
                layer.follows = cut.follows or cut.anchor
            for tensor, maker in reads:
                if maker:
                    maker.writes.setdefault(tensor, set()).add(unit)
        source[op.output.name] = op.output, layer

    for tensor, maker in (source[x.name] for x in graph.outputs if not x.constant):
        if maker:
            maker.writes.setdefault(tensor, set()).add("host")
    return sorted(layers, key=phase.__getitem__) if one_segment else layers


def is_narrow(op: Operator) -> bool:
    """Whether all the values that it takes and gives are in 8 bits."""
    return all(DTYPE_BYTES[x.dtype] == 1 for x in (*op.inputs, op.output) if not x.constant)


def _runs_on(backend: Backend, op: Operator, unsupported: Collection[str]) -> bool:
    if backend.own_operator and op.function == backend.own_operator:
        return True
    if op.kind is Kind.OPAQUE:
        return False
    if backend.unit != "npu":
        return op.function != "nms"
    return is_narrow(op) and op.kind not in unsupported and op.function not in unsupported


def _fuses(op: Operator, layer: Layer) -> bool:
    """A function of one layer's results alone is applied as they come out."""
    return (
        op.kind is Kind.POINTWISE
        and layer.anchor.kind in _FUSING
        and op.output.elements == layer.anchor.output.elements
        and (layer.unit != "cpu" or op.function in _CLAMPS)
    )
