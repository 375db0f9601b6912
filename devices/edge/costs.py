"""What a layer takes on the NPU, the GPU or a CPU core."""

from collections.abc import Collection
from math import prod
from typing import NamedTuple

from cyclebed.devices.edge.layers import Layer
from cyclebed.devices.edge.quantise import is_float
from cyclebed.devices.edge.steps import Step
from cyclebed.devices.spec import Spec
from cyclebed.models.graph import Kind, Operator, Tensor
from cyclebed.models.shapes import ceil_div
from cyclebed.sim.units import SECOND

_MOVING = (Kind.TRANSPOSE, Kind.SLICE, Kind.COPY, Kind.GATHER)


class Cost(NamedTuple):
    step: Step
    bound: str
    """The kind of resource that sets its length."""
    overhead_ps: float = 0


class Bands(NamedTuple):
    """How a layer is split by rows."""

    number: int = 1
    computed: float = 1
    read: float = 1
    """These two are multiples of its result and of its input, since bands overlap."""
    passed: Collection[Tensor] = ()
    """What it takes from and gives to other layers one band at a time."""
    start_ps: float = 0


_WHOLE = Bands()


def on_npu(layer: Layer, spec: Spec, cached_bytes: int, bands: Bands = _WHOLE) -> Cost:
    """Computing and traffic overlap. `cached_bytes` of its weights are on the chip already."""
    op, cycle_ps = layer.anchor, SECOND / spec["npu.clock"]
    mac_ps = _array_cycles(op, spec) * cycle_ps if op.macs else 0
    vector_ps = 0 if op.macs or layer.in_place else _vector_cycles(op, spec) * cycle_ps
    mac_ps, vector_ps = mac_ps * bands.computed, vector_ps * bands.computed

    def moved_bytes(tensor: Tensor, units: set[str]) -> float:
        if units != {"npu"}:
            return tensor.size_bytes
        return 0 if layer.in_place or tensor in bands.passed else spilt_bytes(tensor, spec)

    traffic_bytes: float = (weight_bytes(layer) - cached_bytes) * bands.number
    traffic_bytes += bands.read * sum(
        min(_touched_bytes(op, tensor), moved_bytes(tensor, {maker.unit if maker else "host"}))
        for tensor, maker in layer.reads
    )
    traffic_bytes += sum(moved_bytes(x, units) for x, units in layer.writes.items())
    traffic_ps = traffic_bytes * SECOND / min(spec["npu.bandwidth"], spec["memory.bandwidth"])
    work_ps, bound = max((mac_ps, "mac"), (vector_ps, "npu_vector"), (traffic_ps, "npu_link"))
    overhead_ps = 0 if layer.in_place else spec["npu.layer"] * cycle_ps * bands.number
    overhead_ps += bands.start_ps
    step = Step("npu", op.name, round(work_ps + overhead_ps), traffic_bytes, mac_ps, vector_ps)
    return Cost(step, bound, overhead_ps)


def spilt_bytes(tensor: Tensor, spec: Spec) -> float:
    """What has to leave the NPU between two layers, each of which needs room for two tensors."""
    excess_bytes = tensor.size_bytes - spec["npu.memory"] / 2
    if excess_bytes <= 0:
        return 0
    return excess_bytes if spec["npu.band_memory"] else tensor.size_bytes


def on_processor(layer: Layer, spec: Spec) -> Cost:
    """On one CPU core, or on the GPU."""
    op = layer.anchor
    traffic_bytes = weight_bytes(layer) + sum(x.size_bytes for x in layer.writes)
    traffic_bytes += sum(_touched_bytes(op, tensor) for tensor, _ in layer.reads)
    if layer.unit == "gpu":
        time_s = op.macs / spec["gpu.mac_rate"] + _elements(op) / spec["gpu.pixel_rate"]
    else:
        each = spec["tflite.detection" if op.function == "nms" else "tflite.element"]
        # Going over a pool's window is the same vectorised loop as a convolution's.
        is_pool = op.kind is Kind.POOL
        elements = op.output.elements if is_pool else _elements(op)
        cycles = 0 if op.kind in _MOVING else each * elements
        if macs := _elements(op) if is_pool else op.macs:
            cycles += macs / spec[f"tflite.{'float_' * is_float(op.output)}macs_per_cycle"]
        bytes_per_s = min(spec["cpu.copy_bandwidth"], spec["memory.bandwidth"])
        time_s = max(cycles / spec["cpu.clock"], traffic_bytes / bytes_per_s)
    return Cost(Step(layer.unit, op.name, round(time_s * SECOND), traffic_bytes), layer.unit)


def weight_bytes(layer: Layer) -> int:
    """The constants that it reads."""
    return sum(_touched_bytes(op, x) for op in layer.operators for x in op.inputs if x.constant)


def _array_cycles(op: Operator, spec: Spec) -> int:
    """Each cycle, the rows take that many terms of one sum for each of the columns' channels."""
    rows, columns = spec.whole("npu.rows"), spec.whole("npu.columns")
    channels = op.output.shape[1 if op.kind is Kind.CONV else -1]
    positions = op.output.elements // channels
    terms = ceil_div(op.macs, op.output.elements)
    if op.groups == channels > 1:  # depthwise: the columns share no input, so one row works
        return positions * terms * ceil_div(channels, columns)
    tiles = op.groups * ceil_div(channels // op.groups, columns)
    return positions * ceil_div(terms, rows) * tiles


def _vector_cycles(op: Operator, spec: Spec) -> float:
    if op.kind in _MOVING and op.function != "nearest":
        return op.output.elements * spec["npu.shuffle"]
    return _elements(op) / spec["npu.lanes"]


def _elements(op: Operator) -> int:
    """The values that one pass goes over. For a product, those that it scales and stores."""
    if op.macs or op.kind in _MOVING:
        return op.output.elements
    if op.kind is Kind.POOL:
        return op.output.elements * prod(op.window)
    return max(x.elements for x in (*op.inputs, op.output) if not x.constant)


def _touched_bytes(op: Operator, tensor: Tensor) -> int:
    if op.kind in (Kind.SLICE, Kind.GATHER):
        return min(tensor.size_bytes, op.output.size_bytes)
    return tensor.size_bytes
