"""A graph mapped onto one back end."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cyclebed.devices import networks
from cyclebed.devices.edge import costs
from cyclebed.devices.edge.backends import Backend
from cyclebed.devices.edge.bands import banded
from cyclebed.devices.edge.layers import Layer, is_narrow, partition
from cyclebed.devices.edge.quantise import channels_last, quantised
from cyclebed.devices.edge.steps import Step
from cyclebed.devices.spec import Spec
from cyclebed.models import loader
from cyclebed.models.graph import Graph, Kind
from cyclebed.models.shapes import Sizes
from cyclebed.sim.errors import InputError
from cyclebed.sim.units import MS, SECOND

_UNITS = ("mac", "npu_vector", "cpu", "gpu")
_MOSTLY = 0.5


def prepare(model: str | Path | Graph, sizes: Sizes, dtype: str | None) -> Graph:
    """Without a dtype, a .tflite file is taken as it is, and any other network in 8 bits."""
    if dtype not in (None, "int8", "fp32"):
        raise InputError(f"On a camera or an edge board, dtype is int8 or fp32, not {dtype}.")
    graph = channels_last(networks.read(model, sizes))
    as_stored = dtype is None and not isinstance(model, Graph) and loader.is_tflite(model)
    return graph if as_stored or dtype == "fp32" else quantised(graph)


class Network:
    def __init__(
        self, graph: Graph, backend: Backend, spec: Spec, op_costs_ps: Mapping[str, int]
    ) -> None:
        self.graph = graph
        self.backend = backend
        self.weight_bytes = sum(tensor.size_bytes for tensor in graph.constants)
        self._cached_bytes: Counter[Layer] = Counter()
        self.warnings = networks.warnings(graph, op_costs_ps)
        self.steps: list[Step] = []
        self._layers = partition(graph, backend, spec)
        self._costs = [self._cost(layer, spec, op_costs_ps) for layer in self._layers]
        if spec.peek("npu.band_memory"):
            self._costs = banded(self._layers, self._costs, self._cached_bytes, spec)
        self.cached_bytes = self._cached_bytes.total()
        """The weights that stay on the NPU for as long as it runs no other network."""
        for cost in self._costs:
            unit = cost.step.unit
            if unit != "cpu" and not (self.steps and self.steps[-1].unit == unit):
                self.steps.append(Step(unit, "start", spec.whole("npu.launch")))
            self.steps.append(cost.step)
        self.uses_npu = any(layer.unit == "npu" for layer in self._layers)
        self.reload = Step("npu", "weights", 0)
        if self.cached_bytes:
            time_ps = round(self.cached_bytes * SECOND / spec["npu.bandwidth"])
            self.reload = Step("npu", f"weights of {graph.name}", time_ps, self.cached_bytes)
        self._check_fallback()

    @property
    def memory_bytes(self) -> dict[str, int]:
        """What a loaded copy holds in DRAM."""
        layers = (layer.activation_bytes for layer in self._layers)
        return {"constants": self.weight_bytes, "activations": max(layers, default=0)}

    def operator_table(self) -> list[dict[str, Any]]:
        rows = []
        for layer, (step, bound, _) in zip(self._layers, self._costs, strict=True):
            busy_ps = {"mac": step.mac_ps, "npu_vector": step.vector_ps, step.unit: step.time_ps}
            rows.append(
                {
                    "name": layer.anchor.name,
                    "kind": layer.anchor.kind.value,
                    "fused": [operator.name for operator in layer.operators[1:]],
                    "shape": list(layer.anchor.output.shape),
                    "macs": layer.anchor.macs,
                    "traffic_bytes": int(step.traffic_bytes),
                    "time_ms": step.time_ps / MS,
                    "busy_ms": {unit: busy_ps.get(unit, 0) / MS for unit in _UNITS},
                    "bound": bound,
                }
            )
        return rows

    def critical_path(self) -> dict[str, float]:
        """The milliseconds in layers that each resource holds up, and in starting them."""
        path: dict[str, float] = {}
        for step, bound, overhead_ps in self._costs:
            path[bound] = path.get(bound, 0) + (step.time_ps - overhead_ps) / MS
        starts_ms = sum(step.time_ps for step in self.steps) / MS - sum(path.values())
        return path | ({"layer_starts": starts_ms} if self.backend.unit != "cpu" else {})

    def _cost(self, layer: Layer, spec: Spec, op_costs_ps: Mapping[str, int]) -> costs.Cost:
        op = layer.anchor
        if op.kind is Kind.OPAQUE:
            given_ps = op_costs_ps.get(op.name, op_costs_ps.get(op.function))
            if given_ps is not None:
                return costs.Cost(Step(layer.unit, op.name, given_ps), layer.unit)
        if layer.unit != "npu":
            return costs.on_processor(layer, spec)
        room_bytes = spec.whole("npu.weight_cache") - self._cached_bytes.total()
        self._cached_bytes[layer] = min(costs.weight_bytes(layer), room_bytes)
        return costs.on_npu(layer, spec, self._cached_bytes[layer])

    def _check_fallback(self) -> None:
        fallen = [layer for layer in self._layers if layer.unit != self.backend.unit]
        is_whole = all(op.kind is not Kind.OPAQUE for op in self.graph.operators)
        if is_whole and sum(layer.anchor.macs for layer in fallen) > _MOSTLY * self.graph.macs:
            product = next(layer for layer in fallen if layer.anchor.macs)
            first = product.follows or product.anchor
            cause = "is not supported" if is_narrow(first) else "is not in 8 bits"
            self.warnings.append(
                f"{self.graph.name}: most of it runs on the CPU and not on {self.backend.name}, "
                f"since {first.name} ({first.function or first.kind}) {cause}."
            )
