"""The bytes that `nrt_load` takes."""

from dataclasses import asdict
from typing import Any

from cyclebed.devices import artifact
from cyclebed.devices.neuron.kernel import serial as kernels
from cyclebed.devices.neuron.kernel.steps import Kernel
from cyclebed.devices.neuron.options import Options, dtype_name
from cyclebed.models import serial as graphs
from cyclebed.models.graph import Graph
from cyclebed.sim.errors import InputError


def encode(graph: Graph, options: Options) -> bytes:
    if isinstance(graph, Kernel):
        return artifact.pack(
            {"family": "neuron", "options": asdict(options), "kernel": kernels.to_data(graph)}
        )
    return artifact.encode(graph, "neuron", asdict(options))


def decode(data: bytes) -> tuple[Graph, Options]:
    if not artifact.is_artifact(data):
        raise InputError(
            "These bytes are not from cyclebed.compile. A NEFF built by the vendor's compiler "
            "holds no published timing, so it cannot be simulated. Compile the same network with "
            "cyclebed.compile(model, on=machine), from a built-in name, an ONNX file or a "
            "config.json, and load the bytes that it returns."
        )
    return artifact.unpack(data, "neuron", _contents)


def _contents(document: dict[str, Any]) -> tuple[Graph, Options]:
    stored = document["options"]
    options = Options(dtype_name(stored["dtype"]), int(stored["lnc"]), artifact.op_costs_ps(stored))
    if "kernel" in document:
        return kernels.from_data(document["kernel"]), options
    return graphs.from_data(document["graph"]), options
